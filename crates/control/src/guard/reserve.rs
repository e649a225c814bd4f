//! The least margin for a job that carries out its own pauses.
//!
//! Such a pause lands only when the job next asks, so power jumps from tick to tick however good
//! the model is. A margin that grows by violations would need many of them to find that out.

use crate::Budget;

/// The reserve is this many times the highest recent climb above the aim.
const SAFETY: f64 = 1.3;
/// It fades over this much time under pressure.
const MEMORY_S: f64 = 40.0;
/// By then readings have shown a surge, and a pause has ended it.
const LONGEST_SURGE_S: f64 = 0.5;
/// A higher climb is a budget out of reach, which no margin mends.
const MOST_S: f64 = 1.5;

#[derive(Debug, Clone)]
pub(super) struct Reserve {
    /// Energy, as seconds of the budget's power.
    held_s: f64,
    highest_w: f64,
    /// The aim when the mean was last under it. A climb must not grow by the aim's own retreat.
    aim_before_w: Option<f64>,
}

impl Reserve {
    pub(super) fn new(first_s: f64) -> Self {
        Self { held_s: first_s, highest_w: 0.0, aim_before_w: None }
    }

    pub(super) fn note_reading(&mut self, watts: f64) {
        self.highest_w = self.highest_w.max(watts);
    }

    /// `mean_w` is the trailing mean while the guard holds work back, if the guard answers for it.
    pub(super) fn learn(
        &mut self,
        budget: Budget,
        mean_w: Option<f64>,
        aim_w: f64,
        elapsed_s: f64,
    ) {
        self.held_s *= (-elapsed_s / MEMORY_S).exp();
        match (mean_w, self.aim_before_w) {
            (None, _) => self.aim_before_w = None,
            (Some(mean_w), _) if mean_w <= aim_w => self.aim_before_w = Some(aim_w),
            (Some(mean_w), Some(before_w)) => {
                let climb_s = (mean_w - before_w) * budget.window_s / budget.watts;
                self.held_s = self.held_s.max(SAFETY * climb_s).min(MOST_S);
            }
            (Some(_), None) => {}
        }
    }

    /// Nothing for a job that has never drawn more than the budget.
    pub(super) fn share(&self, budget: Budget) -> f64 {
        let surge_s = LONGEST_SURGE_S * (self.highest_w / budget.watts - 1.0).max(0.0);
        self.held_s.min(surge_s) / budget.window_s
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: Budget = Budget { watts: 100.0, window_s: 4.0 };

    #[test]
    fn it_starts_wide_fades_and_returns_at_the_first_high_climb() {
        let mut reserve = Reserve::new(0.4);
        reserve.note_reading(99.0);
        assert_eq!(reserve.share(BUDGET), 0.0);
        reserve.note_reading(300.0);
        assert_eq!(reserve.share(BUDGET), 0.1);
        reserve.learn(BUDGET, Some(97.0), 98.0, 200.0);
        assert!(reserve.share(BUDGET) < 0.001);
        for aim_w in [98.0, 95.0, 90.0] {
            reserve.learn(BUDGET, Some(102.0), aim_w, 0.1);
            assert!((reserve.share(BUDGET) - SAFETY * 0.04).abs() < 1e-9);
        }
    }
}
