//! 95% intervals for ratios of sums over time, whose terms are correlated with their neighbours.

use serde::Serialize;
use wattgate_stats::student;

/// With fewer independent stretches than this, a variance is a guess.
const FEWEST_DEGREES: f64 = 2.0;
const FEWEST_TERMS: usize = 10;

/// A figure and its 95% interval, which is `None` when the run is too short to give one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    #[serde(skip)]
    noise: Option<Noise>,
}

/// The squared standard error relative to the value, and its degrees of freedom.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Noise {
    variance: f64,
    degrees: f64,
}

impl Noise {
    /// Of the sum of the first of each pair over the sum of the second. Autocovariances are
    /// summed for as long as their pairs stay positive (Geyer's initial positive sequence).
    pub fn of_ratio(terms: &[(f64, f64)]) -> Option<Self> {
        let (top, bottom) = terms.iter().fold((0.0, 0.0), |sum, t| (sum.0 + t.0, sum.1 + t.1));
        if terms.len() < FEWEST_TERMS || top <= 0.0 || bottom <= 0.0 {
            return None;
        }
        let residuals: Vec<f64> = terms.iter().map(|(a, b)| a / top - b / bottom).collect();
        let at_lag = |lag: usize| -> f64 {
            residuals.iter().zip(residuals.iter().skip(lag)).map(|(a, b)| a * b).sum()
        };
        let independent = at_lag(0);
        // A steady figure leaves only rounding, whose correlations mean nothing.
        if independent < 1e-20 {
            return Some(Self { variance: independent, degrees: terms.len() as f64 });
        }
        let pairs = (0..terms.len() / 2).map(|pair| at_lag(2 * pair) + at_lag(2 * pair + 1));
        let (count, sum) = (pairs.take_while(|sum| *sum > 0.0))
            .fold((0.0_f64, 0.0), |(count, all), sum| (count + 1.0, all + sum));
        let lags = (4.0 * count - 1.0).max(1.0);
        let degrees = terms.len() as f64 / lags;
        // Measuring from the sample's own mean hides this share of the variance.
        let variance = (2.0 * sum - independent).max(independent) / (1.0 - 1.0 / degrees);
        (degrees >= FEWEST_DEGREES).then_some(Self { variance, degrees })
    }

    /// Of a product or ratio of two independent figures, with Welch's degrees of freedom.
    fn with(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let weight = |noise: Self| (noise.variance / variance).powi(2) / noise.degrees;
        let degrees = if variance > 0.0 { 1.0 / (weight(self) + weight(other)) } else { 1e3 };
        Self { variance, degrees }
    }

    /// The factor by which the interval reaches above and below the value.
    fn reach(self) -> f64 {
        (student(0.975, self.degrees) * self.variance.sqrt()).exp()
    }
}

impl Estimate {
    pub(crate) fn new(value: f64, noise: Option<Noise>) -> Self {
        let reach = noise.map(Noise::reach);
        Self { value, low: reach.map(|by| value / by), high: reach.map(|by| value * by), noise }
    }

    /// The change from `baseline`, as a fraction of it.
    pub(crate) fn change_from(self, baseline: Self) -> Option<Self> {
        let noise = self.noise.zip(baseline.noise).map(|(own, other)| own.with(other));
        let ratio = Self::new(self.value / baseline.value, noise);
        (baseline.value > 0.0).then(|| Self {
            value: ratio.value - 1.0,
            low: ratio.low.map(|low| low - 1.0),
            high: ratio.high.map(|high| high - 1.0),
            noise: None,
        })
    }

    /// Whether the interval leaves out zero.
    pub fn is_clear(&self) -> bool {
        self.low.is_some_and(|low| low > 1e-9) || self.high.is_some_and(|high| high < -1e-9)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn intervals_cover_the_true_mean_however_correlated_the_noise() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for memory in [0.0, 0.8, 0.95] {
            let (mut given, mut covered) = (0, 0);
            for _ in 0..400 {
                let mut noise = 0.0;
                let mut next = |_| {
                    noise = memory * noise + rng.random_range(-10.0..10.0);
                    (500.0 + noise, 1.0)
                };
                let terms: Vec<_> = (0..600).map(&mut next).skip(100).collect();
                let mean = terms.iter().map(|term| term.0).sum::<f64>() / 500.0;
                let estimate = Estimate::new(mean, Noise::of_ratio(&terms));
                if let Some((low, high)) = estimate.low.zip(estimate.high) {
                    given += 1;
                    covered += u32::from((low..high).contains(&500.0));
                }
            }
            let coverage = f64::from(covered) / f64::from(given);
            assert!(given > 300 && (0.91..0.99).contains(&coverage), "{memory}: {covered}/{given}");
        }
    }

    #[test]
    fn one_slow_drift_gives_no_interval() {
        let terms: Vec<_> = (0..200).map(|step| (100.0 + f64::from(step), 1.0)).collect();
        assert_eq!(Noise::of_ratio(&terms), None);
    }
}
