//! How far under a budget to aim.

use super::reserve::Reserve;
use crate::{Budget, EnergyHistory, MovingLimit};

/// The bounds on a margin, as shares of its budget.
const LEAST: f64 = 0.004;
const MOST: f64 = 0.2;
/// A long overshoot is a batch still draining after some change, which no margin prevents.
const MOST_GROWTH_PER_EPISODE: f64 = 1.35;

/// What the guard was up against during the latest reading.
#[derive(Debug, Clone, Copy)]
pub(super) struct Conditions {
    pub paced: bool,
    /// The firmware holds the power, so the model's errors matter little.
    pub capped: bool,
    /// Power came from glimpses and not from an energy counter, so it can hide a violation.
    pub glimpsed: bool,
    /// The energy by which one pacing period swings about its mean.
    pub ripple_j: f64,
    /// The guard's commands were applied, and a budget was what limited them.
    pub limiting: bool,
    /// A wider margin could have held more back.
    pub could_do_less: bool,
}

/// The sum of three shares of the budget. The first follows the power model's errors over this
/// budget's window, which are known within seconds. The second is the ripple of pacing, which
/// readings smooth over. The third integrates violations, and so keeps the promise whatever the
/// other two leave out.
#[derive(Debug, Clone)]
pub(super) struct Margin {
    budget: Budget,
    limit: MovingLimit,
    wanted_share: f64,
    error_variance: f64,
    watched_s: f64,
    correction: f64,
    /// The share as it was before the aim was last passed.
    share_before_episode: f64,
    share: f64,
    reserve: Option<Reserve>,
    reserve_share: f64,
}

impl Margin {
    pub(super) fn new(budget: Budget, allowed_share: f64) -> Self {
        let mut margin = Self {
            budget,
            limit: MovingLimit::new(budget.watts),
            // A short run sees few episodes, so the long-run share must sit well under the allowed one.
            wanted_share: (0.3 * allowed_share).max(1e-5),
            error_variance: 0.005_f64.powi(2) / budget.window_s.max(0.5),
            watched_s: 7.0,
            correction: 0.0,
            share_before_episode: MOST,
            share: 0.0,
            reserve: None,
            reserve_share: 0.0,
        };
        margin.settle(1.0, 0.0);
        margin.share_before_episode = margin.share;
        margin
    }

    pub(super) fn with_reserve(self, first_s: Option<f64>) -> Self {
        Self { reserve: first_s.map(Reserve::new), ..self }
    }

    pub(super) fn budget(&self) -> Budget {
        self.budget
    }

    pub(super) fn set_budget(&mut self, budget: Budget) {
        self.limit.set(budget.watts, budget.window_s);
        self.budget = budget;
    }

    pub(super) fn correction(&self) -> f64 {
        self.correction
    }

    pub(super) fn recall(&mut self, correction: f64) {
        if (0.0..=MOST).contains(&correction) {
            self.correction = correction;
            self.settle(1.0, 0.0);
        }
    }

    pub(super) fn margin_w(&self) -> f64 {
        self.share.max(self.reserve_share) * self.budget.watts
    }

    pub(super) fn aim_w(&self) -> f64 {
        self.budget.watts - self.margin_w()
    }

    /// Unlike [`learn`](Self::learn), it is called from the first reading on.
    pub(super) fn keep_reserve(
        &mut self,
        history: &EnergyHistory,
        now: Conditions,
        elapsed_s: f64,
    ) {
        let (budget, aim_w) = (self.budget, self.aim_w());
        let Some(reserve) = &mut self.reserve else { return };
        reserve.note_reading(history.recent_w(elapsed_s).unwrap_or(0.0));
        let pacing_leads = now.paced && !now.capped;
        if pacing_leads && now.limiting {
            let mean_w = history.whole_window_w(budget.window_s);
            reserve.learn(budget, mean_w.filter(|_| !self.limit.is_draining()), aim_w, elapsed_s);
        }
        self.reserve_share = if pacing_leads { reserve.share(budget).min(MOST) } else { 0.0 };
    }

    /// `mean_w` is the trailing mean, and `errors` those of the power model.
    pub(super) fn learn(
        &mut self,
        mean_w: f64,
        errors: &EnergyHistory,
        now: Conditions,
        elapsed_s: f64,
    ) {
        // Coming down to a lowered budget, and then to the aim under it, is not the margin's fault.
        if self.limit.is_draining() {
            self.limit.judge(mean_w + 0.5 * self.margin_w(), elapsed_s);
            return;
        }
        if mean_w <= self.aim_w() {
            self.share_before_episode = self.share;
        } else if self.share > MOST_GROWTH_PER_EPISODE * self.share_before_episode {
            return;
        }
        // A slack hour says nothing about running near the budget, and would wind the margin away.
        if mean_w < 0.8 * self.aim_w() {
            return;
        }
        if let Some(error_w) = errors.recent_w(self.budget.window_s) {
            self.learn_error(error_w / self.budget.watts, elapsed_s);
        }
        if now.limiting || mean_w > self.aim_w() {
            self.learn_outcome(mean_w, now, elapsed_s);
        }
        // Under pacing much of the error is the timing of pauses, which the ripple term covers.
        let weight = match now {
            Conditions { capped: true, .. } => 0.25,
            Conditions { glimpsed: true, .. } => 1.15,
            Conditions { paced: true, .. } => 0.45,
            _ => 0.9,
        };
        self.settle(weight, now.ripple_j);
    }

    fn learn_error(&mut self, error: f64, elapsed_s: f64) {
        let memory_s = (4.0 * self.budget.window_s).max(30.0);
        self.watched_s = (self.watched_s + elapsed_s).min(memory_s);
        // One freak must not set the margin for minutes.
        let squared = error.powi(2).min(9.0 * self.error_variance + 1e-6);
        self.error_variance +=
            (elapsed_s / self.watched_s).min(1.0) * (squared - self.error_variance);
    }

    fn learn_outcome(&mut self, mean_w: f64, now: Conditions, elapsed_s: f64) {
        let violated = f64::from(mean_w > self.budget.watts);
        // Pacing answers a new margin at once, and admission only as the batch drains.
        let (nearness, rate) = if now.paced { (0.47, 2.5) } else { (0.5, 0.6) };
        // Near misses are far more common than violations, so they tune the margin sooner.
        let close = f64::from(mean_w > self.budget.watts - nearness * self.margin_w());
        let push = violated - self.wanted_share + 0.33 * (close - 8.5 * self.wanted_share);
        if push > 0.0 && !now.could_do_less {
            return;
        }
        let step = rate * self.share * elapsed_s / self.budget.window_s.max(1.0).sqrt();
        let lowest = if now.glimpsed { 0.0 } else { -0.8 * self.error_variance.sqrt() };
        self.correction = (self.correction + step * push).clamp(lowest, 0.75 * MOST);
    }

    fn settle(&mut self, error_weight: f64, ripple_j: f64) {
        // Near enough the normal quantile of the wanted share.
        let deviations = (-2.0 * (2.5 * self.wanted_share).min(0.5).ln()).sqrt();
        let errors = error_weight * deviations * self.error_variance.sqrt();
        let ripple = ripple_j / (self.budget.watts * self.budget.window_s);
        let wanted = 2.0 * LEAST + errors + 0.4 * ripple + self.correction;
        // Readings miss the ripple's crests, so no run of good ones may talk the margin below them.
        self.share = wanted.max(LEAST + 0.9 * ripple).min(MOST);
    }
}
