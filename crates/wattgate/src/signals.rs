//! The signals that ask a command to end in good order.

use nix::sys::signal::{SigHandler, Signal, signal};

/// SIGINT, SIGTERM and, unless under nohup, SIGHUP. Call it once, just before catching them.
pub fn endings() -> nix::Result<Vec<i32>> {
    // SAFETY: ignoring a signal runs no code. The old action tells whether we run under nohup.
    let under_nohup = unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }? == SigHandler::SigIgn;
    let hangup = (!under_nohup).then_some(Signal::SIGHUP);
    Ok([Signal::SIGINT, Signal::SIGTERM].into_iter().chain(hangup).map(|it| it as i32).collect())
}
