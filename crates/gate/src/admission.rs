//! The queue that requests wait in, and the permit that frees their slot exactly once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use wattgate_control::{AdmissionQueue, Allowance, Demand, Load, Priority, Ticket};
use wattgate_live::Workload;

use crate::latency::Stopwatch;
use crate::replicas::Seat;

struct Waiter {
    turn: oneshot::Sender<()>,
    is_part: bool,
}

struct Line {
    queue: AdmissionQueue<Waiter>,
    /// While any [`Barrier`] stands, nothing is admitted.
    barriers: usize,
    /// These do not fill the queue: splitting one request must not get another refused.
    waiting_parts: u64,
    is_open: bool,
}

impl Line {
    fn advance(&mut self) {
        while self.barriers == 0
            && let Some((_, waiter)) = self.queue.admit()
        {
            self.waiting_parts -= u64::from(waiter.is_part);
            // A waiter that has gone frees the slot when its permit drops.
            let _ = waiter.turn.send(());
        }
    }

    fn waiting_requests(&self) -> u64 {
        self.queue.load().queued_requests - self.waiting_parts
    }
}

pub(crate) struct Admission {
    line: Mutex<Line>,
    most_requests: AtomicU64,
    most_bytes: AtomicU64,
    held_bytes: AtomicU64,
    /// Kept outside the lock, since every stream event adds to it.
    tokens: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct QueueFull;

impl Admission {
    /// Requests pass one at a time until the first allowance comes.
    pub(crate) fn new(most_requests: u64, most_bytes: u64) -> Self {
        let queue = AdmissionQueue::new(Allowance::CLOSED);
        let line = Mutex::new(Line { queue, barriers: 0, waiting_parts: 0, is_open: false });
        let (most_requests, most_bytes) = (most_requests.into(), most_bytes.into());
        Self { line, most_requests, most_bytes, held_bytes: 0.into(), tokens: 0.into() }
    }

    pub(crate) fn set_limits(&self, most_requests: u64, most_bytes: u64) {
        self.most_requests.store(most_requests, Relaxed);
        self.most_bytes.store(most_bytes, Relaxed);
    }

    /// Waits for the request's turn. Dropping the future gives up its place, or its slot.
    pub(crate) async fn enter(
        self: &Arc<Self>,
        priority: Priority,
        demand: Demand,
    ) -> Result<Permit, QueueFull> {
        let (place, is_over) = self.join(priority, demand, false);
        if is_over { Err(QueueFull) } else { place.admitted().await }
    }

    /// A part is never refused, so [`check_room`](Self::check_room) before the first.
    pub(crate) fn join_as_part(self: &Arc<Self>, priority: Priority, demand: Demand) -> Place {
        self.join(priority, demand, true).0
    }

    /// Also says whether the queue now holds too many.
    fn join(self: &Arc<Self>, priority: Priority, demand: Demand, is_part: bool) -> (Place, bool) {
        let (turn, granted) = oneshot::channel();
        let mut line = self.line.lock();
        let ticket = line.queue.push_as(priority, demand, Waiter { turn, is_part });
        line.waiting_parts += u64::from(is_part);
        line.advance();
        let is_over = line.waiting_requests() > self.most_requests.load(Relaxed);
        drop(line);
        let (admission, sequences) = (Arc::clone(self), demand.sequences);
        let permit = Permit { admission, ticket, priority, sequences, stopwatch: None, seat: None };
        (Place { permit, granted }, is_over)
    }

    pub(crate) fn check_room(&self) -> Result<(), QueueFull> {
        let is_full =
            self.line.lock().waiting_requests() >= self.most_requests.load(Relaxed).max(1);
        if is_full { Err(QueueFull) } else { Ok(()) }
    }

    /// Whether nothing is being held back, as in shadow mode.
    pub(crate) fn is_open(&self) -> bool {
        self.line.lock().is_open
    }

    pub(crate) fn room(&self) -> Room<'_> {
        Room { admission: self, bytes: 0 }
    }

    pub(crate) fn held_bytes(&self) -> u64 {
        self.held_bytes.load(Relaxed)
    }

    pub(crate) fn barrier(self: &Arc<Self>) -> Barrier {
        self.line.lock().barriers += 1;
        Barrier(Arc::clone(self))
    }
}

impl Workload for Admission {
    fn load(&self) -> Load {
        let load = self.line.lock().queue.load();
        Load { tokens: self.tokens.load(Relaxed), ..load }
    }

    fn allow(&self, allowance: Allowance) {
        let mut line = self.line.lock();
        line.queue.allow(allowance);
        line.is_open = allowance == Allowance::OPEN;
        line.advance();
    }
}

/// A place in the queue. Dropping it gives the place up.
pub(crate) struct Place {
    permit: Permit,
    granted: oneshot::Receiver<()>,
}

impl Place {
    pub(crate) async fn admitted(self) -> Result<Permit, QueueFull> {
        self.granted.await.map(|()| self.permit).map_err(|_| QueueFull)
    }
}

/// A request's place in the queue and then its slot: one owner for both, so no moment is missed.
pub(crate) struct Permit {
    admission: Arc<Admission>,
    ticket: Ticket,
    priority: Priority,
    pub(crate) sequences: u32,
    pub(crate) stopwatch: Option<Stopwatch>,
    /// Its place on one of several replicas.
    pub(crate) seat: Option<Seat>,
}

impl Permit {
    pub(crate) fn count_tokens(&mut self, generated: u64, is_stream: bool) {
        if generated > 0 {
            self.admission.tokens.fetch_add(generated, Relaxed);
            self.stopwatch.iter_mut().for_each(|watch| watch.tokens_came(generated, is_stream));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // First, so that the request which takes this slot sees the replica as free.
        self.seat = None;
        let mut line = self.admission.line.lock();
        match line.queue.cancel(self.ticket) {
            Some((_, waiter)) => line.waiting_parts -= u64::from(waiter.is_part),
            None => line.queue.release_as(self.priority, self.sequences),
        }
        line.advance();
    }
}

/// The memory taken by one body that is arriving or waiting.
pub(crate) struct Room<'a> {
    admission: &'a Admission,
    bytes: u64,
}

impl Room<'_> {
    /// A body that is alone always fits, so that trying again can succeed.
    pub(crate) fn grow(&mut self, bytes: u64) -> Result<(), QueueFull> {
        self.bytes += bytes;
        let held = self.admission.held_bytes.fetch_add(bytes, Relaxed) + bytes;
        if held > self.admission.most_bytes.load(Relaxed).max(self.bytes) {
            Err(QueueFull)
        } else {
            Ok(())
        }
    }
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.admission.held_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// Keeps every request waiting for as long as it lives.
pub(crate) struct Barrier(Arc<Admission>);

impl Drop for Barrier {
    fn drop(&mut self) {
        let mut line = self.0.line.lock();
        line.barriers -= 1;
        line.advance();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    const ONE: Demand = Demand { sequences: 1, prompt_tokens: 1 };

    fn poll<F: Future>(future: &mut Pin<Box<F>>) -> Poll<F::Output> {
        future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn a_drop_between_grant_and_wake_frees_the_slot_for_the_next() {
        let admission = Arc::new(Admission::new(10, 10));
        let [mut first, mut second, mut third] =
            [(); 3].map(|()| Box::pin(admission.enter(Priority::Batch, ONE)));
        let permit = poll(&mut first);
        assert!(poll(&mut second).is_pending() && poll(&mut third).is_pending());
        drop(permit);
        assert_eq!((admission.load().in_flight, admission.load().queued), (1, 1));
        drop(second);
        assert!(matches!(poll(&mut third), Poll::Ready(Ok(_))));
        assert_eq!((admission.load().in_flight, admission.load().queued), (0, 0));
    }

    #[test]
    fn a_barrier_holds_even_an_idle_server() {
        let admission = Arc::new(Admission::new(10, 10));
        let barrier = admission.barrier();
        let mut request = Box::pin(admission.enter(Priority::Batch, ONE));
        admission.allow(Allowance::OPEN);
        assert!(poll(&mut request).is_pending());
        drop(barrier);
        assert!(poll(&mut request).is_ready());
    }

    #[test]
    fn bytes_are_bounded_but_a_lone_body_fits() {
        let admission = Admission::new(10, 100);
        let mut large = admission.room();
        assert!(large.grow(500).is_ok());
        assert!(admission.room().grow(1).is_err());
        drop(large);
        assert_eq!(admission.held_bytes(), 0);
    }
}
