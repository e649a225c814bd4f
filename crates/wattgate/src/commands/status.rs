//! `wattgate status`: how a run stands, from its admin listener.

use std::fmt;
use std::process::ExitCode;

use anyhow::anyhow;
use serde::Serialize;
use serde_json::Value;
use wattgate_report::format::{self, cell};
use wattgate_report::{Report, Section, Table};

use crate::admin_args::{Declined, RemoteArgs};
use crate::output::Output;

type Column = (&'static str, fn(&Value) -> String);

const POWER: Column = ("Power", |it| power(&it["power_w"]));
const SOURCE: Column = ("Source", |it| text(&it["provenance"]));
const STATE: Column = ("State", |it| text(&it["state"]));
const DEVICE: &[Column] = &[
    ("Device", |it| text(&it["id"])),
    ("Name", |it| text(&it["name"])),
    POWER,
    ("Limit", |it| power(&it["limit_w"])),
    ("Heat", |it| cell(it["temperature_c"].as_f64(), |heat_c| format!("{heat_c:.0} C"))),
    SOURCE,
];
const METER: &[Column] = &[("Scope", |it| text(&it["scope"])), POWER, SOURCE];
const REPLICA: &[Column] = &[
    ("Engine", |it| text(&it["upstream"])),
    ("Health", |it| text(&it["health"])),
    POWER,
    ("Running", |it| text(&it["in_flight"])),
];
const MEMBER: &[Column] = &[
    ("Pool", |it| text(&it["pool"])),
    ("Member", |it| text(&it["name"])),
    STATE,
    ("Grant", |it| power(&it["grant_w"])),
    ("Floor", |it| power(&it["floor_w"])),
];
const EVENT: &[Column] = &[
    ("Event", |it| text(&it["event"])),
    STATE,
    ("Asked", |it| power(&it["asked_w"])),
    ("Delivered", |it| power(&it["delivered_w"])),
    SOURCE,
];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: RemoteArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let status = args.remote.open()?.ask("/status", None)?.map_err(|Declined(why)| anyhow!(why))?;
    args.output.print(&Status(status))?;
    Ok(ExitCode::SUCCESS)
}

/// Kept as JSON, since the run may be of another version.
#[derive(Serialize)]
struct Status(Value);

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let now = &self.0;
        let provenance = text(&now["provenance"]);
        let number = |key: &str| now[key].as_f64().map_or("-".into(), format::number);
        let limit = if now["limit"] == u32::MAX { "none".into() } else { number("limit") };
        let mut report = brief("", now).figure(
            "Power",
            now["power_w"].as_f64().map_or("no reading".into(), format::power),
            format!("{provenance}, by {}", text(&now["sensor"])),
        );
        if items(&now["budgets"]).next().is_some() {
            report = report
                .figure("Running", number("in_flight"), format!("limit {limit}"))
                .figure("Queued", number("queued"), "")
                .figure("Duty", percent(&now["duty"]), "");
        }
        let serving = match items(&now["replicas"]).count() {
            0 | 1 => text(&now["upstream"]),
            replicas => format!("{replicas} replicas"),
        };
        let report = report
            .figure(
                "Tokens a second",
                number("tokens_per_s"),
                format!("{} so far", number("tokens")),
            )
            .figure("Joules per token", number("joules_per_token"), provenance)
            .figure("Up for", duration(&now["uptime_s"]), serving);
        let events = now.get("events").unwrap_or(&now["fleet"]["events"]);
        report
            .section(table("Devices", items(&now["devices"]), DEVICE))
            .section(table("Other meters", items(&now["other_meters"]), METER))
            .section(table("Replicas", items(&now["replicas"]), REPLICA))
            .section(table("Fleet", now.get("fleet").into_iter(), MEMBER))
            .section(table("Demand-response events", items(events), EVENT))
            .section(latency(now))
            .fmt(f)
    }
}

/// The state, the alarms and the budgets, after `opening`.
pub(super) fn brief(opening: &str, now: &Value) -> Report {
    let is_measuring = now["state"] == "holding" && items(&now["budgets"]).next().is_none();
    let state = if is_measuring { "measuring".into() } else { text(&now["state"]) };
    let mut modes = vec![state.replace('_', " ")];
    if now["policy"] == "off" {
        modes.push("nothing is held back".into());
    } else {
        modes.push(if now["shadow"] == true { "in shadow mode" } else { "enforcing" }.into());
    }
    modes.extend(["pinned", "draining"].into_iter().filter(|key| now[key] == true).map(Into::into));
    let alarms =
        items(&now["alarms"]).map(|it| format!("[{}] {}", text(&it["name"]), text(&it["message"])));
    let mut budgets = Table::new([
        "Place",
        "Scope",
        "Budget",
        "Window",
        "Mean now",
        "Source",
        "Recently over",
        "Held",
        "Lowered by",
    ]);
    for (place, budget) in items(&now["budgets"]).enumerate() {
        let cause = text(&now["budget_causes"][place]);
        let meter = items(&now["other_meters"]).find(|it| it["scope"] == budget["scope"]);
        let own_w = &now["own_budgets"][place]["watts"];
        budgets.row([
            place.to_string(),
            if now["granted_place"] == place { "pool".into() } else { text(&budget["scope"]) },
            power(&budget["watts"]),
            duration(&budget["window_s"]),
            power(&budget["mean_w"]),
            text(&meter.unwrap_or(now)["provenance"]),
            percent(&budget["recent_violation_share"]),
            match (budget["holding"] == true, now["state"] == "stale") {
                (false, _) => "NO",
                (true, true) => "unknown",
                (true, false) => "yes",
            }
            .into(),
            match cause.as_str() {
                "set" | "pool" => String::new(),
                _ => format!("{cause}, from {}", power(own_w)),
            },
        ]);
    }
    Report::new(
        "wattgate status",
        format!("{opening} State: {}. {}", modes.join(", "), text(&now["why"])),
    )
    .section(Section::new("Alarms").list(alarms))
    .section(Section::new("Budgets").table(budgets))
}

fn latency(now: &Value) -> Section {
    let classes = &now["recent_latency"];
    let source = if now["sensor"] == "simulated" { "simulated" } else { "measured" };
    let mut table = Table::new(["Class", "First token p95", "p99", "Per token p95", "p99"]);
    let keys = ["first_token_p95_s", "first_token_p99_s", "per_token_p95_s", "per_token_p99_s"];
    for (class, it) in
        classes.as_object().into_iter().flatten().filter(|(_, it)| it["requests"] != 0)
    {
        table.row([class.clone()].into_iter().chain(keys.map(|key| duration(&it[key]))));
    }
    Section::new(format!("Recent latency ({source})")).table(table)
}

fn table<'a>(heading: &str, rows: impl Iterator<Item = &'a Value>, columns: &[Column]) -> Section {
    let mut table = Table::new(columns.iter().map(|(heading, _)| *heading));
    rows.for_each(|row| table.row(columns.iter().map(|(_, cell)| cell(row))));
    Section::new(heading).table(table)
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn power(watts: &Value) -> String {
    cell(watts.as_f64(), format::power)
}

fn duration(seconds: &Value) -> String {
    cell(seconds.as_f64(), format::duration)
}

fn percent(share: &Value) -> String {
    cell(share.as_f64(), format::percent)
}
