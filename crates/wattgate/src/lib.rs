//! The `wattgate` command, as a library so that the Python package holds the same one.
//!
//! ```no_run
//! wattgate::main(["wattgate", "simulate", "chat-8b"].map(Into::into));
//! ```

mod admin_args;
mod arms;
mod commands;
mod companions;
mod config;
mod console;
mod control_args;
pub mod embed;
mod etcd_args;
mod explain;
mod firmware_args;
mod online;
mod output;
mod preflight;
mod quantities;
mod read_args;
mod replay;
mod rules_arg;
mod scenario_arg;
mod sensor_args;
mod signals;
mod status_line;
mod wrapped;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
/// For the fuzzer.
#[doc(hidden)]
pub use {
    commands::analyze::rehearse_baseline, commands::pilot::rehearse_progress,
    companions::memory::rehearse_memory, config::rehearse_tables,
};

/// Exit status for bad usage or input; clap uses the same.
const BAD_INPUT: u8 = 2;
const AFTER_HELP: &str = "Exit status:
  0  Done
  1  The answer is no: a failed check, a refused cap, a drain that was cut short
  2  Bad usage or input
  A wrapped command's own status passes through.";

/// Get the most LLM work out of a fixed power budget.
#[derive(Debug, Parser)]
#[command(name = "wattgate", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// Take settings from this TOML file, whose keys are the flags; a flag overrides its key, and --no-KEY leaves one out
    #[arg(long, global = true, value_name = "FILE", help_heading = "Every command")]
    config: Option<PathBuf>,
    #[command(flatten)]
    log: console::LogArgs,
}

/// Runs a command line, whose first word is the program's name. It takes the process over: call it
/// once, and then exit.
pub fn main(words: impl IntoIterator<Item = OsString>) -> ExitCode {
    let (cli, configured) = config::parse(words.into_iter().collect());
    cli.log.start();
    cli.command.run(configured).unwrap_or_else(|error| {
        console::fail(&error);
        if firmware_args::is_refusal(&error) || etcd_args::is_refusal(&error) {
            ExitCode::FAILURE
        } else {
            BAD_INPUT.into()
        }
    })
}
