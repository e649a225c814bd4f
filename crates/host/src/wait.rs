//! Waiting for what the kernel does not announce.

use std::time::{Duration, Instant};

/// Polls, ever more slowly, until `done` or until `patience` has passed. Returns whether it is done.
pub fn until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !done() {
        let waited = started.elapsed();
        if waited >= patience {
            return false;
        }
        std::thread::sleep(
            (waited / 4).clamp(Duration::from_micros(50), Duration::from_millis(20)),
        );
    }
    true
}
