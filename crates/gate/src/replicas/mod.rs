//! Several replicas of an engine behind one listener. A gate with one upstream has none of this.
//!
//! The request path needs only [`Replicas::send`], [`Replicas::call_for_trainer`] and the [`Seat`].

mod balance;
mod board;
mod chorus;
mod curve;
mod health;
mod plan;
mod send;
#[cfg(test)]
mod simulated;
mod speed;
mod watch;
mod wishes;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::board::{Board, Usage};
pub(crate) use self::chorus::Chorus;
pub(crate) use self::send::SendError;
use self::watch::Metered;
pub(crate) use self::watch::Watch;
pub use self::watch::{Health, ReplicaStatus};
use self::wishes::Responses;
use crate::pacing::Turns;
use crate::upstream::Upstream;
use crate::{GateConfig, GateError};

const MOST_REPLICAS: usize = 64;

pub(crate) struct Replica {
    /// The gate's, with this replica as its one upstream.
    pub(crate) config: GateConfig,
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) turns: Arc<Turns>,
    /// Asks for a health check at once.
    doubt: Notify,
    tokens: AtomicU64,
    metered: Mutex<Metered>,
}

pub(crate) struct Replicas {
    pub(crate) all: Vec<Replica>,
    board: Mutex<Board>,
    responses: Mutex<Responses>,
    is_shadow: AtomicBool,
    began: Instant,
}

impl Replicas {
    /// `None` for one upstream. `upstream` and `turns` are those of the first.
    pub(crate) fn new(
        config: &GateConfig,
        upstream: &Arc<Upstream>,
        turns: &Arc<Turns>,
    ) -> Result<Option<Arc<Self>>, GateError> {
        if config.replicas.is_empty() {
            return Ok(None);
        }
        let mut all: Vec<Replica> = Vec::new();
        for url in config.upstreams() {
            let unfit = |why: &str| Err(GateError::Replicas(format!("--upstream {url} {why}")));
            if all.len() == MOST_REPLICAS {
                return unfit(&format!("is one too many; a gate fronts at most {MOST_REPLICAS}"));
            }
            if all.iter().any(|other| other.config.upstream.is_same_server(url)) {
                return unfit("is given twice; name each replica once");
            }
            if url.base_path() != config.upstream.base_path() {
                return unfit("has another path than the first; give all replicas the same one");
            }
            let config = GateConfig { upstream: url.clone(), replicas: vec![], ..config.clone() };
            let (upstream, turns) = match all.is_empty() {
                true => (Arc::clone(upstream), Arc::clone(turns)),
                false => (Arc::new(Upstream::new(&config)?), Arc::default()),
            };
            turns.ask_through(&upstream);
            let (doubt, tokens, metered) = Default::default();
            all.push(Replica { config, upstream, turns, doubt, tokens, metered });
        }
        let board = Mutex::new(Board::new(all.len()));
        let (responses, is_shadow) = Default::default();
        Ok(Some(Arc::new(Self { all, board, responses, is_shadow, began: Instant::now() })))
    }

    pub(crate) fn in_flight(&self, place: usize) -> u32 {
        self.board.lock().standings[place].in_flight
    }

    fn are_held_by_trainer(&self) -> bool {
        self.all.iter().all(|replica| replica.turns.held_by_trainer())
    }

    fn now_s(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }
}

/// A request's place on one replica. Keep it until the reply's last byte.
pub(crate) struct Seat {
    replicas: Arc<Replicas>,
    place: usize,
    sequences: u32,
    began: Usage,
    tokens: u64,
    /// The start of a reply that will name a stored response, until the name has come.
    opening: Option<Vec<u8>>,
}

impl Seat {
    /// Takes each piece of the reply, with the tokens that were counted in it.
    pub(crate) fn saw(&mut self, piece: &[u8], tokens: u64) {
        self.tokens += tokens;
        self.replicas.all[self.place].tokens.fetch_add(tokens, Relaxed);
        if let Some(opening) = &mut self.opening
            && self.replicas.responses.lock().learn(opening, piece, self.place)
        {
            self.opening = None;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let standing = &mut self.replicas.board.lock().standings[self.place];
        standing.finish(self.replicas.now_s(), self.began, self.sequences, self.tokens);
    }
}
