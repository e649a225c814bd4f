//! What a fit rests on, whatever it was read from.

use thiserror::Error;
use wattgate_control::{Budget, Provenance};
use wattgate_record::RecordError;
use wattgate_sim::scenario::ScenarioError;
use wattgate_stats::quantile;

use crate::traffic::Traffic;

#[derive(Debug, Error)]
pub enum FitError {
    #[error("there is nothing to fit: {0}")]
    Nothing(String),
    #[error(
        "these runs were on different numbers of devices; fit one of them, or those of one server"
    )]
    DifferentServers,
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("the server lies outside what a scenario can describe: {0}")]
    Scenario(#[from] ScenarioError),
}

/// A short step of time: what was asked of the server in it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tick {
    pub length_s: f64,
    pub paused_s: f64,
    /// At its end.
    pub in_flight: u32,
    pub admitted: u32,
    pub prompt_tokens: f64,
}

/// A few seconds of ticks, and what the server did in them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Block {
    pub ticks: Vec<Tick>,
    /// For one device; `None` without readings.
    pub mean_w: Option<f64>,
    pub tokens: f64,
}

impl Block {
    pub fn length_s(&self) -> f64 {
        self.ticks.iter().map(|tick| tick.length_s).sum()
    }
}

/// Blocks that follow one another.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stretch {
    /// Sequences that were running when it began.
    pub in_flight: u32,
    pub blocks: Vec<Block>,
}

/// What a model makes of a block.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Outcome {
    pub mean_w: f64,
    pub tokens: f64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Sensor {
    pub refresh_s: f64,
    pub averaged_over_s: f64,
    pub has_counter: bool,
}

/// A server's load and its response, split into a part to fit and a part to test on.
#[derive(Debug, Clone)]
pub struct Evidence {
    pub(crate) source: String,
    pub(crate) provenance: Provenance,
    pub(crate) devices: u32,
    /// These three are for one device.
    pub(crate) idle_w: Option<f64>,
    /// As measured in a trial pause.
    pub(crate) paused_w: Option<f64>,
    pub(crate) limit_w: Option<f64>,
    pub(crate) slots: Option<u32>,
    pub(crate) sensor: Option<Sensor>,
    pub(crate) budgets: Vec<Budget>,
    pub(crate) traffic: Traffic,
    pub(crate) fitting: Vec<Stretch>,
    pub(crate) held_out: Vec<Stretch>,
    /// Tokens were counted only as replies ended, so they say nothing of single blocks.
    pub(crate) tokens_come_late: bool,
    pub(crate) warnings: Vec<String>,
}

/// Pairs of what was seen and what was predicted.
pub(crate) type Pairs = Vec<(f64, f64)>;

impl Evidence {
    /// The fewest and the most sequences that were usually in flight in the fitted time.
    pub(crate) fn concurrency(&self) -> (f64, f64) {
        let loaded =
            || ticks(&self.fitting).map(|tick| f64::from(tick.in_flight)).filter(|n| *n > 0.0);
        quantile(loaded(), 0.02).zip(quantile(loaded(), 0.98)).unwrap_or_default()
    }

    /// Mean power by block, and tokens a second by block or by stretch.
    pub(crate) fn pair_up(
        &self,
        stretches: &[Stretch],
        predict: impl Fn(&Stretch) -> Vec<Outcome>,
    ) -> (Pairs, Pairs) {
        let (mut watts, mut rates) = (Vec::new(), Vec::new());
        for stretch in stretches {
            let both: Vec<_> = stretch.blocks.iter().zip(predict(stretch)).collect();
            watts.extend(both.iter().filter_map(|(seen, made)| Some((seen.mean_w?, made.mean_w))));
            for group in both.chunks(if self.tokens_come_late { both.len().max(1) } else { 1 }) {
                let (length_s, seen, made) =
                    group.iter().fold((0.0, 0.0, 0.0), |sum, (seen, made)| {
                        (sum.0 + seen.length_s(), sum.1 + seen.tokens, sum.2 + made.tokens)
                    });
                rates.push((seen / length_s, made / length_s));
            }
        }
        (watts, rates)
    }
}

pub(crate) fn blocks(stretches: &[Stretch]) -> impl Iterator<Item = &Block> {
    stretches.iter().flat_map(|stretch| &stretch.blocks)
}

pub(crate) fn ticks(stretches: &[Stretch]) -> impl Iterator<Item = &Tick> {
    blocks(stretches).flat_map(|block| &block.ticks)
}

pub(crate) fn length_s(stretches: &[Stretch]) -> f64 {
    blocks(stretches).map(Block::length_s).sum()
}
