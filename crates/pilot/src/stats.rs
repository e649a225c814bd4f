//! Figures with their intervals, and exact tests of counts.

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, ChiSquared, ContinuousCDF, DiscreteCDF};
use wattgate_stats::{Mean, student};

/// What a 95% interval leaves out on each side.
pub(crate) const INTERVAL_TAIL: f64 = 0.025;
/// What a one-sided 95% bound leaves out.
pub(crate) const BOUND_TAIL: f64 = 0.05;
/// Beyond this many events the normal distribution serves, and the exact ones take ever longer.
const MOST_EXACT_EVENTS: u64 = 10_000;

fn normal(share: f64) -> f64 {
    student(share, f64::INFINITY)
}

/// A figure and its interval, which is `None` where there were too few repeats to give one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub value: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl Estimate {
    /// The interval leaves out `tail` on each side.
    pub(crate) fn of_mean(mean: Mean, tail: f64) -> Self {
        Self { value: mean.value, low: mean.lower(tail), high: mean.upper(tail) }
    }

    pub(crate) fn map(self, through: impl Fn(f64) -> f64) -> Self {
        let (low, high) = (self.low.map(&through), self.high.map(&through));
        Self { value: through(self.value), low, high }
    }

    /// A count of independent events, with Garwood's exact interval.
    pub(crate) fn of_count(count: u64) -> Self {
        let value = count as f64;
        let point = |events: f64, share| {
            if count > MOST_EXACT_EVENTS {
                return events + normal(share) * events.sqrt();
            }
            ChiSquared::new(2.0 * events).map_or(0.0, |spread| 0.5 * spread.inverse_cdf(share))
        };
        let (low, high) = (point(value, INTERVAL_TAIL), point(value + 1.0, 1.0 - INTERVAL_TAIL));
        Self { value, low: Some(low), high: Some(high) }
    }

    /// Such as `-13.3% (-14.0% to -12.6%)`.
    pub(crate) fn show(&self, format: impl Fn(f64) -> String) -> String {
        match self.low.map(&format).zip(self.high.map(&format)) {
            Some((low, high)) if low != high => format!("{} ({low} to {high})", format(self.value)),
            _ => format(self.value),
        }
    }
}

/// Events, and the runs or requests in which they could have come.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Rate {
    pub events: u64,
    pub exposure: f64,
}

impl Rate {
    pub fn value(self) -> f64 {
        if self.exposure > 0.0 { self.events as f64 / self.exposure } else { 0.0 }
    }

    /// Whether chance would seldom put so many of all the events on this side.
    pub fn is_clearly_above(self, other: Self, tail: f64) -> bool {
        let share = self.exposure / (self.exposure + other.exposure);
        let all = self.events as f64 + other.events as f64;
        if all > MOST_EXACT_EVENTS as f64 {
            let deviation = (all * share * (1.0 - share)).sqrt();
            return self.events as f64 - 0.5 - all * share > normal(1.0 - tail) * deviation;
        }
        let split = Binomial::new(share, self.events + other.events);
        self.events > 0 && split.is_ok_and(|split| split.sf(self.events - 1) < tail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_near(found: Option<f64>, expected: f64) {
        assert!((found.unwrap() - expected).abs() < 2e-3, "{found:?} is not {expected}");
    }

    #[test]
    fn intervals_match_the_published_tables() {
        assert_near(Estimate::of_count(0).high, 3.689);
        assert_near(Estimate::of_count(10).low, 4.795);
    }

    #[test]
    fn any_count_is_judged_at_once() {
        let [exact, near] = [10_000, 10_001].map(|count| Estimate::of_count(count).high.unwrap());
        assert!((near - exact - 1.0).abs() < 2.0, "{exact} and {near}");
        assert!(Estimate::of_count(u64::MAX).high.unwrap().is_finite());
        let rate = |events| Rate { events, exposure: 1.0 };
        assert!(rate(u64::MAX).is_clearly_above(rate(1), 0.05));
        assert!(!rate(1_000_100).is_clearly_above(rate(1_000_000), 0.05));
    }

    #[test]
    fn five_events_against_none_are_clear_and_four_are_not() {
        let rate = |events| Rate { events, exposure: 1.0 };
        assert!(rate(5).is_clearly_above(rate(0), 0.05));
        assert!(!rate(4).is_clearly_above(rate(0), 0.05));
    }
}
