//! How fast a replica generates at each load, from the requests that it has finished.
//!
//! The time for a token is fitted as a straight line in the load. Requests differ too much for
//! anything finer, and a line also covers an engine whose slots are full.

const REMEMBERED_S: f64 = 120.0;
/// Until loads have differed, tokens are taken to come half as fast at this load as alone, as they
/// do for an 8B model on an H100.
const USUAL_HALVING_LOAD: f64 = 70.0;
/// A spread of loads of this share of their mean counts as much as that assumption.
const TELLING_SPREAD: f64 = 0.2;

/// Sums over tokens.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Timings {
    seen_s: f64,
    tokens: f64,
    load: f64,
    load_squared: f64,
    token_s: f64,
    load_token_s: f64,
}

impl Timings {
    /// A request's `tokens` took `sequence_s` over all its sequences, while `load` were running.
    pub(super) fn add(&mut self, load: f64, tokens: f64, sequence_s: f64) {
        let kept = (REMEMBERED_S / self.seen_s).min(1.0);
        *self = Self {
            seen_s: kept * self.seen_s + sequence_s / load,
            tokens: kept * self.tokens + tokens,
            load: kept * self.load + tokens * load,
            load_squared: kept * self.load_squared + tokens * load * load,
            token_s: kept * self.token_s + sequence_s,
            load_token_s: kept * self.load_token_s + load * sequence_s,
        };
    }

    /// `None` until a request has ended.
    pub(super) fn speed(&self) -> Option<Speed> {
        let (load, token_s) = (self.load / self.tokens, self.token_s / self.tokens);
        let variance = self.load_squared / self.tokens - load * load;
        let covariance = self.load_token_s / self.tokens - load * token_s;
        let (steepest, assumed) = (token_s / load, (TELLING_SPREAD * load).powi(2));
        let slope =
            (covariance + assumed * token_s / (load + USUAL_HALVING_LOAD)) / (variance + assumed);
        let sequence_s = slope.max(0.0).min(0.99 * steepest);
        let step_s = token_s - sequence_s * load;
        (self.tokens > 0.0).then_some(Speed { step_s, sequence_s, seen_s: self.seen_s, load })
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Speed {
    step_s: f64,
    sequence_s: f64,
    /// How much of the replica's time it rests on.
    pub(super) seen_s: f64,
    /// The mean load that it was seen at.
    pub(super) load: f64,
}

impl Speed {
    /// Only for comparing replicas of which nothing is known.
    pub(super) const ASSUMED: Self =
        Self { step_s: USUAL_HALVING_LOAD, sequence_s: 1.0, seen_s: 0.0, load: 1.0 };

    pub(super) fn tokens_per_s(self, sequences: f64) -> f64 {
        let sequences = sequences.max(1.0);
        sequences / (self.step_s + self.sequence_s * sequences)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_with_full_slots_is_seen_to_gain_nothing_from_more() {
        let mut timings = Timings::default();
        assert!(timings.speed().is_none());
        for load in [8.0, 16.0, 32.0, 64.0] {
            timings.add(load, 100.0, 100.0 * load / 800.0);
        }
        let speed = timings.speed().unwrap();
        assert!([32.0, 500.0].iter().all(|at| (speed.tokens_per_s(*at) - 800.0).abs() < 80.0));
    }
}
