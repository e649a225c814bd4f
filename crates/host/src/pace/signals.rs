//! Pausing by SIGSTOP and SIGCONT.
//!
//! Parents stop before their children and resume after them, so no process in the job ever finds a
//! child stopped: a shell would take that for a suspended job, and `sudo` would suspend itself.

use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::Signal;

use crate::procfs::{Process, ProcessId, Signals};
use crate::wait;

/// How long a parent may take to stop before its children are left running for this pause.
const PARENT_PATIENCE: Duration = Duration::from_millis(250);

/// Stops `processes`, which come parents first, and adds each to `stopped`. Returns those that we
/// may not signal.
pub(crate) fn stop(processes: &[Process], stopped: &mut Vec<ProcessId>) -> Vec<ProcessId> {
    let (mut forbidden, mut spared) = (Vec::new(), Vec::new());
    for process in processes {
        let parent = stopped.iter().find(|parent| parent.pid == process.parent);
        let has_settled = |parent: &ProcessId| {
            wait::until(PARENT_PATIENCE, || parent.look().is_none_or(|now| !now.is_active()))
        };
        if spared.contains(&process.parent) || !parent.is_none_or(has_settled) {
            spared.extend([process.parent, process.id.pid]);
            continue;
        }
        match process.id.signal(Signal::SIGSTOP) {
            Ok(()) => stopped.push(process.id),
            Err(Errno::EPERM) => forbidden.push(process.id),
            Err(_gone) => {}
        }
    }
    forbidden
}

/// Resumes processes that were stopped in this order.
pub(crate) fn resume(stopped: &[ProcessId]) {
    for id in stopped.iter().rev() {
        let Some(process) = id.look() else { continue };
        let signals = Signals::of(id.pid);
        // Stopping used up one stop signal. If another waits, someone else wants it stopped.
        if process.is_stopped() && signals.is_pending(Signal::SIGSTOP) {
            continue;
        }
        let _ = id.signal(Signal::SIGCONT);
        // SIGCONT discards a Ctrl-Z that came during the pause.
        if signals.is_pending(Signal::SIGTSTP) {
            let _ = id.signal(Signal::SIGTSTP);
        }
    }
}
