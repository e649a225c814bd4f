//! Moves the ceiling toward what the spans ask for, no faster than the ramps allow.

use serde::{Deserialize, Serialize};

use crate::level::{Level, Slope};
use crate::span::{Cause, Span};

/// A budget of nothing cannot be set. The controller goes to its lowest setting either way.
const LEAST_W: f64 = 1.0;
const LONGEST_RAMP_S: f64 = 86_400.0;
/// Of the budget.
const ROUNDING: f64 = 1e-6;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ramps {
    pub down: Slope,
    pub up: Slope,
    /// A level is reached this long before it is due, so that running work can drain.
    pub lead_s: f64,
    pub floor: Option<Level>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// `None` at the usual budget.
    pub ceiling_w: Option<f64>,
    pub cause: Cause,
    /// Notice came too late for the ramp in to begin on time.
    pub behind: bool,
    pub rising: bool,
}

impl Ramps {
    /// How far ahead a span can already matter.
    pub(crate) fn reach_s(&self, budget_w: f64) -> f64 {
        self.lead_s + (budget_w / self.down.w_per_s(budget_w)).min(LONGEST_RAMP_S)
    }

    pub(crate) fn allowed_w(&self, level: Level, budget_w: f64) -> f64 {
        let floor_w = self.floor.map_or(0.0, |floor| floor.watts(budget_w));
        level.watts(budget_w).max(floor_w).max(LEAST_W).min(budget_w)
    }

    /// The highest ceiling from which every span can still be reached in time.
    fn target(&self, spans: &[Span], now_s: f64, budget_w: f64) -> (f64, Option<Cause>) {
        let reachable = spans.iter().filter(|span| span.end_s > now_s).map(|span| {
            let left_s = (span.start_s - self.lead_s - now_s).max(0.0);
            let room_w = left_s * self.down.w_per_s(budget_w);
            (self.allowed_w(span.level, budget_w) + room_w, Some(span.cause))
        });
        reachable.fold((budget_w, None), |lowest, one| if one.0 < lowest.0 { one } else { lowest })
    }

    /// `last` is the last position and its age. With none, the ramp sets out from the draw.
    pub(crate) fn advance(
        &self,
        last: Option<(Position, f64)>,
        spans: &[Span],
        now_s: f64,
        budget_w: f64,
        draw_w: Option<f64>,
    ) -> Position {
        let (target_w, cause) = self.target(spans, now_s, budget_w);
        let (was, elapsed_s) = last.unwrap_or_default();
        let from_w = was.ceiling_w.map_or(budget_w, |ceiling_w| ceiling_w.min(budget_w));
        let lowest_w = from_w - elapsed_s * self.down.w_per_s(budget_w);
        let highest_w = from_w + elapsed_s * self.up.w_per_s(budget_w);
        let behind = target_w < lowest_w - ROUNDING * budget_w;
        let ceiling_w = match draw_w {
            _ if !behind => target_w.min(highest_w),
            // Watts that nothing draws can go at once. Doing so on every step would let the
            // controller's own margin drag the ceiling down faster than the ramp.
            Some(draw_w) if !was.behind => lowest_w.min(draw_w).max(target_w),
            None if last.is_none() => target_w,
            _ => lowest_w,
        };
        let rising = ceiling_w < target_w;
        Position {
            ceiling_w: Some(ceiling_w).filter(|watts| *watts < budget_w),
            cause: cause.filter(|_| !rising).unwrap_or(was.cause),
            behind,
            rising,
        }
    }
}
