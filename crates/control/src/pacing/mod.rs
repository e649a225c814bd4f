//! When to pause and resume so that a workload runs for a given share of the time.

mod seat;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use thiserror::Error;

pub use seat::Seat;

const PERIODS_S: [f64; 4] = [0.072, 0.138, 0.162, 0.262];
/// Even with its jitter, a pause must end before the watchdog takes it for a stuck one.
const LONGEST_PERIOD_S: f64 = 2.4;
const FEWEST_PERIODS: f64 = 2.0;

/// The pacing lever, as found when it was tried.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pacing {
    pub period_s: f64,
    /// Total power while paused, if it was seen.
    pub paused_w: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Error)]
#[error(
    "a pause takes {:.0} ms to act, too slow for a window of {window_s} s; use a window of at least {shortest_window_s:.1} s",
    delay_s * 1e3
)]
pub struct WindowTooShort {
    pub delay_s: f64,
    pub window_s: f64,
    pub shortest_window_s: f64,
}

/// The period for the shortest budget window and a pause that takes `delay_s` to act.
///
/// GPU sensors glimpse every 100 ms. The usual periods stand in golden ratios to that, so that a few
/// glimpses sample the whole cycle.
pub fn period_for(window_s: f64, delay_s: f64) -> Result<f64, WindowTooShort> {
    const DELAYS_PER_PERIOD: f64 = 4.0;
    let shortest_s = DELAYS_PER_PERIOD * delay_s;
    let shortest_window_s = FEWEST_PERIODS * shortest_s;
    if window_s < shortest_window_s {
        return Err(WindowTooShort { delay_s, window_s, shortest_window_s });
    }
    // Each pause has a cost, so a window that can take the ripple gets fewer of them.
    let wanted_s = shortest_s.max((window_s / 20.0).min(0.1));
    Ok(PERIODS_S
        .into_iter()
        .find(|period_s| *period_s >= wanted_s)
        .unwrap_or(shortest_s.min(LONGEST_PERIOD_S)))
}

/// Only members with the very same period can take turns, and one that follows from a measured
/// delay is like no other. This rounds it up to one of a few, if the window allows.
pub fn shared_period_s(period_s: f64, window_s: f64) -> f64 {
    let mut periods_s = PERIODS_S.into_iter().chain([0.438, 0.662, 1.062, 1.638, LONGEST_PERIOD_S]);
    let shared_s = periods_s.find(|shared_s| *shared_s >= period_s);
    shared_s.filter(|shared_s| FEWEST_PERIODS * shared_s <= window_s).unwrap_or(period_s)
}

/// What the workload should be doing, and when to ask again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Beat {
    pub paused: bool,
    pub until_s: f64,
}

/// Alternates running and pausing. It keeps account of the time really spent in each, so late
/// wake-ups and slow pause calls do not bend the duty, and a new duty acts at once.
#[derive(Debug)]
pub struct Metronome {
    period_s: f64,
    this_period_s: f64,
    rng: ChaCha8Rng,
    paused: bool,
    last: Option<(f64, f64)>,
    /// Running time ahead of the duty's share.
    lead_s: f64,
    /// With how far the wall clock is ahead of the caller's.
    seat: Option<(Seat, f64)>,
    /// How long a resume and a pause have lately taken to act. A seat is asked for that much early.
    lags_s: [f64; 2],
}

impl Metronome {
    /// Spreads the ripple over a band, and keeps it from locking on to the sensor's rhythm.
    const JITTER: f64 = 0.15;
    /// A shorter pause costs its overhead and saves nothing.
    const SHORTEST_PHASE_S: f64 = 0.004;
    /// A phase is cut to no less than this share of its length, to get back to a seat.
    const LEAST_SWING: f64 = 0.2;

    pub fn new(period_s: f64, seed: u64) -> Self {
        let rng = ChaCha8Rng::seed_from_u64(seed);
        let (paused, last, lead_s, seat, lags_s) = (false, None, 0.0, None, [0.0; 2]);
        Self { period_s, this_period_s: period_s, rng, paused, last, lead_s, seat, lags_s }
    }

    /// Moves the pauses to a seat on the wall clock, which is `wall_ahead_s` ahead of `now_s`.
    ///
    /// The account of time keeps the last word: the wall clock only picks a moment within bounds
    /// that the jitter has anyway. So a wrong one cannot bend the duty or lengthen a pause.
    pub fn interleave(&mut self, seat: Option<Seat>, wall_ahead_s: f64) {
        self.seat = seat.zip(Some(wall_ahead_s).filter(|ahead_s| ahead_s.is_finite()));
    }

    /// Call at the last beat's `until_s`, or sooner with a new duty.
    pub fn beat(&mut self, now_s: f64, duty: f64) -> Beat {
        let duty = if duty.is_nan() { 1.0 } else { duty.clamp(0.01, 1.0) };
        if let Some((then_s, earlier_duty)) = self.last.replace((now_s, duty)) {
            let running = if self.paused { 0.0 } else { 1.0 };
            self.lead_s += (running - earlier_duty) * (now_s - then_s);
            self.lead_s = self.lead_s.clamp(-self.period_s, self.period_s);
        }
        if duty >= 1.0 {
            (self.paused, self.lead_s) = (false, 0.0);
            return Beat { paused: false, until_s: now_s + self.period_s };
        }
        if self.left_s(now_s, duty) < 1e-4 {
            self.paused = !self.paused;
            if !self.paused {
                let jitter = self.rng.random_range(-Self::JITTER..Self::JITTER);
                self.this_period_s = self.period_s * (1.0 + jitter);
            }
        }
        Beat { paused: self.paused, until_s: now_s + self.left_s(now_s, duty).max(1e-3) }
    }

    /// Says that the last beat's pause or resume took effect only at `now_s`.
    pub fn took_effect(&mut self, now_s: f64) -> Beat {
        let (asked_s, duty) = self.last.unwrap_or((now_s, 1.0));
        self.lead_s += if self.paused { now_s - asked_s } else { asked_s - now_s };
        let lag_s = &mut self.lags_s[usize::from(self.paused)];
        *lag_s += 0.2 * ((now_s - asked_s).min(0.5 * self.period_s) - *lag_s);
        self.beat(now_s, duty)
    }

    fn left_s(&self, now_s: f64, duty: f64) -> f64 {
        let is_every_period = duty.min(1.0 - duty) * self.period_s >= Self::SHORTEST_PHASE_S;
        let Some((seat, wall_ahead_s)) = self.seat.filter(|_| is_every_period) else {
            return self.left_of_period_s(self.this_period_s, duty);
        };
        let left_s = |share: f64| self.left_of_period_s(share * self.period_s, duty);
        let wall_s = now_s + wall_ahead_s + self.lags_s[usize::from(!self.paused)];
        let after_middle = (1.0 - duty) * if self.paused { 0.5 } else { -0.5 };
        let seated = seat.nearest((wall_s + left_s(1.0)) / self.period_s, after_middle);
        (seated * self.period_s - wall_s)
            .max(left_s(Self::LEAST_SWING))
            .min(left_s(1.0 + Self::JITTER))
    }

    /// Until the account has swung as far as it does in a period of this length.
    fn left_of_period_s(&self, period_s: f64, duty: f64) -> f64 {
        let phase_s = (duty.min(1.0 - duty) * period_s).max(Self::SHORTEST_PHASE_S);
        let half_swing_s = 0.5 * phase_s * duty.max(1.0 - duty);
        if self.paused {
            (self.lead_s + half_swing_s) / duty
        } else {
            (half_swing_s - self.lead_s) / (1.0 - duty)
        }
    }
}

#[cfg(test)]
mod tests;
