//! Whatever happens to wattgate, the job runs again and finishes unharmed.

use std::fs;
use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::stage::{Process, Running, Stage, TIGHT, WATTGATE, stays};

const PROMISE: Duration = Duration::from_secs(5);

fn assert_runs_again_unharmed(stage: &Stage, job: Process) {
    let runs = || stays(Duration::from_millis(150), || !job.is_stopped());
    stage.wait_within(PROMISE, "the job to run again", runs);
    assert_eq!(stage.finish_job(), "");
}

#[test]
fn the_job_survives_kill_9_at_any_moment() {
    // The first delays fall in start-up, the rest all over the period.
    for delay_ms in [0, 3, 10, 30, 420, 537, 654, 771] {
        let stage = Stage::new();
        let (mut wattgate, job) = stage.pace_job();
        std::thread::sleep(Duration::from_millis(delay_ms));
        let helpers = wattgate.process().children();
        wattgate.0.kill().unwrap();
        assert_runs_again_unharmed(&stage, job);
        stage.wait_for("the helpers to end", || !helpers.iter().any(|it| it.is_alive()));
        assert!(stage.journals().is_empty());
    }
}

#[test]
fn a_job_in_a_group_of_its_own_gets_no_sighup_either() {
    let stage = Stage::new();
    let wattgate = stage.start(stage.run(TIGHT, &["timeout", "300", "sh", "job.sh"]));
    let job = stage.job();
    stage.halt_in_a_pause(wattgate.process(), || job.is_stopped());
    wattgate.process().signal_group(Signal::SIGKILL);
    assert_runs_again_unharmed(&stage, job);
}

#[test]
fn a_wattgate_that_hangs_in_a_pause_is_overruled_and_can_go_on() {
    let stage = Stage::new();
    let (mut wattgate, job) = stage.pace_job();
    stage.halt_in_a_pause(wattgate.process(), || job.is_stopped());
    stage.wait_within(PROMISE, "the watchdog to act", || !job.is_stopped());
    wattgate.process().signal(Signal::SIGCONT);
    stage.wait_for_pause(|| job.is_stopped());
    assert_eq!(stage.finish_job(), "");
    assert_eq!(wattgate.status(&stage).code(), Some(7));
}

#[test]
fn a_watchdog_that_is_killed_or_stopped_is_replaced() {
    let stage = Stage::new();
    let (mut wattgate, job) = stage.pace_job();
    let process = wattgate.process();
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        stage.wait_for_pause(|| job.is_stopped());
        let old = process.watchdog().unwrap();
        old.signal(signal);
        stage.wait_for("a new watchdog", || process.watchdog().is_some_and(|new| new != old));
    }
    stage.halt_in_a_pause(process, || job.is_stopped());
    wattgate.0.kill().unwrap();
    assert_runs_again_unharmed(&stage, job);
}

#[test]
fn a_later_start_repairs_what_wattgate_and_its_watchdog_left() {
    let stage = Stage::new();
    let mut wattgate = stage.start(stage.run(TIGHT, &["setsid", "sh", "job.sh"]));
    let job = stage.job();
    stage.halt_in_a_pause(wattgate.process(), || job.is_stopped());
    wattgate.process().watchdog().unwrap().signal(Signal::SIGKILL);
    wattgate.0.kill().unwrap();
    wattgate.status(&stage);
    assert!(stays(Duration::from_millis(500), || job.is_stopped()));
    let mut later = stage.command(WATTGATE);
    later.args(["run", "--out", "later"]).args(TIGHT.split(' ')).args(["--", "true"]);
    assert!(stage.start(later).status(&stage).success());
    assert_runs_again_unharmed(&stage, job);
    assert!(stage.journals().is_empty());
}

#[test]
fn deleting_the_state_directory_strands_nothing() {
    let stage = Stage::new();
    let (mut wattgate, job) = stage.pace_job();
    stage.wait_for_pause(|| job.is_stopped());
    std::thread::sleep(Duration::from_secs(1));
    stage.halt_in_a_pause(wattgate.process(), || job.is_stopped());
    fs::remove_dir_all(stage.path("state")).unwrap();
    wattgate.0.kill().unwrap();
    assert_runs_again_unharmed(&stage, job);
}

#[test]
fn no_helper_holds_the_users_pipes() {
    let stage = Stage::new();
    let mut command = stage.run(TIGHT, &["sh", "-c", "exec sh job.sh >&- 2>&-"]);
    let mut wattgate =
        Running(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let job = stage.job();
    stage.wait_for_pause(|| job.is_stopped());
    let helpers = wattgate.process().children();
    assert!(helpers.len() > 1);
    for helper in helpers.into_iter().filter(|child| *child != job) {
        for file in fs::read_dir(format!("/proc/{}/fd", helper.0)).unwrap().flatten() {
            let target = fs::read_link(file.path()).unwrap_or_default();
            assert!(!target.to_string_lossy().starts_with("pipe:"), "{}", helper.file("comm"));
        }
    }
    wattgate.0.kill().unwrap();
    wattgate.0.stderr.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert_runs_again_unharmed(&stage, job);
}

#[test]
fn a_damaged_journal_is_named_with_what_to_do_and_stops_no_job() {
    let stage = Stage::new();
    let folder = stage.path(&format!("state/journal-{}", nix::unistd::geteuid()));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("1-1.json"), r#"{"version":1,"place":{"ho"#).unwrap();
    fs::write(folder.join("1-1.marks"), "").unwrap();
    let by_hand = stage.command(WATTGATE).arg("watchdog").output().unwrap();
    let run = stage.run(TIGHT, &["true"]).output().unwrap();
    assert_eq!([by_hand.status.code(), run.status.code()], [Some(1), Some(0)]);
    for said in [by_hand.stderr, run.stderr].map(|bytes| String::from_utf8(bytes).unwrap()) {
        assert!(said.contains("1-1.json: it is damaged") && said.contains("kill -CONT"), "{said}");
    }
}
