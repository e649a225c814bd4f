//! Prints the tables of `docs/benchmarks.md`. Every figure is simulated, but for a decision's time.
//!
//! Run it with `cargo bench -p wattgate-sim`. After `--`, name the tables that are wanted: `oracle`,
//! `ablation`, `cap`, `sampling`, `built-in`, `decision` or `month`. `tuning` runs them on the servers
//! that may be tuned on, and `each` also prints each server's figures, or each day's.

mod ablation;
mod built_in;
mod cap;
mod case;
mod decision;
mod month;
mod oracle;
mod sampling;

use std::ops::Range;

use wattgate_control::{Controller, policy};
use wattgate_sim::{Scenario, Setup};

type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Training used the numbers under 300.
const HELD_OUT: Range<u64> = 1000..1060;
const TUNING: Range<u64> = 0..30;

fn is_asked(word: &str) -> bool {
    std::env::args().any(|argument| argument == word)
}

/// The median, with the lowest and highest.
fn spread(values: impl IntoIterator<Item = f64>) -> String {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    match values.as_slice() {
        [] => "-".into(),
        [low, .., high] => format!("{:.2} ({low:.2}-{high:.2})", values[values.len() / 2]),
        [only] => format!("{only:.2}"),
    }
}

fn print_header(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn lever(pace: bool) -> &'static str {
    if pace { "pacing" } else { "admission" }
}

fn built_in(name: &str) -> Fallible<Scenario> {
    Ok(Scenario::built_in(name).ok_or("no such scenario")?)
}

fn controller(policy: &str, setup: &Setup) -> Fallible<Controller> {
    Ok(Controller::new(setup.config.clone(), policy::build(&policy.parse()?, None, setup.seed)?)?)
}

fn main() -> Fallible<()> {
    type Table = fn(Range<u64>) -> Fallible<()>;
    let tables: [(&str, Table); 7] = [
        ("oracle", oracle::print),
        ("ablation", ablation::print),
        ("cap", cap::print),
        ("sampling", sampling::print),
        ("built-in", built_in::print),
        ("decision", decision::print),
        ("month", month::print),
    ];
    let all = !tables.iter().any(|(name, _)| is_asked(name));
    for (_, print) in tables.into_iter().filter(|(name, _)| all || is_asked(name)) {
        print(if is_asked("tuning") { TUNING } else { HELD_OUT })?;
    }
    Ok(())
}
