//! What a pool keeps in etcd, besides its members' reports and seats.

use serde::{Deserialize, Serialize};
use wattgate_control::Provenance;
use wattgate_demand::{EventReport, Progress};
use wattgate_pool::{Overview, Spec, Unseen};

/// Of all of a pool's keys.
pub(crate) const FORMAT: u32 = 1;

/// Written by the operator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    format: u32,
    pub spec: Spec,
    /// The steward compacts etcd's history beyond this age. `None` leaves that to others.
    pub history_s: Option<f64>,
    /// Changes whenever the schedule does, which is too large to read on every round.
    pub(crate) schedule_id: Option<u64>,
}

impl Settings {
    const HISTORY_S: f64 = 300.0;

    pub fn new(spec: Spec) -> Self {
        Self { format: FORMAT, spec, history_s: Some(Self::HISTORY_S), schedule_id: None }
    }

    pub fn has_schedule(&self) -> bool {
        self.schedule_id.is_some()
    }
}

/// Written by the steward on every round, and read by every member with its seat. When it stops
/// changing, another member becomes steward.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Book {
    pub(crate) steward: Option<Holder>,
    pub(crate) unix_s: f64,
    pub(crate) members: usize,
    pub(crate) slots: u32,
    pub(crate) window_s: Option<f64>,
    pub(crate) stagger_s: f64,
    /// The root's limit, or less while a schedule holds it lower.
    pub(crate) budget_w: Option<f64>,
    pub(crate) cause: Option<String>,
    /// Of the living members, if each has a reading.
    pub(crate) draw_w: Option<f64>,
    /// What keeps the steward from part of its work.
    pub(crate) problem: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub(crate) name: String,
    pub(crate) instance: u64,
}

impl Book {
    /// A large pool goes more slowly, so that etcd takes about 500 reports a second at most.
    pub(crate) fn report_every_s(&self) -> f64 {
        (self.members as f64 / 500.0).max(0.5)
    }

    pub(crate) fn round_every_s(&self) -> f64 {
        (self.members as f64 / 1000.0).max(0.5)
    }

    /// A steward whose book has not changed for this long is replaced.
    pub(crate) fn patience_s(&self) -> f64 {
        4.0 * self.round_every_s()
    }
}

/// What one steward leaves for the next.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Notes {
    pub(crate) unseen: Unseen,
    pub(crate) progress: Option<Progress>,
    /// The wall time, and the revision then, up to which history is compacted next.
    pub(crate) mark: Option<(f64, u64)>,
    /// The weakest of the members' sensors, during any event so far.
    pub(crate) provenance: Option<Provenance>,
}

impl Notes {
    pub(crate) fn events(&self) -> Vec<EventReport> {
        let labelled =
            |report: &EventReport| EventReport { provenance: self.provenance, ..report.clone() };
        self.progress.iter().flat_map(Progress::reports).map(labelled).collect()
    }
}

/// As much of the tree as a dashboard shows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digest {
    #[serde(flatten)]
    overview: Overview,
    members_left_out: usize,
    /// The latest.
    pub(crate) events: Vec<EventReport>,
}

impl Digest {
    const MOST_LINES: usize = 48;
    const MOST_EVENTS: usize = 4;

    pub(crate) fn of(mut overview: Overview, mut events: Vec<EventReport>) -> Self {
        events.drain(..events.len().saturating_sub(Self::MOST_EVENTS));
        let members_left_out = overview.members.len().saturating_sub(Self::MOST_LINES);
        overview.members.truncate(Self::MOST_LINES);
        if overview.units.len() > Self::MOST_LINES {
            let shown = &overview.members;
            let is_above = |path: &str, unit: &str| {
                unit.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            overview.units.retain(|unit| shown.iter().any(|it| is_above(&unit.path, &it.unit)));
        }
        Self { overview, members_left_out, events }
    }
}
