//! How each replica stands, and which one takes the next request. No I/O.

use std::time::{Duration, Instant};

/// llama.cpp answers bad JSON with 500, so a few errors say nothing about a replica.
const ERRORS_BEFORE_REST: u32 = 5;
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(30);

/// Where a request is to go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wish {
    /// Wherever it runs best.
    Any,
    /// To the one replica that keeps the clients' state, for as long as that one is fit.
    Home,
    Only(usize),
}

/// Why a replica is passed over, the slightest reason first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Serving,
    HeldByTrainer,
    Down,
    /// Its weights are older than the others'.
    Stale,
}

#[derive(Debug, Default)]
pub(super) struct Standing {
    /// Sequences.
    pub(super) in_flight: u32,
    /// Why it is down, if it is.
    pub(super) down: Option<String>,
    pub(super) is_stale: bool,
    pub(super) has_new_weights: bool,
    errors_in_a_row: u32,
    rest: Duration,
    rests_until: Option<Instant>,
}

impl Standing {
    pub(super) fn rank(&self, is_held_by_trainer: bool) -> Rank {
        match () {
            () if self.is_stale => Rank::Stale,
            () if self.down.is_some() => Rank::Down,
            () if is_held_by_trainer => Rank::HeldByTrainer,
            () => Rank::Serving,
        }
    }

    /// An engine that `is_gone` comes back with the weights on its disk.
    pub(super) fn fail(&mut self, why: String, is_gone: bool) {
        self.down = Some(why);
        self.is_stale |= is_gone && self.has_new_weights;
    }

    /// One that fails every request at once would otherwise look idle, and draw them all.
    pub(super) fn answered(&mut self, is_error: bool, now: Instant) {
        if !is_error {
            (self.errors_in_a_row, self.rest) = (0, Duration::ZERO);
            return;
        }
        self.errors_in_a_row = self.errors_in_a_row.saturating_add(1);
        if self.errors_in_a_row >= ERRORS_BEFORE_REST && !self.is_resting(now) {
            self.rest = (2 * self.rest).clamp(FIRST_REST, LONGEST_REST);
            self.rests_until = Some(now + self.rest);
            self.down = Some(format!("it failed {} requests in a row", self.errors_in_a_row));
        }
    }

    pub(super) fn found_healthy(&mut self, now: Instant) {
        if !self.is_resting(now) {
            self.down = None;
        }
    }

    fn is_resting(&self, now: Instant) -> bool {
        self.rests_until.is_some_and(|until| now < until)
    }
}

#[derive(Debug)]
pub(super) struct Board {
    pub(super) standings: Vec<Standing>,
    home: usize,
    /// Equals take turns.
    last: usize,
}

impl Board {
    pub(super) fn new(replicas: usize) -> Self {
        let standings = (0..replicas).map(|_| Standing::default()).collect();
        Self { standings, home: 0, last: replicas - 1 }
    }

    /// The best replica that has not been `tried`. One that is down is still better than none.
    pub(super) fn choose(
        &mut self,
        wish: Wish,
        tried: &[usize],
        is_held_by_trainer: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let (count, standings) = (self.standings.len(), &self.standings);
        let rank = |place: usize| standings[place].rank(is_held_by_trainer(place));
        let from = |first: usize| {
            (first..first + count).map(|place| place % count).filter(|place| !tried.contains(place))
        };
        match wish {
            Wish::Only(place) => Some(place).filter(|_| tried.is_empty()),
            Wish::Home => {
                self.home = from(self.home).min_by_key(|it| rank(*it).max(Rank::HeldByTrainer))?;
                Some(self.home)
            }
            Wish::Any => {
                let cost = |place: &usize| (rank(*place), standings[*place].in_flight);
                self.last = from(self.last + 1).min_by_key(cost)?;
                Some(self.last)
            }
        }
    }
}
