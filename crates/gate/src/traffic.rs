//! The gate's own counters.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;

/// What the gate holds now, and what it has done since it started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    pub connections: u64,
    pub queued_requests: u64,
    pub queued_bytes: u64,
    pub draining: bool,
    /// A trainer is calling the engine, or has left it paused.
    pub held_by_trainer: bool,
    /// On every route, refused ones too.
    pub requests: u64,
    /// Generation requests sent on.
    pub admitted_requests: u64,
    /// The time that those waited, summed.
    pub queue_wait_s: f64,
    /// Those that went as parts, and the parts that were sent.
    pub split_requests: u64,
    pub sent_parts: u64,
    pub refused_queue_full: u64,
    pub refused_forbidden: u64,
    pub refused_too_large: u64,
    /// Requests answered with 502 or 504, and replies that broke off.
    pub upstream_errors: u64,
    /// Clients that were cut off for sending or reading too slowly.
    pub slow_clients: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) requests: Counter,
    admitted_requests: Counter,
    queue_wait_us: Counter,
    pub(crate) split_requests: Counter,
    pub(crate) sent_parts: Counter,
    pub(crate) refused_queue_full: Counter,
    pub(crate) refused_forbidden: Counter,
    pub(crate) refused_too_large: Counter,
    upstream_errors: Counter,
    upstream_warning: Warning,
    slow_clients: Counter,
    slow_warning: Warning,
}

impl Counters {
    pub(crate) fn admitted(&self, queued: Instant) {
        self.admitted_requests.add(1);
        self.queue_wait_us.add(queued.elapsed().as_micros() as u64);
    }

    pub(crate) fn upstream_error(&self, error: impl Display) {
        self.upstream_errors.add(1);
        self.upstream_warning.give(error);
    }

    pub(crate) fn slow_client(&self) {
        self.slow_clients.add(1);
        self.slow_warning.give(
            "a client was too slow, and was cut off; see --client-timeout and --min-client-rate",
        );
    }

    pub(crate) fn totals(&self) -> Traffic {
        Traffic {
            requests: self.requests.get(),
            admitted_requests: self.admitted_requests.get(),
            queue_wait_s: self.queue_wait_us.get() as f64 / 1e6,
            split_requests: self.split_requests.get(),
            sent_parts: self.sent_parts.get(),
            refused_queue_full: self.refused_queue_full.get(),
            refused_forbidden: self.refused_forbidden.get(),
            refused_too_large: self.refused_too_large.get(),
            upstream_errors: self.upstream_errors.get(),
            slow_clients: self.slow_clients.get(),
            ..Traffic::default()
        }
    }
}

/// A warning that every request could cause, given at most once in a while.
#[derive(Debug, Default)]
pub(crate) struct Warning(Mutex<Option<(Instant, JoinHandle<()>)>>);

impl Warning {
    const SPACING: Duration = Duration::from_secs(10);

    /// It is written on a thread of its own, so that a stderr nobody reads stalls no request.
    pub(crate) fn give(&self, message: impl Display) {
        let mut last = self.0.lock();
        let is_due = |(at, writer): &(Instant, JoinHandle<()>)| {
            at.elapsed() > Self::SPACING && writer.is_finished()
        };
        if last.as_ref().is_none_or(is_due) {
            let message = message.to_string();
            let writer = Builder::new().spawn(move || tracing::warn!("{message}"));
            *last = writer.ok().map(|writer| (Instant::now(), writer));
        }
    }
}
