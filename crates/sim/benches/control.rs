//! Prints how `auto` does against the baselines, as the tables in `docs/benchmarks.md`.
//!
//! Run it with `cargo bench -p wattgate-sim`. Every figure is simulated.

use std::error::Error;
use std::ops::Range;

use wattgate_control::policy::{PolicySpec, build};
use wattgate_sim::scenario::BUILT_IN;
use wattgate_sim::{
    Outcome, Scenario, Setup, TrafficKind, best_fixed_limit, random_scenario, simulate,
    uncontrolled,
};

/// Tuning used the random scenarios under 90, and training those under 300.
const HELD_OUT: Range<u64> = 1000..1090;
const SEEDS: Range<u64> = 101..106;
const WARM_UP_S: f64 = 30.0;

type Fallible<T> = Result<T, Box<dyn Error>>;

struct Case {
    scenario: Scenario,
    seed: u64,
    free_tokens: f64,
    /// `None` where even one sequence at a time passes the allowed share.
    fixed_tokens: Option<f64>,
}

impl Case {
    fn new(scenario: Scenario, seed: u64) -> Fallible<Self> {
        let setup = Setup { warm_up_s: WARM_UP_S, ..Setup::new(&scenario, seed) };
        let free_tokens = uncontrolled(&scenario, &setup)?.tokens as f64;
        let fixed_tokens =
            best_fixed_limit(&scenario, &setup)?.map(|(_, outcome)| outcome.tokens as f64);
        Ok(Self { scenario, seed, free_tokens, fixed_tokens })
    }

    fn run(&self, policy: &PolicySpec, pace: bool, guarded: bool) -> Fallible<Outcome> {
        let mut setup =
            Setup { pace, warm_up_s: WARM_UP_S, ..Setup::new(&self.scenario, self.seed) };
        setup.config.guarded = guarded;
        Ok(simulate(&self.scenario, &setup, build(policy, None, self.seed)?)?)
    }

    /// Whether the lever can hold the budget at all, judged from the scenario and not from a run.
    /// Admission cannot if the longest prompt, alone on the server, passes it. Pacing cannot if a
    /// step that no pause interrupts passes it, with the rest of the window paused.
    fn is_within_reach(&self, pace: bool) -> bool {
        let Scenario { gpu, engine, pause, traffic, budgets, .. } = &self.scenario;
        let longest = traffic.mixes.iter().map(|mix| mix.prompt.most).max().unwrap_or(0);
        let (tokens, otherwise_w) = match (pace, pause.at_step_end) {
            (false, _) => (longest, engine.step_w),
            (true, true) => {
                (longest.min(engine.prefill_chunk_tokens), gpu.idle_w + pause.above_idle_w)
            }
            (true, false) => return true,
        };
        budgets.iter().all(|budget| {
            let share =
                (f64::from(tokens) / engine.prefill_tokens_per_s / budget.window_s).min(1.0);
            let each_w = share * engine.prefill_w.min(gpu.limit_w) + (1.0 - share) * otherwise_w;
            each_w * f64::from(gpu.count) <= budget.watts
        })
    }
}

/// The median, with the lowest and highest.
fn spread(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    match values.as_slice() {
        [] => "-".into(),
        [low, .., high] => format!("{:.2} ({low:.2}-{high:.2})", values[values.len() / 2]),
        [only] => format!("{only:.2}"),
    }
}

fn print_header(title: &str) {
    println!(
        "\n| {title} | Lever | Held | Violations, % | Tokens / best fixed | Tokens / uncontrolled |"
    );
    println!("|---|---|---|---|---|---|");
}

fn print_row(
    name: &str,
    cases: &[&Case],
    policy: &PolicySpec,
    pace: bool,
    guarded: bool,
) -> Fallible<()> {
    let runs = cases
        .iter()
        .map(|case| Ok((case, case.run(policy, pace, guarded)?)))
        .collect::<Fallible<Vec<_>>>()?;
    println!(
        "| {name} | {} | {} of {} | {} | {} | {} |",
        if pace { "pacing" } else { "admission" },
        runs.iter().filter(|(_, outcome)| outcome.held).count(),
        runs.len(),
        spread(
            runs.iter()
                .map(|(_, outcome)| 100.0 * outcome.budgets[0].recent_violation_share)
                .collect()
        ),
        spread(
            runs.iter()
                .filter_map(|(case, outcome)| Some(outcome.tokens as f64 / case.fixed_tokens?))
                .collect()
        ),
        spread(
            runs.iter().map(|(case, outcome)| outcome.tokens as f64 / case.free_tokens).collect()
        ),
    );
    Ok(())
}

fn main() -> Fallible<()> {
    let held_out = HELD_OUT
        .map(|seed| Case::new(random_scenario(seed)?, seed))
        .collect::<Fallible<Vec<_>>>()?;
    let within_reach = |pace| held_out.iter().filter(move |case| case.is_within_reach(pace));
    print_header("Random servers");
    for pace in [false, true] {
        for (name, kind) in [
            ("steady", TrafficKind::Steady),
            ("shifting mix", TrafficKind::Shifting),
            ("rollout waves", TrafficKind::Rollouts),
        ] {
            let cases: Vec<&Case> =
                within_reach(pace).filter(|case| TrafficKind::of(case.seed) == kind).collect();
            print_row(name, &cases, &PolicySpec::Auto, pace, true)?;
        }
        let others: Vec<&Case> =
            held_out.iter().filter(|case| !case.is_within_reach(pace)).collect();
        print_row("one prompt passes the budget", &others, &PolicySpec::Auto, pace, true)?;
    }

    print_header("Policy");
    for pace in [false, true] {
        let cases: Vec<&Case> = within_reach(pace).collect();
        for (policy, guarded) in [
            ("auto", true),
            ("ppo", true),
            ("hysteresis", true),
            ("threshold", true),
            ("ppo", false),
            ("hysteresis", false),
        ] {
            let name = format!("`{policy}`{}", if guarded { "" } else { ", no guard" });
            print_row(&name, &cases, &policy.parse()?, pace, guarded)?;
        }
    }

    print_header("Built in");
    for (name, text) in BUILT_IN {
        let cases = SEEDS
            .map(|seed| Case::new(Scenario::parse(text)?, seed))
            .collect::<Fallible<Vec<_>>>()?;
        for pace in [false, true] {
            print_row(
                &format!("`{name}`"),
                &cases.iter().collect::<Vec<_>>(),
                &PolicySpec::Auto,
                pace,
                true,
            )?;
        }
    }
    Ok(())
}
