//! The simulator's engine with its steps smoothed away, so that a fit can follow its slopes.

use wattgate_sim::capped_speed;

use crate::evidence::{Outcome, Stretch, Tick};

const CHUNK_TOKENS: f64 = 2048.0;

/// Named as in a scenario. Powers are for one device.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Model {
    pub idle_w: f64,
    pub limit_w: f64,
    pub slots: u32,
    pub step_s: f64,
    pub sequence_s: f64,
    pub prefill_token_s: f64,
    pub step_w: f64,
    pub sequence_w: f64,
    pub prefill_w: f64,
    pub paused_w: f64,
}

/// Sequences, and their prompt tokens.
#[derive(Debug, Clone, Copy, Default)]
struct Pool {
    sequences: f64,
    tokens: f64,
}

impl Pool {
    fn take(&mut self, share: f64) -> Self {
        let share = if share.is_nan() { 1.0 } else { share.clamp(0.0, 1.0) };
        let taken = Self { sequences: share * self.sequences, tokens: share * self.tokens };
        (self.sequences, self.tokens) =
            (self.sequences - taken.sequences, self.tokens - taken.tokens);
        taken
    }

    fn add(&mut self, sequences: f64, tokens: f64) {
        (self.sequences, self.tokens) = (self.sequences + sequences, self.tokens + tokens);
    }
}

struct Batch {
    in_flight: f64,
    without_slot: Pool,
    prefilling: Pool,
}

impl Model {
    pub fn predict(&self, stretch: &Stretch) -> Vec<Outcome> {
        let mut batch = Batch {
            in_flight: stretch.in_flight.into(),
            without_slot: Pool {
                sequences: stretch.in_flight.saturating_sub(self.slots).into(),
                tokens: 0.0,
            },
            prefilling: Pool::default(),
        };
        let outcomes = stretch.blocks.iter().map(|block| {
            let (mut energy_j, mut tokens) = (0.0, 0.0);
            for tick in &block.ticks {
                let (drawn_j, made) = self.run(tick, &mut batch);
                (energy_j, tokens) = (energy_j + drawn_j, tokens + made);
            }
            Outcome { mean_w: energy_j / block.length_s(), tokens }
        });
        outcomes.collect()
    }

    /// The energy and the tokens of one tick.
    fn run(&self, tick: &Tick, batch: &mut Batch) -> (f64, f64) {
        let (slots, in_flight) = (f64::from(self.slots), f64::from(tick.in_flight));
        let mean_in_flight = 0.5 * (std::mem::replace(&mut batch.in_flight, in_flight) + in_flight);
        batch.without_slot.add(tick.admitted.into(), tick.prompt_tokens);
        let seated = batch
            .without_slot
            .take(1.0 - (in_flight - slots).max(0.0) / batch.without_slot.sequences);
        batch.prefilling.add(seated.sequences, seated.tokens);

        let awake_s = tick.length_s - tick.paused_s;
        let working_s = awake_s * mean_in_flight.min(1.0);
        let resting_j = tick.paused_s * self.paused_w + (awake_s - working_s) * self.idle_w;
        if working_s <= 0.0 {
            return (resting_j, 0.0);
        }
        let running = mean_in_flight.clamp(1.0, slots);
        let chunk_s = CHUNK_TOKENS * self.prefill_token_s;
        let backlog_s = batch.prefilling.tokens * self.prefill_token_s;
        let prefill_s = backlog_s
            .min(working_s * chunk_s / (chunk_s + self.step_s + running * self.sequence_s));
        let prefilled = if backlog_s > 0.0 { prefill_s / backlog_s } else { 1.0 };
        let decoding = (running - (1.0 - prefilled) * batch.prefilling.sequences).max(0.0);
        let step_s = self.step_s + decoding * self.sequence_s;
        let decode_w =
            (self.step_s * self.step_w + decoding * self.sequence_s * self.sequence_w) / step_s;
        let wanted_w = decode_w + (self.prefill_w - decode_w) * prefill_s / working_s;
        let speed = self.speed_under_cap(wanted_w);
        let work_s = speed * working_s;
        let done_s = prefill_s.min(work_s * chunk_s / (chunk_s + step_s));
        batch.prefilling.take(if backlog_s > 0.0 { done_s / backlog_s } else { 1.0 });
        (resting_j + working_s * wanted_w.min(self.limit_w), decoding * (work_s - done_s) / step_s)
    }

    fn speed_under_cap(&self, wanted_w: f64) -> f64 {
        if wanted_w <= self.limit_w {
            return 1.0;
        }
        capped_speed((self.limit_w - self.idle_w) / (wanted_w - self.idle_w))
    }
}
