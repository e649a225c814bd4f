//! Means of a few repeats, with Student's intervals.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// With this many degrees of freedom, Student's distribution is the normal one to four digits.
const MOST_DEGREES: f64 = 10_000.0;

/// `None` of no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (count, sum) =
        values.into_iter().fold((0.0, 0.0), |(count, sum), one| (count + 1.0, sum + one));
    (count > 0.0).then(|| sum / count)
}

/// An average, and how well it is known.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Mean {
    pub value: f64,
    error: Option<StandardError>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct StandardError {
    size: f64,
    degrees: f64,
}

impl Mean {
    pub fn of(values: &[f64]) -> Option<Self> {
        let count = values.len() as f64;
        let value = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|one| (one - value).powi(2)).sum();
        let error = (values.len() > 1).then(|| StandardError {
            size: (squares / (count * (count - 1.0))).sqrt(),
            degrees: count - 1.0,
        });
        value.is_finite().then_some(Self { value, error })
    }

    /// The sum of the first of each pair over the sum of the second, so busy pairs weigh more.
    pub fn of_ratio(pairs: &[(f64, f64)]) -> Option<Self> {
        let (top, bottom) = pairs.iter().fold((0.0, 0.0), |sum, p| (sum.0 + p.0, sum.1 + p.1));
        let (ratio, usual) = (top / bottom, bottom / pairs.len() as f64);
        let terms: Vec<f64> = pairs.iter().map(|(a, b)| ratio + (a - ratio * b) / usual).collect();
        Self::of(&terms)
    }

    /// Of two independent means, with Welch's degrees of freedom.
    pub fn minus(self, other: Self) -> Self {
        let error = self.error.zip(other.error).map(|(a, b)| {
            let size = a.size.hypot(b.size);
            let weight = |one: StandardError| (one.size / size).powi(4) / one.degrees;
            let degrees = if size > 0.0 { 1.0 / (weight(a) + weight(b)) } else { a.degrees };
            StandardError { size, degrees }
        });
        Self { value: self.value - other.value, error }
    }

    /// Where the repeats give no standard error, takes one that is known from elsewhere.
    pub fn or_error(self, size: Option<f64>) -> Self {
        let known = size.map(|size| StandardError { size, degrees: MOST_DEGREES });
        Self { error: self.error.or(known), ..self }
    }

    /// `None` for a single value.
    pub fn standard_error(self) -> Option<f64> {
        self.error.map(|error| error.size)
    }

    /// The truth is above this with no more than the chance `tail`.
    pub fn upper(self, tail: f64) -> Option<f64> {
        self.error.map(|error| self.value + student(1.0 - tail, error.degrees) * error.size)
    }

    pub fn lower(self, tail: f64) -> Option<f64> {
        self.upper(tail).map(|upper| 2.0 * self.value - upper)
    }
}

/// The point of Student's distribution that has `share` of it below; infinite with no degrees.
pub fn student(share: f64, degrees: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees.min(MOST_DEGREES))
        .map_or(f64::INFINITY, |spread| spread.inverse_cdf(share))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_near(found: Option<f64>, expected: f64) {
        assert!((found.unwrap() - expected).abs() < 2e-3, "{found:?} is not {expected}");
    }

    #[test]
    fn intervals_match_the_published_tables() {
        assert_near(Mean::of(&[1.0, 2.0, 3.0]).unwrap().upper(0.025), 2.0 + 4.303 / 3f64.sqrt());
        assert_near(Mean::of(&[0.0]).unwrap().or_error(Some(1.0)).upper(0.025), 1.96);
    }

    #[test]
    fn equal_spreads_pool_their_degrees_of_freedom() {
        let (a, b) = (Mean::of(&[1.0, 2.0, 3.0]).unwrap(), Mean::of(&[4.0, 5.0, 6.0]).unwrap());
        assert_near(b.minus(a).upper(0.025), 3.0 + 2.776 * (2.0_f64 / 3.0).sqrt());
    }
}
