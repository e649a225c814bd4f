//! The plan file: all that is fixed before the pilot begins.

use std::fmt;
use std::str::FromStr;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use wattgate_control::Budget;

use super::{Mode, Sizing};
use crate::stored::text;
use crate::{FileError, Format, sha256};

const FORMAT: Format =
    Format { name: "wattgate-pilot-plan", version: 1, made_by: "wattgate pilot plan" };
const PREAMBLE: &str = "# The gate records this plan's fingerprint, and `wattgate pilot report` \
    counts only records\n# that carry it. Change it before the pilot begins, or not at all.\n\n";
pub(super) const FEWEST_PAIRS: u32 = 4;
pub(super) const MOST_PAIRS: u32 = 1_000_000;
const LONGEST_S: f64 = 10.0 * 365.0 * 86_400.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// What to do, in order, when a stop rule fires.
    pub rollback: Vec<String>,
    pub budgets: Vec<Budget>,
    pub stages: StageLengths,
    pub blocks: Blocks,
    pub sizing: Sizing,
    pub go: GoRules,
    pub stop: StopRules,
    pub prices: Prices,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Measure,
    Shadow,
    Control,
    Density,
}

/// The control stage lasts as long as its blocks.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StageLengths {
    pub measure_s: f64,
    pub shadow_s: f64,
    pub density_s: f64,
    /// How much load the last stage adds under the same budget.
    pub density_rise: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Blocks {
    pub length_s: f64,
    /// The start of each block, which still shows the one before and is left out.
    pub washout_s: f64,
    /// A pair is one block of control and one of shadow. An idle or broken pair does not count.
    pub pairs: u32,
    pub seed: u32,
}

/// What control must show, with the plan's confidence.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GoRules {
    /// Of busy time.
    pub max_violations: f64,
    /// Blocks with an episode over the budget that is too long or too high.
    pub max_breaches: u32,
    pub max_throughput_loss: f64,
    pub max_added_wait_s: Option<f64>,
}

/// What ends the pilot at once. All but the loss are of one block of control.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StopRules {
    pub violation_share: f64,
    /// Over all pairs so far, once it is beyond doubt.
    pub throughput_loss: f64,
    pub mean_wait_s: f64,
    pub error_share: f64,
    pub no_readings_s: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub gpus: u32,
    pub gpu_hour: Option<f64>,
    pub staff_hours: f64,
    pub staff_hour: Option<f64>,
}

impl Plan {
    pub fn read(bytes: &[u8]) -> Result<Self, FileError> {
        let stamped = toml::from_str(&text(bytes)?).map_err(|error| FORMAT.damaged(error))?;
        let plan: Self = FORMAT.open(stamped)?;
        plan.check().map(|()| plan)
    }

    pub fn write(&self) -> Result<String, FileError> {
        let body = toml::to_string_pretty(&FORMAT.stamp(self));
        body.map(|body| format!("{PREAMBLE}{body}")).map_err(|error| FileError(error.to_string()))
    }

    /// Of what the plan says, however its file is laid out.
    pub fn fingerprint(&self) -> String {
        sha256(&serde_json::to_vec(self).unwrap_or_default())
    }

    /// Blocks come in pairs, and a coin decides which of a pair is control.
    pub(super) fn mode_of(&self, block: u32) -> Mode {
        let mut coin = ChaCha8Rng::seed_from_u64(self.blocks.seed.into());
        coin.set_stream((block / 2).into());
        if coin.random::<bool>() == block.is_multiple_of(2) { Mode::Control } else { Mode::Shadow }
    }

    pub fn length_s(&self, stage: Stage) -> f64 {
        match stage {
            Stage::Measure => self.stages.measure_s,
            Stage::Shadow => self.stages.shadow_s,
            Stage::Control => 2.0 * f64::from(self.blocks.pairs) * self.blocks.length_s,
            Stage::Density => self.stages.density_s,
        }
    }

    /// Names the first thing that would make the pilot meaningless.
    pub fn check(&self) -> Result<(), FileError> {
        let Self { blocks, sizing, go, stop, stages, prices, .. } = self;
        let is_time = |seconds: &f64| *seconds > 0.0 && *seconds <= LONGEST_S;
        let times = [blocks.length_s, stop.mean_wait_s, stop.no_readings_s];
        let lengths = [stages.measure_s, stages.shadow_s, stages.density_s];
        let shares =
            [go.max_violations, stop.violation_share, stop.throughput_loss, stop.error_share];
        let amounts = [Some(prices.staff_hours), prices.gpu_hour, prices.staff_hour];
        let rules = [
            (
                !self.budgets.is_empty()
                    && self.budgets.iter().all(|one| one.watts > 0.0 && is_time(&one.window_s)),
                "a plan needs a budget, such as --budget 1200W@30s",
            ),
            (
                times.iter().chain(&lengths).chain(&go.max_added_wait_s).all(is_time),
                "every time must be above zero and under ten years",
            ),
            (
                shares.iter().chain([&stages.density_rise]).all(|one| (0.0..=1.0).contains(one)),
                "every share must be a fraction from 0 to 1",
            ),
            (amounts.iter().flatten().all(|one| *one >= 0.0), "prices cannot be negative"),
            (
                self.budgets.iter().all(|budget| blocks.washout_s >= budget.window_s),
                "the wash-out must be at least the longest budget window, or one block's power would count against the next",
            ),
            (blocks.washout_s <= 0.5 * blocks.length_s, "a block must last at least two wash-outs"),
            (
                (0.8..1.0).contains(&sizing.confidence) && (0.5..1.0).contains(&sizing.chance),
                "the confidence must be from 80% and the chance from 50%, and both under 100%",
            ),
            (
                (0.0..go.max_throughput_loss).contains(&sizing.expected_loss),
                "the expected loss must be less than the allowed loss, or no pilot could prove a go",
            ),
            (
                (FEWEST_PAIRS..=MOST_PAIRS).contains(&blocks.pairs),
                "a pilot needs from 4 to a million pairs of blocks; check the noise, the allowed loss and the block length",
            ),
            (
                stop.throughput_loss >= go.max_throughput_loss
                    && stop.violation_share >= go.max_violations,
                "a stop rule cannot be stricter than its go rule",
            ),
        ];
        let broken = rules.into_iter().find(|(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, rule)| Err(FileError(rule.to_owned())))
    }
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Measure, Self::Shadow, Self::Control, Self::Density];
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Measure => "measure",
            Self::Shadow => "shadow",
            Self::Control => "control",
            Self::Density => "density",
        })
    }
}

impl FromStr for Stage {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|stage| stage.to_string() == text);
        found.ok_or("expected measure, shadow, control or density")
    }
}
