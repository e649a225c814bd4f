//! A snapshot of the live loop, for `/status`, `/metrics` and the status line.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::Value;
use wattgate_control::policy::PolicySpec;
use wattgate_control::{Authority, GoalStanding, Provenance, Reason, Scope, Standing, State};
use wattgate_record::Manifest;

use crate::MeterStatus;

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
    /// A budget has no `mean_w` while its meter is silent.
    pub budgets: Vec<Standing>,
    /// What settles each budget now: `set`, `pool`, or whatever holds it lower.
    pub budget_causes: Vec<&'static str>,
    /// Estimated tokens with pacing over tokens now, when admission alone is costing much.
    pub pacing_gain: Option<f64>,
    pub alarms: Vec<Alarm>,
    /// The levers that may be used; `None` in a run that only measures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<Vec<Authority>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub goals: Vec<GoalStanding>,
    /// While a latency target holds batch work back, it starts only up to this many in flight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_limit: Option<u32>,
    /// The meters that are read beside the main total.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_meters: Vec<MeterStatus>,
    #[serde(flatten)]
    pub more: More,
}

impl Status {
    /// As it is before the first tick.
    pub fn starting(manifest: &Manifest) -> Self {
        Self {
            uptime_s: 0.0,
            sensor: manifest.sensor.clone(),
            provenance: provenance_of(manifest),
            power_w: None,
            energy_j: 0.0,
            dropped_readings: 0,
            in_flight: 0,
            queued: 0,
            tokens: 0,
            policy: manifest.policy.clone().unwrap_or_else(|| PolicySpec::Off.to_string()),
            shadow: manifest.shadow,
            pinned: false,
            limit: u32::MAX,
            duty: 1.0,
            state: State::Starting,
            reason: Reason::Policy,
            budgets: Vec::new(),
            budget_causes: Vec::new(),
            pacing_gain: None,
            alarms: Vec::new(),
            authority: None,
            goals: Vec::new(),
            batch_limit: None,
            other_meters: Vec::new(),
            more: More::default(),
        }
    }

    pub(crate) fn provenance_of(&self, standing: &Standing) -> Provenance {
        let meter = standing.scope.and_then(|scope| self.meter(scope));
        meter.map_or(self.provenance, |meter| meter.provenance)
    }

    pub fn has_alarm(&self, name: &str) -> bool {
        self.alarms.iter().any(|alarm| alarm.name == name)
    }

    /// The first of the other meters that covers `scope`.
    pub fn meter(&self, scope: Scope) -> Option<&MeterStatus> {
        self.other_meters.iter().find(|meter| meter.scope == scope)
    }
}

/// The weakest of its devices'.
pub(crate) fn provenance_of(manifest: &Manifest) -> Provenance {
    manifest.devices.iter().map(|device| device.provenance).max().unwrap_or(Provenance::Estimated)
}

/// What companions have published. Copies share the values, since each tick and each reader takes
/// a copy, and a pool's tree is large.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct More(BTreeMap<&'static str, Arc<Value>>);

impl More {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).map(Arc::as_ref)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(crate) fn insert(&mut self, key: &'static str, value: Value) {
        self.0.insert(key, Arc::new(value));
    }
}

impl Serialize for More {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value.as_ref())))
    }
}
