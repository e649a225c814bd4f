//! Running averages of the requests that pass.

use crate::Load;

const MEMORY_S: f64 = 15.0;

/// Each field is a sum over busy time that fades with [`MEMORY_S`].
#[derive(Debug, Clone, Default)]
pub(super) struct Traffic {
    last: Load,
    sequence_seconds: f64,
    finished: f64,
    admitted: f64,
    prompt_tokens: f64,
}

impl Traffic {
    pub(super) fn tick(&mut self, load: &Load, elapsed_s: f64) {
        let last = std::mem::replace(&mut self.last, *load);
        let admitted = load.admitted_sequences.saturating_sub(last.admitted_sequences) as f64;
        if admitted == 0.0 && last.in_flight == 0 {
            return;
        }
        let keep = (-elapsed_s / MEMORY_S).exp();
        let finished = (f64::from(last.in_flight) + admitted - f64::from(load.in_flight)).max(0.0);
        let prompt_tokens =
            load.admitted_prompt_tokens.saturating_sub(last.admitted_prompt_tokens) as f64;
        self.sequence_seconds = keep * self.sequence_seconds
            + f64::from(load.in_flight.max(last.in_flight)) * elapsed_s;
        self.finished = keep * self.finished + finished;
        self.admitted = keep * self.admitted + admitted;
        self.prompt_tokens = keep * self.prompt_tokens + prompt_tokens;
    }

    /// The share of the batch that finishes each second.
    pub(super) fn drain_per_s(&self) -> f64 {
        self.finished / (self.sequence_seconds + 1.0)
    }

    pub(super) fn prompt_tokens_per_sequence(&self) -> f64 {
        self.prompt_tokens / self.admitted.max(1.0)
    }
}
