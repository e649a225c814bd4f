//! Passes wattgate's signals on to the command, once each.

use std::io;
use std::process::Child;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use nix::unistd::{Pid, getpgid, getpgrp};
use parking_lot::Mutex;
use signal_hook::iterator::{Handle, Signals};

use crate::helper::{self, Helper, Role};
use crate::pace::Job;
use crate::procfs::{self, Process, ProcessId};
use crate::wait;

const RELAYED: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGTSTP,
];

pub(super) fn ignored_signals() -> Vec<Signal> {
    let signals = procfs::Signals::of(Pid::this().as_raw());
    RELAYED.into_iter().filter(|signal| signals.is_ignored(*signal)).collect()
}

/// The last signal that [`defer_ending_signals`] has caught, or 0.
static DEFERRED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// From now on a signal that would end wattgate keeps the command from starting instead, so that
/// what has been prepared for it can be undone first. Ignored signals stay ignored.
pub fn defer_ending_signals() -> io::Result<()> {
    let ignored = ignored_signals();
    let ends = |signal: &Signal| *signal != Signal::SIGTSTP && !ignored.contains(signal);
    RELAYED.into_iter().filter(ends).try_for_each(|signal| {
        signal_hook::flag::register_usize(signal as i32, DEFERRED.clone(), signal as usize)
            .map(drop)
    })
}

pub(super) fn deferred_signal() -> Option<u8> {
    u8::try_from(DEFERRED.load(Ordering::SeqCst)).ok().filter(|signal| *signal > 0)
}

#[derive(Debug)]
pub(super) struct Relay {
    target: Arc<Target>,
    signals: Handle,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Relay {
    /// Catches signals from before the command starts, so that none is lost.
    pub fn around(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<(Self, Child)> {
        // With SIGCHLD ignored, the kernel would discard the command's exit status.
        if procfs::Signals::of(Pid::this().as_raw()).is_ignored(Signal::SIGCHLD) {
            // SAFETY: the default action runs no code of ours.
            unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        }
        let signals = Signals::new(RELAYED.map(|signal| signal as i32))?;
        let child = spawn()?;
        let witness = Witness::start();
        let pid = Pid::from_raw(child.id().cast_signed());
        let id = Process::read(pid.as_raw()).map(|process| process.id);
        let target = Arc::new(Target { pid, id, job: Mutex::default() });
        let (handle, shared) = (signals.handle(), Arc::clone(&target));
        let thread = std::thread::Builder::new()
            .name("signal relay".into())
            .spawn(move || shared.serve(signals, witness))?;
        Ok((Self { target, signals: handle, thread: Some(thread) }, child))
    }

    /// Takes the job whose pause a signal is to end.
    pub fn waker(&self) -> impl FnOnce(Weak<Mutex<Job>>) + Send + use<> {
        let target = Arc::clone(&self.target);
        move |job| *target.job.lock() = job
    }

    pub fn terminate(&self) {
        self.target.send(Signal::SIGTERM);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.signals.close();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

#[derive(Debug)]
struct Target {
    pid: Pid,
    /// `None` without `/proc`.
    id: Option<ProcessId>,
    job: Mutex<Weak<Mutex<Job>>>,
}

impl Target {
    fn serve(&self, mut signals: Signals, mut witness: Witness) {
        while !signals.is_closed() {
            let mut caught = known(signals.wait());
            while !caught.is_empty() {
                let sent_to_group = witness.testify(&caught);
                let job = self.job.lock().upgrade();
                // No new pause starts while the lock is held.
                let mut job = job.as_ref().map(|job| job.lock());
                if let Some(job) = &mut job {
                    let _ = job.resume();
                }
                for signal in caught.iter().copied() {
                    if sent_to_group.is_pending(signal) {
                        self.send_to_own_group(signal);
                    } else {
                        self.send(signal);
                    }
                }
                let suspended = caught.contains(&Signal::SIGTSTP) && self.suspend_together();
                caught = known(signals.pending());
                // A program that tidies its terminal first then suspends its whole group again.
                caught.retain(|signal| !(suspended && *signal == Signal::SIGTSTP));
            }
        }
    }

    fn send(&self, signal: Signal) {
        let _ = match self.id {
            Some(id) => id.signal(signal),
            None => signal::kill(self.pid, signal),
        };
    }

    /// A command that has left our group, as `timeout` does, misses what is sent to it.
    fn send_to_own_group(&self, signal: Signal) {
        match getpgid(Some(self.pid)) {
            Ok(group) if group == getpgrp() => {}
            Ok(group) if group == self.pid && self.id.is_none_or(|id| id.look().is_some()) => {
                let _ = signal::killpg(group, signal);
            }
            _ => self.send(signal),
        }
    }

    /// Follows the command into suspension, so that the shell sees it, and returns on `fg` or `bg`.
    fn suspend_together(&self) -> bool {
        const PATIENCE: Duration = Duration::from_secs(2);
        if let Some(id) = self.id {
            let mut stopped = false;
            wait::until(PATIENCE, || {
                let command = id.look().filter(|command| !command.has_exited());
                stopped = command.as_ref().is_some_and(Process::is_stopped);
                let deaf = || procfs::Signals::of(id.pid).is_ignored(Signal::SIGTSTP);
                stopped || command.is_none() || deaf()
            });
            if !stopped {
                return false;
            }
        }
        let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
        // SAFETY: the default action runs no code of ours, and the old handler is put back as it was.
        unsafe {
            if let Ok(handler) = signal::sigaction(Signal::SIGTSTP, &default) {
                let _ = signal::raise(Signal::SIGTSTP);
                let _ = signal::sigaction(Signal::SIGTSTP, &handler);
            }
        }
        if self.id.and_then(ProcessId::look).is_some_and(|command| command.is_stopped()) {
            self.send_to_own_group(Signal::SIGCONT);
            self.send(Signal::SIGCONT);
        }
        true
    }
}

fn known(numbers: impl Iterator<Item = i32>) -> Vec<Signal> {
    numbers.filter_map(|number| Signal::try_from(number).ok()).collect()
}

/// An idle member of our process group that blocks every signal. A signal that waits for it too was
/// sent to the whole group, as Ctrl-C is, so the command has it already. That matters because many
/// trainers take a second SIGINT as an order to skip their checkpoint.
struct Witness(Option<Helper>);

impl Witness {
    fn start() -> Self {
        let command = helper::own_program().map(|program| Role::Witness.command(&program, ""));
        Self(command.and_then(Helper::spawn).ok())
    }

    /// The signals that it has received since it was last asked.
    fn testify(&mut self, expected: &[Signal]) -> procfs::Signals {
        /// A service manager signals the members of a job one after another.
        const PATIENCE: Duration = Duration::from_millis(20);
        let Some(pid) = self.0.as_ref().map(Helper::pid) else { return procfs::Signals::default() };
        let has_all = || expected.iter().all(|it| procfs::Signals::of(pid).is_pending(*it));
        wait::until(PATIENCE, has_all);
        let _retired = std::mem::replace(self, Self::start());
        procfs::Signals::of(pid)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(Helper::kill);
    }
}
