//! What the budgets leave for each lever, by the power model.

use super::room::Room;
use crate::model::PowerModel;
use crate::{Allowance, Load, Reason};

/// How far under the aim power is later held, to repay a window's slack that was spent.
pub(super) const REPAYMENT: f64 = 0.8;
/// The error in a prompt's cost grows with the prompt, which a fixed margin would not cover.
const PREFILL_CAUTION: f64 = 1.04;

#[derive(Debug, Clone, Copy)]
pub(super) struct Forecast<'a> {
    pub model: &'a PowerModel,
    pub rooms: &'a [Room],
    pub tick_s: f64,
    /// The duty that admission may count on: 1 without pacing, else the lowest.
    pub duty: f64,
    /// How long admitted sequences must be expected to stay.
    pub commitment_s: f64,
}

impl Forecast<'_> {
    /// Mean power with `sequences` in flight, were it not for prefill.
    pub(super) fn decode_w(&self, sequences: f64) -> f64 {
        self.at_duty_w(self.model.decode_w(sequences))
    }

    fn at_duty_w(&self, running_w: f64) -> f64 {
        let paused_w = self.model.paused_w();
        paused_w + self.duty * (running_w - paused_w)
    }

    /// The most power that sequences may be admitted up to, and what sets it.
    pub(super) fn admission_level(&self) -> (f64, Reason) {
        let floor_w = self.decode_w(1.0);
        self.tightest(|room| {
            if room.window_s <= self.commitment_s {
                return room.aim_w;
            }
            let borrowed_w =
                room.highest_level_w(self.commitment_s, (REPAYMENT * room.aim_w).max(floor_w), 0.0);
            room.steady_level_w(self.tick_s).min(borrowed_w).max(room.aim_w)
        })
    }

    /// The power to pace to for the next tick, and what sets it.
    pub(super) fn pacing_level(&self) -> (f64, Reason) {
        self.tightest(|room| {
            // Noise around the aim is left to the gentle term; this one defends the budget itself.
            let hard_w =
                room.highest_level_w(self.tick_s, REPAYMENT * room.aim_w, 0.25 * room.margin_w);
            room.steady_level_w(self.tick_s).min(hard_w)
        })
    }

    /// The most power that may be drawn for good.
    pub(super) fn lowest_aim_w(&self) -> f64 {
        self.tightest(|room| room.aim_w).0
    }

    /// The lowest level of any room, and its reason. The rooms are taken in order.
    pub(super) fn tightest(&self, mut level_w: impl FnMut(&Room) -> f64) -> (f64, Reason) {
        let levels = self.rooms.iter().map(|room| (level_w(room), room.reason));
        levels.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((f64::INFINITY, Reason::Budget))
    }

    /// The most sequences, up to `most`, whose decoding stays under `level_w`.
    pub(super) fn ceiling(&self, level_w: f64, most: u32) -> u32 {
        highest(0, most, |sequences| self.decode_w(f64::from(sequences)) <= level_w)
    }

    /// The prompt tokens that can start now beside `sequences`, with every coming window at or
    /// under its aim. `None` if those windows are full without any.
    fn prompt_room(&self, sequences: u32, floor_w: f64) -> Option<f64> {
        let running_w = self.model.decode_w(f64::from(sequences));
        let decode_w = self.at_duty_w(running_w);
        let prefill_w = PREFILL_CAUTION * self.duty * self.model.prefill_w(running_w);
        let backlog_s = self.model.backlog_s() / self.duty;
        let mut longest_s = f64::INFINITY;
        for room in self.rooms {
            let held_s = self.commitment_s.min(room.window_s);
            let later_w = decode_w.min((REPAYMENT * room.aim_w).max(floor_w));
            for horizon in room.horizons() {
                let early_s = horizon.ahead_s.min(held_s);
                let decode_j = decode_w * early_s + later_w * (horizon.ahead_s - early_s);
                let left_j = horizon.room_j - decode_j - prefill_w * backlog_s.min(horizon.ahead_s);
                if left_j < 0.0 {
                    return None;
                }
                if prefill_w * (horizon.ahead_s - backlog_s) > left_j {
                    longest_s = longest_s.min(left_j / prefill_w);
                }
            }
        }
        Some(longest_s * self.duty * self.model.prefill_tokens_per_s())
    }

    /// More sequences leave less room for prompts, so the split follows what is waiting.
    pub(super) fn allowance(&self, load: &Load, limit: u32, usual_prompt_tokens: f64) -> Allowance {
        let (first_sequences, first_tokens) = load
            .next
            .map_or((1, 0.0), |next| (next.sequences.max(1), f64::from(next.prompt_tokens)));
        let tokens_each = match load.queued.saturating_sub(u64::from(first_sequences)) {
            0 => usual_prompt_tokens,
            others => (load.queued_prompt_tokens as f64 - first_tokens).max(0.0) / others as f64,
        };
        let first = load.in_flight.saturating_add(first_sequences).min(limit);
        let floor_w = self.decode_w(1.0);
        let room_at = |sequences| self.prompt_room(sequences, floor_w);
        let sequences = highest(first, limit, |sequences| {
            room_at(sequences).is_some_and(|room| {
                room >= first_tokens + f64::from(sequences - first) * tokens_each
            })
        });
        // The cast saturates, so endless room becomes an open allowance.
        room_at(sequences).map_or(Allowance::CLOSED, |room| Allowance {
            sequences,
            prompt_tokens: room as u64,
            ..Allowance::OPEN
        })
    }

    /// The duty that brings the next tick to `level_w`, once `prompt_tokens` more have started.
    pub(super) fn duty_for(&self, level_w: f64, sequences: f64, prompt_tokens: f64) -> f64 {
        let paused_w = self.model.paused_w();
        let decode_w = self.model.decode_w(sequences);
        let prefill_w = if sequences < 1.0 { 0.0 } else { self.model.prefill_w(decode_w) };
        let prefill = ((self.model.backlog_s()
            + prompt_tokens / self.model.prefill_tokens_per_s())
            / self.tick_s)
            .min(1.0);
        if decode_w + prefill * prefill_w <= level_w {
            return 1.0;
        }
        // Prefill comes first, and decoding gets what it leaves.
        let (spare_w, decoding_w) = (level_w - paused_w, (decode_w - paused_w).max(1e-9));
        let only_prefill = spare_w / (decoding_w + prefill_w);
        let duty = if only_prefill <= prefill {
            only_prefill
        } else {
            (spare_w - prefill * prefill_w) / decoding_w
        };
        duty.clamp(0.0, 1.0)
    }
}

/// The highest number from `low` to `high` that fits, or `low` if none above it does.
fn highest(mut low: u32, mut high: u32, fits: impl Fn(u32) -> bool) -> u32 {
    if high <= low || fits(high) {
        return high.max(low);
    }
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        if fits(middle) {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}
