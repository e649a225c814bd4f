//! A Kalman filter over the coefficients of a linear model: least squares that allows for drift.

use std::array::from_fn;

#[derive(Debug, Clone)]
pub(super) struct Filter<const N: usize> {
    pub coefficients: [f64; N],
    covariance: [[f64; N]; N],
}

#[inline]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl<const N: usize> Filter<N> {
    pub(super) fn new(coefficients: [f64; N], deviations: [f64; N]) -> Self {
        let covariance = from_fn(|row| {
            from_fn(|column| if row == column { deviations[row].powi(2) } else { 0.0 })
        });
        Self { coefficients, covariance }
    }

    /// Lets one coefficient wander, up to a bound that keeps an unused one from winding up.
    pub(super) fn drift(&mut self, index: usize, variance: f64, largest_variance: f64) {
        let own = &mut self.covariance[index][index];
        *own = (*own + variance).min(largest_variance.max(*own));
    }

    pub(super) fn predict(&self, features: &[f64; N]) -> f64 {
        dot(&self.coefficients, features)
    }

    /// Corrects the first `USED` coefficients. The others must never have had a feature.
    pub(super) fn correct<const USED: usize>(
        &mut self,
        features: &[f64; N],
        error: f64,
        noise_variance: f64,
    ) {
        let features = &features[..USED];
        // The covariance is symmetric, and adding up its rows is vectorised where a dot is not.
        let mut spread = [0.0; USED];
        for (row, feature) in self.covariance.iter().zip(features) {
            for column in 0..USED {
                spread[column] += row[column] * feature;
            }
        }
        let weight = 1.0 / (dot(&spread, features).max(0.0) + noise_variance);
        for row in 0..USED {
            self.coefficients[row] += spread[row] * weight * error;
            for column in 0..USED {
                self.covariance[row][column] -= spread[row] * spread[column] * weight;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_line_and_follows_its_drift() {
        let mut filter = Filter::new([0.0; 2], [10.0; 2]);
        for intercept in [3.0, 5.0] {
            for step in 0..300 {
                let features = [1.0, f64::from(step % 7)];
                filter.drift(0, 1e-3, 100.0);
                filter.correct::<2>(
                    &features,
                    intercept + 2.0 * features[1] - filter.predict(&features),
                    0.01,
                );
            }
            let [found_intercept, slope] = filter.coefficients;
            assert!((found_intercept - intercept).abs() < 0.05 && (slope - 2.0).abs() < 0.02);
        }
    }
}
