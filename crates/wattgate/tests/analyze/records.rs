//! Run folders.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;
use wattgate_control::meter::{Basis, PowerSpan};
use wattgate_control::{Device, Provenance, Scope};
use wattgate_record::{EventKind, Manifest, Recorder, Sample, Totals};

use crate::{assert_near, assert_refused, assert_warns, folder_with_log, json, wattgate};

/// Two devices for `seconds`, at `watts` each and twice that in every other second.
fn record(out: &Path, start_s: i64, seconds: u32, watts: f64) -> Recorder {
    let device = |id: &str| Device {
        id: id.to_owned(),
        name: "Test GPU".to_owned(),
        scope: Scope::Board,
        provenance: Provenance::Simulated,
        limit_w: Some(700.0),
    };
    let mut manifest = Manifest::new("record", "test", 0.1, vec![device("a"), device("b")]);
    manifest.started_at = Timestamp::from_second(start_s).unwrap();
    manifest.budgets = vec!["300W@1s".parse().unwrap()];
    let recorder = Recorder::create(out, &manifest).unwrap();
    for tenth in 0..10 * seconds {
        let [start_s, end_s] = [tenth, tenth + 1].map(|tenth| f64::from(tenth) / 10.0);
        let mean_w = watts * f64::from(1 + tenth / 10 % 2);
        let span =
            PowerSpan { start_s, end_s, mean_w, averaged_over_s: 0.0, basis: Basis::Counter };
        (0..2).for_each(|device| recorder.sample(Sample::new(end_s, device, Some(span))));
    }
    recorder
}

fn end(recorder: Recorder, t_s: f64, tokens: u64) {
    recorder.event(t_s, EventKind::End(Totals { tokens: Some(tokens), ..Totals::default() }));
}

#[test]
fn a_record_is_judged_by_its_own_budget_unless_given_another() {
    let dir = tempfile::tempdir().unwrap();
    end(record(dir.path(), 0, 20, 100.0), 20.0, 3000);
    let result = json(dir.path(), "analyze .");
    for (key, expected) in [
        ("/duration_s", 20.0),
        ("/energy_j", 6000.0),
        ("/mean_w", 300.0),
        ("/peak_w", 400.0),
        ("/peak_to_average", 4.0 / 3.0),
        ("/energy_per_token_j", 2.0),
        ("/devices/1/samples", 200.0),
        ("/devices/1/mean_w", 150.0),
        ("/devices/1/max_w", 200.0),
        ("/windows/2/window_s", 10.0),
        ("/windows/2/peak_w", 300.0),
        ("/budgets/0/watts", 300.0),
        ("/budgets/0/violation_share", 0.5),
        ("/budgets/0/excess_j", 475.0),
        ("/headroom/headroom_w", 1000.0),
    ] {
        assert_near(result.pointer(key).unwrap(), expected);
    }
    assert_eq!(result["provenance"], "simulated");
    assert_eq!(result["warnings"], Value::Array(vec![]));
    assert_eq!(json(dir.path(), "analyze . --budget 1kW")["budgets"][0]["holding"], true);
    assert_near(&json(dir.path(), "analyze . --devices b")["energy_j"], 3000.0);
}

#[test]
fn a_killed_run_is_read_up_to_its_torn_line() {
    let dir = tempfile::tempdir().unwrap();
    drop(record(dir.path(), 0, 2, 100.0));
    let file = dir.path().join("samples-000001.jsonl");
    let text = fs::read(&file).unwrap();
    fs::write(&file, &text[..text.len() - 20]).unwrap();
    let result = json(dir.path(), "analyze .");
    assert_near(&result["energy_j"], 580.0);
    assert_warns(&result, "torn last line");
    assert_warns(&result, "was killed");
}

#[test]
fn a_run_that_ended_at_once_has_a_result_without_figures() {
    let dir = tempfile::tempdir().unwrap();
    end(record(dir.path(), 0, 0, 100.0), 0.01, 0);
    let result = json(dir.path(), "analyze . --html report.html");
    assert_eq!(
        (&result["energy_j"], &result["budgets"][0]["holding"]),
        (&Value::Null, &Value::Null)
    );
    assert_warns(&result, "ended before");
}

#[test]
fn after_a_restart_the_folder_means_its_latest_run() {
    let dir = tempfile::tempdir().unwrap();
    end(record(dir.path(), 0, 20, 100.0), 20.0, 10);
    end(record(dir.path(), 100, 20, 200.0), 20.0, 20);
    let latest = json(dir.path(), "analyze .");
    assert_near(&latest["energy_j"], 12_000.0);
    assert_warns(&latest, "holds 2 runs");
    assert_near(&json(dir.path(), "analyze manifest.json")["energy_j"], 6000.0);

    let all = json(dir.path(), "analyze . --all-runs");
    assert_near(&all["energy_j"], 18_000.0);
    assert_near(&all["peak_w"], 800.0);
    assert_eq!(all["tokens"], 30);
    assert_near(&all["budgets"][0]["watts"], 300.0);

    end(record(dir.path(), 105, 5, 200.0), 5.0, 20);
    assert_eq!(json(dir.path(), "analyze . --all-runs")["budgets"], Value::Array(vec![]));
}

#[test]
fn runs_are_compared_per_token() {
    let dir = tempfile::tempdir().unwrap();
    end(record(&dir.path().join("free"), 0, 20, 100.0), 20.0, 1000);
    end(record(&dir.path().join("held"), 0, 20, 80.0), 20.0, 500);
    let result = json(dir.path(), "compare free held");
    assert_eq!(result["runs"][1]["name"], "held");
    assert_near(&result["runs"][1]["energy_j"], 4800.0);
    assert_near(&result["runs"][1]["changes"]["energy_per_work"]["value"], 0.6);
    let text = String::from_utf8(wattgate(dir.path(), "compare free held").stdout).unwrap();
    assert!(text.starts_with("Against free, held has") && text.contains("simulated"), "{text}");
}

#[test]
fn a_node_s_meter_is_shown_beside_the_boards_and_never_added_to_them() {
    let dir = tempfile::tempdir().unwrap();
    end(record(dir.path(), 0, 20, 100.0), 20.0, 3000);
    end(record(&dir.path().join("scope-node"), 0, 20, 500.0), 20.0, 0);
    let edit = |file: &str, change: &dyn Fn(&mut Value)| {
        let path = dir.path().join(file);
        let mut manifest = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        change(&mut manifest);
        fs::write(path, manifest.to_string()).unwrap();
    };
    edit("manifest.json", &|manifest| manifest["other_meters"] = ["scope-node"].into());
    edit("scope-node/manifest.json", &|manifest| {
        for device in manifest["devices"].as_array_mut().unwrap() {
            (device["scope"], device["limit_w"]) = ("node".into(), Value::Null);
        }
    });
    let result = json(dir.path(), "analyze . --html report.html");
    assert_near(&result["energy_j"], 6000.0);
    assert_near(&result["other_meters"][0]["energy_j"], 30_000.0);
    assert_eq!(result["other_meters"][0]["budgets"][0]["holding"], false);
    assert!(fs::read_to_string(dir.path().join("report.html")).unwrap().contains("node:300W@1s"));

    let result = json(dir.path(), "analyze . --budget node:3kW --to 10s");
    assert_near(&result["other_meters"][0]["energy_j"], 15_000.0);
    assert!(result["finding"].as_str().unwrap().starts_with("The budget of node:3000W@1s held"));
    assert_refused(dir.path(), "analyze . --budget rack:3kW", "cover a rack");
}

#[test]
fn changes_are_listed_and_a_changed_budget_is_the_one_that_is_judged() {
    let dir = tempfile::tempdir().unwrap();
    let recorder = record(dir.path(), 0, 20, 100.0);
    recorder.event(0.5, EventKind::Change { name: "budget".into(), value: "450W@1s".into() });
    recorder.event(12.0, EventKind::Change { name: "cap_w".into(), value: 560.into() });
    let value = serde_json::json!({ "caps_w": [460.0, 439.04], "clocks_mhz": [null, null] });
    recorder.event(13.0, EventKind::Change { name: "caps".into(), value });
    end(recorder, 20.0, 3000);
    assert_eq!(json(dir.path(), "analyze .")["budgets"][0]["holding"], true);
    assert_eq!(json(dir.path(), "analyze . --budget 300W")["budgets"][0]["holding"], false);
    let later = json(dir.path(), "analyze . --from 10s");
    assert_eq!(later["budgets"][0]["holding"], true);
    assert_near(&later["run"]["changes"][0]["t_s"], 2.0);
    let text = String::from_utf8(wattgate(dir.path(), "analyze .").stdout).unwrap();
    assert!(text.contains("Changes during the run") && text.contains("cap_w"), "{text}");
    assert!(text.contains("caps_w 460, 439\n"), "{text}");
}

fn budget_change(place: u32, watts: f64, window_s: f64, cause: &str) -> EventKind {
    let value =
        serde_json::json!({ "place": place, "watts": watts, "window_s": window_s, "cause": cause });
    EventKind::Change { name: "budget".into(), value }
}

#[test]
fn a_steered_budget_is_listed_once_and_its_check_says_that_it_changed() {
    let dir = tempfile::tempdir().unwrap();
    let recorder = record(dir.path(), 0, 20, 100.0);
    let value = serde_json::json!({ "place": 0, "watts": 450.0, "window_s": 1.0, "by": "cron" });
    recorder.event(5.0, EventKind::Change { name: "budget_set".into(), value });
    recorder.event(5.0, budget_change(0, 450.0, 1.0, "set"));
    let value = serde_json::json!({ "key": "max-queue", "value": "9", "by": "reload" });
    recorder.event(6.0, EventKind::Change { name: "setting".into(), value });
    end(recorder, 20.0, 3000);
    let output = wattgate(dir.path(), "analyze . --fail-violations 1%");
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(text.contains("450W@1s (cron)") && !text.contains("(set)"), "{text}");
    assert!(text.contains("max-queue") && text.contains("9 (reload)"), "{text}");
    assert!(text.contains("FAIL: 300W@1s as changed during the run (simulated)"), "{text}");
}

#[test]
fn a_pool_s_grants_are_all_judged_and_take_one_row() {
    let dir = tempfile::tempdir().unwrap();
    let recorder = record(dir.path(), 0, 100, 100.0);
    for step in 0..4000 {
        let watts = if step < 2000 { 410.0 } else { 340.0 } + f64::from(step % 7);
        recorder.event(f64::from(step) / 40.0, budget_change(0, watts, 1.0, "pool"));
    }
    end(recorder, 100.0, 3000);
    let result = json(dir.path(), "analyze .");
    assert_eq!(result["run"]["changes"].as_array().unwrap().len(), 1);
    assert_eq!(
        [&result["run"]["changes"][0]["value"]["moves"], &result["budgets"][0]["change_count"]],
        [4000; 2]
    );
    let holds =
        |flags| json(dir.path(), &format!("analyze . {flags}"))["budgets"][0]["holding"] == true;
    assert_eq!(["--to 49s", "--from 90s"].map(holds), [true, false]);
}

#[test]
fn a_budget_whose_window_changes_is_judged_by_each_window_in_its_time() {
    let dir = tempfile::tempdir().unwrap();
    let recorder = record(dir.path(), 0, 40, 100.0);
    recorder.event(0.5, budget_change(0, 410.0, 1.0, "set"));
    recorder.event(10.0, budget_change(0, 310.0, 2.0, "set"));
    recorder.event(20.0, budget_change(0, 290.0, 4.0, "set"));
    end(recorder, 40.0, 3000);
    let budgets = json(dir.path(), "analyze . --html report.html")["budgets"].clone();
    assert!([0, 1, 2].iter().all(|place| budgets[place]["holding"] == true), "{budgets}");
    assert_near(&budgets[1]["overshoot"], 300.0 / 310.0 - 1.0);
}

#[test]
fn the_last_state_of_each_event_is_reported() {
    let dir = tempfile::tempdir().unwrap();
    let recorder = record(dir.path(), 0, 20, 100.0);
    for (t_s, state, delivered_w) in [(5.0, "running", 400.0), (10.0, "done", 300.0)] {
        let value = serde_json::json!({
            "number": 1, "id": "7", "event": "<b>peak</b>", "state": state, "asked_w": 350.0,
            "start": "1970-01-01T00:00:05Z", "end": "1970-01-01T00:00:10Z", "delivered_w": delivered_w,
        });
        recorder.event(t_s, EventKind::Change { name: "event".into(), value });
    }
    end(recorder, 20.0, 3000);
    let events = json(dir.path(), "analyze . --html report.html")["events"].clone();
    assert!(events[0]["delivered_w"] == 300.0 && events[1].is_null(), "{events}");
    assert!(!fs::read_to_string(dir.path().join("report.html")).unwrap().contains("<b>peak"));
    assert!(json(dir.path(), "analyze . --from 12s")["events"][0].is_null());
}

#[test]
fn power_without_load_cannot_be_fitted() {
    let dir = folder_with_log();
    end(record(&dir.path().join("run"), 0, 20, 100.0), 20.0, 0);
    assert_refused(dir.path(), "fit run --out server.toml", "saw power but no requests");
    assert_refused(dir.path(), "fit log.csv --out server.toml", "neither a run nor a sweep");
    assert!(!dir.path().join("server.toml").exists());
}

#[test]
fn a_run_that_left_shadow_mode_is_not_called_a_shadow_run() {
    let dir = tempfile::tempdir().unwrap();
    let recorder = record(dir.path(), 0, 20, 100.0);
    for (t_s, shadow) in [(0.5, true), (9.0, false)] {
        let value = serde_json::json!({ "shadow": shadow, "by": "test" });
        recorder.event(t_s, EventKind::Change { name: "shadow".into(), value });
    }
    end(recorder, 20.0, 1);
    let advice = |flags| json(dir.path(), &format!("analyze .{flags}"))["advice"].to_string();
    assert!(advice("").contains("in shadow mode until 9 s"));
    assert!(advice(" --from 1s --to 8s").contains("This was a shadow run"));
    assert!(!advice(" --from 10s").contains("shadow"));
}
