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
    /// Find out whether a cap, a clock or a variant saves energy on a whole job, within its target
    #[command(after_help = "Examples:
  wattgate pilot cap --caps 600W,500W --out pilot -- python job.py
  wattgate pilot cap --search --upstream http://127.0.0.1:8000 --out pilot")]
    Cap(Box<cap::Args>),
    /// Give the verdict of `pilot cap` on runs that were recorded elsewhere
    #[command(after_help = "Examples:
  wattgate pilot judge pilot --max-slowdown 5%
  wattgate pilot judge baseline=run-a 560W=run-b --noise 2%")]
    Judge(Box<judge::Args>),
    /// Fix the stages, duration, cost and rules of a pilot of the gate in advance
    #[command(after_help = "Examples:
  wattgate pilot plan --budget 1200W@30s --from run --out plan.toml")]
    Plan(Box<plan::Args>),
    /// Say go or no-go from the records of a pilot that followed a plan
    #[command(after_help = "Examples:
  wattgate pilot report plan.toml runs")]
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
