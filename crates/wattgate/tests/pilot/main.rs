//! `wattgate pilot` as a process, with fake GPUs and a mock engine.
//!
//! The machine may be busy, so no verdict here rests on how steadily a job keeps time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod cap;
#[path = "../fake_nvml/mod.rs"]
mod fake_nvml;
#[path = "../gate/load.rs"]
mod load;
#[path = "../../../gate/tests/mock/mod.rs"]
mod mock;
mod operator;
#[allow(dead_code)]
#[path = "../gate/process.rs"]
mod process;

use std::process::Command;

use serde_json::Value;

use crate::fake_nvml::FakeNvml;

/// `wattgate` with these words, in the fake's own folder.
fn wattgate(gpu: &FakeNvml, words: &str) -> Command {
    let mut command = gpu.wattgate();
    command.current_dir(gpu.dir()).args(words.split_whitespace());
    command
}

/// Checks the exit status, and gives the JSON on stdout, if any, and stderr.
#[track_caller]
fn finished(command: &mut Command, status: i32) -> (Value, String) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    (serde_json::from_slice(&output.stdout).unwrap_or_default(), stderr)
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, within: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() <= within, "{found} is not {expected}");
}
