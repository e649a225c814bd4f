//! The run's monotonic clock, and the sleep of the loop's threads.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::{Condvar, Mutex};

/// Seconds since the start of the run. The wall clock enters only to interleave pauses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn now_s(self) -> f64 {
        self.0.elapsed().as_secs_f64()
    }

    /// Seconds from the epoch to the start of the run, by what the wall clock says now.
    pub(crate) fn wall_ahead_s(self) -> f64 {
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        wall.as_secs_f64() - self.now_s()
    }

    pub(crate) fn instant(self, at_s: f64) -> Instant {
        self.0 + Duration::try_from_secs_f64(at_s).unwrap_or_default()
    }
}

/// Set once, to end the sleep of every thread that waits on it.
#[derive(Debug, Default)]
pub(crate) struct Stop {
    flags: Mutex<Flags>,
    wake: Condvar,
}

#[derive(Debug, Default)]
struct Flags {
    is_set: bool,
    is_nudged: bool,
}

impl Stop {
    pub(crate) fn set(&self) {
        self.flags.lock().is_set = true;
        self.wake.notify_all();
    }

    pub(crate) fn is_set(&self) -> bool {
        self.flags.lock().is_set
    }

    /// Ends one sleep early, without stopping.
    pub(crate) fn nudge(&self) {
        self.flags.lock().is_nudged = true;
        self.wake.notify_one();
    }

    pub(crate) fn wait(&self) {
        self.wake.wait_while(&mut self.flags.lock(), |flags| !flags.is_set);
    }

    /// False if the stop came first.
    pub(crate) fn sleep_until(&self, deadline: Instant) -> bool {
        let mut flags = self.flags.lock();
        self.wake.wait_while_until(&mut flags, |flags| !flags.is_set && !flags.is_nudged, deadline);
        flags.is_nudged = false;
        !flags.is_set
    }
}

/// The first multiple of `period_s` after `now_s`. Missed turns are skipped, not made up.
pub(crate) fn next_turn_s(now_s: f64, period_s: f64) -> f64 {
    ((now_s / period_s).floor() + 1.0) * period_s
}
