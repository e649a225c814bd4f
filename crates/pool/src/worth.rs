//! Tokens a second for each watt above idle, measured so that like members come out alike.
//!
//! A larger batch makes more of a watt, so only a member that is steadily held at its grant is
//! measured, and it starts again when its share shrinks. Until then it ranks with the best, which
//! gives it the same share as they have.

use crate::Moment;

const LEAST_S: f64 = 8.0;
/// A reply's tokens may all be counted at its end.
const LEAST_STAYS: f64 = 3.0;
/// A member that has been outranked is tried again after this long.
const LASTS_S: f64 = 120.0;
/// A grant within this share of where it was is steady, and a draw this near it uses it.
const NEAR: f64 = 0.2;

#[derive(Debug, Default)]
pub(crate) struct Worth {
    idle_w: Option<f64>,
    /// The limit around which the sums below were taken.
    limit_w: f64,
    steady_s: f64,
    tokens: f64,
    extra_j: f64,
    /// The last figure, and when it was had.
    measured: Option<(f64, f64)>,
    /// The grant has risen since, so the figure is too low, and must not lose it its share.
    is_outgrown: bool,
}

impl Worth {
    pub(crate) fn tokens_per_j(&self) -> Option<f64> {
        self.measured.map(|(figure, _)| figure)
    }

    /// `stay_s` is how long a request lasts.
    pub(crate) fn note(&mut self, last: &Moment, now: &Moment, is_hungry: bool, stay_s: f64) {
        let is_unfair = self.is_outgrown && now.is_outranked;
        self.measured.take_if(|(_, at_s)| is_unfair || now.now_s - *at_s > LASTS_S);
        let Some(draw_w) = now.draw_w else { return };
        let idle_w = *self.idle_w.insert(self.idle_w.unwrap_or(now.floor_w).min(draw_w));
        if (now.limit_w - self.limit_w).abs() > NEAR * self.limit_w {
            self.measured.take_if(|_| now.limit_w < self.limit_w && !now.is_outranked);
            *self = Self {
                idle_w: self.idle_w,
                limit_w: now.limit_w,
                measured: self.measured,
                is_outgrown: now.limit_w > self.limit_w && !now.is_outranked,
                ..Self::default()
            };
        }
        let uses_it = (draw_w - now.limit_w).abs() <= NEAR * now.limit_w;
        if !is_hungry || !uses_it || now.is_outranked || draw_w <= 1.1 * now.floor_w {
            return;
        }
        let elapsed_s = now.now_s - last.now_s;
        self.steady_s += elapsed_s;
        // Until then, what ends was begun under another grant.
        if self.steady_s <= stay_s {
            return;
        }
        let needed_s = LEAST_S.max(LEAST_STAYS * stay_s);
        let kept = (-elapsed_s / (2.0 * needed_s)).exp();
        self.tokens = kept * self.tokens + now.tokens.saturating_sub(last.tokens) as f64;
        self.extra_j = kept * self.extra_j + (draw_w - idle_w) * elapsed_s;
        // A job that counts no tokens is not thereby the worst.
        if self.steady_s >= stay_s + needed_s && self.tokens > 0.0 && self.extra_j > 0.0 {
            self.measured = Some((self.tokens / self.extra_j, now.now_s));
            self.is_outgrown = false;
        }
    }
}
