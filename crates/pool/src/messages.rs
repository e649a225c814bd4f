//! What members and the steward leave for each other in the store.

use serde::{Deserialize, Serialize};

use crate::Spec;

/// The conditions on which a member takes part.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// The full path of its unit in the tree.
    pub unit: String,
    /// What it falls to without the store.
    pub floor_w: f64,
    /// What it may draw once it is silent, where neither its load dies with it nor its watchdog
    /// holds it at the floor.
    pub unmanaged_w: Option<f64>,
    /// Higher goes first.
    pub priority: i32,
    pub lease_s: f64,
}

impl Terms {
    pub fn new(unit: &str, floor_w: f64, lease_s: f64) -> Self {
        Self { unit: unit.into(), floor_w, unmanaged_w: None, priority: 0, lease_s }
    }

    /// What is set aside for the member from the day that it joins.
    pub fn reserve_w(&self) -> f64 {
        self.unmanaged_w.map_or(self.floor_w, |watts| watts.max(self.floor_w))
    }
}

/// How a member's work is going.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    /// What it could use now.
    pub want_w: f64,
    /// What it could ever use.
    pub most_w: Option<f64>,
    pub draw_w: Option<f64>,
    /// Tokens a second for each watt above its idle draw.
    pub tokens_per_j: Option<f64>,
    /// How long its work takes to come down to the floor.
    pub drain_s: f64,
    pub is_pacing: bool,
    pub meter: Option<Meter>,
    /// `measured`, `estimated` or `simulated`, of its draw.
    pub provenance: Option<String>,
}

/// A meter over a whole unit, which one member reads.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub unit: String,
    pub power_w: Option<f64>,
}

/// Written by a member, each time that it reads its seat.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Tells this process from another of the same name.
    pub instance: u64,
    pub terms: Terms,
    /// The member's promise: it has seen this raise, and draws no more than `bound_w` until the next.
    pub raised_at: u64,
    pub bound_w: f64,
    /// The floor that it works at whatever the pool says, from when it was let in.
    pub working_floor_w: Option<f64>,
    pub needs: Needs,
}

/// Written by the steward.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub unit: String,
    /// Zero until the member has been let in.
    pub reserve_w: f64,
    /// What the member is to hold.
    pub grant_w: f64,
    /// What it may still draw, and what counts against every limit above it.
    pub held_w: f64,
    /// The store's revision at the last raise. Grants only fall between raises.
    pub raised_at: u64,
    /// The revision of the report after which it fell silent.
    pub silent_at: Option<u64>,
    /// Another member of its priority makes more of a watt.
    pub is_outranked: bool,
    /// Its place among the members that pace.
    pub slot: Option<u32>,
    /// Why the terms that it last asked for cannot be had.
    pub refusal: Option<Refusal>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// The process that asked. A later one of the same name may ask for less.
    pub instance: u64,
    pub why: String,
}

impl Seat {
    pub(crate) fn empty(unit: &str) -> Self {
        Self {
            unit: unit.to_owned(),
            reserve_w: 0.0,
            grant_w: 0.0,
            held_w: 0.0,
            raised_at: 0,
            silent_at: None,
            is_outranked: false,
            slot: None,
            refusal: None,
        }
    }

    pub fn is_silent(&self) -> bool {
        self.silent_at.is_some()
    }

    /// Whether all that `terms` ask has been set aside.
    pub fn secures(&self, terms: &Terms) -> bool {
        self.unit == terms.unit && self.reserve_w.min(self.grant_w) >= terms.reserve_w()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub name: String,
    pub report: Report,
    /// The store's revision when the report was written.
    pub reported_at: u64,
    pub seat: Option<Seat>,
}

/// The whole pool at one revision of the store.
#[derive(Debug, Clone, PartialEq)]
pub struct View {
    pub revision: u64,
    pub spec: Spec,
    pub members: Vec<Entry>,
}
