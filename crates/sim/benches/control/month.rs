//! One controller for thirty days: its last week against its first. Each server takes
//! minutes, and naming one runs only that.

use std::ops::Range;

use wattgate_sim::scenario::Stretch;
use wattgate_sim::{Scenario, Setup, Simulation};
use wattgate_stats::Mean;

use crate::case::WARM_UP_S;
use crate::{Fallible, built_in, controller, is_asked, lever, print_header};

const DAYS: u32 = 30;
const WEEK: usize = 7;
const DAY_S: f64 = 86_400.0;
const RUNS: [(&str, &str, bool); 3] =
    [("shifting-14b", "auto", false), ("chat-70b", "auto", true), ("rollout-8b", "ppo", true)];

/// Each day its power swells and falls, it idles for two hours, and its sensor fails for a minute.
fn with_days(mut scenario: Scenario) -> Scenario {
    let daily = |from_s: f64, lasts_s: f64| {
        let starts_s = (0..DAYS).map(|day| f64::from(day) * DAY_S + from_s);
        starts_s.map(|from_s| Stretch { from_s, until_s: from_s + lasts_s }).collect()
    };
    scenario.traffic.quiet = daily(3.0 * 3600.0, 7200.0);
    scenario.sensor.outages = daily(14.0 * 3600.0, 60.0);
    (scenario.drift.swing, scenario.drift.swing_period_s) = (0.05, DAY_S);
    scenario
}

/// Each day's violation share in percent, and its tokens.
fn days(name: &str, policy: &str, pace: bool) -> Fallible<(Vec<f64>, Vec<f64>)> {
    let scenario = with_days(built_in(name)?);
    let setup = Setup { pace, warm_up_s: WARM_UP_S, ..Setup::new(&scenario, 101) };
    let (mut simulation, mut controller) =
        (Simulation::new(&scenario, &setup)?, controller(policy, &setup)?);
    let (mut percents, mut tokens, mut before) = (Vec::new(), Vec::new(), (0.0, 0));
    for day in 1..=DAYS {
        while simulation.server().now_s() < f64::from(day) * DAY_S {
            simulation.step(&mut controller);
        }
        let outcome = simulation.outcome();
        let so_far = (outcome.violation_share * outcome.duration_s, outcome.tokens);
        let (percent, made) = (100.0 * (so_far.0 - before.0) / DAY_S, so_far.1 - before.1);
        if is_asked("each") {
            eprintln!("{name}, day {day}: {percent:.3}%, {made} tokens");
        }
        percents.push(percent);
        tokens.push(made as f64);
        before = so_far;
    }
    Ok((percents, tokens))
}

fn first_and_last_week(days: &[f64]) -> Fallible<(Mean, Mean)> {
    let weeks = Mean::of(&days[..WEEK]).zip(Mean::of(&days[days.len() - WEEK..]));
    Ok(weeks.ok_or("a day's figure is not a number")?)
}

pub fn print(_: Range<u64>) -> Fallible<()> {
    print_header(&[
        "Server",
        "Control",
        "Violations in the first week, %",
        "In the last, %",
        "Change, with its 95% interval",
        "Worst day, %",
        "Tokens, last week / first",
        "Steady",
    ]);
    let all = !RUNS.iter().any(|(name, ..)| is_asked(name));
    let asked = || RUNS.into_iter().filter(move |(name, ..)| all || is_asked(name));
    let runs: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = asked()
            .map(|(name, policy, pace)| scope.spawn(move || days(name, policy, pace)))
            .collect();
        threads.into_iter().map(|thread| thread.join()).collect()
    });
    for ((name, policy, pace), run) in asked().zip(runs) {
        let (percents, tokens) = run.map_err(|_| "a run panicked")??;
        let ((first, last), made) =
            (first_and_last_week(&percents)?, first_and_last_week(&tokens)?);
        let change = last.minus(first);
        let margin = change.upper(0.025).ok_or("a week has one day")? - change.value;
        let worst = percents.iter().copied().fold(0.0, f64::max);
        let verdict = if change.value.abs() <= margin && worst <= 1.0 { "yes" } else { "MISSED" };
        println!(
            "| `{name}` | `{policy}`, {} | {:.3} | {:.3} | {:+.3} ± {margin:.3} | {worst:.3} | {:.3} | {verdict} |",
            lever(pace),
            first.value,
            last.value,
            change.value,
            made.1.value / made.0.value,
        );
    }
    Ok(())
}
