//! One file per command.

mod gate;
mod run;
mod watchdog;

use std::process::ExitCode;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Hold an LLM server under a power budget, as a proxy in front of it
    Gate(Box<gate::Args>),
    /// Hold any command under a power budget by pacing it
    Run(run::Args),
    /// Resume whatever a dead wattgate left paused
    #[command(hide = true)]
    Watchdog,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Gate(args) => gate::run(&args),
            Self::Run(args) => run::run(args),
            Self::Watchdog => watchdog::run(),
        }
    }
}
