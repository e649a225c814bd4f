//! `wattgate simulate`: run a scenario under a policy, far faster than real time.

use std::fmt;
use std::process::ExitCode;

use anyhow::ensure;
use serde::Serialize;
use wattgate_control::units::{format_duration, parse_duration};
use wattgate_control::{Provenance, Standing};
use wattgate_report::{Report, Section};
use wattgate_sim::{Setup, best_fixed_limit, simulate, uncontrolled};

use crate::arms::{self, Arm};
use crate::control_args::ControlArgs;
use crate::output::Output;
use crate::scenario_arg;

const TICK_S: f64 = 0.1;

#[derive(Debug, clap::Args)]
#[command(after_help = "Without --budget, the scenario's own budgets apply.")]
pub struct Args {
    #[arg(help = scenario_arg::help())]
    scenario: String,
    /// Pace the server as well as steering admission
    #[arg(long)]
    pace: bool,
    /// Simulate this long, and not the scenario's own duration
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<f64>,
    /// Leave this much of the start out of the result
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    warm_up: Option<f64>,
    /// Also run uncontrolled, and at the best fixed limit in hindsight
    #[arg(long)]
    compare: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    control: ControlArgs,
}

#[derive(Debug, Serialize)]
struct Simulated {
    scenario: String,
    description: String,
    provenance: Provenance,
    seed: u64,
    warm_up_s: f64,
    #[serde(flatten)]
    arm: Arm,
    baselines: Vec<Arm>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut scenario = scenario_arg::load(&args.scenario)?;
    scenario.duration_s = args.duration.unwrap_or(scenario.duration_s);
    scenario.check()?;
    let mut config = args.control.config(TICK_S);
    if config.budgets.is_empty() {
        config.budgets.clone_from(&scenario.budgets);
    }
    let setup = Setup {
        config,
        pace: args.pace,
        seed: args.control.seed,
        warm_up_s: args.warm_up.unwrap_or(0.0),
    };
    ensure!(
        scenario.duration_s > setup.warm_up_s.max(setup.config.longest_window_s()),
        "a run of {} ends before its warm-up or its first whole window does; give a longer --duration",
        format_duration(scenario.duration_s)
    );
    let outcome = simulate(&scenario, &setup, args.control.policy()?)?;
    let name = if args.pace { "pacing" } else { "admission" }.to_owned();
    let arm = Arm { name, policy: args.control.policy.to_string(), pace: args.pace, outcome };
    let mut baselines = Vec::new();
    if args.compare {
        let baseline =
            |name: &str, policy, outcome| Arm { name: name.into(), policy, pace: false, outcome };
        baselines.push(baseline("uncontrolled", "off".into(), uncontrolled(&scenario, &setup)?));
        match best_fixed_limit(&scenario, &setup)? {
            Some((limit, outcome)) => {
                baselines.push(baseline("best fixed limit", format!("static:{limit}"), outcome))
            }
            None => tracing::warn!("no fixed limit stays within the allowed violation share"),
        }
    }
    args.output.print(&Simulated {
        scenario: args.scenario,
        description: scenario.description,
        provenance: Provenance::Simulated,
        seed: setup.seed,
        warm_up_s: setup.warm_up_s,
        arm,
        baselines,
    })?;
    Ok(ExitCode::SUCCESS)
}

impl fmt::Display for Simulated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = &self.arm.outcome;
        let finding = format!(
            "Policy {} {} {} for {:.0} s {}, and made {} tokens.",
            self.arm.policy,
            if outcome.held { "held" } else { "did not hold" },
            arms::list_budgets(outcome.budgets.iter().map(Standing::budget)),
            outcome.duration_s,
            if self.arm.pace { "with pacing" } else { "without pacing" },
            outcome.tokens,
        );
        let table = arms::table(self.baselines.iter().chain([&self.arm]));
        writeln!(f, "Simulated, with seed {}: {}\n", self.seed, self.description)?;
        Report::new(&self.scenario, finding)
            .section(Section::new("By the simulated server's own meter").table(table))
            .fmt(f)
    }
}
