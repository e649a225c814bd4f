//! The simulated server, run against the wall clock and shared by its routes and its sensors.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use wattgate_sim::{Request, Scenario, Server};

/// Tokens go out in bunches, more seldom the more streams there are, to spare a small machine.
const FLUSH_S_PER_STREAM: f64 = 0.001;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Bunch {
    pub tokens: u32,
    pub is_last: bool,
}

struct Stream {
    output_tokens: u32,
    sent: u32,
    bunches: UnboundedSender<Bunch>,
}

pub(crate) struct State {
    pub server: Server,
    streams: HashMap<u64, Stream>,
    requests: u64,
    flushed_s: f64,
}

#[derive(Clone)]
pub(crate) struct Plant {
    started: Instant,
    state: Arc<Mutex<State>>,
}

impl Plant {
    pub(crate) fn new(scenario: &Scenario, seed: u64, metered_s: f64) -> Self {
        let server = Server::new(scenario, seed, metered_s);
        let state = State { server, streams: HashMap::new(), requests: 0, flushed_s: 0.0 };
        Self { started: Instant::now(), state: Arc::new(Mutex::new(state)) }
    }

    /// The server as it is at this moment.
    pub(crate) fn now(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.advance(self.started.elapsed().as_secs_f64());
        state
    }
}

impl State {
    /// Dropping the receiver cancels the request.
    pub(crate) fn submit(&mut self, request: Request) -> UnboundedReceiver<Bunch> {
        let (bunches, receiver) = unbounded_channel();
        self.requests += 1;
        self.server.submit(self.requests, request);
        self.streams.insert(
            self.requests,
            Stream { output_tokens: request.output_tokens, sent: 0, bunches },
        );
        receiver
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.streams.is_empty() || self.server.is_updating()
    }

    fn advance(&mut self, now_s: f64) {
        let mut finished = Vec::new();
        self.server.advance(now_s, &mut finished);
        for stream in finished.iter().filter_map(|id| self.streams.remove(id)) {
            // A client that has left needs no more.
            let _ = stream.bunches.send(Bunch {
                tokens: stream.output_tokens.saturating_sub(stream.sent),
                is_last: true,
            });
        }
        if now_s - self.flushed_s >= FLUSH_S_PER_STREAM * self.streams.len() as f64 {
            self.flushed_s = now_s;
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.streams.retain(|id, stream| {
            let tokens = self.server.generated(*id) - stream.sent;
            stream.sent += tokens;
            let is_heard = match tokens {
                0 => !stream.bunches.is_closed(),
                _ => stream.bunches.send(Bunch { tokens, is_last: false }).is_ok(),
            };
            if !is_heard {
                self.server.cancel(*id);
            }
            is_heard
        });
    }
}
