//! The signals that ask a command to end in good order.

use std::sync::Arc;

use nix::sys::signal::{SigHandler, Signal, signal};

/// SIGINT, SIGTERM and, unless under nohup, SIGHUP. Call it once, just before catching them.
pub fn endings() -> nix::Result<Vec<i32>> {
    // SAFETY: ignoring a signal runs no code. The old action tells whether we run under nohup.
    let under_nohup = unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }? == SigHandler::SigIgn;
    let hangup = (!under_nohup).then_some(Signal::SIGHUP);
    Ok([Signal::SIGINT, Signal::SIGTERM].into_iter().chain(hangup).map(|it| it as i32).collect())
}

/// Once a record is complete, the analysis of a long one may be interrupted.
pub fn stop_catching() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let always = Arc::new(true.into());
        let _ = signal_hook::flag::register_conditional_default(signal as i32, always);
    }
}
