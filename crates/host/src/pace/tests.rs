use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::*;
use crate::procfs::Process;

/// A shell script in a process group of its own, which is killed when dropped.
struct Script {
    shell: Child,
    journal: Journal,
    _state: tempfile::TempDir,
}

impl Script {
    fn start(script: &str) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        // SAFETY: setsid is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
        let state = tempfile::tempdir().unwrap();
        let journal = Journal::unwatched(state.path()).unwrap();
        Self { shell: command.spawn().unwrap(), journal, _state: state }
    }

    fn pid(&self) -> i32 {
        self.shell.id().cast_signed()
    }

    fn attach(&self) -> ProcessPauser {
        ProcessPauser::attach(self.shell.id(), &self.journal).unwrap()
    }

    /// Lets the script past a `read`, and returns the pid that it then prints.
    fn next_pid(&mut self) -> i32 {
        self.shell.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        let mut line = String::new();
        BufReader::new(self.shell.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim().parse().unwrap()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.pid()), Signal::SIGKILL);
        let _ = self.shell.wait();
    }
}

fn is_stopped(pid: i32) -> bool {
    Process::read(pid).unwrap().is_stopped()
}

fn stops(pid: i32) -> bool {
    wait::until(Duration::from_secs(20), || is_stopped(pid))
}

#[test]
fn later_orphaned_and_regrouped_children_are_paused_too() {
    let mut script = Script::start(
        "read x; sleep 60 & echo $!; read x; (sleep 60 & echo $!); \
         read x; setsid sleep 60 & echo $!; wait",
    );
    let pauser = script.attach();
    assert!(pauser.measure_stop_s().unwrap() > 0.0);
    let pids = [script.pid(), script.next_pid(), script.next_pid(), script.next_pid()];
    pauser.pause().unwrap();
    let paused = pids.map(stops);
    drop(pauser);
    let still_paused = pids.map(is_stopped);
    kill(Pid::from_raw(pids[3]), Signal::SIGKILL).unwrap();
    assert_eq!((paused, still_paused), ([true; 4], [false; 4]));
}

#[test]
fn a_stop_by_someone_else_is_kept_whether_it_came_before_or_during_ours() {
    let mut script = Script::start("read x; sleep 60 & echo $!; read x; sleep 60 & echo $!; wait");
    let (before, during) = (script.next_pid(), script.next_pid());
    let pauser = script.attach();
    kill(Pid::from_raw(before), Signal::SIGSTOP).unwrap();
    assert!(stops(before));
    pauser.pause().unwrap();
    assert!(stops(during));
    kill(Pid::from_raw(during), Signal::SIGSTOP).unwrap();
    for _ in 0..2 {
        pauser.resume().unwrap();
        assert_eq!([script.pid(), before, during].map(is_stopped), [false, true, true]);
        pauser.pause().unwrap();
    }
}

#[test]
fn a_tree_and_its_parts_have_one_pacer_at_a_time() {
    let mut script = Script::start("read x; sleep 60 & echo $!; wait");
    let (whole, part) = (script.shell.id(), script.next_pid().cast_unsigned());
    for (first, second) in [(whole, whole), (whole, part), (part, whole)] {
        let mut pauser = None;
        // Another test's child holds an earlier claim between its fork and its exec.
        assert!(wait::until(Duration::from_secs(20), || {
            pauser = ProcessPauser::attach(first, &script.journal).ok();
            pauser.is_some()
        }));
        let refusal = ProcessPauser::attach(second, &script.journal).unwrap_err();
        assert!(matches!(refusal, PaceError::AlreadyPaced(pid) if pid == first), "{refusal}");
    }
}

#[test]
fn wattgate_its_parents_and_missing_processes_are_refused() {
    let script = Script::start("read x");
    let refusal = |pid| ProcessPauser::attach(pid, &script.journal).unwrap_err().to_string();
    assert!(refusal(std::process::id()).contains("wattgate itself"));
    assert!(refusal(std::os::unix::process::parent_id()).contains("its parents"));
    for pid in [0, i32::MAX.cast_unsigned(), u32::MAX] {
        assert!(refusal(pid).contains("there is no process"));
    }
}

#[test]
fn workers_that_reveal_other_nodes_end_the_pacing() {
    let mut script =
        Script::start("read x; WORLD_SIZE=16 LOCAL_WORLD_SIZE=8 sh -c 'echo $$; sleep 60' & wait");
    let pauser = script.attach();
    let worker = script.next_pid();
    let mut refusal = None;
    assert!(wait::until(Duration::from_secs(20), || {
        refusal = pauser.pause().and_then(|()| pauser.resume()).err();
        refusal.is_some()
    }));
    assert!(matches!(refusal, Some(PaceError::SeveralNodes(_))));
    assert!(!is_stopped(worker));
}

#[test]
fn a_tree_that_has_exited_says_so() {
    let mut script = Script::start("read x");
    let pauser = script.attach();
    script.shell.wait().unwrap();
    assert!(matches!(pauser.pause(), Err(PaceError::Exited(_))));
}
