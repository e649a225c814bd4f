//! `wattgate watchdog`: the processes that guard a paced workload. wattgate starts them itself; run
//! by hand, it resumes whatever a dead wattgate left paused.

use std::process::ExitCode;

use wattgate_host::ResumeCall;

pub fn run() -> anyhow::Result<ExitCode> {
    match wattgate_host::serve_as_helper(&resume_engine) {
        Some(served) => served?,
        None => repair_abandoned(),
    }
    Ok(ExitCode::SUCCESS)
}

/// Resumes what a wattgate that died together with its watchdog left paused.
pub fn repair_abandoned() {
    if let Ok(state_dir) = wattgate_host::state_dir() {
        wattgate_host::repair_abandoned(&state_dir, &resume_engine);
    }
}

fn resume_engine(call: &ResumeCall) -> Result<(), String> {
    wattgate_gate::resume_engine(call, super::gate::engine_api_key().as_deref())
}
