//! Knob settings that have passed the guard.

use crate::Allowance;

/// Only the guard can make one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Command {
    pub(super) limit: u32,
    pub(super) duty: f64,
    pub(super) allowance: Allowance,
}

impl Command {
    pub(super) const OPEN: Self = Self { limit: u32::MAX, duty: 1.0, allowance: Allowance::OPEN };

    pub(super) fn fixed(limit: u32, duty: f64) -> Self {
        Self { limit, duty, allowance: Allowance { sequences: limit, ..Allowance::OPEN } }
    }

    /// The concurrency limit, in sequences.
    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// The share of the time for which the workload runs.
    pub fn duty(&self) -> f64 {
        self.duty
    }

    /// The part of the limit that this tick's prefill room lets be filled.
    pub fn allowance(&self) -> Allowance {
        self.allowance
    }
}
