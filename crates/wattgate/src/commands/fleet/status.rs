//! A pool's tree, as text.

use std::fmt;

use serde::Serialize;
use wattgate_control::Budget;
use wattgate_control::units::format_duration;
use wattgate_fleet::PoolStatus;
use wattgate_pool::{MemberLine, MemberState, UnitLine};
use wattgate_report::format::{cell, power};
use wattgate_report::{Report, Section, Table};

#[derive(Serialize)]
#[serde(transparent)]
pub struct Shown(pub PoolStatus);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = &self.0;
        let mut report = Report::new(format!("Pool {}", status.pool), finding(status));
        let tree = Section::new("Tree").table(tree(status));
        report = report.section(notes(status).into_iter().fold(tree, Section::note));
        if !status.events.is_empty() {
            let events = status.events.iter().map(ToString::to_string);
            report = report.section(Section::new("Demand-response events").list(events));
        }
        report.fmt(f)
    }
}

fn finding(status: &PoolStatus) -> String {
    let (budget, members) =
        (Budget { watts: status.budget_w, window_s: status.window_s }, &status.overview.members);
    let lowered = status
        .cause
        .as_ref()
        .map(|cause| format!(", lowered to {} by the {cause}", power(status.in_force_w)));
    let silent = members.iter().filter(|member| member.state == MemberState::Silent).count();
    let who = match (members.len(), silent) {
        (0, _) => "No member has joined; give `wattgate gate` the same address as --fleet.".into(),
        (count, 0) => format!("Members: {count}."),
        (count, _) => format!("Members: {count}, of which silent: {silent}."),
    };
    format!("The budget is {budget}{}. {who}", lowered.unwrap_or_default())
}

fn tree(status: &PoolStatus) -> Table {
    let mut table = Table::new([
        "Unit or member",
        "Budget",
        "Grant",
        "Counted",
        "Draw",
        "Reserved",
        "Priority",
        "State",
    ]);
    for unit in &status.overview.units {
        let depth = unit.path.matches('/').count();
        table.row(unit_row(unit, depth));
        let members = status.overview.members.iter().filter(|member| member.unit == unit.path);
        members.for_each(|member| table.row(member_row(member, depth + 1, status)));
    }
    table
}

fn indented(name: &str, depth: usize) -> String {
    format!("{}{name}", "· ".repeat(depth))
}

fn unit_row(unit: &UnitLine, depth: usize) -> [String; 8] {
    [
        indented(unit.path.rsplit('/').next().unwrap_or_default(), depth),
        cell(unit.budget_w, power),
        power(unit.granted_w),
        power(unit.held_w),
        cell(unit.draw_w, power),
        power(unit.reserved_w),
        String::new(),
        unit.unseen_w.map(|watts| format!("meter: {} more", power(watts))).unwrap_or_default(),
    ]
}

fn member_row(member: &MemberLine, depth: usize, status: &PoolStatus) -> [String; 8] {
    let role = if status.steward.as_ref() == Some(&member.name) { ", steward" } else { "" };
    [
        indented(&member.name, depth),
        String::new(),
        power(member.grant_w),
        power(member.held_w),
        cell(member.draw_w, power),
        power(member.reserve_w),
        member.priority.to_string(),
        format!("{}{role}", member.state.name()),
    ]
}

fn notes(status: &PoolStatus) -> Vec<String> {
    let (members, spec) = (&status.overview.members, &status.settings.spec);
    let mut kinds: Vec<&str> =
        members.iter().filter_map(|it| it.draw_w.and(it.provenance.as_deref())).collect();
    kinds.sort_unstable();
    kinds.dedup();
    let is_net = spec.pue > 1.0 || spec.levels.iter().any(|level| level.other_w > 0.0);
    let ramp = spec.ramp_w_per_s.map_or("none".into(), |rate| format!("{}/s", power(rate)));
    let stagger = if spec.stagger_s > 0.0 { format_duration(spec.stagger_s) } else { "off".into() };
    let schedule = if status.settings.has_schedule() { "yes" } else { "none" };
    let notes = [
        (!kinds.is_empty()).then(|| {
            format!(
                "Draw is {} by the members' own sensors, as each last reported it.",
                kinds.join(" or ")
            )
        }),
        is_net.then(|| {
            "A unit's budget is what its limit leaves for members, after other load and PUE.".into()
        }),
        members.iter().any(|it| it.state == MemberState::Silent).then(|| {
            "A silent member counts whole until its lease and drain time have passed, and then at its reserve until it is back, or until `wattgate fleet remove`.".into()
        }),
        status.problem.as_ref().map(|problem| format!("Problem: {problem}.")),
        Some(format!(
            "Lease: {}. Ramp: {ramp}. Stagger: {stagger}. Schedule: {schedule}.",
            format_duration(spec.lease_s)
        )),
    ];
    let refusals = members
        .iter()
        .filter_map(|it| Some(format!("Refused to {}: {}.", it.name, it.refusal.as_ref()?)));
    let over = status.overview.units.iter().filter_map(|unit| {
        let over_w = unit.draw_w? - unit.budget_w?;
        let window = format_duration(spec.window_s);
        (over_w > 0.0)
            .then(|| format!("By the last readings, {} draws {} more than its budget, which limits only the mean over {window}.", unit.path, power(over_w)))
    });
    over.chain(refusals).chain(notes.into_iter().flatten()).collect()
}
