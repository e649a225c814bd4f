//! What a trailing mean is judged against while its budget moves.

/// A raised budget counts at once. A lowered one counts as soon as the mean has come down to it,
/// or at the latest one window and [`DRAIN_S`](Self::DRAIN_S) after the cut, since the window still
/// holds power that was allowed, and admitted work runs to its end. Until then the budget from
/// before the cut counts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MovingLimit {
    watts: f64,
    before_cut: Option<Grace>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Grace {
    watts: f64,
    left_s: f64,
}

impl MovingLimit {
    pub const DRAIN_S: f64 = 30.0;

    pub fn new(watts: f64) -> Self {
        Self { watts, before_cut: None }
    }

    /// A further cut does not lengthen the time that the first one was given.
    pub fn set(&mut self, watts: f64, window_s: f64) {
        let fresh = Grace { watts: self.watts, left_s: window_s + Self::DRAIN_S };
        self.before_cut = Some(self.before_cut.unwrap_or(fresh)).filter(|it| it.watts > watts);
        self.watts = watts;
    }

    /// The limit for the `elapsed_s` at whose end the trailing mean is `mean_w`.
    pub fn judge(&mut self, mean_w: f64, elapsed_s: f64) -> f64 {
        let Some(Grace { watts, left_s }) = self.before_cut else { return self.watts };
        let left = Grace { watts, left_s: left_s - elapsed_s };
        self.before_cut = (mean_w > self.watts && left.left_s > 0.0).then_some(left);
        watts
    }

    pub fn is_draining(&self) -> bool {
        self.before_cut.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_counts_once_it_is_met_and_a_raise_at_once() {
        let mut limit = MovingLimit::new(1000.0);
        limit.set(750.0, 1.0);
        assert_eq!([900.0, 740.0, 760.0].map(|w| limit.judge(w, 1.0)), [1000.0, 1000.0, 750.0]);
        limit.set(800.0, 1.0);
        assert_eq!(limit.judge(900.0, 1.0), 800.0);
    }

    #[test]
    fn cuts_that_are_never_met_count_in_the_end() {
        let mut limit = MovingLimit::new(1000.0);
        let excused = (1..100).take_while(|second| {
            limit.set(1000.0 - f64::from(*second), 1.0);
            limit.judge(1000.0, 1.0) == 1000.0
        });
        assert_eq!(excused.count(), 31);
    }
}
