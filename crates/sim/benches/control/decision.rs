//! How long the controller takes over one decision, measured in closed loop with the simulator.

use std::ops::Range;
use std::time::Instant;

use wattgate_control::Budget;
use wattgate_sim::{Setup, Simulation};
use wattgate_stats::quantile;

use crate::{Fallible, built_in, controller, print_header};

const TARGET_US: f64 = 20.0;
/// Decisions are timed for this long, once the longest window has filled.
const TIMED_S: f64 = 1800.0;

/// The levers, and the window of a second budget.
const CASES: [(&str, Option<f64>); 6] = [
    ("admission", None),
    ("pacing", None),
    ("pacing and cap", None),
    ("admission", Some(900.0)),
    ("pacing", Some(900.0)),
    ("pacing and cap", Some(3600.0)),
];

fn times_us(policy: &str, levers: &str, long_window_s: Option<f64>) -> Fallible<Vec<f64>> {
    let scenario = built_in("chat-8b")?;
    let (pace, cap) = (levers.contains("pacing"), levers.contains("cap"));
    let mut setup = Setup { pace, cap, ..Setup::new(&scenario, 1) };
    let watts = 0.97 * setup.config.lowest_budget_w();
    setup.config.budgets.extend(long_window_s.map(|window_s| Budget { watts, window_s }));
    let (mut simulation, mut controller) =
        (Simulation::new(&scenario, &setup)?, controller(policy, &setup)?);
    let (from_s, mut times_us) = (setup.config.longest_window_s(), Vec::new());
    while simulation.server().now_s() < from_s + TIMED_S {
        let (now_s, input) = simulation.tick();
        simulation.tell_latencies(&mut controller);
        let began = Instant::now();
        let decision = controller.step(now_s, &input);
        let took = began.elapsed();
        times_us.extend((now_s > from_s).then_some(1e6 * took.as_secs_f64()));
        simulation.apply(&decision);
    }
    Ok(times_us)
}

pub fn print(_: Range<u64>) -> Fallible<()> {
    print_header(&["Policy", "Levers", "Windows", "Median, µs", "p99, µs", "p99 under 20 µs"]);
    for policy in ["auto", "ppo"] {
        for (levers, long_window_s) in CASES {
            let times_us = times_us(policy, levers, long_window_s)?;
            let at = |share| quantile(times_us.iter().copied(), share).ok_or("no decisions");
            let (median_us, slow_us) = (at(0.5)?, at(0.99)?);
            let long = long_window_s.map_or(String::new(), |s| format!(" and {} min", s / 60.0));
            let verdict = if slow_us < TARGET_US { "yes" } else { "MISSED" };
            println!(
                "| `{policy}` | {levers} | 1 s{long} | {median_us:.1} | {slow_us:.1} | {verdict} |"
            );
        }
    }
    Ok(())
}
