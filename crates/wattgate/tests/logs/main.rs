//! Real logs through the built binary, against independently computed values. The logs are not
//! part of the repository; without them that test passes at once.
#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/formats");

fn analyze(log: &Path, flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wattgate"));
    command.args(["analyze", "--json"]).arg(log).args(flags);
    command
}

fn json(output: &Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn is_refused_with(output: &Output, text: &str) -> bool {
    output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(text)
}

/// The expected values are rounded to three or four decimals.
fn is_close(ours: &Value, expected: &Value) -> bool {
    let both = ours.as_f64().zip(expected.as_f64());
    both.is_some_and(|(ours, expected)| (ours - expected).abs() <= 1e-3 + 1e-6 * expected.abs())
}

fn differences(log: &Path, mut expected: &Value) -> Vec<String> {
    let mut output = analyze(log, &[]).output().unwrap();
    if expected["devices"] == 0 {
        let is_told = is_refused_with(&output, "no power column");
        return if is_told { vec![] } else { vec!["was not refused".into()] };
    }
    let needs_interval =
        expected["duration_s"].is_null() && expected["valid_samples"] != expected["devices"];
    if needs_interval {
        assert!(is_refused_with(&output, "--interval"), "{} did not ask", log.display());
        output = analyze(log, &["--interval", "1s"]).output().unwrap();
        expected = expected["alternatives"].get("assuming_1s").unwrap_or(expected);
    }
    let ours = json(&output);
    let warns = |text: &str| ours["warnings"].to_string().contains(text);
    if warns("sign was flipped") {
        expected = &expected["alternatives"]["absolute_value"];
    }
    let mut found = Vec::new();
    let mut compare = |what: &str, ours: &Value, expected: &Value| {
        if !is_close(ours, expected) && ours != expected {
            found.push(format!("{what} is {ours}, not {expected}"));
        }
    };
    let devices = ours["devices"].as_array().unwrap();
    compare("the number of devices", &devices.len().into(), &expected["devices"]);
    for (id, expected) in expected["per_device"].as_object().unwrap() {
        let device = devices.iter().find(|device| device["id"] == *id).unwrap_or(&Value::Null);
        for key in ["samples", "mean_w", "max_w"] {
            compare(&format!("{key} of {id}"), &device[key], &expected[key]);
        }
    }
    if needs_interval && expected["duration_s"].is_null() {
        return found;
    }
    compare("duration_s", &ours["duration_s"], &expected["duration_s"]);
    // The expected energy bridges every gap, which ours does not; a counter has its own figure.
    let sum = |key: &str| devices.iter().filter_map(|device| device[key].as_f64()).sum::<f64>();
    if sum("gaps") > 0.0 {
        let unbridged_j =
            expected["energy_j"].as_f64().unwrap() - ours["energy_j"].as_f64().unwrap();
        if !warns("gap") || !(0.0..=sum("gap_s") * sum("max_w")).contains(&unbridged_j) {
            found.push(format!("{unbridged_j} J are left out, which its gaps do not explain"));
        }
    } else if devices[0]["energy_basis"] == "counter" {
        compare("energy_j", &ours["energy_j"], &expected["counter_energy_j"]);
        compare("the counter's warning", &warns("energy counter").into(), &true.into());
    } else {
        compare("energy_j", &ours["energy_j"], &expected["energy_j"]);
    }
    found
}

#[test]
fn real_logs_agree_with_their_expected_values() {
    let folder = Path::new(SAMPLES);
    let Ok(expected) = std::fs::read(folder.join("expected.json")) else {
        return eprintln!("skipped: {SAMPLES} is not there");
    };
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    let files = expected["files"].as_object().unwrap().iter();
    let found: Vec<_> = files
        .flat_map(|(name, expected)| {
            differences(&folder.join(name), expected)
                .into_iter()
                .map(move |text| format!("{name}: {text}"))
        })
        .collect();
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_piped_log_with_clock_steps_keeps_its_energy() {
    let mut command = analyze(Path::new("-"), &["--header", "time,watts", "--timezone", "-05:00"]);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut log = process.stdin.take().unwrap();
    for second in 0..=60 {
        let step = if second >= 40 {
            3595
        } else if second >= 20 {
            -5
        } else {
            0
        };
        writeln!(log, "{},300", 1_721_200_000 + second + step).unwrap();
    }
    drop(log);
    let ours = json(&process.wait_with_output().unwrap());
    assert_eq!(
        (ours["energy_j"].as_f64(), ours["duration_s"].as_f64()),
        (Some(18_000.0), Some(60.0))
    );
}
