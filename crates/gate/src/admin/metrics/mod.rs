//! A snapshot in Prometheus's text format.

mod published;

use std::fmt;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use wattgate_control::{Standing, State};
use wattgate_live::{MeterStatus, Status};

use super::Snapshot;
use super::dashboard::Shown;
use super::devices::DeviceStatus;

type Labels = Vec<(&'static str, String)>;
type Float = std::sync::atomic::AtomicU64;

const STATES: [State; 6] = [
    State::Starting,
    State::Holding,
    State::NotHolding,
    State::Unattainable,
    State::Stale,
    State::PolicyFault,
];

struct Metrics(Registry);

impl Metrics {
    fn gauges(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, Float>>::default();
        for (labels, value) in samples {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    fn counters(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let family = Family::<Labels, Counter<f64, Float>>::default();
        for (labels, value) in samples {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}

fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}

pub(super) fn encode(shown: &Shown) -> Result<String, fmt::Error> {
    let mut metrics = Metrics(Registry::with_prefix("wattgate"));
    add_totals(&mut metrics, shown);
    add_budgets(&mut metrics, shown);
    add_devices(&mut metrics, &shown.devices);
    add_meters_and_goals(&mut metrics, &shown.snapshot.status);
    published::add(&mut metrics, &shown.snapshot.status);
    let mut text = String::new();
    prometheus_text::encode(&mut text, &metrics.0)?;
    Ok(text)
}

fn add_totals(metrics: &mut Metrics, shown: &Shown) {
    let Snapshot { status, traffic, .. } = &shown.snapshot;
    let about = [label("version", shown.version), label("policy", &status.policy)].concat();
    metrics.gauges("info", "1, with the version and the policy", [(about, 1.0)]);
    let reason = serde_json::to_value(status.reason).unwrap_or_default();
    let reason = reason.as_str().map(|reason| (label("reason", reason), 1.0));
    metrics.gauges("decision_reason", "1 for what settled the last decision", reason);
    let plain = |value: Option<f64>| value.map(|value| (Labels::new(), value));
    metrics.gauges(
        "guard_margin_watts",
        "How far under the tightest budget the guard aims",
        plain(shown.margin_w),
    );
    metrics.gauges(
        "allowed_violation_ratio",
        "The allowed violation share",
        plain(shown.max_violations),
    );
    let source = [label("sensor", &status.sensor), label("provenance", status.provenance)].concat();
    let power = status.power_w.map(|watts| (source.clone(), watts));
    metrics.gauges("power_watts", "Total power; absent without fresh readings", power);
    metrics.counters("energy_joules", "Energy used", [(source, status.energy_j)]);
    let states = STATES.map(|state| (label("state", state.name()), (state == status.state).into()));
    metrics.gauges("state", "1 for the controller's state", states);
    let alarms = status.alarms.iter().map(|alarm| (label("name", alarm.name), 1.0));
    metrics.gauges("alarm", "1 for each alarm that is on", alarms);
    let limit = (status.limit < u32::MAX).then(|| status.limit.into());
    metrics.gauges("limit_sequences", "The concurrency limit; absent without one", plain(limit));

    for (name, help, value) in [
        ("uptime_seconds", "Time since the start", status.uptime_s),
        ("in_flight_sequences", "Sequences admitted and not finished", status.in_flight.into()),
        ("queued_sequences", "Sequences waiting", status.queued as f64),
        ("queued_requests", "Requests waiting", traffic.queued_requests as f64),
        ("queued_bytes", "Request bodies arriving or waiting", traffic.queued_bytes as f64),
        ("connections", "Open client connections", traffic.connections as f64),
        ("duty_ratio", "Share of the time for which the workload may run", status.duty),
        ("shadow", "1 if the limit and the duty are not applied", status.shadow.into()),
        ("pinned", "1 while an operator has pinned the safe limit", status.pinned.into()),
        ("draining", "1 while the gate shuts down", traffic.draining.into()),
        ("held_by_trainer", "1 while a trainer holds the engine", traffic.held_by_trainer.into()),
    ] {
        metrics.gauges(name, help, [(Labels::new(), value)]);
    }
    for (name, help, value) in [
        ("generated_tokens", "Tokens generated", status.tokens as f64),
        ("requests", "Requests received on any route", traffic.requests as f64),
        ("admitted_requests", "Generation requests sent on", traffic.admitted_requests as f64),
        ("queue_wait_seconds", "Time that admitted requests waited", traffic.queue_wait_s),
        ("upstream_errors", "Failed requests and broken replies", traffic.upstream_errors as f64),
        ("slow_clients", "Clients cut off for being too slow", traffic.slow_clients as f64),
        ("split_requests", "Requests that were sent in parts", traffic.split_requests as f64),
        ("fallbacks", "Times that the last safe setting took over", shown.fallback_count as f64),
        ("changes", "Changes made through the admin routes", shown.change_count as f64),
        (
            "refused_changes",
            "Changes refused for their token or origin",
            shown.refused_change_count as f64,
        ),
        ("dropped_readings", "Failed or impossible readings", status.dropped_readings as f64),
    ] {
        metrics.counters(name, help, [(Labels::new(), value)]);
    }
    let refused = [
        ("queue_full", traffic.refused_queue_full),
        ("forbidden", traffic.refused_forbidden),
        ("too_large", traffic.refused_too_large),
    ];
    let refused = refused.map(|(reason, count)| (label("reason", reason), count as f64));
    metrics.counters("refused_requests", "Requests that the gate refused", refused);
}

fn add_budgets(metrics: &mut Metrics, shown: &Shown) {
    let status = &shown.snapshot.status;
    let name = |place: usize, Standing { watts, window_s, .. }: &Standing| {
        let first = shown.budget_names.get(place).cloned();
        label("budget", first.unwrap_or_else(|| format!("{watts}W@{window_s}s")))
    };
    let budgets = || status.budgets.iter().enumerate();
    let by_budget = |value: fn(&Standing) -> Option<f64>| {
        budgets().filter_map(move |(place, budget)| Some((name(place, budget), value(budget)?)))
    };
    let causes = budgets().zip(&status.budget_causes).map(|((place, budget), cause)| {
        ([name(place, budget), label("cause", cause)].concat(), 1.0)
    });
    metrics.gauges("budget_cause", "1 for what settles the budget now", causes);
    metrics.gauges(
        "budget_window_seconds",
        "Its window",
        by_budget(|budget| Some(budget.window_s)),
    );
    metrics.gauges(
        "budget_watts",
        "The budget in force; the label is the budget at the start",
        by_budget(|budget| Some(budget.watts)),
    );
    metrics.gauges(
        "budget_mean_watts",
        "Mean power over its window",
        by_budget(|budget| budget.mean_w),
    );
    metrics.gauges(
        "budget_violation_ratio",
        "Violation share over the last ten busy minutes",
        by_budget(|budget| Some(budget.recent_violation_share)),
    );
    metrics.gauges(
        "budget_holding",
        "1 if it holds",
        by_budget(|budget| Some(budget.holding.into())),
    );
    metrics.counters(
        "budget_excess_joules",
        "Energy above it",
        by_budget(|budget| Some(budget.excess_j)),
    );
}

fn add_meters_and_goals(metrics: &mut Metrics, status: &Status) {
    let each = |value: fn(&MeterStatus) -> Option<f64>| {
        status.other_meters.iter().filter_map(move |meter| {
            let labels = [
                label("scope", meter.scope),
                label("sensor", &meter.sensor),
                label("provenance", meter.provenance),
            ];
            Some((labels.concat(), value(meter)?))
        })
    };
    let help = "Power by a meter beside the main total, which it overlaps";
    metrics.gauges("meter_power_watts", help, each(|it| it.power_w));
    metrics.counters("meter_energy_joules", "Energy by that meter", each(|it| Some(it.energy_j)));
    let goals =
        status.goals.iter().filter_map(|it| Some((label("goal", &it.name), it.met?.into())));
    metrics.gauges("goal_met", "1 if the goal is met; absent until that is known", goals);
}

fn add_devices(metrics: &mut Metrics, devices: &[DeviceStatus]) {
    let each = |value: fn(&DeviceStatus) -> Option<f64>| {
        devices.iter().filter_map(move |status| {
            let device = &status.device;
            let labels = [
                label("device", &device.id),
                label("model", &device.name),
                label("provenance", device.provenance),
            ];
            Some((labels.concat(), value(status)?))
        })
    };
    metrics.gauges(
        "device_up",
        "1 while it gives readings",
        each(|it| Some(it.now.power_w.is_some().into())),
    );
    metrics.gauges(
        "device_power_watts",
        "Its power over about a second",
        each(|it| it.now.power_w),
    );
    metrics.counters("device_energy_joules", "Its energy", each(|it| Some(it.energy_j)));
    metrics.gauges(
        "device_limit_watts",
        "Its own power limit at the start",
        each(|it| it.device.limit_w),
    );
    metrics.gauges(
        "device_temperature_celsius",
        "Its temperature",
        each(|it| it.now.temperature_c),
    );
    metrics.gauges(
        "device_utilization_ratio",
        "Share of the time that it is busy",
        each(|it| it.now.utilization),
    );
    metrics.gauges(
        "device_clock_hertz",
        "Its core clock",
        each(|it| Some(1e6 * it.now.sm_clock_mhz?)),
    );
}
