//! `simulate`, `train` and `demo`, through the real binary.
#![cfg(test)]

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

const CHAT: &str = include_str!("../../../sim/scenarios/chat-8b.toml");

fn wattgate(dir: &Path, args: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wattgate"));
    command.args(args.split(' ')).current_dir(dir).env("WATTGATE_STATE_DIR", dir.join("state"));
    command.output().unwrap()
}

fn json(dir: &Path, args: &str) -> Value {
    let output = wattgate(dir, &format!("{args} --json"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn number(value: &Value, key: &str) -> f64 {
    value[key].as_f64().unwrap()
}

#[test]
fn simulate_repeats_for_a_seed_and_reads_a_file_as_windows_saves_it() {
    let dir = tempfile::tempdir().unwrap();
    let windows = format!("\u{feff}{}", CHAT.replace('\n', "\r\n"));
    fs::write(dir.path().join("utf8.toml"), &windows).unwrap();
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(dir.path().join("utf16.toml"), utf16).unwrap();

    let built_in = json(dir.path(), "simulate chat-8b --seed 3");
    assert_eq!(built_in["provenance"], "simulated");
    assert!(number(&built_in, "violation_share") <= 0.01);
    for file in ["utf8.toml", "utf16.toml"] {
        let read = json(dir.path(), &format!("simulate {file} --seed 3"));
        assert_eq!(
            (&read["tokens"], &read["energy_j"]),
            (&built_in["tokens"], &built_in["energy_j"])
        );
    }
    assert!(number(&json(dir.path(), "simulate chat-8b --policy off"), "violation_share") > 0.9);
}

#[test]
fn a_trained_policy_can_be_used_and_says_how_it_was_made() {
    let dir = tempfile::tempdir().unwrap();
    let trained =
        json(dir.path(), "train chat-8b --steps 4096 --seed 2 --out new/policy.safetensors");
    assert_eq!(trained["steps"], 4096);
    let file = fs::read(dir.path().join("new/policy.safetensors")).unwrap();
    assert!(
        String::from_utf8_lossy(&file).contains("wattgate train chat-8b --steps 4096 --seed 2")
    );
    assert!(
        number(&json(dir.path(), "simulate chat-8b --policy ppo:new/policy.safetensors"), "tokens")
            > 0.0
    );
}

#[test]
fn bad_input_is_named_with_its_fix() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("typo.toml"), CHAT.replace("slots", "slot")).unwrap();
    for (args, message) in [
        ("simulate nowhere", "chat-8b"),
        ("simulate typo.toml", "unknown field `slot`"),
        ("simulate chat-8b --policy ppo:typo.toml", "`wattgate train` makes one"),
        ("simulate chat-8b --budget 500W@100ms", "at least 200ms"),
        ("simulate chat-8b --budget 500W@1h", "--duration"),
        ("train random:9..3 --out policy", "random:0..100"),
        ("train chat-8b --out .", "not a plain file"),
        ("demo --duration 1s", "at least 2s"),
    ] {
        let output = wattgate(dir.path(), args);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && stderr.contains(message), "{args}: {stderr}");
    }
}

#[test]
fn the_demo_compares_real_gates_and_leaves_records_and_a_report() {
    let dir = tempfile::tempdir().unwrap();
    let demo = json(dir.path(), "demo --duration 20s --warm-up 8s --out shown");
    let arms = demo["arms"].as_array().unwrap();
    let [off, safe, _, admission, pacing] = arms.as_slice() else { panic!("{demo}") };
    assert!(off["policy"] == "off" && number(off, "violation_share") > 0.9);
    assert!(safe["policy"].as_str().unwrap().starts_with("static:"));
    // Real time on a loaded machine is rough; the benchmark has the close figures.
    for controlled in [admission, pacing] {
        assert!(number(controlled, "violation_share") < 0.15, "{demo}");
        assert!(number(controlled, "tokens") > number(safe, "tokens"), "{demo}");
    }
    assert!(number(pacing, "tokens") > number(admission, "tokens"), "{demo}");
    assert!(
        arms.iter().all(|arm| arm["damaged_replies"] == 0 && number(arm, "whole_replies") > 0.0)
    );

    assert!(
        fs::read_to_string(dir.path().join("shown/report.html")).unwrap().contains("Simulated")
    );
    let analysed = json(dir.path(), "analyze shown/uncontrolled");
    assert!((number(&analysed, "peak_w") / number(off, "mean_w") - 1.0).abs() < 0.5, "{analysed}");
}
