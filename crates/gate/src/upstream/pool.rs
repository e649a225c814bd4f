//! The connections that rest between requests.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connection::Connection;

/// A request that meets the upstream's closing of an idle connection is lost, and may not be sent
/// again. So connections rest far less than the 5 s of llama.cpp and uvicorn, and less still for an
/// upstream that is seen to close them sooner.
const LONGEST_REST: Duration = Duration::from_secs(1);
const SHORTEST_REST: Duration = Duration::from_millis(10);

pub(super) struct Pool(Mutex<Resting>);

struct Resting {
    /// The newest last.
    connections: Vec<(Instant, Box<Connection>)>,
    longest_rest: Duration,
}

impl Pool {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Resting { connections: Vec::new(), longest_rest: LONGEST_REST }))
    }

    pub(super) fn put(&self, connection: Box<Connection>) {
        if connection.is_clean() {
            self.0.lock().connections.push((Instant::now(), connection));
        }
    }

    /// The newest connection that is still open, and how long it has rested.
    pub(super) fn take(&self) -> Option<(Box<Connection>, Duration)> {
        loop {
            let mut resting = self.0.lock();
            let (since, connection) = resting.connections.pop()?;
            let (rest, longest_rest) = (since.elapsed(), resting.longest_rest);
            drop(resting);
            if !connection.is_open() {
                self.found_closed_after(rest);
            } else if rest < longest_rest {
                return Some((connection, rest));
            }
        }
    }

    pub(super) fn found_closed_after(&self, rest: Duration) {
        let mut resting = self.0.lock();
        resting.longest_rest = resting.longest_rest.min(rest / 2).max(SHORTEST_REST);
    }

    /// Closes what has rested too long: llama.cpp keeps a thread for each connection.
    pub(super) fn sweep(&self) {
        let mut resting = self.0.lock();
        let old = resting.connections.partition_point(|(since, _)| since.elapsed() > LONGEST_REST);
        let closed: Vec<_> = resting.connections.drain(..old).collect();
        drop(resting);
        drop(closed);
    }
}
