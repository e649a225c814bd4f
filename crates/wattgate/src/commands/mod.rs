//! One file per command.

mod watchdog;

use std::process::ExitCode;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Resume whatever a dead wattgate left paused
    #[command(hide = true)]
    Watchdog,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Watchdog => watchdog::run(),
        }
    }
}
