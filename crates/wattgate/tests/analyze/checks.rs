//! The checks that fail a CI job.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::{assert_near, assert_refused, wattgate};

/// One reading a second for 1,000 s. `None` is a missing one.
fn write_log(dir: &Path, name: &str, watts_at: impl Fn(u32) -> Option<f64>) {
    let row = |second| Some(format!("{second},{}\n", watts_at(second)?));
    let rows: String = (0..=1000).filter_map(row).collect();
    fs::write(dir.join(name), format!("time_s,power_w\n{rows}")).unwrap();
}

#[track_caller]
fn judged(dir: &Path, args: &str, verdict: &str) -> Value {
    let output = wattgate(dir, &format!("analyze {args} --json"));
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(i32::from(verdict != "pass")), "{log}");
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(result["verdict"], verdict, "{}", result["checks"]);
    result["checks"][0].clone()
}

#[test]
fn a_violation_share_above_the_limit_fails_and_still_leaves_the_report() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    write_log(dir, "log.csv", |at| Some(if (500..550).contains(&at) { 600.0 } else { 400.0 }));
    let args = "log.csv --budget 500W@10s";
    let check = judged(dir, &format!("{args} --fail-violations 4% --html page.html"), "fail");
    assert_near(&check["value"], 50.0 / 990.0);
    assert!(dir.join("page.html").is_file());
    judged(dir, &format!("{args} --fail-violations 6%"), "pass");
    judged(dir, &format!("{args} --fail-violations 6% --fail-unless-held"), "fail");
    let why = judged(dir, "log.csv --budget 590W@10s --fail-unless-held", "fail").to_string();
    assert!(why.contains("violation share") && !why.contains("overshoot"), "{why}");
    judged(dir, "log.csv --budget 700W@10s --fail-violations 0% --fail-unless-held", "pass");
    assert!(wattgate(dir, &format!("analyze {args}")).status.success());
}

#[test]
fn a_budget_that_cannot_be_judged_does_not_pass() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    write_log(dir, "log.csv", |_| Some(400.0));
    write_log(dir, "gap.csv", |at| (!(300..500).contains(&at)).then_some(400.0));
    let cases = ["log.csv", "log.csv --budget 1kW@1h", "log.csv --budget 1kW@200ms"];
    for args in cases.into_iter().chain(["gap.csv --budget 1kW@10s"]) {
        judged(dir, &format!("{args} --fail-violations 1%"), "unobservable");
        judged(dir, &format!("{args} --fail-unless-held"), "unobservable");
    }
}

#[test]
fn energy_is_judged_per_token_or_per_job_against_a_log_or_a_saved_result() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    write_log(dir, "old.csv", |_| Some(400.0));
    write_log(dir, "new.csv", |_| Some(440.0));
    write_log(dir, "gap.csv", |at| (!(300..500).contains(&at)).then_some(400.0));
    let saved = wattgate(dir, "analyze old.csv --tokens 1000 --json").stdout;
    fs::write(dir.join("old.json"), &saved).unwrap();
    let estimated = String::from_utf8_lossy(&saved).replace("\"measured\"", "\"estimated\"");
    fs::write(dir.join("estimated.json"), estimated).unwrap();

    let rise = |args: &str, verdict| judged(dir, &format!("{args} --fail-energy-rise 5%"), verdict);
    assert_near(&rise("new.csv --baseline old.csv --same-work", "fail")["value"], 0.1);
    assert_near(&rise("new.csv --baseline old.json --tokens 2200", "pass")["value"], -0.5);
    rise("new.csv --baseline old.csv --tokens 1000 --baseline-tokens 1000", "fail");
    rise("new.csv --baseline old.csv", "unobservable");
    rise("gap.csv --baseline old.csv --same-work", "unobservable");
    rise("old.csv --baseline estimated.json --same-work", "unobservable");
    fs::write(dir.join("torn.json"), &saved[..saved.len() - 9]).unwrap();
    assert_refused(
        dir,
        "analyze new.csv --baseline torn.json --fail-energy-rise 1%",
        "whole output",
    );
    assert_refused(dir, "analyze new.csv --baseline old.csv", "--fail-energy-rise");
    assert_refused(dir, "analyze new.csv --baseline none --fail-energy-rise 1%", "--baseline");
}

#[test]
fn a_failed_job_a_part_of_one_or_another_estimate_is_no_saving() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    let work = "timeout 1 sh -c 'while :; do :; done'";
    fs::write(dir.join("job"), format!("{work}; exit $1")).unwrap();
    let record = |out: &str, more: &str| {
        wattgate(dir, &format!("record --sensor cpu --out {out} {more}"));
    };
    record("whole", "-- sh job 0");
    for (out, more, why) in [
        ("failed", "-- sh job 3", "exit status 3"),
        ("part", "--duration 0.6s -- sh job 0", "a part of"),
        ("other", "--watts-per-core 2W -- sh job 0", "estimated at"),
    ] {
        record(out, more);
        let args = format!("{out} --baseline whole --same-work --fail-energy-rise 3%");
        assert!(judged(dir, &args, "unobservable").to_string().contains(why), "{out}");
        let compared = crate::json(dir, &format!("compare whole {out} --same-work"));
        assert!(compared["warnings"].to_string().contains(why), "{out}");
        assert!(out == "other" || compared["runs"][1]["changes"]["energy_per_work"].is_null());
    }
}
