//! The energy that a budget's coming windows can still take.

use crate::{EnergyHistory, Reason};

const NEAR_HORIZONS: usize = 10;
const FAR_HORIZONS: usize = 14;

/// Power up to now: the readings, then the model's account of what they do not show yet.
#[derive(Debug, Clone, Copy)]
pub(super) struct Past<'a> {
    pub history: &'a EnergyHistory,
    pub unseen_s: f64,
    pub unseen_w: f64,
}

impl Past<'_> {
    /// Gives the energy of the last `span_s`, taking time before the first reading at `unknown_w`.
    fn energy_j(self, unknown_w: f64) -> impl Fn(f64) -> f64 {
        let (start_s, end_s) = self.history.start_s().zip(self.history.end_s()).unwrap_or_default();
        let end_j = self.history.energy_until_j(end_s);
        move |span_s| {
            let unseen_s = self.unseen_s.min(span_s);
            let read_s = (span_s - unseen_s).min(end_s - start_s);
            let read_j = end_j - self.history.energy_until_j(end_s - read_s);
            self.unseen_w * unseen_s + read_j + unknown_w * (span_s - unseen_s - read_s)
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Horizon {
    pub ahead_s: f64,
    /// What may be drawn from now until then, for the window that ends then to meet the aim.
    pub room_j: f64,
}

#[derive(Debug, Clone)]
pub(super) struct Room {
    /// What to say when this room is the one that binds.
    pub reason: Reason,
    pub aim_w: f64,
    pub margin_w: f64,
    pub window_s: f64,
    /// The trailing mean now.
    pub mean_w: f64,
    horizons: [Horizon; NEAR_HORIZONS + FAR_HORIZONS],
    count: usize,
}

impl Room {
    /// Without a `past`, power is taken to have been at the aim all along.
    pub(super) fn new(
        past: Option<Past>,
        aim_w: f64,
        margin_w: f64,
        window_s: f64,
        tick_s: f64,
    ) -> Self {
        let energy_j = past.map(|past| past.energy_j(aim_w));
        let past_j = |span_s: f64| energy_j.as_ref().map_or(aim_w * span_s, |it| it(span_s));
        let ticks = (window_s / tick_s).round().max(1.0) as usize;
        let near = ticks.min(NEAR_HORIZONS);
        let far = (ticks - near).min(FAR_HORIZONS);
        let near_s = if far == 0 { window_s } else { near as f64 * tick_s };
        let mut horizons = [Horizon::default(); NEAR_HORIZONS + FAR_HORIZONS];
        for (index, horizon) in (1..=near + far).zip(&mut horizons) {
            let ahead_s = if index <= near {
                near_s * index as f64 / near as f64
            } else {
                near_s + (window_s - near_s) * (index - near) as f64 / far as f64
            };
            let room_j = aim_w * window_s - past_j((window_s - ahead_s).max(0.0));
            *horizon = Horizon { ahead_s, room_j };
        }
        let mean_w = past_j(window_s) / window_s;
        Self {
            reason: Reason::Budget,
            aim_w,
            margin_w,
            window_s,
            mean_w,
            horizons,
            count: near + far,
        }
    }

    pub(super) fn for_reason(self, reason: Reason) -> Self {
        Self { reason, ..self }
    }

    pub(super) fn horizons(&self) -> &[Horizon] {
        &self.horizons[..self.count]
    }

    /// The power to steer for. It follows the window's slack gently: spending all the slack at
    /// once would meet a long window by slow swings, which grids forbid.
    pub(super) fn steady_level_w(&self, tick_s: f64) -> f64 {
        // A window of few ticks would ring under a higher gain.
        let gain = (self.window_s / (8.0 * tick_s)).min(2.0);
        self.aim_w + gain * (self.aim_w - self.mean_w)
    }

    /// The most power that can be drawn for `hold_s`, if `afterwards_w` follows it.
    pub(super) fn highest_level_w(&self, hold_s: f64, afterwards_w: f64, spare_w: f64) -> f64 {
        let level_w = |horizon: &Horizon| {
            let held_s = hold_s.min(horizon.ahead_s);
            (horizon.room_j + spare_w * self.window_s - afterwards_w * (horizon.ahead_s - held_s))
                / held_s
        };
        self.horizons().iter().map(level_w).fold(f64::INFINITY, f64::min)
    }
}
