//! Connections to the upstream, and the pool that they rest in.
//!
//! A connection has no task of its own: whoever waits on it drives it. That saves a hand-over
//! between threads for each event, and dropping a reply closes its socket at once.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use super::RequestBody;

pub(super) struct Connection {
    pub(super) sender: SendRequest<RequestBody>,
    /// `None` once the connection is over.
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
}

impl Connection {
    pub(super) async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> hyper::Result<Self> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        Ok(Self { sender, driver: Some(Box::pin(driver.with_upgrades())) })
    }

    /// Its errors reach whoever waits for the reply.
    pub(super) fn drive(&mut self, context: &mut Context<'_>) {
        if self.driver.as_mut().is_some_and(|driver| driver.as_mut().poll(context).is_ready()) {
            self.driver = None;
        }
    }

    fn is_reusable(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }
}

/// A request that meets the upstream's closing of an idle connection is lost, and may not be sent
/// again. So connections rest far less than the 5 s of llama.cpp and uvicorn, and less still for an
/// upstream that is seen to close them sooner.
const LONGEST_REST: Duration = Duration::from_secs(1);
const SHORTEST_REST: Duration = Duration::from_millis(10);

pub(super) struct Pool(Mutex<Resting>);

struct Resting {
    /// The newest last.
    connections: Vec<(Instant, Connection)>,
    longest_rest: Duration,
}

impl Pool {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Resting { connections: Vec::new(), longest_rest: LONGEST_REST }))
    }

    pub(super) fn put(&self, mut connection: Connection) {
        if connection.is_reusable() {
            self.0.lock().connections.push((Instant::now(), connection));
        }
    }

    /// The newest connection that is still open, and how long it has rested.
    pub(super) fn take(&self) -> Option<(Connection, Duration)> {
        loop {
            let mut resting = self.0.lock();
            let (since, mut connection) = resting.connections.pop()?;
            let (rest, longest_rest) = (since.elapsed(), resting.longest_rest);
            drop(resting);
            if !connection.is_reusable() {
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
