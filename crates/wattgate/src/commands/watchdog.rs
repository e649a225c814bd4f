//! `wattgate watchdog`: the processes that guard a paced workload and keep firmware settings.
//! wattgate starts them itself; run by hand, it undoes whatever a dead wattgate left.

use std::process::ExitCode;

use wattgate_firmware::{Options, Outcome};
use wattgate_host::{EngineCalls, ResumeCall};

use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let engine = EngineCalls { resume: &resume_engine, pause: &pause_engine };
    let served =
        wattgate_firmware::serve_as_keeper().or_else(|| wattgate_host::serve_as_helper(engine));
    match served {
        Some(served) => Ok(served.map(|()| ExitCode::SUCCESS)?),
        None => super::cap::restore(&Options::default(), args.output, &[Outcome::Failed]),
    }
}

/// Resumes what a wattgate that died together with its watchdog left paused. False, with the cause
/// in the log, if something may still be paused.
pub fn repair_abandoned() -> bool {
    let state_dir = wattgate_host::state_dir().ok();
    state_dir.is_none_or(|folder| wattgate_host::repair_abandoned(&folder, &resume_engine))
}

fn pause_engine(call: &ResumeCall) -> Result<bool, String> {
    wattgate_gate::pause_engine(call, super::gate::engine_api_key().as_deref())
}

fn resume_engine(call: &ResumeCall) -> Result<(), String> {
    wattgate_gate::resume_engine(call, super::gate::engine_api_key().as_deref())
}
