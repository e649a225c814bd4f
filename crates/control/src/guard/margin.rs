//! How far under a budget to aim.

use crate::Budget;

const LEAST: f64 = 0.002;
const MOST: f64 = 0.2;

/// Two terms, both shares of the budget. The first is a quantile of how far the trailing mean has
/// lately overshot the aim, which is known within seconds. The second integrates violations, and
/// so keeps the promise when the overshoots have a heavier tail than the first assumes.
#[derive(Debug, Clone)]
pub(super) struct Margin {
    budget: Budget,
    wanted_share: f64,
    /// Running means, over the time in which the budget was near.
    overshoot_squared: f64,
    overshooting: f64,
    watched_s: f64,
    correction: f64,
    share: f64,
    /// The margin that the workload has had time to follow. Measuring overshoot from a margin
    /// that has just grown would make it grow again.
    followed: f64,
}

impl Margin {
    pub(super) fn new(budget: Budget, allowed_share: f64) -> Self {
        let first_guess = 0.02 / budget.window_s.max(0.5).sqrt();
        let mut margin = Self {
            budget,
            // Short runs see few episodes, so the long-run share must sit well under the allowed one.
            wanted_share: (0.3 * allowed_share).max(1e-5),
            overshoot_squared: 0.3 * first_guess.powi(2),
            overshooting: 0.3,
            watched_s: 3.0,
            correction: 0.0,
            share: 0.0,
            followed: 0.0,
        };
        margin.settle();
        margin.followed = margin.share;
        margin
    }

    pub(super) fn margin_w(&self) -> f64 {
        self.share * self.budget.watts
    }

    pub(super) fn aim_w(&self) -> f64 {
        self.budget.watts - self.margin_w()
    }

    /// Call only while the guard is holding work back or the aim is passed: a slack hour says
    /// nothing about overshoot, and would wind the margin away.
    pub(super) fn learn(&mut self, mean_w: f64, elapsed_s: f64, response_s: f64) {
        let memory_s = (10.0 * self.budget.window_s).max(40.0);
        self.watched_s = (self.watched_s + elapsed_s).min(memory_s);
        let weight = (elapsed_s / self.watched_s).min(1.0);
        // One freak must not set the margin for minutes.
        let overshoot =
            (mean_w / self.budget.watts - 1.0 + self.followed).clamp(0.0, self.followed + 0.005);
        self.overshoot_squared += weight * (overshoot.powi(2) - self.overshoot_squared);
        self.overshooting += weight * (f64::from(overshoot > 0.0) - self.overshooting);
        let violated = f64::from(mean_w > self.budget.watts);
        let step = 0.01 * elapsed_s / self.budget.window_s.max(1.0);
        self.correction =
            (self.correction + step * (violated - self.wanted_share)).clamp(0.0, 0.05);
        self.settle();
        let pace = (elapsed_s / (response_s + self.budget.window_s)).min(1.0);
        self.followed = (self.followed + pace * (self.share - self.followed)).min(self.share);
    }

    fn settle(&mut self) {
        let spread = (self.overshoot_squared / self.overshooting.max(0.15)).sqrt();
        // Near enough the quantile of a half-normal.
        let deviations =
            (2.0 * (self.overshooting.max(0.15) / self.wanted_share).max(1.0).ln()).sqrt();
        self.share = (0.9 * deviations * spread + LEAST + self.correction).min(MOST);
    }
}
