//! What a trace can say about a peak that it has not seen, and when it can say nothing.
//!
//! Replays only rearrange what was recorded. Every copy shares the trace's own luck, so its errors
//! do not average out over a fleet, and are allowed for here.

use statrs::distribution::{Binomial, DiscreteCDF};
use wattgate_stats::{Mean, student};

use crate::Profile;
use crate::profile::{highest, moments};
use crate::timeline::Window;

const SHORTEST_TRACE_S: f64 = 300.0;
/// A trace stands for a horizon of at most this many times its length.
const MOST_EXTRAPOLATION: f64 = 30.0;
const MEAN_BLOCKS: usize = 8;
/// The standard error of a steady trace's mean, as a share of it.
const MOST_MEAN_ERROR: f64 = 0.03;
const PEAK_BLOCKS: usize = 20;
/// The tail is fitted to this many of the highest blocks.
const TOP_BLOCKS: usize = 8;
/// Beyond this share of the peak, an allowance only says that the peak was too rare to learn.
const MOST_PEAK_ALLOWANCE: f64 = 0.5;
/// Each end of a quantile's interval is wrong with this chance.
const INTERVAL_MISS: f64 = 0.05;

/// Why a trace supports no claim for a window.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shortfall {
    Coarse,
    Brief { needed_s: f64 },
    Unsteady { mean_error: f64 },
    RarePeak,
}

/// Watts to add for one copy of a job.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Allowance {
    /// For the error of the mean. It adds up over copies.
    pub drift_w: f64,
    /// For swings beyond those seen. It adds up in quadrature over independent copies.
    pub swing_w: f64,
    /// For the job's own highest peak.
    pub peak_w: f64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Claim {
    pub risk: f64,
    pub horizon_s: f64,
}

impl Claim {
    /// `means` are the trace's rolling means over `window`.
    pub fn allowance(
        self,
        power: &Profile,
        window: Window,
        means: &[f32],
    ) -> Result<Allowance, Shortfall> {
        if !window.resolved {
            return Err(Shortfall::Coarse);
        }
        // A claim about one case in a hundred takes a hundred whole windows.
        let least_windows = self.risk.recip().max(2.0 * PEAK_BLOCKS as f64);
        let needed_s = SHORTEST_TRACE_S
            .max(least_windows * window.window_s)
            .max(self.horizon_s / MOST_EXTRAPOLATION);
        let length_s = power.duration_s();
        let whole: usize = power.stretches.iter().map(|stretch| stretch.len() / window.steps).sum();
        // A log that was stopped on the minute is a reading or two short of it.
        if length_s < 0.99 * needed_s || (whole as f64) < 0.9 * least_windows {
            return Err(Shortfall::Brief { needed_s });
        }

        let (mean_w, error_w) = mean_and_error_w(&power.watts().collect::<Vec<_>>());
        if error_w > MOST_MEAN_ERROR * mean_w {
            return Err(Shortfall::Unsteady { mean_error: error_w / mean_w });
        }
        let quantile = student(1.0 - self.risk, (MEAN_BLOCKS - 1) as f64);
        // The stretch to come errs as much as the recorded one did, or more if it is shorter,
        // which the replays already show.
        let drift_w = quantile * error_w * 2_f64.sqrt();

        // An exponential tail, widened because its scale is itself only estimated.
        let (scale_w, top) = (tail_scale_w(means), TOP_BLOCKS as f64);
        let unseen_w = scale_w * top * (self.risk.powf(-1.0 / top) - 1.0);
        let laps = (self.horizon_s / length_s).ln().max(0.0);
        let peak_w = unseen_w + scale_w * laps;
        if peak_w > MOST_PEAK_ALLOWANCE * highest(means.iter().copied()) {
            return Err(Shortfall::RarePeak);
        }
        // A second lap repeats the first, where real jobs would meet in new ways. The peak of a sum
        // of many grows with time as a Gaussian's does.
        let gaussian_w = (moments(means).1 / (2.0 * (whole as f64).ln())).sqrt();
        Ok(Allowance { drift_w, swing_w: unseen_w + scale_w.max(gaussian_w) * laps, peak_w })
    }
}

fn blocks(values: &[f32], count: usize) -> impl Iterator<Item = &[f32]> {
    let edge = move |block: usize| block * values.len() / count;
    (0..count).map(move |block| &values[edge(block)..edge(block + 1)])
}

/// By batch means, which holds however neighbouring readings are correlated.
fn mean_and_error_w(watts: &[f32]) -> (f64, f64) {
    let means: Vec<f64> = blocks(watts, MEAN_BLOCKS).map(|block| moments(block).0).collect();
    let with_error = |mean: Mean| Some((mean.value, mean.standard_error()?));
    Mean::of(&means).and_then(with_error).unwrap_or((0.0, f64::INFINITY))
}

/// The mean excess of the highest blocks' peaks over the next one's.
fn tail_scale_w(means: &[f32]) -> f64 {
    let mut peaks_w: Vec<f64> =
        blocks(means, PEAK_BLOCKS).map(|block| highest(block.iter().copied())).collect();
    peaks_w.sort_by(|a, b| b.total_cmp(a));
    peaks_w[..TOP_BLOCKS].iter().sum::<f64>() / TOP_BLOCKS as f64 - peaks_w[TOP_BLOCKS]
}

/// Places among draws sorted from the lowest up: the quantile, and the ends of its interval.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ranks {
    pub low: usize,
    pub at_risk: usize,
    pub high: usize,
}

impl Ranks {
    /// For an arrangement that has only one outcome.
    pub const ONLY: Self = Self { low: 0, at_risk: 0, high: 0 };

    /// `None` when even the highest draw does not bound the quantile.
    pub fn among(draws: usize, risk: f64) -> Option<Self> {
        let below = Binomial::new(1.0 - risk, draws as u64).ok()?;
        let ranks: Vec<u64> = (0..draws as u64).collect();
        let first_over = |chance: f64| ranks.partition_point(|rank| below.cdf(*rank) < chance);
        let high = Some(first_over(1.0 - INTERVAL_MISS)).filter(|high| *high < draws)?;
        let at_risk = (((1.0 - risk) * draws as f64 - 1e-9).ceil() as usize).clamp(1, draws) - 1;
        Some(Self { low: first_over(INTERVAL_MISS).saturating_sub(1), at_risk, high })
    }

    pub fn least_draws(risk: f64) -> f64 {
        (INTERVAL_MISS.ln() / (1.0 - risk).ln()).ceil()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_one_percent_quantile_takes_299_draws() {
        assert_eq!(Ranks::least_draws(0.01), 299.0);
        assert_eq!(Ranks::among(298, 0.01), None);
        assert_eq!(Ranks::among(299, 0.01).map(|ranks| ranks.high), Some(298));
        assert_eq!(Ranks::among(1000, 0.01), Some(Ranks { low: 984, at_risk: 989, high: 995 }));
    }
}
