//! Everything that is said about one trace. Its fields are the keys of the JSON output.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use wattgate_control::{Provenance, Scope};
use wattgate_logs::Source;

use crate::distribution::Distribution;
use crate::phases::Stretch;
use crate::slots::Slots;
use crate::windows::ALL_CHECKED;
use crate::{
    BudgetStats, Cost, DeviceStats, EventReport, Headroom, Percentiles, Phase, Straggler,
    SuggestedBudget, WindowStats,
};

/// A figure that the trace cannot give is `None`, never zero.
#[derive(Debug, Clone, Serialize)]
pub struct Analysis {
    /// The main result, in a sentence.
    pub finding: String,
    /// What to do about it, most pressing first.
    pub advice: Vec<String>,
    pub provenance: Provenance,
    /// What the total covers, where the trace says.
    pub scope: Option<Scope>,
    /// Time zero, where the trace has a date and a zone.
    pub started_at: Option<Timestamp>,
    /// From the first reading to the last.
    pub duration_s: Option<f64>,
    /// The part of the duration for which every device has readings, so that the total is known.
    pub covered_s: f64,
    /// The shortest window that the slowest sensor resolves. `peak_w` is at this resolution.
    pub resolution_s: Option<f64>,
    pub energy_j: Option<f64>,
    /// Of the total, weighted by time.
    pub mean_w: Option<f64>,
    pub peak_w: Option<f64>,
    pub peak_to_average: Option<f64>,
    pub percentiles: Option<Percentiles>,
    pub tokens: Option<u64>,
    pub tokens_per_s: Option<f64>,
    pub energy_per_token_j: Option<f64>,
    pub tokens_per_mwh: Option<f64>,
    pub headroom: Option<Headroom>,
    pub suggested_budget: Option<SuggestedBudget>,
    pub budgets: Vec<BudgetStats>,
    /// Demand-response events, as the run reported on them.
    pub events: Vec<EventReport>,
    pub windows: Vec<WindowStats>,
    pub phases: Vec<Phase>,
    pub stragglers: Vec<Straggler>,
    pub cost: Option<Cost>,
    pub devices: Vec<DeviceStats>,
    /// Meters whose power overlaps the total, such as a node's around its boards. Never added to it.
    pub other_meters: Vec<OtherMeter>,
    pub run: Option<RunSummary>,
    pub sources: Vec<Source>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(crate) shape: Shape,
}

impl Analysis {
    /// The devices whose sum is the total.
    pub(crate) fn counted(&self) -> impl Iterator<Item = &DeviceStats> {
        self.devices.iter().filter(|device| device.in_total)
    }

    /// The share of the duration for which the total is known, if that is not about all of it.
    pub(crate) fn partly_covered(&self) -> Option<f64> {
        let duration_s = self.duration_s?;
        let unexplained_s = duration_s - self.covered_s - 2.0 * self.resolution_s?;
        (unexplained_s > (1.0 - ALL_CHECKED) * duration_s).then(|| self.covered_s / duration_s)
    }

    /// Those of the total and then those of the other meters, each with its meter.
    pub(crate) fn all_budgets(&self) -> impl Iterator<Item = (Option<&OtherMeter>, &BudgetStats)> {
        let others = (self.other_meters.iter())
            .flat_map(|meter| meter.analysis.budgets.iter().map(move |stats| (Some(meter), stats)));
        self.budgets.iter().map(|stats| (None, stats)).chain(others)
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct OtherMeter {
    pub name: String,
    #[serde(flatten)]
    pub analysis: Analysis,
}

/// Something that was set to a new value while a run went on.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Change {
    pub t_s: f64,
    pub name: String,
    pub value: serde_json::Value,
}

/// What a run record says of itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct RunSummary {
    pub dir: String,
    pub command: String,
    pub sensor: String,
    pub policy: Option<String>,
    /// At the start.
    pub shadow: bool,
    /// Whether it served requests, and so had no training phases.
    pub served: bool,
    /// False after a crash, or while the run goes on.
    pub ended: bool,
    pub exit_status: Option<i32>,
    /// The record ended while its command went on.
    pub is_cut_short: bool,
    pub paused_s: Option<f64>,
    /// The share of the decisions that each reason settled.
    pub reason_shares: BTreeMap<String, f64>,
    /// About how many times the tokens pacing would have given. An estimate.
    pub pacing_gain: Option<f64>,
    /// In order of time. The steps of a ramp, or a pool's grants, are one entry.
    pub changes: Vec<Change>,
    pub changes_left_out: u64,
}

impl Change {
    /// `true` for a switch to shadow mode, and `false` for one to enforcing.
    pub(crate) fn shadow(&self) -> Option<bool> {
        self.value["shadow"].as_bool().filter(|_| self.name == "shadow")
    }
}

impl RunSummary {
    /// When an operator last changed the mode, and whether that was to shadow.
    pub(crate) fn last_switch(&self) -> Option<(f64, bool)> {
        let switches = self.changes.iter().filter_map(|it| Some((it.t_s, it.shadow()?)));
        let (mut is_shadow, mut last) = (self.shadow, None);
        for (t_s, to_shadow) in switches {
            if std::mem::replace(&mut is_shadow, to_shadow) != to_shadow {
                last = Some((t_s, to_shadow));
            }
        }
        last
    }

    pub(crate) fn is_all_shadow(&self) -> bool {
        self.shadow && self.last_switch().is_none()
    }

    pub(crate) fn is_whole_job(&self) -> bool {
        self.ended && !self.is_cut_short && self.exit_status.unwrap_or(0) == 0
    }
}

/// The course of the trace in bounded memory, for charts and comparisons.
#[derive(Debug, Clone, Default)]
pub(crate) struct Shape {
    pub overview: Slots,
    /// Tokens made in each slot of the overview, where they were counted as the run went.
    pub tokens: Option<Vec<f64>>,
    pub stretches: Vec<Stretch>,
    pub levels: Distribution,
}
