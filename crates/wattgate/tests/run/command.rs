//! The wrapped command behaves as it would alone.

use std::fs::{self, File};
use std::process::Output;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::stage::{Stage, TIGHT, WATTGATE, stays};

const LOOSE: &str = "--budget 1MW --sensor cpu";

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn a_paced_pipeline_reads_and_writes_the_same_as_alone() {
    let stage = Stage::new();
    let input: String = (0..400).map(|line| format!("{}\n", line * 7919 % 1000)).collect();
    fs::write(stage.path("input"), input).unwrap();
    let script = "while read n; do echo $n | cksum; done | sort; echo aside >&2";
    let input = || File::open(stage.path("input")).unwrap();
    let alone = stage.command("sh").args(["-c", script]).stdin(input()).output().unwrap();
    let flags = format!("{TIGHT} --min-duty 30%");
    let paced = stage.run(&flags, &["sh", "-c", script]).stdin(input()).output().unwrap();
    assert!(paced.status.success() && stderr(&paced).contains("aside\n"), "{}", stderr(&paced));
    assert_eq!(alone.stdout.iter().filter(|byte| **byte == b'\n').count(), 400);
    assert_eq!(paced.stdout, alone.stdout);
    assert!(stderr(&paced).contains("paused: "), "{}", stderr(&paced));
    assert_eq!(stage.journals(), Vec::<std::path::PathBuf>::new());
}

#[test]
fn json_has_stdout_to_itself_and_is_what_analyze_prints() {
    let stage = Stage::new();
    let run = stage.run(&format!("{LOOSE} --json"), &["sh", "-c", "echo mine; sleep 0.5"]).output();
    let run = run.unwrap();
    assert!(stderr(&run).contains("mine\n"));
    let analyzed = stage.command(WATTGATE).args(["analyze", "record", "--json"]).output().unwrap();
    let parse = |bytes| serde_json::from_slice::<serde_json::Value>(bytes).unwrap();
    assert_eq!(parse(&run.stdout), parse(&analyzed.stdout));
    assert_eq!(parse(&run.stdout)["budgets"][0]["watts"], 1e6);
}

#[test]
fn the_exit_status_is_the_one_that_a_shell_would_give() {
    let cases: [(&[&str], i32); 5] = [
        (&["true"], 0),
        (&["sh", "-c", "exit 42"], 42),
        (&["sh", "-c", "kill -KILL $$"], 137),
        (&["./job.sh"], 126),
        (&["no-such-command"], 127),
    ];
    for (words, status) in cases {
        let output = Stage::new().run(LOOSE, words).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{words:?}: {}", stderr(&output));
        assert!(!stderr(&output).contains("pacing"), "{words:?}: {}", stderr(&output));
    }
}

#[test]
fn a_signal_reaches_the_paused_command_once_however_it_was_addressed() {
    let stage = Stage::new();
    let (mut wattgate, job) = stage.pace_job();
    let mut expected = String::new();
    for (signal, to_group) in [
        (Signal::SIGTERM, false),
        (Signal::SIGINT, true),
        (Signal::SIGINT, false),
        (Signal::SIGTERM, true),
        (Signal::SIGUSR1, false),
    ] {
        stage.wait_for_pause(|| job.is_stopped());
        match to_group {
            true => wattgate.process().signal_group(signal),
            false => wattgate.process().signal(signal),
        }
        expected += &format!("{}\n", &signal.as_str()[3..]);
        stage.wait_for(signal.as_str(), || stage.read("signals") == expected);
        std::thread::sleep(Duration::from_millis(300));
    }
    assert_eq!(stage.finish_job(), expected);
    assert_eq!(wattgate.status(&stage).code(), Some(7));
}

#[test]
fn a_signal_to_the_whole_group_is_not_repeated_by_a_slow_wattgate() {
    let stage = Stage::new();
    let wattgate = stage.start(stage.run(LOOSE, &["sh", "job.sh"]));
    let (job, process) = (stage.job(), wattgate.process());
    // Two signals close together would merge into one, and hide a repeat.
    stage.wait_for("the job to be under way", || job.cpu_s() > 0.5);
    process.signal(Signal::SIGSTOP);
    process.signal_group(Signal::SIGINT);
    stage.wait_for("the interrupt", || stage.read("signals") == "INT\n");
    process.signal(Signal::SIGCONT);
    process.signal(Signal::SIGUSR1);
    stage.wait_for("the next signal", || stage.read("signals").contains("USR1"));
    assert_eq!(stage.finish_job(), "INT\nUSR1\n");
}

#[test]
fn nohup_still_protects_the_command() {
    let stage = Stage::new();
    let mut nohup = stage.command("nohup");
    nohup.args([WATTGATE, "run", "--out", "record"]).args(LOOSE.split(' '));
    let output = nohup.args(["--", "sh", "-c", "kill -HUP $$ $PPID; sleep 0.2"]).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
}

#[test]
fn a_daemon_that_the_command_leaves_behind_is_paced_and_then_let_go() {
    let stage = Stage::new();
    let script = "(setsid sh job.sh &); until [ -e leave ]; do [ -e job.sh ] || exit; done";
    let mut wattgate = stage.start(stage.run(TIGHT, &["sh", "-c", script]));
    let daemon = stage.job();
    stage.wait_for_pause(|| daemon.is_stopped());
    fs::write(stage.path("leave"), "").unwrap();
    assert!(wattgate.status(&stage).success());
    assert_eq!(stage.finish_job(), "");
}

#[test]
fn shadow_mode_never_pauses() {
    let stage = Stage::new();
    let _wattgate = stage.start(stage.run(&format!("{TIGHT} --shadow"), &["sh", "job.sh"]));
    let job = stage.job();
    assert!(stays(Duration::from_secs(2), || !job.is_stopped()));
    stage.finish_job();
}

#[test]
fn a_run_that_began_in_shadow_paces_once_its_file_says_so() {
    let stage = Stage::new();
    let set_shadow = |shadow: bool| {
        std::fs::write(stage.path("wattgate.toml"), format!("[run]\nshadow = {shadow}\n")).unwrap();
    };
    set_shadow(true);
    let flags = format!("{TIGHT} --config wattgate.toml --watch-config");
    let _wattgate = stage.start(stage.run(&flags, &["sh", "job.sh"]));
    let job = stage.job();
    assert!(stage.journals().is_empty());
    set_shadow(false);
    stage.wait_for_pause(|| job.is_stopped());
    assert_eq!(stage.finish_job(), "");
}

#[test]
fn a_command_that_cannot_be_paced_is_never_started() {
    let refusal = |flags: &str, environment: &[(&str, &str)]| {
        let stage = Stage::new();
        let output = stage.run(flags, &["touch", "ran"]).envs(environment.to_vec()).output();
        let output = output.unwrap();
        assert_eq!((output.status.code(), stage.path("ran").exists()), (Some(2), false));
        stderr(&output)
    };
    assert!(refusal("--sensor cpu", &[]).contains("--budget"));
    let nodes = [("WORLD_SIZE", "16"), ("LOCAL_WORLD_SIZE", "8")];
    assert!(refusal(LOOSE, &nodes).contains("one node of a job on several"));
    let under_a_file = [("WATTGATE_STATE_DIR", "job.sh/state")];
    assert!(refusal(LOOSE, &under_a_file).contains("set WATTGATE_STATE_DIR"));
}

#[test]
fn a_wattgate_inside_a_paced_command_is_refused() {
    let inner = format!("sleep 1; {WATTGATE} run --out inner {LOOSE} -- true");
    let output = Stage::new().run(LOOSE, &["sh", "-c", &inner]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("already pacing"), "{}", stderr(&output));
}

#[test]
fn a_long_record_is_not_read_back_when_the_command_ends() {
    for (size, has_report) in [("0", true), ("257M", false)] {
        let stage = Stage::new();
        let output = stage
            .run(LOOSE, &["truncate", "-s", size, "record/events-000009.jsonl"])
            .output()
            .unwrap();
        let says_how = stderr(&output).contains("wattgate analyze record --html");
        assert!(output.status.success(), "{}", stderr(&output));
        assert_eq!(
            (stage.path("record/report.html").exists(), says_how),
            (has_report, !has_report)
        );
    }
}
