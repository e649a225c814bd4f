//! `simulate`, `train` and `demo`, through the real binary, and every loader on damaged files.
#![cfg(test)]

// The fuzz targets find libFuzzer and what they share under these names.
extern crate self as libfuzzer_sys;
extern crate self as wattgate_fuzz;

mod damage;
#[path = "../../../../fuzz/src/inputs.rs"]
mod inputs;
#[path = "../../../../fuzz/src/logs.rs"]
mod logs;
#[path = "../../../../fuzz/src/mutate.rs"]
mod mutate;

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use damage::fuzzer_mutate;
use inputs::{accepted, file_of, goes_on_to_use, text_of};
use mutate::mutate_values;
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
fn a_scenario_replays_requests_or_a_power_log_from_files_beside_it() {
    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path().join("site");
    fs::create_dir(&folder).unwrap();
    let write = |name: &str, text: String| fs::write(folder.join(name), text).unwrap();
    let rows = |row: &dyn Fn(u32) -> String| (0..100).map(row).collect::<String>();
    write(
        "calls.csv",
        format!("time_s,prompt_tokens,output_tokens\n{}", rows(&|at| format!("{at},200,50\n"))),
    );
    write(
        "log.csv",
        format!("time_s,power_w\n{}", rows(&|at| format!("{at},{}\n", 400 + at % 2 * 200))),
    );
    let server = CHAT.split("[traffic.arrivals]").next().unwrap();
    let arrivals = |keys: &str| format!("{server}[traffic.arrivals]\n{keys}");
    write("calls.toml", arrivals("kind = 'trace'\nfile = 'calls.csv'\nbatch_file = 'calls.csv'"));
    write("log.toml", arrivals("kind = 'power_log'\nfile = 'log.csv'\ntokens_per_s = 10"));

    let calls = json(dir.path(), "simulate site/calls.toml --first-token 1s");
    assert_eq!((&calls["tokens"], &calls["goals"][0]["met"]), (&10_000.into(), &true.into()));
    let log = json(dir.path(), "simulate site/log.toml --policy off");
    assert!((number(&log, "mean_w") - 500.0).abs() < 10.0, "{log}");
    assert_eq!(json(dir.path(), "train site/log.toml --steps 1 --out policy")["steps"], 2048);
}

#[test]
fn what_is_learned_online_is_kept_in_a_file_that_the_next_run_can_use() {
    let dir = tempfile::tempdir().unwrap();
    let run =
        json(dir.path(), "simulate chat-8b --pace --policy ppo --learn kept --duration 15min");
    assert_eq!(run["held"], true);
    assert_eq!(json(dir.path(), "simulate chat-8b --pace --policy ppo:kept")["held"], true);
}

#[test]
fn reproduce_sets_simulated_figures_beside_the_papers() {
    let dir = tempfile::tempdir().unwrap();
    let found = json(
        dir.path(),
        "reproduce --seeds 2 --only 7b_replay,72b_null,72b_live --html paper.html",
    );
    let row = |arm: &str, metric: &str| {
        let rows = found["rows"].as_array().unwrap();
        rows.iter().find(|row| row["arm"] == arm && row["metric"] == metric).unwrap()
    };
    let safe = row("static safe", "tokens");
    assert_eq!((&found["provenance"], &safe["role"]), (&"simulated".into(), &"input".into()));
    assert!((number(safe, "ours") / number(safe, "paper") - 1.0).abs() < 0.02, "{safe}");
    for arm in ["auto, concurrency alone", "auto, with pacing"] {
        assert!(number(row(arm, "violation_share"), "highest_seed") <= 0.01);
    }
    assert!(number(row("auto, with pacing", "tokens_change"), "ours") > 0.45);
    assert!(number(row("PPO, group size and pacing", "violations_change"), "ours") < -0.95);
    assert!(number(row("sharded", "mean_swing"), "ours").abs() < 0.01);
    assert!(number(row("with room for the whole group", "mean_swing"), "ours") > 0.1);
    assert!(fs::read_to_string(dir.path().join("paper.html")).unwrap().contains("simulated"));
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
        ("train chat-8b --out .", "is a folder"),
        ("simulate chat-8b --learn policy", "--policy ppo"),
        ("simulate chat-8b --first-token 2", "2s@p99"),
        ("simulate chat-8b --sampling group-size", "grpo-8b"),
        ("simulate chat-8b --budget node:5kW", "no scope"),
        ("train chat-8b --sampling-rounds 9 --out policy", "grpo-8b"),
        ("reproduce --only nothing", "72b_live"),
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

#[test]
fn the_demo_sends_a_scenarios_batch_work_too() {
    let dir = tempfile::tempdir().unwrap();
    let demo =
        json(dir.path(), "demo --scenario priorities-8b --budget 555W --duration 6s --out o");
    // Its interactive requests alone draw about 470 W.
    assert!(number(&demo["arms"][0], "mean_w") > 550.0, "{demo}");
}
