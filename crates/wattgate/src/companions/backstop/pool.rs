//! The pool's total, for a member whose backstop watches that in place of its own power.

use wattgate_control::meter::{Basis, PowerSpan};
use wattgate_live::Status;

/// The share is of the recent peaks, since that is what ceilings are set from.
const PEAK_MEMORY_S: f64 = 60.0;

#[derive(Debug, Default)]
pub(super) struct PoolTotal {
    last_s: Option<f64>,
    own_peak_w: f64,
    pool_peak_w: f64,
}

impl PoolTotal {
    /// Members report this often at best, and each report is a mean over a second.
    pub const EVERY_S: f64 = 0.5;

    /// `is_holding` keeps this member's share as it was before any ceiling bent it.
    pub fn take(&mut self, now_s: f64, status: &Status, is_holding: bool) -> Option<PowerSpan> {
        let start_s = *self.last_s.get_or_insert(now_s);
        if now_s - start_s < Self::EVERY_S {
            return None;
        }
        self.last_s = Some(now_s);
        let fleet = status.more.get("fleet")?;
        let (mean_w, every_s) = (fleet["draw_w"].as_f64()?, fleet["every_s"].as_f64()?);
        if !is_holding {
            let kept = (-(now_s - start_s) / PEAK_MEMORY_S).exp();
            self.own_peak_w = (kept * self.own_peak_w).max(status.power_w.unwrap_or(0.0));
            self.pool_peak_w = (kept * self.pool_peak_w).max(mean_w);
        }
        let averaged_over_s = 2.0 * every_s;
        Some(PowerSpan { start_s, end_s: now_s, mean_w, averaged_over_s, basis: Basis::Readings })
    }

    /// This member's part of a ceiling on the total.
    pub fn share(&self) -> f64 {
        (self.own_peak_w / self.pool_peak_w.max(1e-9)).min(1.0)
    }
}
