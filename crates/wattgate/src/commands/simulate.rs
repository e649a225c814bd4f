//! `wattgate simulate`: run a scenario under a policy, far faster than real time.

use std::fmt;
use std::process::ExitCode;

use anyhow::ensure;
use serde::Serialize;
use wattgate_control::units::{format_duration, parse_delay, parse_duration};
use wattgate_control::{Authority, Controller, Provenance, SamplingBounds, Standing, State};
use wattgate_report::{Report, Section, format};
use wattgate_sim::scenario::Arrivals;
use wattgate_sim::{
    Outcome, Scenario, Setup, Simulation, best_fixed_cap, best_fixed_limit, oracle, uncontrolled,
};

use crate::arms::{self, Arm};
use crate::control_args::ControlArgs;
use crate::output::Output;
use crate::scenario_arg;

const TICK_S: f64 = 0.1;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(help = scenario_arg::help())]
    scenario: String,
    /// Pace the server as well as steering admission
    #[arg(long)]
    pace: bool,
    /// Steer the firmware power cap as well
    #[arg(long)]
    cap: bool,
    /// Let the policy move these of a rollout scenario's knobs, from half to twice its own (temperature within a fifth)
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    sampling: Vec<SamplingKnob>,
    /// Simulate this long, and not the scenario's own duration
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<f64>,
    /// Leave this much of the start out of the result
    #[arg(long, value_name = "DURATION", value_parser = parse_delay, alias = "warmup")]
    warm_up: Option<f64>,
    /// Also run uncontrolled, at the best fixed limit in hindsight, and with --cap at the best fixed cap
    #[arg(long)]
    compare: bool,
    /// Also run an oracle that knows the server, with the same admission and pacing
    #[arg(long, conflicts_with = "cap")]
    oracle: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    control: ControlArgs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum SamplingKnob {
    GroupSize,
    Temperature,
    TopK,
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
    /// The controller's own state and its view of its levers, at the end.
    state: State,
    authority: Vec<Authority>,
    baselines: Vec<Arm>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut scenario = scenario_arg::load(&args.scenario)?;
    scenario.duration_s = args.duration.unwrap_or(scenario.duration_s);
    scenario.check()?;
    let mut config = args.control.config(TICK_S);
    ensure!(
        args.control.budgets.iter().all(|budget| budget.scope.is_none()),
        "a scenario has only its GPUs' boards to measure; give the budget with no scope, as in 1200W@30s"
    );
    if config.budgets.is_empty() {
        config.budgets.clone_from(&scenario.budgets);
    }
    let (bounds, allowed) =
        (scenario.traffic.sampling.bounds(), |knob| args.sampling.contains(&knob));
    config.sampling = SamplingBounds {
        group_size: bounds.group_size.filter(|_| allowed(SamplingKnob::GroupSize)),
        temperature: bounds.temperature.filter(|_| allowed(SamplingKnob::Temperature)),
        top_k: bounds.top_k.filter(|_| allowed(SamplingKnob::TopK)),
    };
    ensure!(
        args.sampling.is_empty() || matches!(scenario.traffic.arrivals, Arrivals::Rollouts { .. }),
        "--sampling needs a scenario of rollouts, such as grpo-8b"
    );
    let setup = Setup {
        config,
        pace: args.pace,
        cap: args.cap,
        // Only a job that runs wattgate within it has these knobs, and such a job names its phases.
        marks_phases: !args.sampling.is_empty(),
        seed: args.control.seed,
        warm_up_s: args.warm_up.unwrap_or(0.0),
    };
    ensure!(
        scenario.duration_s > setup.warm_up_s.max(setup.config.longest_window_s()),
        "a run of {} ends before its warm-up or its first whole window does; give a longer --duration",
        format_duration(scenario.duration_s)
    );
    let mut controller = Controller::new(setup.config.clone(), args.control.policy()?)?;
    let (mut simulation, mut state) = (Simulation::new(&scenario, &setup)?, State::Starting);
    while simulation.server().now_s() < scenario.duration_s - 1e-6 {
        state = simulation.step(&mut controller).state;
    }
    let name = match (args.cap, args.pace) {
        (true, _) => "cap",
        (false, true) => "pacing",
        (false, false) => "admission",
    };
    let policy = args.control.policy.to_string();
    let arm = Arm { name: name.into(), policy, pace: args.pace, outcome: simulation.outcome() };
    let baselines = baselines(&args, &scenario, &setup)?;
    args.output.print(&Simulated {
        scenario: args.scenario,
        description: scenario.description,
        provenance: Provenance::Simulated,
        seed: setup.seed,
        warm_up_s: setup.warm_up_s,
        arm,
        state,
        authority: controller.authority(),
        baselines,
    })?;
    Ok(ExitCode::SUCCESS)
}

fn baselines(args: &Args, scenario: &Scenario, setup: &Setup) -> anyhow::Result<Vec<Arm>> {
    let mut arms = Vec::new();
    let mut add = |name: &str, pace, found: Option<(String, Outcome)>| match found {
        Some((policy, outcome)) => arms.push(Arm { name: name.into(), policy, pace, outcome }),
        None => tracing::warn!("there is no {name}: none stays within the allowed violation share"),
    };
    if args.compare {
        add("uncontrolled", false, Some(("off".into(), uncontrolled(scenario, setup)?)));
        let best = best_fixed_limit(scenario, setup)?;
        add("best fixed limit", false, best.map(|(limit, run)| (format!("static:{limit}"), run)));
    }
    if args.compare && args.cap {
        let best = best_fixed_cap(scenario, setup, u32::MAX)?;
        add("best fixed cap", false, best.map(|(cap_w, run)| (format::power(cap_w), run)));
    }
    if args.oracle {
        add("oracle", args.pace, oracle(scenario, setup)?.map(|run| ("oracle".into(), run)));
    }
    Ok(arms)
}

impl Simulated {
    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if self.state == State::Unattainable {
            remarks.push("Even the lowest setting is over a budget.".to_owned());
        }
        let inert = self.authority.iter().filter(|lever| lever.inert);
        remarks.extend(inert.map(|lever| {
            format!("The {} lever did not move power, and was set aside.", lever.knob.name())
        }));
        for arm in self.baselines.iter().chain([&self.arm]) {
            let presses = |budget: &Standing| budget.peak_w > 0.9 * budget.watts;
            let power_binds = arm.outcome.held && arm.outcome.budgets.iter().any(presses);
            remarks.extend(arm.outcome.goals.iter().map(|goal| {
                let value = goal.value.map_or("unknown".into(), format::number);
                let verdict = match goal.met {
                    Some(true) => ": met",
                    Some(false) if power_binds && goal.name.ends_with("_s") => {
                        ": missed, since power comes first"
                    }
                    Some(false) if !arm.pace && !goal.name.ends_with("_s") => {
                        ": missed; --pace reaches further"
                    }
                    Some(false) => ": missed",
                    None => "",
                };
                format!("{}: {} was {value} against {}{verdict}.", arm.name, goal.name, goal.limit)
            }));
        }
        remarks
    }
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
            .section(
                Section::new("By the simulated server's own meter")
                    .table(table)
                    .list(self.remarks()),
            )
            .fmt(f)
    }
}
