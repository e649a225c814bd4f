//! What one trial pause shows: the power while paused, and how long the drop takes.

/// Mean power in equal steps of time, from the moment that a pause or a resume was asked for.
#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) before_w: f64,
    pub(crate) step_s: f64,
    /// How much of the past the sensor averages over.
    pub(crate) averaged_over_s: f64,
    pub(crate) steps_w: Vec<f64>,
}

impl Response {
    /// A smaller share of the higher level is noise.
    const SMALLEST_CHANGE: f64 = 0.05;
    const LONGEST_S: f64 = 0.8;

    pub(crate) fn elapsed_s(&self) -> f64 {
        self.steps_w.len() as f64 * self.step_s
    }

    /// The level at the end, if it differs from that before.
    pub(crate) fn after_w(&self) -> Option<f64> {
        let after_w = *self.steps_w.last()?;
        let change_w = (after_w - self.before_w).abs();
        (change_w > Self::SMALLEST_CHANGE * after_w.max(self.before_w)).then_some(after_w)
    }

    /// Whether power has come to rest at a new level, or has had all the time that it is given.
    pub(crate) fn is_over(&self) -> bool {
        let ([.., _, earlier_w, _], seen_s) =
            (self.steps_w.as_slice(), self.elapsed_s() - self.averaged_over_s)
        else {
            return false;
        };
        let at_rest =
            |after_w: f64| (after_w - earlier_w).abs() < 0.1 * (after_w - self.before_w).abs();
        seen_s >= Self::LONGEST_S
            || (seen_s > 1.5 * self.step_s && self.after_w().is_some_and(at_rest))
    }

    /// How late a clean step from `from_w` to `to_w` would come, to use the same energy.
    pub(crate) fn lag_s(&self, from_w: f64, to_w: f64) -> f64 {
        let left = |watts: &f64| ((watts - to_w) / (from_w - to_w)).clamp(0.0, 1.0);
        self.steps_w.iter().map(left).sum::<f64>() * self.step_s
    }
}

/// How long work goes on after a pause. A sensor is as late with the rise as with the drop, so
/// only their difference is the workload's, and only beyond the step that can be resolved.
pub(crate) fn delay_s(drop: &Response, rise: &Response) -> Option<f64> {
    let (paused_w, running_w) = (drop.after_w()?, rise.after_w()?);
    let late_s = drop.lag_s(running_w, paused_w) - rise.lag_s(paused_w, running_w);
    (running_w > paused_w).then_some((late_s - drop.step_s).max(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Follows power that moves from one level to another, `done(t)` being the share moved.
    fn follow(before_w: f64, after_w: f64, done: impl Fn(f64) -> f64) -> Response {
        let mut response =
            Response { before_w, step_s: 0.1, averaged_over_s: 0.0, steps_w: vec![] };
        while !response.is_over() {
            let moved = done(response.elapsed_s() + 0.05);
            response.steps_w.push(before_w + moved * (after_w - before_w));
        }
        response
    }

    fn after(late_s: f64) -> impl Fn(f64) -> f64 {
        move |at_s| f64::from(at_s > late_s)
    }

    #[test]
    fn a_prompt_drop_takes_three_readings() {
        let drop = follow(400.0, 100.0, after(0.0));
        assert_eq!((drop.steps_w.len(), drop.after_w()), (3, Some(100.0)));
    }

    #[test]
    fn a_pause_that_changes_nothing_ends_soon_with_no_level() {
        let drop = follow(400.0, 395.0, after(0.0));
        assert!(drop.elapsed_s() < 1.0 && drop.after_w().is_none());
    }

    #[test]
    fn a_late_or_smooth_sensor_is_not_taken_for_a_slow_pause() {
        let smooth = |at_s: f64| 1.0 - (-at_s / 0.2).exp();
        let late = delay_s(&follow(400.0, 100.0, after(0.3)), &follow(100.0, 400.0, after(0.3)));
        let smoothed = delay_s(&follow(400.0, 100.0, smooth), &follow(100.0, 400.0, smooth));
        assert_eq!((late, smoothed), (Some(0.0), Some(0.0)));
    }

    #[test]
    fn work_that_goes_on_after_the_pause_is_its_delay() {
        let found = delay_s(&follow(400.0, 100.0, after(0.5)), &follow(100.0, 400.0, after(0.1)));
        assert!((found.unwrap() - 0.3).abs() < 1e-9, "{found:?}");
    }
}
