//! Turns work into time and watts: drift, the firmware cap and sharding.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::scenario::{DriftSpec, GpuSpec, Sharding};

/// The firmware reacts to an average, so a GPU passes its cap by this many cap-seconds of energy
/// first. Real H100s touch 800 W under a 700 W cap.
const CAP_SLACK_S: f64 = 0.015;

#[derive(Debug, Clone)]
pub(crate) struct Gpus {
    spec: GpuSpec,
    drift: DriftSpec,
    rng: ChaCha8Rng,
    swing_phase: f64,
    wander: f64,
    last_work_s: f64,
    cap_slack_j: f64,
    /// Drift stands at this, in a copy that looks ahead.
    frozen_drift: Option<f64>,
}

/// The share of its speed that work keeps when held to `share` of its power above idle. Lowering
/// the voltage is cheap at first and steep at the end, as in the Zeus power-limit sweeps.
pub fn capped_speed(share: f64) -> f64 {
    share.powf(0.3).min(1.5 * share)
}

impl Gpus {
    pub(crate) fn new(spec: GpuSpec, drift: DriftSpec, seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let swing_phase = rng.random();
        Self {
            spec,
            drift,
            rng,
            swing_phase,
            wander: 0.0,
            last_work_s: 0.0,
            cap_slack_j: 0.0,
            frozen_drift: None,
        }
    }

    pub(crate) fn count(&self) -> f64 {
        self.spec.count.into()
    }

    pub(crate) fn set_cap(&mut self, total_w: f64) {
        self.spec.limit_w = (total_w / self.count()).max(self.spec.idle_w + 1.0);
    }

    /// What each GPU that works draws when all of them draw `total_w`.
    pub(crate) fn work_w(&self, total_w: f64) -> f64 {
        match self.spec.sharding {
            Sharding::Tensor => total_w / self.count(),
            Sharding::Layers => total_w - (self.count() - 1.0) * self.spec.idle_w,
        }
    }

    /// Holds drift at its expected mean over the next `span_s`. A dip counts only if it is trusted.
    pub(crate) fn freeze_drift(&mut self, now_s: f64, span_s: f64, trusts_dips: bool) {
        let wander = if trusts_dips { self.wander } else { self.wander.max(0.0) };
        let spans = span_s / self.drift.wander_memory_s;
        self.frozen_drift = Some(self.swing_at(now_s) + wander * (1.0 - (-spans).exp()) / spans);
    }

    /// Total power with every GPU `above_idle_w` over idle.
    pub(crate) fn resting_w(&self, above_idle_w: f64) -> f64 {
        f64::from(self.spec.count) * (self.spec.idle_w + above_idle_w)
    }

    /// The real time and total power of work that would take `work_s` at `work_w` a GPU.
    pub(crate) fn work(&mut self, now_s: f64, work_s: f64, work_w: f64) -> (f64, f64) {
        let GpuSpec { count, idle_w, limit_w, sharding } = self.spec;
        let wanted_w =
            idle_w + (work_w - idle_w) * self.frozen_drift.unwrap_or_else(|| self.drift_at(now_s));
        let granted_w = wanted_w.min(limit_w + self.cap_slack_j / work_s);
        self.cap_slack_j =
            (self.cap_slack_j + (limit_w - granted_w) * work_s).clamp(0.0, CAP_SLACK_S * limit_w);
        let speed = if granted_w < wanted_w {
            capped_speed((granted_w - idle_w) / (wanted_w - idle_w))
        } else {
            1.0
        };
        let others_w = if sharding == Sharding::Tensor { granted_w } else { idle_w };
        (work_s / speed, granted_w + f64::from(count - 1) * others_w)
    }

    fn drift_at(&mut self, now_s: f64) -> f64 {
        let elapsed_s = now_s - std::mem::replace(&mut self.last_work_s, now_s);
        let keep = (-elapsed_s / self.drift.wander_memory_s).exp();
        let kick: f64 = self.rng.sample(StandardNormal);
        self.wander = keep * self.wander + self.drift.wander * (1.0 - keep * keep).sqrt() * kick;
        (self.swing_at(now_s) + self.wander).max(0.1)
    }

    fn swing_at(&self, now_s: f64) -> f64 {
        let turns = now_s / self.drift.swing_period_s + self.swing_phase;
        1.0 + self.drift.swing * (std::f64::consts::TAU * turns).sin()
    }
}
