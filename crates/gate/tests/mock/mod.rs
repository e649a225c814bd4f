//! Servers and a client on plain blocking sockets, so that tests control every byte.
#![allow(dead_code, clippy::unwrap_used, clippy::panic)]

pub mod engine;
pub mod sglang;
pub mod wire;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use self::wire::{Message, Server, Wire};

pub const COMPLETIONS: &str = "/v1/completions";

/// Generous, for a loaded machine. No passing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(30);

/// A server with a state that a test can read and change.
pub struct Mock<S> {
    pub server: Server,
    state: Arc<Mutex<S>>,
}

impl<S: Send + 'static> Mock<S> {
    pub fn serve(
        state: S,
        answer: impl Fn(&Mutex<S>, &Message, &mut Wire) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::clone(&state);
        Self { server: Server::start(move |request, wire| answer(&shared, request, wire)), state }
    }

    pub fn state(&self) -> MutexGuard<'_, S> {
        self.state.lock().unwrap()
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < DEADLINE, "timed out waiting until {what}");
        sleep_ms(2);
    }
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}
