//! Times the steps of an energy counter, and judges whether it can be believed.

/// Follows a counter that advances at its own steady pace. A step is only known to lie between
/// two polls; timing it by the poll would put that uncertainty into every mean.
#[derive(Debug, Default)]
pub(super) struct StepClock {
    last: Option<Step>,
    period_s: f64,
    periods_seen: u32,
}

#[derive(Debug, Clone, Copy)]
struct Step {
    estimated_s: f64,
    bracket_middle_s: f64,
}

impl StepClock {
    /// When the step that was first seen at `poll_s` happened.
    pub(super) fn time_step(
        &mut self,
        previous_poll_s: f64,
        poll_s: f64,
        usual_poll_s: f64,
    ) -> f64 {
        let middle_s = 0.5 * (previous_poll_s + poll_s);
        let mut estimated_s = middle_s;
        if let Some(last) = self.last {
            let elapsed_s = middle_s - last.bracket_middle_s;
            let poll_was_late = poll_s - previous_poll_s > 2.0 * usual_poll_s;
            if !poll_was_late {
                self.periods_seen = (self.periods_seen + 1).min(50);
                let usual_s = if self.periods_seen > 5 { self.period_s } else { elapsed_s };
                let clipped_s = elapsed_s.min(usual_s + 2.0 * usual_poll_s);
                self.period_s += (clipped_s - self.period_s) / f64::from(self.periods_seen);
            }
            estimated_s = if self.period_s < 1.5 * usual_poll_s {
                poll_s
            } else {
                let steps = if poll_was_late {
                    ((poll_s - last.estimated_s) / self.period_s).floor().max(1.0)
                } else {
                    1.0
                };
                let expected_s = last.estimated_s + steps * self.period_s;
                let pull = if poll_was_late { 0.0 } else { 0.1 };
                (expected_s + pull * (middle_s - expected_s)).clamp(previous_poll_s, poll_s)
            };
        }
        self.last = Some(Step { estimated_s, bracket_middle_s: middle_s });
        estimated_s
    }
}

/// Compares the counter's energy with the integral of the power readings over the recent past.
#[derive(Debug, Default)]
pub(super) struct Agreement {
    counted_j: f64,
    integrated_j: f64,
    compared_s: f64,
}

impl Agreement {
    const MEMORY_S: f64 = 20.0;
    const FIRST_VERDICT_S: f64 = 1.0;

    pub(super) fn add(&mut self, counted_j: f64, integrated_j: f64, span_s: f64) {
        let keep = (-span_s / Self::MEMORY_S).exp();
        self.counted_j = self.counted_j * keep + counted_j;
        self.integrated_j = self.integrated_j * keep + integrated_j;
        self.compared_s = self.compared_s * keep + span_s;
    }

    /// `None` until there is enough to compare. The tolerance starts wide because a few glimpses
    /// of a paced load can all fall in its pauses.
    pub(super) fn verdict(&self) -> Option<bool> {
        let tolerance = 0.1 + 0.6 / self.compared_s.sqrt();
        (self.compared_s >= Self::FIRST_VERDICT_S)
            .then(|| (self.counted_j / self.integrated_j).ln().abs() <= tolerance)
    }
}
