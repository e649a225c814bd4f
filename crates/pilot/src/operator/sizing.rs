//! How long a pilot must run for the wanted confidence, and what that costs.

use serde::{Deserialize, Serialize};
use wattgate_control::Provenance;
use wattgate_stats::student;

use super::plan::{FEWEST_PAIRS, MOST_PAIRS};
use super::{Plan, Stage};

const FEWEST_BLOCKS_FOR_NOISE: usize = 8;

/// What the number of pairs was worked out from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sizing {
    /// One-sided: a control that breaks a go rule passes it with at most the remaining chance.
    pub confidence: f64,
    /// Of proving the loss allowable, if it is the expected one.
    pub chance: f64,
    pub expected_loss: f64,
    /// The standard deviation of the difference in throughput between neighbouring blocks, over
    /// their mean.
    pub noise: f64,
    pub noise_source: String,
}

impl Sizing {
    /// The fewest pairs for a paired test that the loss is under `max_loss`.
    pub fn pairs_needed(&self, max_loss: f64) -> u32 {
        let needed = |pairs: u32| {
            let degrees = f64::from(pairs - 1);
            let reach = student(self.confidence, degrees) + student(self.chance, degrees);
            (reach * self.noise / (max_loss - self.expected_loss)).powi(2)
        };
        let mut pairs = (needed(MOST_PAIRS) as u32).clamp(FEWEST_PAIRS, MOST_PAIRS + 1);
        while pairs <= MOST_PAIRS && needed(pairs) > f64::from(pairs) {
            pairs += 1;
        }
        pairs
    }
}

/// [`Sizing::noise`] from the work done in consecutive blocks; `None` marks a block with a gap.
pub fn noise_of_blocks(amounts: &[Option<f64>]) -> Option<f64> {
    let pairs = amounts.windows(2).filter_map(|two| two[0].zip(two[1]));
    let pairs: Vec<(f64, f64)> = pairs.filter(|(a, b)| a + b > 0.0).collect();
    let count = pairs.len() as f64;
    let mean = pairs.iter().map(|(a, b)| 0.5 * (a + b)).sum::<f64>() / count;
    let spread = (pairs.iter().map(|(a, b)| (a - b).powi(2)).sum::<f64>() / count).sqrt();
    (pairs.len() + 1 >= FEWEST_BLOCKS_FOR_NOISE).then_some(spread / mean)
}

/// A plan, with what follows from it. Its fields are the keys of the JSON output.
#[derive(Debug, Clone, Serialize)]
pub struct Proposal {
    pub provenance: Provenance,
    pub duration_s: f64,
    /// For the confidence alone. The plan has more if they would not cover a stage's length.
    pub pairs_needed: u32,
    pub stages: Vec<PlannedStage>,
    pub cost: Cost,
    pub plan: Plan,
    pub fingerprint: String,
    pub file: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct PlannedStage {
    pub name: Stage,
    pub duration_s: f64,
}

/// Work that control holds back, and people's time. Money is in the prices' own currency.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Cost {
    pub expected_lost_gpu_hours: f64,
    /// With a loss just short of the stop rule throughout.
    pub worst_lost_gpu_hours: f64,
    pub staff_hours: f64,
    /// They are a default, and not the user's own figure.
    pub staff_hours_assumed: bool,
    /// Of the parts that have a price.
    pub expected: Option<f64>,
    pub worst: Option<f64>,
}

impl Proposal {
    pub fn new(plan: Plan, file: Option<String>, mut warnings: Vec<String>) -> Self {
        let stages = Stage::ALL.map(|name| PlannedStage { name, duration_s: plan.length_s(name) });
        let prices = plan.prices;
        let controlled_s = 0.5 * plan.length_s(Stage::Control)
            + (1.0 + plan.stages.density_rise) * plan.length_s(Stage::Density);
        let lost_hours = |loss: f64| loss * f64::from(prices.gpus) * controlled_s / 3600.0;
        let money = |loss: f64| {
            let gpus = prices.gpu_hour.map(|price| price * lost_hours(loss));
            let staff = prices.staff_hour.map(|price| price * prices.staff_hours);
            gpus.into_iter().chain(staff).reduce(|a, b| a + b)
        };
        let (expected, worst) = (plan.sizing.expected_loss, plan.stop.throughput_loss);
        if prices.gpu_hour.is_none() {
            warnings.push("Lost GPU hours have no price; give --gpus and --gpu-hour-price.".into());
        }
        if prices.staff_hour.is_none() {
            warnings.push("Staff hours have no price; give --staff-hour-price.".into());
        }
        Self {
            provenance: Provenance::Estimated,
            duration_s: stages.iter().map(|stage| stage.duration_s).sum(),
            pairs_needed: plan.sizing.pairs_needed(plan.go.max_throughput_loss),
            stages: stages.to_vec(),
            cost: Cost {
                expected_lost_gpu_hours: lost_hours(expected),
                worst_lost_gpu_hours: lost_hours(worst),
                staff_hours: prices.staff_hours,
                staff_hours_assumed: false,
                expected: money(expected),
                worst: money(worst),
            },
            fingerprint: plan.fingerprint(),
            plan,
            file,
            warnings,
        }
    }
}
