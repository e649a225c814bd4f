//! Estimates what pacing would gain over admission alone.

use crate::Load;
use crate::model::PowerModel;

const MEMORY_S: f64 = 60.0;
const EVIDENCE_S: f64 = 10.0;
const WORTH_SAYING: f64 = 1.15;
/// Step time is about `1 + batch / KNEE`: the median over published H100 batch sweeps.
const KNEE_SEQUENCES: f64 = 83.0;
/// Where engines usually stop by default.
const FULL_BATCH: f64 = 256.0;
/// The median rise in power for each e-fold of the batch, in the same sweeps.
const USUAL_SLOPE: f64 = 0.13;

/// The gate never sees the full batch run, so this extrapolates from typical servers.
#[derive(Debug, Clone, Default)]
pub(crate) struct PacingAdvice {
    busy_s: f64,
    held_back_s: f64,
    sequence_seconds: f64,
    wanted_seconds: f64,
    energy_j: f64,
}

impl PacingAdvice {
    pub(crate) fn tick(
        &mut self,
        load: &Load,
        mean_w: f64,
        limited_by_power: bool,
        elapsed_s: f64,
    ) {
        if load.in_flight == 0 {
            return;
        }
        let keep = (-elapsed_s / MEMORY_S).exp();
        let held_s = if limited_by_power && load.queued > 0 { elapsed_s } else { 0.0 };
        let in_flight = f64::from(load.in_flight);
        let wanted = (in_flight + load.queued as f64).min(FULL_BATCH.max(in_flight));
        self.busy_s = keep * self.busy_s + elapsed_s;
        self.held_back_s = keep * self.held_back_s + held_s;
        self.sequence_seconds = keep * self.sequence_seconds + in_flight * held_s;
        self.wanted_seconds = keep * self.wanted_seconds + wanted * held_s;
        self.energy_j = keep * self.energy_j + mean_w * held_s;
    }

    pub(crate) fn gain(&self, model: &PowerModel, aim_w: f64) -> Option<f64> {
        if self.held_back_s < EVIDENCE_S {
            return None;
        }
        let (now, full) =
            (self.sequence_seconds / self.held_back_s, self.wanted_seconds / self.held_back_s);
        let throughput = |sequences: f64| sequences / (sequences + KNEE_SEQUENCES);
        let full_w = self.energy_j / self.held_back_s * (1.0 + USUAL_SLOPE * (full / now).ln());
        // A paused GPU draws more than an idle one.
        let paused_w = model.paused_w().max(0.2 * full_w);
        let duty = ((aim_w - paused_w) / (full_w - paused_w)).clamp(0.0, 1.0);
        let while_held_back = duty * throughput(full) / throughput(now);
        let gain = 1.0 + (while_held_back - 1.0) * self.held_back_s / self.busy_s;
        (gain >= WORTH_SAYING).then_some(gain)
    }
}
