//! One file per command.

pub mod analyze;
mod cap;
mod compare;
mod completions;
mod config;
mod demo;
mod doctor;
mod fit;
mod fleet;
pub mod gate;
mod grid;
mod man;
pub mod pilot;
mod record;
mod reproduce;
mod run;
mod schedule;
mod simulate;
mod status;
mod steer;
mod sweep;
mod train;
mod watchdog;

use std::process::ExitCode;

use crate::config::Configured;
use crate::control_args::ControlArgs;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// See the gate hold a budget on a simulated GPU server, in about a minute
    Demo(demo::Args),
    /// Hold an LLM server under a power budget, as a proxy in front of it
    Gate(Box<gate::Args>),
    /// Hold any command under a power budget by pacing it
    Run(Box<run::Args>),
    /// Show how a running gate or Python session stands
    Status(status::Args),
    /// Change a running gate or Python session: a budget, shadow or enforcing, the safe limit
    Steer(steer::Args),
    /// Say what a power log or a run shows: energy, peaks, headroom and cost
    Analyze(Box<analyze::Args>),
    /// Set runs side by side, per unit of work done
    Compare(Box<compare::Args>),
    /// Measure power, alone or around a command
    Record(record::Args),
    /// Show which sensors work here, how to mend the others, and whether pacing can work
    Doctor(doctor::Args),
    /// Run a scenario under a policy, far faster than real time
    Simulate(simulate::Args),
    /// Train a PPO policy on scenarios
    Train(train::Args),
    /// Run a command under a firmware power cap or locked clock, and put back what was there
    Cap(Box<cap::Args>),
    /// Turn a run or a sweep into a scenario
    Fit(Box<fit::Args>),
    /// Plan how many more GPUs fit
    Fleet(Box<fleet::Args>),
    /// Test a trace against a utility's rules, and size the remedies
    Grid(Box<grid::Args>),
    /// Try a cap, or wattgate itself, and get a verdict to sign
    Pilot(Box<pilot::Args>),
    /// Run the published experiments again on the simulator
    Reproduce(Box<reproduce::Args>),
    /// Check a schedule of budgets, and show what it will do in the coming days
    Schedule(schedule::Args),
    /// Measure how much each knob moves power, and at what price
    Sweep(Box<sweep::Args>),
    /// Check a configuration file, or start one
    Config(config::Args),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
    /// Print or install the manual pages
    Man(man::Args),
    /// Resume whatever a dead wattgate left paused, and put back its caps
    Watchdog(watchdog::Args),
}

impl Command {
    pub fn run(self, configured: Option<Configured>) -> anyhow::Result<ExitCode> {
        match self {
            Self::Gate(args) => gate::run(&args, configured),
            Self::Run(args) => run::run(*args, configured),
            Self::Status(args) => status::run(&args),
            Self::Steer(args) => steer::run(&args),
            Self::Analyze(args) => analyze::run(&args),
            Self::Compare(args) => compare::run(&args),
            Self::Record(args) => record::run(&args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Demo(args) => demo::run(args),
            Self::Simulate(args) => simulate::run(args),
            Self::Train(args) => train::run(args),
            Self::Cap(args) => cap::run(&args),
            Self::Fit(args) => fit::run(&args),
            Self::Fleet(args) => fleet::run(&args),
            Self::Grid(args) => grid::run(&args),
            Self::Pilot(args) => pilot::run(&args),
            Self::Reproduce(args) => reproduce::run(&args),
            Self::Schedule(args) => schedule::run(&args),
            Self::Sweep(args) => sweep::run(&args),
            Self::Config(args) => config::run(&args),
            Self::Completions(args) => completions::run(&args),
            Self::Man(args) => man::run(&args),
            Self::Watchdog(args) => watchdog::run(args),
        }
    }

    /// Finds what would stop a start, beyond what each flag's parser does. It changes nothing.
    pub fn check(&self) -> anyhow::Result<()> {
        match self {
            Self::Gate(args) => gate::check(args),
            Self::Run(args) => run::check(args),
            Self::Analyze(args) => args.check(),
            Self::Record(args) => args.check(),
            _ => Ok(()),
        }
    }

    /// The controller's flags, of a command that can reload them.
    pub fn control(&self) -> Option<&ControlArgs> {
        match self {
            Self::Gate(args) => Some(&args.control),
            Self::Run(args) => Some(&args.control),
            _ => None,
        }
    }
}
