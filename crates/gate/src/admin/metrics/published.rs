//! Metrics for what companions publish in the status, which a run has only if it uses them.

use serde_json::Value;
use wattgate_live::Status;

use super::{Labels, Metrics, label};

/// A metric's name, its help, and the key of its value.
type Figure = (&'static str, &'static str, &'static str);

/// One object or list in the status, and the metrics of each object in it.
struct Table {
    /// A key of the status, and then keys inside it.
    path: &'static [&'static str],
    /// Each label's name, and the key of its value.
    labels: &'static [(&'static str, &'static str)],
    gauges: &'static [Figure],
    counters: &'static [Figure],
    /// A value that is a word, given as the label `state`.
    states: &'static [Figure],
}

const EMPTY: Table = Table { path: &[], labels: &[], gauges: &[], counters: &[], states: &[] };

#[rustfmt::skip]
const TABLES: &[Table] = &[
    Table {
        path: &["caps", "devices"],
        labels: &[("device", "id")],
        gauges: &[("device_cap_watts", "The firmware cap in force", "cap_w")],
        ..EMPTY
    },
    Table {
        path: &["replicas"],
        labels: &[("replica", "upstream")],
        gauges: &[
            ("replica_power_watts", "Power of the replica's devices", "power_w"),
            ("replica_in_flight_sequences", "Sequences that it is running", "in_flight"),
        ],
        counters: &[
            ("replica_requests", "Requests sent to it", "requests"),
            ("replica_generated_tokens", "Tokens that it generated", "tokens"),
        ],
        states: &[("replica_state", "1 for its health", "health")],
    },
    Table {
        path: &["fleet"],
        labels: &[("pool", "pool"), ("member", "name")],
        gauges: &[
            ("fleet_grant_watts", "What the pool grants this member", "grant_w"),
            ("fleet_floor_watts", "This member's floor", "floor_w"),
            ("fleet_budget_watts", "The whole pool's budget", "budget_w"),
            ("fleet_draw_watts", "The whole pool's draw, by its members' readings", "draw_w"),
        ],
        states: &[("fleet_state", "1 for this member's state in its pool", "state")],
        ..EMPTY
    },
];

pub(super) fn add(metrics: &mut Metrics, status: &Status) {
    for table in TABLES {
        let Some(outer) = status.more.get(table.path[0]) else { continue };
        let found = table.path[1..].iter().fold(outer, |value, key| &value[key]);
        table.add(metrics, found.as_array().map_or(std::slice::from_ref(found), Vec::as_slice));
    }
    let events = status.more.get("events").or_else(|| status.more.get("fleet")?.get("events"));
    if let Some(events) = events.and_then(Value::as_array) {
        let running = events.iter().filter(|event| event["state"] == "running");
        let asked_w = running.filter_map(|event| event["asked_w"].as_f64()).reduce(f64::min);
        let help = "The mean limit of the demand-response event that is running";
        metrics.gauges("event_asked_watts", help, asked_w.map(|watts| (Labels::new(), watts)));
    }
    if let Some(classes) = status.more.get("recent_latency").and_then(Value::as_object) {
        for (key, help) in [
            (
                "first_token",
                "Time to the first token, queue included, over the last one to two minutes",
            ),
            ("per_token", "Time between tokens, over the last one to two minutes"),
        ] {
            let samples = classes.iter().flat_map(|(class, latency)| {
                [95, 99].into_iter().filter_map(move |percentile| {
                    let labels = [label("class", class), label("percentile", percentile)].concat();
                    Some((labels, latency[format!("{key}_p{percentile}_s")].as_f64()?))
                })
            });
            metrics.gauges(&format!("{key}_seconds"), help, samples);
        }
    }
}

impl Table {
    fn add(&self, metrics: &mut Metrics, rows: &[Value]) {
        let labels = |row: &Value| -> Labels {
            let text = |key: &str| row[key].as_str().unwrap_or_default().to_owned();
            self.labels.iter().map(|&(name, key)| (name, text(key))).collect()
        };
        let figures = |key: &'static str| {
            rows.iter().filter_map(move |row| Some((labels(row), row[key].as_f64()?)))
        };
        for &(name, help, key) in self.gauges {
            metrics.gauges(name, help, figures(key));
        }
        for &(name, help, key) in self.counters {
            metrics.counters(name, help, figures(key));
        }
        for &(name, help, key) in self.states {
            let state = |row: &Value| {
                Some(([labels(row), label("state", row[key].as_str()?)].concat(), 1.0))
            };
            metrics.gauges(name, help, rows.iter().filter_map(state));
        }
    }
}
