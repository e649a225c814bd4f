//! How each replica stands, and which one takes the next request. No I/O.

use super::speed::Timings;

/// llama.cpp answers bad JSON with 500, so a few errors say nothing about a replica.
const ERRORS_BEFORE_REST: u32 = 5;
const FIRST_REST_S: f64 = 1.0;
const LONGEST_REST_S: f64 = 30.0;

/// Where a request is to go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wish {
    /// Wherever it runs best.
    Any,
    /// To the one replica that keeps the clients' state, for as long as that one is up.
    Home,
    Only(usize),
}

/// Why a replica is passed over, the slightest reason first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fitness {
    Fit,
    /// The others are being paced, and it cannot be.
    Unpaced,
    Proving,
    HeldByTrainer,
    Down,
    /// Its weights are older than the others'.
    Stale,
}

/// Running totals of how a replica has spent its time.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    at_s: f64,
    pub(super) busy_s: f64,
    /// Busy, and not paused.
    pub(super) working_s: f64,
    pub(super) paused_s: f64,
    pub(super) sequence_s: f64,
}

impl Usage {
    pub(super) fn since(self, earlier: Self) -> Self {
        Self {
            at_s: self.at_s,
            busy_s: self.busy_s - earlier.busy_s,
            working_s: self.working_s - earlier.working_s,
            paused_s: self.paused_s - earlier.paused_s,
            sequence_s: self.sequence_s - earlier.sequence_s,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Standing {
    /// Sequences.
    pub(super) in_flight: u32,
    pub(super) requests: u64,
    usage: Usage,
    is_paused: bool,
    pub(super) timings: Timings,
    /// Its share of the load, against 1 for the fastest.
    pub(super) weight: f64,
    /// Left idle, so that its watts go to the others.
    pub(super) is_spared: bool,
    /// Why it is down, if it is.
    pub(super) down: Option<String>,
    /// It is down, and not merely resting after errors.
    pub(super) is_unreachable: bool,
    /// Why it cannot be paced, if that was asked for and it cannot.
    pub(super) unpaced: Option<String>,
    /// Requests wait, since a pause is proven safe on an idle engine.
    pub(super) is_proving: bool,
    pub(super) is_stale: bool,
    pub(super) has_new_weights: bool,
    errors_in_a_row: u32,
    rest_s: f64,
    rests_until_s: f64,
}

impl Standing {
    pub(super) fn usage(&mut self, now_s: f64) -> Usage {
        let usage = &mut self.usage;
        let elapsed_s = (now_s - usage.at_s).max(0.0);
        let when = |is_so: bool| if is_so { elapsed_s } else { 0.0 };
        usage.at_s += elapsed_s;
        usage.busy_s += when(self.in_flight > 0);
        usage.working_s += when(self.in_flight > 0 && !self.is_paused);
        usage.paused_s += when(self.is_paused);
        usage.sequence_s += f64::from(self.in_flight) * elapsed_s;
        *usage
    }

    pub(super) fn set_paused(&mut self, now_s: f64, is_paused: bool) {
        self.usage(now_s);
        self.is_paused = is_paused;
    }

    /// Give what it returns to [`finish`](Self::finish).
    pub(super) fn begin(&mut self, now_s: f64, sequences: u32) -> Usage {
        let began = self.usage(now_s);
        self.in_flight = self.in_flight.saturating_add(sequences);
        began
    }

    /// A request's own speed tells the replica's at that load, whether or not it was streamed.
    pub(super) fn finish(&mut self, now_s: f64, began: Usage, sequences: u32, tokens: u64) {
        let spent = self.usage(now_s).since(began);
        self.in_flight = self.in_flight.saturating_sub(sequences);
        if tokens > 0 && spent.working_s > 0.0 {
            let load = spent.sequence_s / spent.busy_s;
            self.timings.add(load, tokens as f64, spent.working_s * f64::from(sequences));
        }
    }

    /// An engine that `is_gone` comes back with the weights on its disk.
    pub(super) fn fail(&mut self, why: String, is_gone: bool) {
        (self.down, self.is_unreachable) = (Some(why), true);
        self.is_stale |= is_gone && self.has_new_weights;
    }

    /// One that fails every request at once would otherwise look idle, and draw them all.
    pub(super) fn answered(&mut self, now_s: f64, is_error: bool) {
        self.requests += 1;
        if !is_error {
            (self.errors_in_a_row, self.rest_s) = (0, 0.0);
            return;
        }
        self.errors_in_a_row = self.errors_in_a_row.saturating_add(1);
        if self.errors_in_a_row >= ERRORS_BEFORE_REST && now_s >= self.rests_until_s {
            self.rest_s = (2.0 * self.rest_s).clamp(FIRST_REST_S, LONGEST_REST_S);
            self.rests_until_s = now_s + self.rest_s;
            self.down = Some(format!("it failed {} requests in a row", self.errors_in_a_row));
        }
    }

    pub(super) fn found_healthy(&mut self, now_s: f64) {
        self.is_unreachable = false;
        if now_s >= self.rests_until_s {
            self.down = None;
        }
    }
}

#[derive(Debug)]
pub(super) struct Board {
    pub(super) standings: Vec<Standing>,
    /// Whether pauses have been needed lately.
    pub(super) is_pacing: bool,
    home: usize,
    /// Equals take turns.
    last: usize,
}

impl Board {
    pub(super) fn new(replicas: usize) -> Self {
        let standings = (0..replicas).map(|_| Standing { weight: 1.0, ..Standing::default() });
        Self { standings: standings.collect(), is_pacing: false, home: 0, last: replicas - 1 }
    }

    pub(super) fn fitness(&self, place: usize, is_held_by_trainer: bool) -> Fitness {
        let standing = &self.standings[place];
        match () {
            () if standing.is_stale => Fitness::Stale,
            () if standing.down.is_some() => Fitness::Down,
            () if is_held_by_trainer => Fitness::HeldByTrainer,
            () if standing.is_proving => Fitness::Proving,
            () if standing.unpaced.is_some() && self.is_pacing => Fitness::Unpaced,
            () => Fitness::Fit,
        }
    }

    /// The best replica that has not been `tried`. One that is down is still better than none.
    pub(super) fn choose(
        &mut self,
        wish: Wish,
        tried: &[usize],
        is_held_by_trainer: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let count = self.standings.len();
        let fitness = |place: usize| self.fitness(place, is_held_by_trainer(place));
        let from = |first: usize| {
            (first..first + count).map(|place| place % count).filter(|place| !tried.contains(place))
        };
        match wish {
            Wish::Only(place) => Some(place).filter(|_| tried.is_empty()),
            Wish::Home => {
                let unfitness = |place: &usize| fitness(*place).max(Fitness::HeldByTrainer);
                self.home = from(self.home).min_by_key(unfitness)?;
                Some(self.home)
            }
            Wish::Any => {
                let cost = |place: &usize| {
                    let standing = &self.standings[*place];
                    let load = (f64::from(standing.in_flight) + 0.5) / standing.weight;
                    // The bits of positive numbers have their order.
                    (fitness(*place), standing.is_spared, load.to_bits())
                };
                self.last = from(self.last + 1).min_by_key(cost)?;
                Some(self.last)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(board: &mut Board, wish: Wish) -> usize {
        board.choose(wish, &[], |_| false).unwrap()
    }

    #[test]
    fn one_that_only_fails_rests_ever_longer_though_it_calls_itself_healthy() {
        let mut board = Board::new(2);
        (0..5).for_each(|_| board.standings[0].answered(0.0, true));
        for (now_s, is_down) in [(0.5, true), (1.0, false), (2.5, true), (3.0, false)] {
            board.standings[0].found_healthy(now_s);
            assert_eq!(board.fitness(0, false) == Fitness::Down, is_down, "{now_s}");
            board.standings[0].answered(now_s, true);
        }
    }

    #[test]
    fn home_moves_only_when_it_is_down() {
        let mut board = Board::new(3);
        (board.standings[0].is_spared, board.standings[0].in_flight) = (true, 9);
        assert_eq!(next(&mut board, Wish::Home), 0);
        board.standings[0].fail("gone".into(), true);
        assert_eq!(next(&mut board, Wish::Home), 1);
        board.standings[0].found_healthy(0.0);
        assert_eq!(next(&mut board, Wish::Home), 1);
    }
}
