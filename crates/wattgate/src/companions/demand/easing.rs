//! Turns a ceiling on power into one on its trailing mean.
//!
//! A long window remembers what was drawn before a move. Held to the new ceiling at once, the load
//! would drop to idle to pay that back, or overshoot to spend it. Held to the ceiling's own mean
//! over the window, and meanwhile to the ceiling itself, it follows the ramp.

use wattgate_control::{Budget, EnergyHistory};

/// Every move of a budget is recorded, so a ramp goes in steps of at least this share of it.
const LEAST_MOVE: f64 = 0.0025;

/// Power lags a falling ceiling, which must not push the mean up against its own.
const LAG_ALLOWANCE: f64 = 0.01;

/// For one budget.
#[derive(Debug, Default)]
pub(super) struct Easing {
    /// Of the ceiling, with the span that it is kept for.
    past: Option<(EnergyHistory, f64)>,
    /// The last ceiling, and since when it has stood.
    steady: Option<(Option<f64>, f64)>,
    held_w: Option<f64>,
}

/// How much later than the power its mean follows. A window of a second is as good as none.
pub(super) fn lag_s(budget: Budget) -> f64 {
    (budget.window_s - Budget::DEFAULT_WINDOW_S).max(0.0)
}

impl Easing {
    pub(super) fn follow(
        &mut self,
        now_s: f64,
        ceiling_w: Option<f64>,
        own: Budget,
    ) -> Option<f64> {
        let lag_s = lag_s(own);
        self.past.take_if(|(_, kept_s)| *kept_s != lag_s);
        let (past, _) = self.past.get_or_insert_with(|| (EnergyHistory::new(lag_s), lag_s));
        // The past is kept as shares, so that an operator's new budget applies at once.
        past.push(past.end_s().unwrap_or(now_s), now_s, ceiling_w.map_or(1.0, |w| w / own.watts));
        let since_s = match self.steady {
            None => f64::MIN,
            Some((last_w, since_s)) if last_w == ceiling_w => since_s,
            Some(_) => now_s,
        };
        self.steady = Some((ceiling_w, since_s));
        let mean_w = past.recent_w(lag_s).map(|share| share * own.watts).or(ceiling_w);
        let gap_w = mean_w.unwrap_or(own.watts) - self.held_w.unwrap_or(own.watts);
        if now_s - since_s > lag_s {
            self.held_w = ceiling_w;
        } else if gap_w.abs() >= LEAST_MOVE * own.watts {
            self.held_w = mean_w;
        }
        self.held_w
    }

    /// What power itself must stay under, for as long as the window still holds a move.
    pub(super) fn power_ceiling_w(&self, now_s: f64, own: Budget) -> Option<f64> {
        let (ceiling_w, since_s) = self.steady?;
        (now_s - since_s < lag_s(own))
            .then(|| (1.0 - LAG_ALLOWANCE) * ceiling_w.unwrap_or(own.watts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_window_takes_its_length_to_reach_a_ceiling_and_to_leave_it() {
        let (mut easing, own) = (Easing::default(), Budget { watts: 1000.0, window_s: 21.0 });
        let ceiling_w = |second: u32| (31..=70).contains(&second).then_some(600.0);
        let held: Vec<_> =
            (0..100).map(|s| easing.follow(s.into(), ceiling_w(s), own).map(f64::round)).collect();
        assert_eq!(easing.power_ceiling_w(99.0, own), None);
        easing.follow(100.0, Some(500.0), own);
        assert_eq!(easing.power_ceiling_w(100.0, own), Some(495.0));
        assert_eq!(
            [30, 40, 60, 75, 95].map(|s| held[s]),
            [None, Some(800.0), Some(600.0), Some(700.0), None]
        );
    }
}
