//! One block's figures, added up tick by tick.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wattgate_control::{Budget, Standing};
use wattgate_stats::Mean;

use super::Stage;

/// A block with less of its time under readings is left out of the comparison.
const LEAST_COVERAGE: f64 = 0.9;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Control,
    Shadow,
}

/// Totals since the gate started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub tokens: u64,
    pub admitted_sequences: u64,
    pub requests: u64,
    /// Refused by a full queue, or failed by the engine.
    pub failed_requests: u64,
}

/// What the live loop knows at one moment.
#[derive(Debug, Clone, Copy)]
pub struct Tick<'a> {
    pub now_s: f64,
    pub counters: Counters,
    pub in_flight: u32,
    pub queued: u64,
    /// `None` without a fresh reading from every device.
    pub power_w: Option<f64>,
    pub budgets: &'a [Standing],
}

/// All figures are of the time after the wash-out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub stage: Stage,
    pub index: u32,
    pub mode: Mode,
    /// False if a stop rule cut it short.
    pub whole: bool,
    pub measured_s: f64,
    pub busy_s: f64,
    pub no_readings_s: f64,
    /// The time for which any budget was passed.
    pub over_s: f64,
    /// An episode over a budget was too long or too high.
    pub breached: bool,
    /// The highest trailing mean, as a share of its budget.
    pub peak_share: f64,
    pub energy_j: f64,
    /// The queue's length, integrated over time.
    pub waited_s: f64,
    #[serde(flatten)]
    pub done: Counters,
    #[serde(skip)]
    episodes_s: Vec<f64>,
}

impl Block {
    pub(super) fn new(stage: Stage, index: u32, mode: Mode) -> Self {
        Self {
            stage,
            index,
            mode,
            whole: false,
            measured_s: 0.0,
            busy_s: 0.0,
            no_readings_s: 0.0,
            over_s: 0.0,
            breached: false,
            peak_share: 0.0,
            energy_j: 0.0,
            waited_s: 0.0,
            done: Counters::default(),
            episodes_s: Vec::new(),
        }
    }

    /// Takes in the `elapsed_s` up to `tick`, at whose start the counters stood at `before`.
    pub(super) fn add(&mut self, tick: &Tick<'_>, before: Counters, elapsed_s: f64) {
        let (done, now) = (&mut self.done, tick.counters);
        done.tokens += now.tokens.saturating_sub(before.tokens);
        done.admitted_sequences += now.admitted_sequences.saturating_sub(before.admitted_sequences);
        done.requests += now.requests.saturating_sub(before.requests);
        done.failed_requests += now.failed_requests.saturating_sub(before.failed_requests);
        self.measured_s += elapsed_s;
        self.waited_s += tick.queued as f64 * elapsed_s;
        let Some(power_w) = tick.power_w else {
            self.no_readings_s += elapsed_s;
            return;
        };
        self.energy_j += power_w * elapsed_s;
        self.episodes_s.resize(tick.budgets.len(), 0.0);
        let (mut is_over, mut is_busy) = (false, tick.in_flight > 0 || tick.queued > 0);
        for (standing, episode_s) in tick.budgets.iter().zip(&mut self.episodes_s) {
            let share = standing.mean_w.unwrap_or(0.0) / standing.watts;
            *episode_s = if share > 1.0 { *episode_s + elapsed_s } else { 0.0 };
            self.peak_share = self.peak_share.max(share);
            self.breached |= share > 1.0 + Budget::WORST_OVERSHOOT
                || *episode_s > standing.budget().longest_episode_s();
            is_over |= share > 1.0;
            is_busy |= share > 0.5;
        }
        self.over_s += if is_over { elapsed_s } else { 0.0 };
        self.busy_s += if is_busy { elapsed_s } else { 0.0 };
    }

    /// By Little's law.
    pub(super) fn mean_wait_s(&self) -> f64 {
        self.waited_s / self.done.admitted_sequences.max(1) as f64
    }

    pub(super) fn tokens_per_s(&self) -> f64 {
        self.done.tokens as f64 / self.measured_s
    }

    fn is_comparable(&self) -> bool {
        self.stage == Stage::Control
            && self.whole
            && self.measured_s > 0.0
            && self.no_readings_s <= (1.0 - LEAST_COVERAGE) * self.measured_s
    }
}

/// The blocks of control and of shadow in one pair. Gates that run the same plan side by side
/// meet the same swings of load, so their blocks of one pair count as one.
#[derive(Debug, Default)]
pub(super) struct Pair<'a> {
    pub control: Vec<&'a Block>,
    pub shadow: Vec<&'a Block>,
}

impl<'a> Pair<'a> {
    /// The pairs that have both halves and saw work, in order.
    pub fn all_in(blocks: &'a [Block]) -> Vec<Self> {
        let mut pairs = BTreeMap::<u32, Self>::new();
        for block in blocks.iter().filter(|block| block.is_comparable()) {
            let pair = pairs.entry(block.index / 2).or_default();
            match block.mode {
                Mode::Control => pair.control.push(block),
                Mode::Shadow => pair.shadow.push(block),
            }
        }
        let counts = |pair: &Self| {
            let (control, shadow) = pair.sums(Block::tokens_per_s);
            pair.control.len() == pair.shadow.len() && control + shadow > 0.0
        };
        pairs.into_values().filter(counts).collect()
    }

    pub fn sums(&self, of: impl Fn(&Block) -> f64) -> (f64, f64) {
        let sum = |blocks: &[&Block]| blocks.iter().map(|block| of(block)).sum::<f64>();
        (sum(&self.control), sum(&self.shadow))
    }

    /// The share of shadow's tokens that control does not make.
    pub fn throughput_loss(pairs: &[Self]) -> Option<Mean> {
        let lost = |(control, shadow): (f64, f64)| (shadow - control, shadow);
        let terms: Vec<_> = pairs.iter().map(|pair| lost(pair.sums(Block::tokens_per_s))).collect();
        Mean::of_ratio(&terms)
    }
}
