//! Keeps a paused process group from being orphaned.
//!
//! When the last link from a process group to a parent elsewhere in its session breaks, as when
//! wattgate is killed, and a member is stopped, the kernel sends the whole group SIGHUP. So we add a
//! link of our own: a sentinel inside the group, whose parent, the anchor, is outside it. The job
//! itself stays in its group and keeps its terminal.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgrp, setsid};

use crate::helper::{self, Heard, Helper, Lifeline, Role};
use crate::procfs::Signals;
use crate::wait;

const GROUP: &str = "WATTGATE_HELPER_GROUP";

#[derive(Debug)]
pub(super) struct Anchor(Helper);

impl Anchor {
    /// The group must be in our own session.
    pub fn start(program: &Path, journal: &Path, group: i32) -> io::Result<Self> {
        let mut command = Role::Anchor.command(program, journal);
        command.process_group(0).env(GROUP, group.to_string());
        Helper::start(command).map(Self)
    }

    pub fn holds(&mut self) -> bool {
        matches!(self.0.process.try_wait(), Ok(None))
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        let _ = self.0.socket.write_all(b".");
        wait::until(Duration::from_secs(1), || !self.holds());
    }
}

pub(crate) fn serve_anchor(journal: &OsStr) -> io::Result<()> {
    let group = std::env::var(GROUP).ok().and_then(|group| group.parse().ok());
    let mut sentinel = Role::Sentinel.command(&helper::own_program()?, journal);
    sentinel.process_group(group.ok_or(io::ErrorKind::InvalidInput)?).status().map(drop)
}

pub(crate) fn serve_sentinel(mut lifeline: Lifeline, journal: &Path) -> io::Result<()> {
    const REPAIR_PATIENCE: Duration = Duration::from_secs(5);
    /// The socket closes a moment before the kernel looks for orphans.
    const LAST_BREATH: Duration = Duration::from_millis(200);
    lifeline.report_ready();
    let died = lifeline.listen(None) == Heard::Death;
    if died {
        std::thread::sleep(LAST_BREATH);
        wait::until(REPAIR_PATIENCE, || !journal.exists());
    }
    // Leaving a group, unlike exiting from it, never sets off SIGHUP.
    let group = getpgrp();
    setsid()?;
    // The shell has taken its terminal back. A job that touched it meanwhile was stopped for that,
    // which an orphan never is, and no shell is left to resume it.
    let signals = Signals::of(Pid::this().as_raw());
    if died && (signals.is_pending(Signal::SIGTTIN) || signals.is_pending(Signal::SIGTTOU)) {
        killpg(group, Signal::SIGCONT)?;
    }
    Ok(())
}
