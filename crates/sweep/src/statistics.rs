//! Differences between levels that were each tried once a round, with intervals.
//!
//! Slow drift moves a whole round, and so drops out. The intervals hold for all pairs of levels at
//! once (Bonferroni), so picking the pair that differs most does not flatter them.

use wattgate_stats::student;

pub(crate) const CONFIDENCE: f64 = 0.95;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Estimate {
    pub(crate) value: f64,
    /// Infinite after a single round.
    pub(crate) margin: f64,
}

/// The greatest of several differences.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Range {
    pub(crate) value: f64,
    pub(crate) low: f64,
    pub(crate) high: f64,
}

pub(crate) struct Rounds {
    /// One row a round, one column a level.
    rows: Vec<Vec<f64>>,
    pub(crate) means: Vec<f64>,
    /// The standard deviation of one trial, pooled over the levels.
    noise: f64,
    critical: f64,
}

impl Rounds {
    /// `least_noise` is a share of the highest mean: a few equal readings do not prove no noise.
    pub(crate) fn new(rows: Vec<Vec<f64>>, least_noise: f64) -> Self {
        let levels = rows.first().map_or(0, Vec::len);
        let means: Vec<f64> = (0..levels).map(|at| mean(rows.iter().map(|row| row[at]))).collect();
        let squares = |row: &Vec<f64>| {
            let offsets = row.iter().zip(&means).map(|(value, mean)| value - mean);
            squares_about_mean(offsets)
        };
        let freedom = (levels.saturating_sub(1) * rows.len().saturating_sub(1)) as f64;
        let noise = (rows.iter().map(squares).sum::<f64>() / freedom.max(1.0)).sqrt();
        let ordered_pairs = (levels * levels.saturating_sub(1)).max(2) as f64;
        let critical = student(1.0 - (1.0 - CONFIDENCE) / ordered_pairs, freedom);
        let least = least_noise * means.iter().copied().fold(0.0, f64::max);
        Self { rows, means, noise: noise.max(least).max(1e-12), critical }
    }

    pub(crate) fn highest(&self) -> f64 {
        self.means.iter().copied().fold(f64::MIN_POSITIVE, f64::max)
    }

    /// The margin of one level's mean, for comparing it with the others.
    pub(crate) fn margin(&self) -> f64 {
        self.critical * self.noise / (self.rows.len() as f64).sqrt()
    }

    /// Level `to` less level `from`. A pair that is noisier than the rest keeps its own noise.
    pub(crate) fn difference(&self, from: usize, to: usize) -> Estimate {
        let rounds = self.rows.len() as f64;
        let differences = self.rows.iter().map(|row| row[to] - row[from]);
        let own_variance = squares_about_mean(differences) / (rounds - 1.0).max(1.0);
        let variance = own_variance.max(2.0 * self.noise * self.noise);
        Estimate {
            value: self.means[to] - self.means[from],
            margin: self.critical * (variance / rounds).sqrt(),
        }
    }

    /// The greatest rise from one level to another, among the pairs that `counts`; at least zero.
    pub(crate) fn rise(&self, counts: impl Fn(usize, usize) -> bool) -> Range {
        let mut range = Range { value: 0.0, low: 0.0, high: 0.0 };
        let levels = 0..self.means.len();
        let pairs = levels.clone().flat_map(|from| levels.clone().map(move |to| (from, to)));
        for (from, to) in pairs.filter(|(from, to)| from != to && counts(*from, *to)) {
            let Estimate { value, margin } = self.difference(from, to);
            range.value = range.value.max(value);
            range.low = range.low.max(value - margin);
            range.high = range.high.max(value + margin);
        }
        range
    }

    pub(crate) fn spread(&self) -> Range {
        self.rise(|_, _| true)
    }
}

impl Range {
    pub(crate) fn share_of(self, whole: f64) -> Self {
        let share = |part: f64| (part / whole).min(1.0);
        Self { value: share(self.value), low: share(self.low), high: share(self.high) }
    }

    pub(crate) fn interval(self) -> [f64; 2] {
        [self.low, self.high]
    }
}

/// Not a number where there are no values.
pub(crate) fn mean(values: impl Iterator<Item = f64>) -> f64 {
    wattgate_stats::mean(values).unwrap_or(f64::NAN)
}

fn squares_about_mean(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let mean = mean(values.clone());
    values.map(|value| (value - mean).powi(2)).sum()
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;
    use rand_distr::StandardNormal;

    use super::*;

    #[test]
    fn two_levels_give_the_paired_t_interval() {
        let rows = vec![vec![10.0, 13.0], vec![20.0, 24.0], vec![30.0, 35.0]];
        let Estimate { value, margin } = Rounds::new(rows, 0.0).difference(0, 1);
        // Differences of 3, 4 and 5, and t = 4.303 at two degrees of freedom.
        assert!((value - 4.0).abs() < 1e-9 && (margin - 4.303 / 3_f64.sqrt()).abs() < 1e-3);
    }

    #[test]
    fn one_round_proves_nothing() {
        let range = Rounds::new(vec![vec![100.0, 300.0]], 0.0).spread().share_of(300.0);
        assert_eq!(range.interval(), [0.0, 1.0]);
    }

    #[test]
    fn the_interval_holds_the_true_spread_despite_drift_and_uneven_noise() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for (levels, truth) in [
            ([(100.0, 2.0), (100.0, 2.0), (100.0, 2.0), (100.0, 2.0)], 0.0),
            ([(100.0, 1.0), (103.0, 1.0), (105.0, 2.0), (105.0, 4.0)], 5.0),
        ] {
            let mut row = |round: u32| {
                let noisy = |(mean, noise): (f64, f64)| {
                    mean + 7.0 * f64::from(round) + noise * rng.sample::<f64, _>(StandardNormal)
                };
                levels.map(noisy).to_vec()
            };
            let ranges =
                (0..400).map(|_| Rounds::new((0..3).map(&mut row).collect(), 0.0).spread());
            let held = ranges.filter(|range| (range.low..=range.high).contains(&truth)).count();
            assert!(held >= 380, "{held} of 400");
        }
    }
}
