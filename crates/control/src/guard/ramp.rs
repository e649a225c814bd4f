//! A ceiling on power that rises no faster than the ramp limit.

#[derive(Debug, Clone)]
pub(super) struct Ramp {
    rate_w_per_s: f64,
    ceiling_w: Option<f64>,
}

impl Ramp {
    /// The limit applies to the mean over this long.
    pub(super) const WINDOW_S: f64 = 1.0;

    pub(super) fn new(rate_w_per_s: f64) -> Self {
        Self { rate_w_per_s, ceiling_w: None }
    }

    pub(super) fn ceiling_w(&self) -> Option<f64> {
        self.ceiling_w
    }

    /// `pressing` means that the ramp itself held work back at the last tick.
    pub(super) fn tick(&mut self, mean_w: f64, elapsed_s: f64, pressing: bool) {
        let near_w = mean_w + 0.5 * self.rate_w_per_s * Self::WINDOW_S;
        // Rising a little slower than allowed leaves room for error.
        let risen_w = self
            .ceiling_w
            .map_or(near_w, |ceiling_w| ceiling_w + 0.8 * self.rate_w_per_s * elapsed_s);
        // Power held under the ceiling must not drag the ceiling down after it, and a step that no
        // lever could prevent, such as the first request, is not taken back.
        self.ceiling_w =
            Some(if pressing { risen_w } else { risen_w.min(near_w) }.max(0.9 * mean_w));
    }
}
