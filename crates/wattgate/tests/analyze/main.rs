//! `analyze` and `compare` through the built binary.
#![allow(clippy::unwrap_used)]

mod checks;
mod configuration;
mod history;
mod mistakes;
mod outputs;
mod parts;
mod rates;
mod records;

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn wattgate(dir: &Path, args: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wattgate"));
    command.current_dir(dir).args(args.split(' ')).output().unwrap()
}

#[track_caller]
fn json(dir: &Path, args: &str) -> Value {
    let output = wattgate(dir, &format!("{args} --json"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(dir: &Path, args: &str, words: &str) {
    let output = wattgate(dir, args);
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{message}");
    assert!(message.contains(words), "no `{words}` in: {message}");
}

#[track_caller]
fn assert_near(found: &Value, expected: f64) {
    let near =
        found.as_f64().is_some_and(|found| (found - expected).abs() <= 1e-6 * expected.abs());
    assert!(near, "{found} is not {expected}");
}

#[track_caller]
fn assert_warns(result: &Value, words: &str) {
    assert!(
        result["warnings"].to_string().contains(words),
        "no `{words}` in {}",
        result["warnings"]
    );
}

/// A folder with `log.csv`: 10 kW from 00:30 to 02:30 UTC on 13 June 2023.
fn folder_with_log() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let row = |minute: u32| format!("2023-06-13T{:02}:{:02}:00Z,10000\n", minute / 60, minute % 60);
    let rows: String = (30..=150).map(row).collect();
    std::fs::write(dir.path().join("log.csv"), format!("time,power_w\n{rows}")).unwrap();
    dir
}
