//! One figure of an arm against the baseline's.

use wattgate_stats::Mean;

use super::{Metric, Run};
use crate::Estimate;
use crate::stats::BOUND_TAIL;

/// Worked out on logarithms, since a run is slowed by a factor and noise leans to the slow side.
#[derive(Debug, Clone, Copy)]
pub(super) struct Contrast {
    log_ratio: Mean,
    /// The smallest change within a block, where there were several.
    pub least_seen: Option<f64>,
}

impl Contrast {
    /// `noise` is the relative standard deviation of a run, for when repeats cannot give it.
    pub fn between(
        own: &[&Run],
        baseline: &[&Run],
        metric: Metric,
        noise: Option<f64>,
    ) -> Option<Self> {
        let logs = |runs: &[&Run]| -> Vec<(Option<u32>, f64)> {
            let log = |run: &&Run| Some((run.block, run.get(metric).filter(|v| *v > 0.0)?.ln()));
            runs.iter().filter_map(log).collect()
        };
        let (own, baseline) = (logs(own), logs(baseline));
        if own.iter().chain(&baseline).any(|(block, _)| block.is_none()) {
            let mean = |logs: &[(_, f64)]| Mean::of(&logs.iter().map(|l| l.1).collect::<Vec<_>>());
            let error = (1.0 / own.len() as f64 + 1.0 / baseline.len() as f64).sqrt();
            let log_ratio = mean(&own)?.minus(mean(&baseline)?).or_error(noise.map(|n| n * error));
            return Some(Self { log_ratio, least_seen: None });
        }
        let within_block = |(block, log): &(Option<u32>, f64)| {
            baseline.iter().find(|(other, _)| other == block).map(|(_, base)| log - base)
        };
        let ratios: Vec<f64> = own.iter().filter_map(within_block).collect();
        let least = ratios.iter().copied().reduce(f64::min).filter(|_| ratios.len() > 1);
        let log_ratio = Mean::of(&ratios)?.or_error(noise.map(|noise| noise * 2f64.sqrt()));
        Some(Self { log_ratio, least_seen: least.map(f64::exp_m1) })
    }

    pub fn change(self) -> f64 {
        self.log_ratio.value.exp_m1()
    }

    pub fn estimate(self, tail: f64) -> Estimate {
        Estimate::of_mean(self.log_ratio, tail).map(|log| log.exp_m1().min(f64::MAX))
    }

    /// With 95% confidence.
    pub fn at_most(self) -> Option<f64> {
        self.log_ratio.upper(BOUND_TAIL).map(f64::exp_m1)
    }

    /// With 95% confidence. A single run is taken as it stands: it can reject, but never keep.
    pub fn at_least(self) -> f64 {
        self.log_ratio.lower(BOUND_TAIL).unwrap_or(self.log_ratio.value).exp_m1()
    }
}
