//! The energy and the work of a run or a baseline, under the keys that `analyze --json` gives them.

use std::path::Path;

use anyhow::Context;
use serde::Deserialize;
use wattgate_analysis::{Analysis, assumed_rate};
use wattgate_control::{Provenance, Scope};
use wattgate_report::format::percent;

use super::checks::LEAST_COVERED;

const LARGEST_RESULT_BYTES: u64 = 16 << 20;

#[derive(Debug, Deserialize)]
pub struct Work {
    pub provenance: Provenance,
    pub tokens: Option<u64>,
    scope: Option<Scope>,
    energy_j: Option<f64>,
    duration_s: Option<f64>,
    covered_s: f64,
    devices: Vec<Device>,
    run: Option<Run>,
}

#[derive(Debug, Deserialize)]
struct Device {
    in_total: bool,
    model: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Run {
    ended: bool,
    exit_status: Option<i32>,
    #[serde(default)]
    is_cut_short: bool,
}

/// Reads a saved result, and gives its energy for each token if it has one.
pub fn rehearse_baseline(path: &Path) -> anyhow::Result<Option<f64>> {
    Ok(Work::saved_in(path).transpose()?.and_then(|work| work.cost_j(false).ok()))
}

impl Work {
    pub fn of(analysis: &Analysis) -> serde_json::Result<Self> {
        serde_json::from_value(serde_json::to_value(analysis)?)
    }

    /// `None` if `path` is not a saved result, and so may be a log or a run.
    pub fn saved_in(path: &Path) -> Option<anyhow::Result<Self>> {
        let text = path.is_file().then(|| wattgate_text::read(path, LARGEST_RESULT_BYTES))?.ok()?;
        let damaged = || format!("{} is not the whole output of `analyze --json`", path.display());
        text.contains("\"covered_s\"").then(|| serde_json::from_str(&text).with_context(damaged))
    }

    /// Energy for the whole job, or for each token. An error completes a sentence about this run.
    pub fn cost_j(&self, same_work: bool) -> Result<f64, String> {
        let energy_j = self.energy_j.filter(|energy_j| *energy_j > 0.0).ok_or("has no energy")?;
        let covered = self.duration_s.map_or(0.0, |duration_s| self.covered_s / duration_s);
        if covered < LEAST_COVERED {
            return Err(format!("has readings for only {} of its time", percent(covered)));
        }
        match self.run {
            Some(Run { ended: false, .. }) => Err("has not ended, or crashed".into()),
            Some(Run { exit_status: Some(status), .. }) if same_work && status != 0 => {
                Err(format!("failed, with exit status {status}"))
            }
            Some(Run { is_cut_short: true, .. }) if same_work => {
                Err("was recorded for only a part of its job".into())
            }
            _ if same_work => Ok(energy_j),
            _ => match self.tokens {
                Some(tokens) if tokens > 0 => Ok(energy_j / tokens as f64),
                _ => Err(
                    "has no count of tokens; give --tokens and --baseline-tokens, or --same-work"
                        .into(),
                ),
            },
        }
    }

    fn assumed_rate(&self) -> Option<&str> {
        assumed_rate(self.devices.iter().find(|device| device.in_total)?.model.as_ref()?)
    }

    pub fn check_comparable(&self, baseline: &Self) -> Result<(), String> {
        let devices = |work: &Self| work.devices.iter().filter(|device| device.in_total).count();
        let devices_of = |work: &Self| match devices(work) {
            1 => "1 device".to_owned(),
            count => format!("{count} devices"),
        };
        let (own, other) = match self.scope.zip(baseline.scope) {
            _ if self.provenance != baseline.provenance => {
                (format!("is {}", self.provenance), format!("is {}", baseline.provenance))
            }
            Some((own, other)) if own != other => (format!("reads a {own}"), format!("a {other}")),
            _ if devices(self) != devices(baseline) => {
                (format!("has {} in its total", devices_of(self)), devices_of(baseline))
            }
            _ => match self.assumed_rate().zip(baseline.assumed_rate()) {
                Some((own, other)) if own != other => {
                    (format!("is estimated at {own}"), format!("at {other}"))
                }
                _ => return Ok(()),
            },
        };
        Err(format!("this run {own} and the baseline {other}, so their energy cannot be compared"))
    }
}
