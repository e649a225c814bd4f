use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wattgate_control::policy::{Observation, Policy, PolicySpec, Proposal, auto, build};
use wattgate_control::{Budget, Command, State};
use wattgate_sim::{Scenario, Setup, best_fixed_limit, simulate, uncontrolled};

use crate::{built_in, settled, watch};

fn budgets(texts: &[&str]) -> Vec<Budget> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

#[test]
fn admission_holds_the_budget_and_beats_the_best_fixed_limit() {
    for (name, least_gain) in
        [("chat-8b", 1.1), ("chat-70b", 1.05), ("shifting-14b", 1.6), ("rollout-8b", 1.05)]
    {
        let scenario = built_in(name);
        let setup = settled(&scenario, false, 1);
        let ours = simulate(&scenario, &setup, auto()).unwrap();
        let (_, fixed) = best_fixed_limit(&scenario, &setup).unwrap().unwrap();
        assert!(ours.held, "{name}: {ours:?}");
        assert!(
            ours.tokens as f64 > least_gain * fixed.tokens as f64,
            "{name}: {} against {}",
            ours.tokens,
            fixed.tokens
        );
    }
}

#[test]
fn pacing_holds_the_budget_and_keeps_most_tokens() {
    for name in ["chat-8b", "chat-32b", "chat-70b", "shifting-14b", "rollout-8b", "grpo-8b"] {
        let scenario = built_in(name);
        let setup = settled(&scenario, true, 2);
        let (ours, free) = (
            simulate(&scenario, &setup, auto()).unwrap(),
            uncontrolled(&scenario, &setup).unwrap(),
        );
        assert!(ours.held && !free.held, "{name}: {ours:?}");
        assert!(
            ours.tokens as f64 > 0.6 * free.tokens as f64,
            "{name}: {} of {}",
            ours.tokens,
            free.tokens
        );
    }
}

#[test]
fn a_burst_after_a_long_idle_is_held() {
    let scenario = built_in("burst-8b");
    for pace in [false, true] {
        let outcome = simulate(
            &scenario,
            &Setup { warm_up_s: 1860.0, ..settled(&scenario, pace, 3) },
            auto(),
        )
        .unwrap();
        assert!(outcome.held && outcome.mean_w > 0.9 * scenario.budgets[0].watts, "{outcome:?}");
    }
}

#[test]
fn several_budgets_hold_at_once() {
    let scenario =
        Scenario { budgets: budgets(&["620W@500ms", "550W@30s"]), ..built_in("chat-8b") };
    for pace in [false, true] {
        let outcome = simulate(&scenario, &settled(&scenario, pace, 4), auto()).unwrap();
        assert!(outcome.held && outcome.mean_w > 520.0, "{outcome:?}");
    }
}

#[test]
fn a_long_window_is_not_met_by_slow_swings() {
    let scenario =
        Scenario { budgets: budgets(&["550W@1min"]), duration_s: 600.0, ..built_in("chat-8b") };
    for pace in [false, true] {
        let run = watch(&scenario, &settled(&scenario, pace, 4), auto(), |_, _| {});
        assert!(run.outcome.held, "{:?}", run.outcome);
        let means_w: Vec<f64> = run.between(240.0, 600.0).map(|moment| moment.mean_w).collect();
        for ten_seconds in means_w.chunks_exact(100) {
            let mean_w = ten_seconds.iter().sum::<f64>() / 100.0;
            assert!((mean_w / 550.0 - 1.0).abs() < 0.07, "{mean_w}");
        }
    }
}

#[test]
fn a_slack_budget_costs_nothing() {
    let scenario = Scenario { budgets: budgets(&["900W"]), ..built_in("rollout-8b") };
    for pace in [false, true] {
        let setup = settled(&scenario, pace, 5);
        let run = watch(&scenario, &setup, auto(), |_, _| {});
        assert!(
            run.outcome.tokens as f64
                > 0.97 * uncontrolled(&scenario, &setup).unwrap().tokens as f64
        );
        assert!(run.between(5.0, 210.0).all(|moment| moment.decision.duty == 1.0));
    }
}

#[test]
fn a_plain_command_is_held_through_its_phases_with_no_queue_to_watch() {
    let scenario = built_in("grpo-8b");
    let setup = settled(&scenario, true, 6);
    let run = watch(&scenario, &setup, auto(), |_, input| input.load = None);
    assert!(run.outcome.held, "{:?}", run.outcome);
    assert!(
        run.outcome.tokens as f64 > 0.6 * uncontrolled(&scenario, &setup).unwrap().tokens as f64
    );
}

#[test]
fn power_rises_no_faster_than_the_ramp_limit() {
    let scenario = Scenario { duration_s: 60.0, ..built_in("chat-8b") };
    let mut setup = settled(&scenario, true, 7);
    setup.config.ramp_w_per_s = Some(20.0);
    let run = watch(&scenario, &setup, auto(), |_, _| {});
    // The lowest duty is a step that nothing can soften, so the ramp is judged after it.
    let moments: Vec<_> = run.between(3.0, 60.0).collect();
    for (earlier, later) in moments.iter().zip(&moments[50..]) {
        assert!(
            later.mean_w - earlier.mean_w < 20.0 * (later.at_s - earlier.at_s) + 20.0,
            "at {}",
            later.at_s
        );
    }
    assert!(run.between(45.0, 60.0).all(|moment| moment.mean_w > 480.0));
}

#[test]
fn a_tighter_share_is_kept_too() {
    let scenario = Scenario { duration_s: 900.0, ..built_in("chat-8b") };
    let mut setup = settled(&scenario, false, 8);
    setup.config.max_violations = 0.001;
    assert!(simulate(&scenario, &setup, auto()).unwrap().violation_share <= 0.001);
}

#[test]
fn shadow_mode_changes_nothing_and_says_what_it_would_do() {
    let scenario = built_in("chat-8b");
    for pace in [false, true] {
        let mut setup = settled(&scenario, pace, 9);
        setup.config.shadow = true;
        let run = watch(&scenario, &setup, auto(), |_, _| {});
        assert_eq!(run.outcome.tokens, uncontrolled(&scenario, &setup).unwrap().tokens);
        let decisions: Vec<_> = run.between(30.0, 210.0).map(|moment| moment.decision).collect();
        assert!(decisions.iter().all(|decision| decision.state == State::NotHolding));
        let mean = |knob: fn(Command) -> f64| {
            decisions.iter().map(|decision| knob(decision.command)).sum::<f64>()
                / decisions.len() as f64
        };
        let (duty, limit) =
            (mean(|command| command.duty()), mean(|command| command.limit().into()));
        assert!(if pace { (0.6..0.8).contains(&duty) } else { limit < 128.0 }, "{duty} {limit}");
    }
}

#[test]
fn the_advice_on_pacing_is_near_what_pacing_gains() {
    for name in ["chat-8b", "chat-70b", "shifting-14b"] {
        let scenario = built_in(name);
        let run = |pace| watch(&scenario, &settled(&scenario, pace, 10), auto(), |_, _| {});
        let (admitted, paced) = (run(false), run(true));
        let true_gain = paced.outcome.tokens as f64 / admitted.outcome.tokens as f64;
        let advised = admitted.controller.pacing_gain().unwrap();
        assert!(
            (0.65..1.5).contains(&(advised / true_gain)),
            "{name}: {advised} against {true_gain}"
        );
        assert_eq!(paced.controller.pacing_gain(), None);
    }
}

#[test]
fn every_policy_holds_the_budget_behind_the_guard() {
    let scenario = built_in("chat-8b");
    for name in ["ppo", "threshold", "hysteresis", "random", "static:500"] {
        for pace in [false, true] {
            let policy = build(&name.parse::<PolicySpec>().unwrap(), None, 1).unwrap();
            let outcome = simulate(&scenario, &settled(&scenario, pace, 11), policy).unwrap();
            assert!(outcome.held && outcome.tokens > 0, "{name}: {outcome:?}");
        }
    }
}

/// Goes round its proposals, holding each for its own number of ticks.
struct Scripted(Box<dyn Iterator<Item = Proposal> + Send>);

impl Policy for Scripted {
    fn propose(&mut self, _: &Observation) -> Proposal {
        self.0.next().unwrap()
    }
}

fn scripts() -> impl Strategy<Value = Vec<(f64, f64, usize)>> {
    let limit = prop_oneof![4 => Just(1e9), 4 => 0.0..300.0, 1 => Just(f64::NAN)];
    proptest::collection::vec((limit, prop_oneof![Just(1.0), 0.0..1.0], 1..150usize), 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 20, ..ProptestConfig::default() })]

    #[test]
    fn no_policy_can_break_the_budget(script in scripts(), pace: bool, seed in 0..1000u64) {
        let scenario = built_in("chat-8b");
        let proposals = script.into_iter().cycle().flat_map(|(limit, duty, ticks)| vec![Proposal { limit, duty }; ticks]);
        let outcome = simulate(&scenario, &settled(&scenario, pace, seed), Box::new(Scripted(Box::new(proposals)))).unwrap();
        prop_assert!(outcome.held, "{outcome:?}");
    }
}
