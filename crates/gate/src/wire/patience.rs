//! How long the gate waits for a peer.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// As good as for ever, and safe to add to any instant.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A store of time. Waiting for the peer spends it, and each byte that moves earns some back, so a
/// trickle runs out as silence does. Time in which the gate does not wait costs nothing.
pub(crate) struct Patience {
    full: Duration,
    left: Duration,
    least_bytes_per_s: u64,
    waiting_since: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Patience {
    /// With a rate of 0, any byte fills the store again.
    pub(crate) fn new(timeout: Duration, least_bytes_per_s: u64) -> Self {
        let full = timeout.min(LONGEST);
        Self { full, left: full, least_bytes_per_s, waiting_since: None, timer: None }
    }

    pub(crate) fn renew(&mut self) {
        (self.left, self.waiting_since) = (self.full, None);
    }

    pub(crate) fn moved(&mut self, bytes: usize) {
        if let Some(since) = self.waiting_since.take() {
            self.left = self.left.saturating_sub(since.elapsed());
        }
        if self.left < self.full {
            let earned_ns = (bytes as u64 * 1_000_000_000).checked_div(self.least_bytes_per_s);
            self.left = self.full.min(self.left + earned_ns.map_or(LONGEST, Duration::from_nanos));
        }
    }

    /// For when the peer is not ready.
    pub(crate) fn poll_run_out(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let deadline = *self.waiting_since.get_or_insert_with(Instant::now) + self.left;
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(context)
    }
}
