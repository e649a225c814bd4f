//! What `/proc` says about processes.

use std::fs;
use std::os::unix::fs::DirEntryExt;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

/// Names one process for ever: a later owner of its pid has another start time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ProcessId {
    pub pid: i32,
    pub started_ticks: u64,
}

impl ProcessId {
    /// `None` once the process is gone.
    pub fn look(self) -> Option<Process> {
        Process::read(self.pid).filter(|process| process.id == self)
    }

    pub fn signal(self, signal: Signal) -> Result<(), Errno> {
        self.look().ok_or(Errno::ESRCH)?;
        kill(Pid::from_raw(self.pid), signal)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Process {
    pub id: ProcessId,
    pub name: String,
    pub state: char,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// The process group in the foreground of its terminal, or -1.
    pub foreground_group: i32,
    pub kernel_thread: bool,
    pub threads: u32,
    /// The CPU time of the children that it has waited for.
    pub reaped_ticks: u64,
}

impl Process {
    pub fn read(pid: i32) -> Option<Self> {
        Self::parse(&text(&format!("/proc/{pid}/stat"))?)
    }

    pub fn own() -> Option<Self> {
        Self::read(Pid::this().as_raw())
    }

    fn parse(stat: &str) -> Option<Self> {
        const PF_KTHREAD: u64 = 0x0020_0000;
        // The name may hold spaces and brackets.
        let (head, tail) = stat.rsplit_once(") ")?;
        let (pid, name) = head.split_once(" (")?;
        let fields: Vec<&str> = tail.split(' ').take(20).collect();
        let int = |index: usize| fields.get(index)?.parse::<i32>().ok();
        let long = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            id: ProcessId { pid: pid.parse().ok()?, started_ticks: long(19)? },
            name: name.to_owned(),
            state: tail.chars().next()?,
            parent: int(1)?,
            group: int(2)?,
            session: int(3)?,
            foreground_group: int(5)?,
            kernel_thread: long(6)? & PF_KTHREAD != 0,
            threads: fields.get(17)?.parse().ok()?,
            reaped_ticks: long(13)? + long(14)?,
        })
    }

    pub fn is_stopped(&self) -> bool {
        self.state == 'T'
    }

    /// A main thread that exits before the others also shows as a zombie.
    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }

    /// Whether it runs, or sleeps where an event could wake it.
    pub fn is_active(&self) -> bool {
        matches!(self.state, 'R' | 'S')
    }

    pub fn has_active_thread(&self) -> bool {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.id.pid));
        tasks.into_iter().flatten().flatten().any(|task| {
            let stat = text(&format!("{}/stat", task.path().display()));
            stat.as_deref().and_then(Self::parse).is_some_and(|thread| thread.is_active())
        })
    }

    /// Its parent, that one's parent, and so on.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Self::read(self.parent), |process| Self::read(process.parent))
    }
}

/// The signals that are waiting for a process, and those that it ignores.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Signals {
    pending: u64,
    ignored: u64,
}

impl Signals {
    pub fn of(pid: i32) -> Self {
        let status = text(&format!("/proc/{pid}/status")).unwrap_or_default();
        let mask = |label: &str| {
            let digits = status.lines().find_map(|line| line.strip_prefix(label));
            digits.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok()).unwrap_or(0)
        };
        Self { pending: mask("ShdPnd:"), ignored: mask("SigIgn:") }
    }

    pub fn is_pending(self, signal: Signal) -> bool {
        self.pending >> (signal as i32 - 1) & 1 == 1
    }

    pub fn is_ignored(self, signal: Signal) -> bool {
        self.ignored >> (signal as i32 - 1) & 1 == 1
    }
}

/// Every pid, with an inode number that changes when the pid gets a new owner.
pub(crate) fn list() -> impl Iterator<Item = (i32, u64)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino())))
}

/// The `NAME=value` strings that a process started with; empty if they may not be read.
pub(crate) fn environment(pid: i32) -> Vec<String> {
    strings(&format!("/proc/{pid}/environ"))
}

/// The value of `name` in an [`environment`].
pub(crate) fn variable<'a>(environment: &'a [String], name: &str) -> Option<&'a str> {
    environment.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

pub(crate) fn arguments(pid: i32) -> Vec<String> {
    strings(&format!("/proc/{pid}/cmdline"))
}

fn strings(path: &str) -> Vec<String> {
    text(path).unwrap_or_default().split_terminator('\0').map(str::to_owned).collect()
}

pub(crate) fn text(path: &str) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_does_not_shift_the_fields() {
        let stat = "7 (a) T 1 (b) S 3 4 5 0 -1 4194304 1 2 3 4 5 6 7 8 20 0 9 0 4242 1 2\n";
        let process = Process::parse(stat).unwrap();
        assert_eq!((process.name.as_str(), process.state), ("a) T 1 (b", 'S'));
        assert_eq!((process.parent, process.group, process.session), (3, 4, 5));
        assert_eq!((process.threads, process.id.started_ticks), (9, 4242));
    }

    #[test]
    fn a_later_owner_of_a_pid_is_never_signalled() {
        let own = Process::own().unwrap().id;
        let earlier = ProcessId { started_ticks: own.started_ticks - 1, ..own };
        assert_eq!(own.signal(Signal::SIGCONT), Ok(()));
        assert_eq!(earlier.signal(Signal::SIGCONT), Err(Errno::ESRCH));
    }
}
