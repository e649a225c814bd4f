use wattgate_control::meter::{Basis, PowerSpan};
use wattgate_control::policy::auto;
use wattgate_control::{Controller, Demand, Input, Knob, Load, Reason, State};
use wattgate_sim::scenario::Arrivals;
use wattgate_sim::{
    Scenario, Setup, at_fixed_limit, best_fixed_cap, best_fixed_limit, oracle, simulate,
    simulate_with, uncontrolled,
};

use crate::{Watched, built_in, settled, watch};

fn with_budget(name: &str, budget: &str) -> Scenario {
    Scenario { budgets: vec![budget.parse().unwrap()], ..built_in(name) }
}

fn inert(run: &Watched) -> Vec<Knob> {
    run.controller.authority().iter().filter(|lever| lever.inert).map(|lever| lever.knob).collect()
}

/// Draws 455 W whatever its batch, as a server on a CPU does.
fn flat(budget: &str) -> Scenario {
    let mut scenario = with_budget("chat-8b", budget);
    (scenario.engine.sequence_w, scenario.engine.prefill_w) = (455.0, 455.0);
    scenario
}

#[test]
fn a_server_whose_power_grows_in_step_with_its_batch_is_held_once_it_is_known() {
    for budget in ["700W", "1000W", "1500W", "2500W"] {
        let mut scenario = with_budget("chat-8b", budget);
        let engine = &mut scenario.engine;
        (engine.step_s, engine.sequence_s, engine.prefill_tokens_per_s) = (0.02, 1e-5, 3e6);
        (engine.step_w, engine.sequence_w, scenario.gpu.limit_w) = (120.0, 1e5, 5000.0);
        let setup = settled(&scenario, false, 1);
        let run = watch(&scenario, &setup, auto(), |_, _| {});
        let peak_w = run.moments.iter().map(|moment| moment.mean_w).fold(0.0, f64::max);
        let watts = scenario.budgets[0].watts;
        assert!(peak_w < 1.3 * watts, "{budget}: {peak_w}");
        assert!(run.outcome.held && run.outcome.mean_w > 0.8 * watts, "{:?}", run.outcome);
    }
}

#[test]
fn concurrency_that_moves_no_power_is_let_go() {
    let scenario = flat("400W");
    let setup = Setup { warm_up_s: 60.0, ..settled(&scenario, false, 1) };
    let run = watch(&scenario, &setup, auto(), |_, _| {});
    assert_eq!(inert(&run), [Knob::Concurrency]);
    assert!(run.between(60.0, 210.0).all(|moment| moment.decision.state == State::Unattainable));
    assert!(
        run.outcome.tokens as f64 > 0.97 * uncontrolled(&scenario, &setup).unwrap().tokens as f64
    );
}

#[test]
fn concurrency_that_does_move_power_is_tried_once_and_briefly() {
    let scenario = with_budget("chat-8b", "300W");
    let run = watch(&scenario, &settled(&scenario, false, 1), auto(), |_, _| {});
    let probing = run.moments.iter().filter(|moment| moment.decision.reason == Reason::Probing);
    assert!((20..130).contains(&probing.count()));
    assert_eq!(inert(&run), []);
}

#[test]
fn a_batch_that_drains_slowly_after_a_cut_is_neither_probed_nor_called_unattainable() {
    let config = wattgate_control::Config::new(vec!["400W@2s".parse().unwrap()]);
    let mut controller = Controller::new(config, auto()).unwrap();
    for tick in 0..1200_u32 {
        let (now_s, in_flight) = (f64::from(tick) / 10.0, 8 - tick / 200);
        if tick == 100 {
            controller.set_budget_w(0, 170.0);
        }
        let power = PowerSpan {
            start_s: now_s - 0.1,
            end_s: now_s,
            mean_w: 100.0 + 500.0 * f64::from(in_flight) / f64::from(in_flight + 10),
            averaged_over_s: 0.0,
            basis: Basis::Readings,
        };
        let next = Some(Demand { sequences: 1, prompt_tokens: 1 });
        let load = Load { in_flight, queued: 9, admitted_sequences: 8, next, ..Load::default() };
        let input = Input { power: Some(power), load: Some(load), ..Input::default() };
        let decision = controller.step(now_s, &input);
        assert!(decision.reason != Reason::Probing && decision.state != State::Unattainable);
    }
}

#[test]
fn a_lever_that_dies_during_the_run_is_noticed() {
    let scenario = built_in("chat-8b");
    // Another tenant now holds the GPU at its limit, whatever this server does.
    let run = watch(&scenario, &settled(&scenario, false, 1), auto(), |at_s, input| {
        input.power.iter_mut().filter(|_| at_s > 60.0).for_each(|span| span.mean_w = 700.0);
    });
    assert_eq!(inert(&run), [Knob::Concurrency]);
    assert!(run.tokens_per_s(130.0, 210.0) > 2.0 * run.tokens_per_s(30.0, 60.0));
}

#[test]
fn pacing_that_saves_nothing_gives_way_to_admission() {
    let mut scenario = built_in("chat-8b");
    // Paused, it spins at more than the budget, as a stopped rank's peers do.
    scenario.pause.above_idle_w = 480.0;
    let setup = Setup { warm_up_s: 90.0, ..settled(&scenario, true, 1) };
    let run = watch(&scenario, &setup, auto(), |_, _| {});
    assert_eq!(inert(&run), [Knob::Pacing]);
    assert!(run.between(90.0, 210.0).all(|moment| moment.decision.duty == 1.0));
    assert!(run.outcome.held && run.outcome.mean_w > 500.0, "{:?}", run.outcome);
}

#[test]
fn a_cap_that_the_firmware_ignores_gives_way_to_pacing() {
    let scenario = built_in("chat-8b");
    let range = wattgate_control::CapRange { least_w: 200.0, most_w: 700.0 };
    let run =
        watch(&scenario, &settled(&scenario, true, 1), auto(), |_, input| input.cap = Some(range));
    assert_eq!(inert(&run), [Knob::Cap]);
    assert!(run.outcome.held && run.outcome.mean_w > 500.0, "{:?}", run.outcome);
}

#[test]
fn a_steered_cap_matches_the_best_fixed_one_without_hindsight() {
    for (name, budget) in [("chat-8b", "555W@1s"), ("rollout-8b", "420W@60s")] {
        let scenario = Scenario { duration_s: 400.0, ..with_budget(name, budget) };
        let setup = Setup { cap: true, ..settled(&scenario, false, 2) };
        let steered = simulate(&scenario, &setup, auto()).unwrap();
        let (_, fixed) = best_fixed_cap(&scenario, &setup, u32::MAX).unwrap().unwrap();
        assert!(
            steered.held && steered.tokens as f64 > 0.96 * fixed.tokens as f64,
            "{steered:?} {fixed:?}"
        );
    }
}

#[test]
fn below_the_lowest_cap_pacing_does_the_rest() {
    let scenario = with_budget("chat-8b", "190W@2s");
    let run =
        watch(&scenario, &Setup { cap: true, ..settled(&scenario, true, 2) }, auto(), |_, _| {});
    assert!(run.between(30.0, 210.0).all(|moment| moment.decision.cap_w == Some(210.0)));
    assert!(run.outcome.held && run.outcome.mean_w > 175.0, "{:?}", run.outcome);
}

#[test]
fn without_readings_the_cap_stands_at_the_budget() {
    let mut scenario = with_budget("rollout-8b", "450W@20s");
    scenario.traffic.arrivals = Arrivals::Rollouts { requests: 64, update_s: 6.0, update_w: None };
    let setup = Setup { cap: true, ..settled(&scenario, false, 2) };
    let run = watch(&scenario, &setup, auto(), |at_s, input| {
        input.power = input.power.filter(|_| at_s < 100.0)
    });
    assert!(run.between(30.0, 100.0).any(|moment| moment.decision.cap_w > Some(500.0)));
    assert!(
        run.between(102.0, 210.0)
            .all(|moment| moment.decision.cap_w.is_some_and(|cap_w| cap_w < 450.0))
    );
}

#[test]
fn the_oracle_beats_a_fixed_limit_and_knows_what_is_infeasible() {
    let scenario = Scenario { duration_s: 90.0, ..built_in("chat-8b") };
    let setup = settled(&scenario, false, 1);
    let best = oracle(&scenario, &setup).unwrap().unwrap();
    let (_, fixed) = best_fixed_limit(&scenario, &setup).unwrap().unwrap();
    assert!(best.violation_share <= 0.01 && best.tokens as f64 > 1.3 * fixed.tokens as f64);
    let hopeless = Scenario { duration_s: 40.0, ..with_budget("chat-8b", "300W") };
    assert_eq!(oracle(&hopeless, &settled(&hopeless, false, 1)).unwrap(), None);
}

#[test]
fn a_recalled_controller_needs_less_time_to_reach_its_batch() {
    let scenario = Scenario { duration_s: 60.0, ..built_in("chat-70b") };
    let setup = Setup::new(&scenario, 1);
    let fresh = || Controller::new(setup.config.clone(), auto()).unwrap();
    let mut first = fresh();
    simulate_with(&scenario, &setup, &mut first).unwrap();
    let start = Scenario { duration_s: 5.0, ..scenario };
    let mut resumed = fresh();
    resumed.recall(&first.memory());
    let [warm, cold] =
        [resumed, fresh()].map(|mut one| simulate_with(&start, &setup, &mut one).unwrap());
    assert!(warm.tokens as f64 > 1.1 * cold.tokens as f64, "{warm:?} {cold:?}");
}

#[test]
fn a_replayed_log_draws_what_it_drew_and_can_be_paced() {
    let mut scenario = with_budget("chat-8b", "500W@2s");
    let spans = [(6.0, 620.0), (4.0, 300.0)].into();
    scenario.traffic.arrivals =
        Arrivals::PowerLog { file: "log".into(), tokens_per_s: 100.0, spans };
    let setup = settled(&scenario, true, 1);
    let free = at_fixed_limit(&scenario, &setup, 1).unwrap();
    assert!((free.mean_w - 492.0).abs() < 8.0 && free.tokens.abs_diff(18_000) < 50, "{free:?}");
    let paced = simulate(&scenario, &setup, auto()).unwrap();
    assert!(paced.violation_share < 0.02 && (12_000..16_000).contains(&paced.tokens), "{paced:?}");
}
