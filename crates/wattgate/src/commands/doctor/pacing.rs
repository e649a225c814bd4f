//! Tries what pacing needs, on a process started for the purpose.

use std::process::{Command, Stdio};

use anyhow::Context;
use serde::Serialize;
use wattgate_host::{Journal, ProcessPauser, state_dir};

#[derive(Debug, Serialize)]
pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) available: bool,
    pub(super) reason: String,
}

impl Check {
    fn new(name: &'static str, outcome: anyhow::Result<String>) -> Self {
        let available = outcome.is_ok();
        Self { name, available, reason: outcome.unwrap_or_else(|error| format!("{error:#}")) }
    }
}

pub(super) fn check() -> Vec<Check> {
    match state_dir().and_then(|dir| Ok((dir, Journal::start()?))) {
        Ok((dir, journal)) => vec![
            Check::new("watchdog", Ok(format!("it starts, with its journal in {}", dir.display()))),
            Check::new("process", pause_a_sleeper(&journal)),
        ],
        Err(error) => vec![Check::new("watchdog", Err(error.into()))],
    }
}

fn pause_a_sleeper(journal: &Journal) -> anyhow::Result<String> {
    let mut sleeper = Command::new("sleep")
        .arg("30")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .context("not tried, for want of `sleep` to try it on")?;
    let tried = ProcessPauser::attach(sleeper.id(), journal).and_then(|pauser| {
        let stop_ms = 1e3 * pauser.measure_stop_s()?;
        Ok(format!("an idle process stops in {stop_ms:.1} ms (measured), by {}", pauser.method()))
    });
    let _ = sleeper.kill().and_then(|()| sleeper.wait());
    Ok(tried?)
}
