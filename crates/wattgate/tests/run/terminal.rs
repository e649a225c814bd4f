//! Pacing under a real interactive shell.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal;
use wattgate_host::{Journal, PaceError, ProcessPauser};

use crate::stage::{Running, Stage, TIGHT, WATTGATE, stays};

/// bash on a pseudo-terminal, whose screen goes to the stage's log.
struct Shell<'a> {
    stage: &'a Stage,
    keyboard: File,
    bash: Running,
}

impl<'a> Shell<'a> {
    fn open(stage: &'a Stage) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        // Copies are closed on exec, so that other tests' children do not keep the terminal.
        let keyboard = File::from(pty.master.try_clone().unwrap());
        let side = || pty.slave.try_clone().unwrap();
        let mut bash = stage.command("bash");
        bash.args(["--norc", "--noprofile", "--noediting", "-i"]).env("HISTFILE", "");
        bash.env("LC_ALL", "C").stdin(side()).stdout(side()).stderr(side());
        // SAFETY: both are system calls, which are safe between fork and exec.
        unsafe {
            bash.pre_exec(|| {
                nix::unistd::setsid()?;
                nix::libc::ioctl(0, nix::libc::TIOCSCTTY, 0);
                Ok(())
            });
        }
        let (mut screen, log) = (keyboard.try_clone().unwrap(), File::create(stage.path("log")));
        std::thread::spawn(move || std::io::copy(&mut screen, &mut log.unwrap()));
        Self { stage, keyboard, bash: Running(bash.spawn().unwrap()) }
    }

    fn type_in(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn run_paced(&mut self, command: &str) {
        self.type_in(&format!("{WATTGATE} run --out record {TIGHT} -- {command}\n"));
    }

    fn expect(&self, text: &str) {
        self.stage.wait_for(text, || self.stage.read("log").contains(text));
    }

    fn expect_status(&mut self, status: u8) {
        self.stage.wait_for("the prompt", || self.bash.process().is_in_foreground());
        self.type_in("echo status $?\n");
        self.expect(&format!("status {status}\r"));
    }

    fn assert_nothing_was_suspended(&self) {
        assert!(!self.stage.read("log").contains("Stopped"), "{}", self.stage.read("log"));
    }
}

#[test]
fn a_paced_command_reads_its_terminal_and_gets_ctrl_c_once() {
    let stage = Stage::new();
    let mut shell = Shell::open(&stage);
    shell.run_paced("sh -c 'echo name$((1+1)); read name </dev/tty; echo hello $name; . ./job.sh'");
    shell.expect("name2");
    shell.type_in("world\n");
    shell.expect("hello world");
    let job = stage.job();
    stage.wait_for_pause(|| job.is_stopped());
    shell.type_in("\x03");
    stage.wait_for("the interrupt", || !stage.read("signals").is_empty());
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(stage.finish_job(), "INT\n");
    shell.expect_status(7);
    shell.assert_nothing_was_suspended();
}

#[test]
fn ctrl_z_suspends_the_job_for_as_long_as_the_user_likes_and_fg_paces_it_again() {
    let stage = Stage::new();
    let mut shell = Shell::open(&stage);
    shell.run_paced("sh job.sh");
    let job = stage.job();
    stage.wait_for_pause(|| job.is_stopped());
    shell.type_in("\x1a");
    shell.expect("Stopped");
    assert!(stays(Duration::from_secs(4), || job.is_stopped()), "the watchdog resumed it");
    shell.type_in("fg\n");
    stage.wait_for("the job to run", || !job.is_stopped());
    stage.wait_for_pause(|| job.is_stopped());
    assert_eq!(stage.finish_job(), "");
    shell.expect_status(7);
}

#[test]
fn ctrl_z_reaches_a_command_that_has_a_process_group_of_its_own() {
    let stage = Stage::new();
    let mut shell = Shell::open(&stage);
    shell.run_paced("timeout 300 sh job.sh");
    let job = stage.job();
    stage.wait_for_pause(|| job.is_stopped());
    shell.type_in("\x1a");
    shell.expect("Stopped");
    stage.wait_for_pause(|| job.is_stopped());
    assert!(stays(Duration::from_secs(1), || job.is_stopped()));
    shell.type_in("fg\n");
    assert_eq!(stage.finish_job(), "");
    shell.expect_status(7);
}

#[test]
fn the_foreground_job_survives_kill_9_in_a_pause() {
    let stage = Stage::new();
    let mut shell = Shell::open(&stage);
    shell.run_paced("sh job.sh");
    let job = stage.job();
    let wattgate = job.parent();
    // The tight budget keeps the job paused nine tenths of the time.
    stage.wait_for_pause(|| job.is_stopped());
    wattgate.signal(Signal::SIGKILL);
    shell.expect_status(137);
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(stage.finish_job(), "");
}

#[test]
fn a_shell_inside_the_job_never_finds_its_own_job_stopped() {
    let stage = Stage::new();
    let mut shell = Shell::open(&stage);
    shell.run_paced("bash --norc -i -c 'sh job.sh; exit $?'");
    let job = stage.job();
    for _ in 0..15 {
        stage.wait_for_pause(|| job.is_stopped());
        stage.wait_for("the job to run", || !job.is_stopped());
    }
    assert_eq!(stage.finish_job(), "");
    shell.expect_status(7);
    shell.assert_nothing_was_suspended();
}

#[test]
fn the_foreground_job_of_another_terminal_is_frozen_unseen_or_refused_with_the_fix() {
    let stage = Stage::new();
    let mut shell = Shell::open(&stage);
    shell.type_in("sh job.sh\n");
    let job = stage.job();
    let cgroups = job.file("cgroup");
    let journal = Journal::start_in(&stage.path("state"), Path::new(WATTGATE)).unwrap();
    match ProcessPauser::attach(job.0.cast_unsigned(), &journal) {
        Ok(pauser) => {
            assert_eq!(pauser.method(), "cgroup freezer");
            pauser.measure_stop_s().unwrap();
            pauser.pause().unwrap();
            let is_still = || {
                let before = job.cpu_s();
                stays(Duration::from_millis(500), || job.cpu_s() == before)
            };
            stage.wait_for("the job to freeze", is_still);
            // Nothing resumes it but the watchdog.
            let frozen_at = job.cpu_s();
            stage.wait_for("the job to thaw", || job.cpu_s() != frozen_at);
        }
        Err(refusal) => {
            assert!(matches!(refusal, PaceError::JobControl { .. }), "{refusal}");
            assert!(refusal.to_string().contains("setsid"));
        }
    }
    assert_eq!(job.file("cgroup"), cgroups);
    assert_eq!(stage.finish_job(), "");
    shell.expect_status(7);
    shell.assert_nothing_was_suspended();
}
