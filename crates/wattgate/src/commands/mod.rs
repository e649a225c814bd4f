//! One file per command.

mod analyze;
mod compare;
mod demo;
mod doctor;
mod gate;
mod record;
mod run;
mod simulate;
mod train;
mod watchdog;

use std::process::ExitCode;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// See the gate hold a budget on a simulated GPU server, in about a minute
    Demo(demo::Args),
    /// Hold an LLM server under a power budget, as a proxy in front of it
    Gate(Box<gate::Args>),
    /// Hold any command under a power budget by pacing it
    Run(run::Args),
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
    /// Resume whatever a dead wattgate left paused
    #[command(hide = true)]
    Watchdog,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Gate(args) => gate::run(&args),
            Self::Run(args) => run::run(args),
            Self::Analyze(args) => analyze::run(&args),
            Self::Compare(args) => compare::run(&args),
            Self::Record(args) => record::run(&args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Demo(args) => demo::run(args),
            Self::Simulate(args) => simulate::run(args),
            Self::Train(args) => train::run(args),
            Self::Watchdog => watchdog::run(),
        }
    }
}
