//! A snapshot of the live loop, for `/status`, `/metrics` and the status line.

use serde::Serialize;
use wattgate_control::{Provenance, Reason, Standing, State};

/// A condition that an operator should know of, for as long as it lasts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Alarm {
    /// A short fixed name, such as `unattainable`.
    pub name: &'static str,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Status {
    pub uptime_s: f64,
    pub sensor: String,
    pub provenance: Provenance,
    /// Total power; `None` without a fresh reading from every device.
    pub power_w: Option<f64>,
    pub energy_j: f64,
    pub dropped_readings: u64,
    pub in_flight: u32,
    pub queued: u64,
    pub tokens: u64,
    pub policy: String,
    /// In shadow mode `limit` and `duty` are what would be applied.
    pub shadow: bool,
    /// An operator has put the last safe setting in the policy's place.
    pub pinned: bool,
    pub limit: u32,
    pub duty: f64,
    pub state: State,
    pub reason: Reason,
    pub budgets: Vec<Standing>,
    /// What settles each budget now: `set`, `pool`, or whatever holds it lower.
    pub budget_causes: Vec<&'static str>,
    /// Estimated tokens with pacing over tokens now, when admission alone is costing much.
    pub pacing_gain: Option<f64>,
    pub alarms: Vec<Alarm>,
    /// What companions have published.
    #[serde(flatten)]
    pub more: serde_json::Map<String, serde_json::Value>,
}
