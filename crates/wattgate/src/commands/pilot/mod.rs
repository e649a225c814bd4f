//! `wattgate pilot`: tries a cap, or wattgate itself, and gives a verdict to sign.

mod cap;
mod files;
mod judge;
mod plan;
pub mod profile;
pub mod records;
mod report;
mod rules;
mod workload;

use std::process::ExitCode;

/// Reads a cap pilot's progress.
pub fn rehearse_progress(dir: &std::path::Path) -> anyhow::Result<()> {
    cap::evidence_in(dir).map(drop)
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Find out whether a cap, a clock or a variant saves energy on a finished job and still meets its target
    Cap(Box<cap::Args>),
    /// Give the same verdict on runs that were recorded elsewhere
    Judge(Box<judge::Args>),
    /// Fix the stages, duration, cost and rules of a pilot of the gate in advance
    Plan(Box<plan::Args>),
    /// Say go or no-go from such a pilot's records
    Report(report::Args),
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    match &args.command {
        Command::Cap(args) => cap::run(args),
        Command::Judge(args) => judge::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Report(args) => report::run(args),
    }
}
