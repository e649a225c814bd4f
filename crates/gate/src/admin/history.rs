//! The last day of a run, at three resolutions and in fixed memory.

use std::collections::VecDeque;

use serde::{Serialize, Serializer};
use wattgate_live::Status;

use super::story::is_fallback;

/// The time between points, and how far back they reach.
const TIERS_S: [(f64, f64); 3] = [(0.5, 300.0), (5.0, 3600.0), (120.0, 86_400.0)];
/// Rates are over this long, since an unstreamed reply brings its tokens all at once.
const RATE_SPAN_S: f64 = 10.0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub(super) struct Rates {
    tokens_per_s: Option<f64>,
    joules_per_token: Option<f64>,
    run_joules_per_token: Option<f64>,
    mean_duty: Option<f64>,
}

/// Totals so far. Tokens made while power was unknown have no joules, so they are not `metered`.
#[derive(Debug, Clone, Copy, Default)]
struct Mark {
    at_s: f64,
    tokens: u64,
    metered_tokens: u64,
    energy_j: f64,
    may_run_s: f64,
}

/// A sum over a weight, which is null until it has any.
#[derive(Debug, Clone, Copy, Default)]
struct Ratio(f64, f64);

impl Ratio {
    fn add(&mut self, value: Option<f64>, weight: f64) {
        if let Some(value) = value {
            *self = Self(self.0 + value, self.1 + weight);
        }
    }

    fn value(self) -> Option<f64> {
        (self.1 > 0.0).then(|| self.0 / self.1)
    }
}

impl Serialize for Ratio {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value().map(|value| value as f32).serialize(serializer)
    }
}

/// The highest of each within a point, so that no resolution hides a peak.
#[derive(Debug, Clone, Copy, Default, Serialize)]
struct BudgetPoint {
    watts: f64,
    mean_w: Option<f64>,
}

/// Means over the step that begins at `t_s`.
#[derive(Debug, Clone, Default, Serialize)]
struct Point {
    t_s: f64,
    power_w: Ratio,
    budgets: Vec<BudgetPoint>,
    limit: Ratio,
    in_flight: Ratio,
    queued: Ratio,
    duty: Ratio,
    tokens_per_s: Ratio,
    joules_per_token: Ratio,
    interactive_first_token_p95_s: Ratio,
    batch_first_token_p95_s: Ratio,
    shadow: bool,
    fallback: bool,
}

#[derive(Debug, Serialize)]
pub(super) struct Series {
    step_s: f64,
    points: Vec<Point>,
}

#[derive(Debug, Default)]
pub(super) struct History {
    interval_s: f64,
    tiers: [VecDeque<Point>; TIERS_S.len()],
    marks: VecDeque<Mark>,
}

impl History {
    pub(super) fn new(interval_s: f64) -> Self {
        Self { interval_s, ..Self::default() }
    }

    pub(super) fn take(&mut self, now_s: f64, status: &Status) {
        self.mark(now_s, status);
        let (rates, per_token) = (self.rates(), self.recent_joules_per_token());
        for (points, (step_s, reach_s)) in self.tiers.iter_mut().zip(TIERS_S) {
            let t_s = (now_s / step_s).floor() * step_s;
            if points.back().is_none_or(|last| last.t_s != t_s) {
                while points.pop_front_if(|first| first.t_s < t_s - reach_s).is_some() {}
                points.push_back(Point { t_s, ..Point::default() });
            }
            if let Some(point) = points.back_mut() {
                point.add(status);
                point.tokens_per_s.add(rates.tokens_per_s, 1.0);
                point.joules_per_token.add(Some(per_token.0), per_token.1);
            }
        }
    }

    fn mark(&mut self, now_s: f64, status: &Status) {
        let last = self.marks.back().copied().unwrap_or_default();
        let metered = status.power_w.map_or(0, |_| status.tokens.saturating_sub(last.tokens));
        // In a gap the devices that still answer go on adding joules, which are left out too.
        let energy_j = status.power_w.unwrap_or(0.0) * (now_s - last.at_s);
        self.marks.push_back(Mark {
            at_s: now_s,
            tokens: status.tokens,
            metered_tokens: last.metered_tokens + metered,
            energy_j: last.energy_j + energy_j,
            may_run_s: last.may_run_s + status.duty * (now_s - last.at_s),
        });
        while self.marks.get(1).is_some_and(|second| now_s - second.at_s >= RATE_SPAN_S) {
            self.marks.pop_front();
        }
    }

    fn ends(&self) -> [Mark; 2] {
        [self.marks.front(), self.marks.back()].map(|mark| mark.copied().unwrap_or_default())
    }

    fn recent_joules_per_token(&self) -> Ratio {
        let [first, last] = self.ends();
        Ratio(last.energy_j - first.energy_j, (last.metered_tokens - first.metered_tokens) as f64)
    }

    pub(super) fn rates(&self) -> Rates {
        let [first, last] = self.ends();
        let tokens = last.tokens.saturating_sub(first.tokens);
        Rates {
            tokens_per_s: Ratio(tokens as f64, last.at_s - first.at_s).value(),
            joules_per_token: self.recent_joules_per_token().value(),
            run_joules_per_token: Ratio(last.energy_j, last.metered_tokens as f64).value(),
            mean_duty: Ratio(last.may_run_s - first.may_run_s, last.at_s - first.at_s).value(),
        }
    }

    /// The points from `from_s` on, at the finest resolution that reaches back `span_s`.
    pub(super) fn series(&self, span_s: f64, from_s: f64) -> Series {
        let tier =
            TIERS_S.iter().position(|(_, reach_s)| *reach_s >= span_s).unwrap_or(TIERS_S.len() - 1);
        let points = self.tiers[tier].iter().filter(|point| point.t_s >= from_s).cloned().collect();
        Series { step_s: TIERS_S[tier].0.max(self.interval_s), points }
    }
}

impl Point {
    fn add(&mut self, status: &Status) {
        self.budgets.resize(status.budgets.len(), BudgetPoint::default());
        for (point, standing) in self.budgets.iter_mut().zip(&status.budgets) {
            point.watts = point.watts.max(standing.watts);
            point.mean_w = point.mean_w.into_iter().chain(standing.mean_w).reduce(f64::max);
        }
        let latency = status.more.get("recent_latency");
        let first_token_s = |class: &str| latency?[class]["first_token_p95_s"].as_f64();
        for (mean, value) in [
            (&mut self.power_w, status.power_w),
            (&mut self.limit, (status.limit < u32::MAX).then_some(f64::from(status.limit))),
            (&mut self.in_flight, Some(f64::from(status.in_flight))),
            (&mut self.queued, Some(status.queued as f64)),
            (&mut self.duty, Some(status.duty)),
            (&mut self.interactive_first_token_p95_s, first_token_s("interactive")),
            (&mut self.batch_first_token_p95_s, first_token_s("batch")),
        ] {
            mean.add(value, 1.0);
        }
        self.shadow |= status.shadow;
        self.fallback |= is_fallback(status.reason);
    }
}

#[cfg(test)]
pub(super) mod tests {
    use wattgate_control::{Standing, State};
    use wattgate_record::Manifest;

    use super::*;

    pub(in crate::admin) fn status(power_w: Option<f64>, tokens: u64) -> Status {
        let standing = Standing {
            scope: None,
            watts: 500.0,
            window_s: 1.0,
            mean_w: power_w,
            violation_share: 0.0,
            excess_j: 0.0,
            longest_episode_s: 0.0,
            peak_w: 0.0,
            recent_violation_share: 0.0,
            holding: true,
        };
        Status {
            power_w,
            tokens,
            limit: 1,
            state: State::Holding,
            budgets: vec![standing],
            ..Status::starting(&Manifest::new("test", "test", 0.1, Vec::new()))
        }
    }

    #[test]
    fn two_days_fit_in_fixed_memory_and_a_one_tick_peak_stays_visible() {
        let mut history = History::new(0.1);
        for at_s in (0..2 * 86_400).step_by(10) {
            let power_w = if at_s == 100_000 { 900.0 } else { 400.0 };
            history.take(f64::from(at_s), &status(Some(power_w), 0));
        }
        assert!(history.tiers.iter().all(|points| points.len() <= 721) && history.marks.len() == 2);
        let day = history.series(86_400.0, 0.0).points;
        assert_eq!(day.iter().filter(|point| point.budgets[0].mean_w == Some(900.0)).count(), 1);
    }

    #[test]
    fn a_gap_is_no_power_and_does_not_make_tokens_look_cheaper() {
        let mut history = History::new(0.1);
        for tick in 0..=80 {
            let power_w = (!(30..50).contains(&tick)).then_some(400.0);
            history.take(tick as f64 / 10.0, &status(power_w, 10 * tick));
        }
        let rates = history.rates();
        assert_eq!(rates.tokens_per_s, Some(100.0));
        assert!((rates.joules_per_token.unwrap() - 4.0).abs() < 1e-9, "{rates:?}");
        assert_eq!(history.series(60.0, 4.0).points[0].power_w.value(), None);
    }
}
