//! What the work says of itself: steps, latencies, tokens, errors and versions.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use wattgate_report::format::percent;
use wattgate_stats::quantile;

use super::{Metric, Run};

/// A rank whose median step is this much longer than its peers' is a straggler.
const SLOWER_RANK: f64 = 0.1;
const FEWEST_STEPS: usize = 3;
const MOST_VERSIONS: usize = 200;

#[derive(Debug, Default)]
pub struct JobLog {
    latencies_s: Vec<f64>,
    steps_s: BTreeMap<u32, Vec<f64>>,
    tokens: Option<f64>,
    errors: Option<u64>,
    pub versions: BTreeMap<String, String>,
    /// Lines that were not understood, and the first one's fault.
    pub skipped: Option<(u64, String)>,
}

#[derive(Deserialize)]
struct Entry {
    step_s: Option<f64>,
    #[serde(default)]
    rank: u32,
    latency_s: Option<f64>,
    tokens: Option<f64>,
    errors: Option<u64>,
    #[serde(default)]
    versions: BTreeMap<String, Value>,
}

impl JobLog {
    /// Takes one line of JSON, such as `{"step_s": 0.41, "rank": 3, "tokens": 8192}`.
    pub fn read_line(&mut self, line: &[u8]) {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if line.is_empty() {
            return;
        }
        let entry = serde_json::from_slice::<Entry>(line).map_err(|error| error.to_string());
        match entry.and_then(Entry::checked) {
            Ok(entry) => self.take(entry),
            Err(fault) => self.skipped.get_or_insert((0, fault)).0 += 1,
        }
    }

    /// Takes one request: how long it took and what it made, or `None` if it failed.
    pub fn request(&mut self, answer: Option<(f64, u64)>) {
        *self.errors.get_or_insert(0) += u64::from(answer.is_none());
        if let Some((latency_s, tokens)) = answer {
            self.latencies_s.push(latency_s);
            *self.tokens.get_or_insert(0.0) += tokens as f64;
        }
    }

    fn take(&mut self, entry: Entry) {
        self.latencies_s.extend(entry.latency_s);
        if let Some(step_s) = entry.step_s {
            self.steps_s.entry(entry.rank).or_default().push(step_s);
        }
        self.tokens = self.tokens.into_iter().chain(entry.tokens).reduce(|a, b| a + b);
        self.errors = self.errors.into_iter().chain(entry.errors).reduce(u64::saturating_add);
        let room = MOST_VERSIONS.saturating_sub(self.versions.len());
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        self.versions.extend(entry.versions.into_iter().take(room).map(|(k, v)| (k, text(v))));
    }

    pub fn add_to(&self, run: &mut Run, request_deadline_s: Option<f64>) {
        run.set(Metric::Tokens, self.tokens);
        run.errors = self.errors;
        run.set(Metric::LatencyP95S, quantile(self.latencies_s.iter().copied(), 0.95));
        run.set(Metric::LatencyP99S, quantile(self.latencies_s.iter().copied(), 0.99));
        run.late_requests =
            (request_deadline_s.filter(|_| !self.latencies_s.is_empty())).map(|most_s| {
                self.latencies_s.iter().filter(|took_s| **took_s > most_s).count() as u64
            });

        let steps_s: Vec<f64> = self.steps_s.values().flatten().copied().collect();
        let median_s = quantile(steps_s.iter().copied(), 0.5);
        run.set(Metric::StepS, median_s);
        let slow_s =
            quantile(steps_s.iter().copied(), 0.99).filter(|_| steps_s.len() >= FEWEST_STEPS);
        run.set(Metric::StepSpread, slow_s.zip(median_s).map(|(slow, usual)| slow / usual));

        let ranks: Vec<(u32, f64)> = (self.steps_s.iter())
            .filter_map(|(rank, steps_s)| Some((*rank, quantile(steps_s.iter().copied(), 0.5)?)))
            .collect();
        let medians_s = ranks.iter().map(|(_, median_s)| *median_s);
        let Some(usual_s) = quantile(medians_s, 0.5).filter(|s| *s > 0.0) else { return };
        for (rank, own_s) in ranks {
            let longer = own_s / usual_s - 1.0;
            if longer > SLOWER_RANK {
                let how = format!("takes {} longer over a step than its peers", percent(longer));
                run.stragglers.insert(format!("rank {rank}"), how);
            }
        }
    }
}

impl Entry {
    fn checked(self) -> Result<Self, String> {
        let figures = [self.step_s, self.latency_s, self.tokens];
        if figures.iter().flatten().any(|value| *value < 0.0) {
            Err("a figure is negative".into())
        } else if figures == [None; 3] && self.errors.is_none() && self.versions.is_empty() {
            Err("it has none of step_s, latency_s, tokens, errors and versions".into())
        } else {
            Ok(self)
        }
    }
}
