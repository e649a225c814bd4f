//! How a recording begins and ends, and what it survives.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::Value;
use wattgate_record::EventKind;

use crate::fake_nvml::FakeNvml;
use crate::recording::{Recording, assert_near};

/// `wattgate`, started by a shell that first runs `prelude`.
fn after(prelude: &str, wattgate: &Command) -> Command {
    in_shell(Command::new("sh"), prelude, wattgate)
}

fn in_shell(mut shell: Command, prelude: &str, wattgate: &Command) -> Command {
    shell.args(["-c", &format!("{prelude}; exec \"$0\" \"$@\"")]).arg(wattgate.get_program());
    for (name, value) in wattgate.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell
}

fn analyze(nvml: &FakeNvml, recording: &Recording) -> Value {
    let output = nvml.wattgate().args(["analyze", "--json"]).arg(recording.out()).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn ends_after_its_duration_and_prints_what_analyze_prints() {
    let nvml = FakeNvml::new("");
    let mut recording = Recording::start(nvml.wattgate(), &["--duration", "1s"]);
    assert_eq!(recording.exit_status(), Some(0));
    assert!(recording.figure("duration_s") > 0.5);
    assert_eq!(recording.result(), analyze(&nvml, &recording));
}

#[test]
fn a_commands_status_passes_through_and_its_output_stays_out_of_the_json() {
    let nvml = FakeNvml::new("");
    for (script, status) in [("echo secret-word; exit 7", 7), ("echo secret-word; kill $$", 143)] {
        let mut recording = Recording::start(nvml.wattgate(), &["--", "sh", "-c", script]);
        assert_eq!(recording.exit_status(), Some(status));
        assert!(recording.result().is_object() && recording.stderr().contains("secret-word\n"));
        let events = recording.events();
        assert!(
            matches!(events.last(), Some(EventKind::End(end)) if end.exit_status == Some(status))
        );
        for file in fs::read_dir(recording.out()).unwrap() {
            assert!(!fs::read_to_string(file.unwrap().path()).unwrap().contains("secret-word"));
        }
    }
    let mut missing = Recording::start(nvml.wattgate(), &["--", "/no/such/program"]);
    assert_eq!(missing.exit_status(), Some(127));
}

#[test]
fn the_duration_ends_the_recording_but_not_the_command() {
    let nvml = FakeNvml::new("");
    let script = "trap 'exit 5' TERM; echo ready; for n in $(seq 900); do sleep 0.1; done";
    let mut recording =
        Recording::start(nvml.wattgate(), &["--duration", "500ms", "--", "sh", "-c", script]);
    recording.wait_for_log("ready\n");
    recording.wait_for_log("waiting for the command");
    assert!(
        matches!(recording.events().last(), Some(EventKind::End(end)) if end.exit_status.is_none())
    );
    recording.signal(Signal::SIGTERM);
    assert_eq!(recording.exit_status(), Some(5));
}

#[test]
fn a_hangup_ends_it_in_good_order_except_under_nohup() {
    let nvml = FakeNvml::new("");
    let mut recording = Recording::start(nvml.wattgate(), &[]);
    recording.wait_for_power(0.2);
    recording.stop(Signal::SIGHUP);

    let mut recording = Recording::start(after("trap '' HUP", &nvml.wattgate()), &[]);
    recording.wait_for_power(0.2);
    recording.signal(Signal::SIGHUP);
    recording.wait_for_power(1.0);
    recording.stop(Signal::SIGTERM);
}

#[test]
fn what_was_recorded_before_a_kill_can_be_analysed() {
    let nvml = FakeNvml::new("watts=300");
    let mut recording = Recording::start(nvml.wattgate(), &[]);
    recording.wait_for_power(1.5);
    recording.signal(Signal::SIGKILL);
    assert_eq!(recording.exit_status(), None);
    let result = analyze(&nvml, &recording);
    assert!(result["duration_s"].as_f64().unwrap() > 1.2);
    assert_near(result["mean_w"].as_f64().unwrap(), 300.0, 0.08);
}

#[test]
fn a_full_disk_is_an_alarm_and_the_command_runs_on() {
    let private_shell = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "sh"]);
        unshare
    };
    if !private_shell().args(["-c", "true"]).output().is_ok_and(|tried| tried.status.success()) {
        return eprintln!("skipped: a small disk needs a mount namespace");
    }
    let small_disk = r#"mkdir "$4" && mount -t tmpfs -o size=32k tmpfs "$4""#;
    let nvml = FakeNvml::new("");
    let script = "trap 'exit 3' TERM; for n in $(seq 900); do sleep 0.1; done";
    let args = ["--interval", "10ms", "--", "sh", "-c", script];
    let mut recording =
        Recording::start(in_shell(private_shell(), small_disk, &nvml.wattgate()), &args);
    recording.wait_for_log("[record_failed]");
    recording.signal(Signal::SIGTERM);
    assert_eq!(recording.exit_status(), Some(3));
    assert!(recording.stderr().contains("rows lost"));
    assert_near(recording.figure("mean_w"), 250.0, 0.25);
}

#[test]
fn a_stderr_that_cannot_be_written_does_no_harm() {
    let nvml = FakeNvml::new("");
    let mut recording =
        Recording::start(after("exec 2>/dev/full", &nvml.wattgate()), &["--duration", "500ms"]);
    assert_eq!(recording.exit_status(), Some(0));
    assert!(recording.figure("energy_j") > 0.0);
}

#[test]
fn on_a_terminal_the_status_line_is_redrawn_and_never_runs_into_the_log() {
    let nvml = FakeNvml::new("");
    let terminal = nix::pty::openpty(None, None).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let mut wattgate = nvml.wattgate();
    wattgate.env("TERM", "xterm").args(["record", "--duration", "60s", "--out"]).arg(dir.path());
    let mut child = wattgate.stdout(Stdio::null()).stderr(terminal.slave).spawn().unwrap();
    drop(wattgate);
    let (mut screen, mut shown) = (fs::File::from(terminal.master), String::new());
    let mut read_until = |text: &str| {
        while !shown.contains(text) {
            let mut bytes = [0; 4096];
            let length = screen.read(&mut bytes).unwrap();
            shown += &String::from_utf8_lossy(&bytes[..length]);
        }
    };
    read_until("W measured");
    nvml.set("instant=hang");
    read_until("STALE");
    child.kill().and_then(|()| child.wait()).unwrap();

    let lines: Vec<&str> =
        shown.split("\r\n").flat_map(|line| line.rsplit("\r\x1b[K").next()).collect();
    assert!(lines.iter().any(|line| line.starts_with("ERROR [stale]")), "{shown:?}");
    assert!(lines[..lines.len() - 1].iter().all(|line| !line.contains(" | ")), "{shown:?}");
}

fn libfaketime() -> Option<PathBuf> {
    let folders = fs::read_dir("/usr/lib").ok()?.flatten();
    folders
        .map(|folder| folder.path().join("faketime/libfaketimeMT.so.1"))
        .find(|file| file.exists())
}

#[test]
fn steps_of_the_wall_clock_change_nothing() {
    let Some(library) = libfaketime() else { return eprintln!("skipped: install libfaketime") };
    let (nvml, dir) = (FakeNvml::new("watts=300"), tempfile::tempdir().unwrap());
    let offset_file = dir.path().join("offset");
    let shift = |seconds: i64| {
        fs::write(dir.path().join("draft"), format!("{seconds:+}\n")).unwrap();
        fs::rename(dir.path().join("draft"), &offset_file).unwrap();
    };
    let mut wattgate = nvml.wattgate();
    wattgate.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", &offset_file);
    wattgate.envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    const DAY_S: i64 = 86_400;
    shift(-DAY_S);
    let started = std::time::Instant::now();
    let mut recording = Recording::start(wattgate, &[]);
    for step_s in [-5, 3595, 3595] {
        recording.wait_for_power(1.0);
        shift(step_s - DAY_S);
    }
    recording.stop(Signal::SIGINT);

    let behind = jiff::Timestamp::now().duration_since(recording.record().manifest().started_at);
    assert!(behind.as_secs() >= DAY_S, "the clock was not faked");
    let duration_s = recording.figure("duration_s");
    assert!((2.8..started.elapsed().as_secs_f64()).contains(&duration_s), "{duration_s}");
    assert_near(recording.figure("energy_j"), 300.0 * duration_s, 0.05);
    assert_near(recording.figure("peak_w"), 300.0, 0.05);
}
