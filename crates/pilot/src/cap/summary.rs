//! One arm's figures over its runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wattgate_stats::Mean;

use super::{Arm, Metric, Run};
use crate::Estimate;
use crate::stats::INTERVAL_TAIL;

/// Figures are means over the runs that finished, and counts are sums over all. Each has its 95%
/// interval.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub arm: Arm,
    pub runs: usize,
    pub figures: BTreeMap<Metric, Estimate>,
    pub counts: BTreeMap<String, Estimate>,
    /// Those seen in at least half of the runs.
    pub stragglers: BTreeMap<String, String>,
}

pub(super) const FAILED_RUNS: &str = "failed_runs";
pub(super) const LATE_RUNS: &str = "late_runs";

impl Summary {
    pub(super) fn of(arm: Arm, runs: &[&Run], deadline_s: Option<f64>) -> Self {
        let metrics: BTreeSet<Metric> =
            runs.iter().flat_map(|run| run.figures.keys()).copied().collect();
        let figure = |metric: Metric| {
            let values: Vec<f64> = runs.iter().filter_map(|run| run.get(metric)).collect();
            let most = if metric.is_share() { 1.0 } else { f64::MAX };
            let estimate = Estimate::of_mean(Mean::of(&values)?, INTERVAL_TAIL);
            Some((metric, estimate.map(|value| value.clamp(0.0, most))))
        };
        let mut counts = BTreeMap::<String, u64>::new();
        let mut stragglers = BTreeMap::<&String, (usize, &String)>::new();
        for run in runs {
            let is_late = |most_s| run.get(Metric::TimeS).is_none_or(|time_s| time_s > most_s);
            let known = [
                (FAILED_RUNS, Some(u64::from(run.failure.is_some()))),
                (LATE_RUNS, deadline_s.map(is_late).map(u64::from)),
                ("job_errors", run.errors),
                ("late_requests", run.late_requests),
            ];
            let known = known.into_iter().filter_map(|(name, n)| Some((name.to_owned(), n?)));
            let hardware = run.hardware_errors.iter().map(|(n, c)| (format!("hardware_{n}"), *c));
            for (name, count) in known.chain(hardware) {
                let total = counts.entry(name).or_default();
                *total = total.saturating_add(count);
            }
            for (id, evidence) in &run.stragglers {
                stragglers.entry(id).or_insert((0, evidence)).0 += 1;
            }
        }
        Self {
            arm,
            runs: runs.len(),
            figures: metrics.into_iter().filter_map(figure).collect(),
            counts: counts.into_iter().map(|(name, n)| (name, Estimate::of_count(n))).collect(),
            stragglers: (stragglers.into_iter())
                .filter(|(_, (seen, _))| 2 * seen >= runs.len())
                .map(|(id, (_, evidence))| (id.clone(), evidence.clone()))
                .collect(),
        }
    }

    pub(super) fn mean(&self, metric: Metric) -> Option<f64> {
        self.figures.get(&metric).map(|figure| figure.value)
    }

    pub(super) fn count(&self, name: &str) -> u64 {
        self.counts.get(name).map_or(0, |count| count.value as u64)
    }
}
