//! One figure of the paper's beside ours.

use serde::Serialize;
use wattgate_stats::Mean;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The scenario was fitted to the paper's figure, so agreement proves nothing.
    Input,
    Prediction,
}

/// Whether a claimed saving is reached, by our 95% interval.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    Holds,
    Inconclusive,
    Fails,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Row {
    pub experiment: &'static str,
    pub arm: String,
    /// Ends in its unit. A share, a swing or a change is a fraction.
    pub metric: &'static str,
    /// `None` where the paper has no such arm.
    pub paper: Option<f64>,
    /// The mean over the seeds.
    pub ours: f64,
    /// The mean's 95% interval.
    pub ours_low: f64,
    pub ours_high: f64,
    pub lowest_seed: f64,
    pub highest_seed: f64,
    pub role: Role,
    /// Only where the paper's figure is a claim made of it, and not one of its results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
}

impl Row {
    /// `values` has one for each seed, and none is below zero unless the metric is a change.
    pub(crate) fn new(
        arm: &str,
        metric: &'static str,
        paper: Option<f64>,
        role: Role,
        values: impl IntoIterator<Item = f64>,
    ) -> Self {
        let values: Vec<f64> = values.into_iter().collect();
        let mean = Mean::of(&values);
        let ours = mean.map_or(f64::NAN, |mean| mean.value);
        let half = mean.and_then(|mean| mean.upper(0.025)).map_or(f64::NAN, |high| high - ours);
        let lowest_seed = values.iter().copied().fold(f64::INFINITY, f64::min);
        let is_signed = lowest_seed < 0.0 || metric.ends_with("change");
        Self {
            experiment: "",
            arm: arm.to_owned(),
            metric,
            paper,
            ours,
            ours_low: if is_signed { ours - half } else { (ours - half).max(0.0) },
            ours_high: ours + half,
            lowest_seed,
            highest_seed: values.iter().copied().fold(f64::NEG_INFINITY, f64::max),
            role,
            claim: None,
        }
    }

    /// Takes the paper's figure as a claim that ours is no higher.
    pub(crate) fn claimed(self) -> Self {
        let judge = |claimed: f64| match (self.ours_low > claimed, self.ours_high <= claimed) {
            (true, _) => Claim::Fails,
            (_, true) => Claim::Holds,
            _ => Claim::Inconclusive,
        };
        Self { claim: self.paper.map(judge), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_students() {
        let row = Row::new("arm", "tokens", None, Role::Prediction, [9.0, 10.0, 11.0]);
        assert_eq!((row.ours, row.lowest_seed, row.highest_seed), (10.0, 9.0, 11.0));
        assert!((row.ours_high - 10.0 - 4.3027 / 3.0_f64.sqrt()).abs() < 1e-3);
    }

    #[test]
    fn a_claim_holds_only_if_the_whole_interval_reaches_it() {
        let claim = |values: [f64; 3]| {
            Row::new("arm", "change", Some(-0.3), Role::Prediction, values).claimed().claim
        };
        assert_eq!(claim([-0.35, -0.36, -0.37]), Some(Claim::Holds));
        assert_eq!(claim([-0.30, -0.31, -0.32]), Some(Claim::Inconclusive));
        assert_eq!(claim([-0.20, -0.21, -0.22]), Some(Claim::Fails));
    }
}
