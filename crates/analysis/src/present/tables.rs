//! The sections of an analysis that are tables.

use wattgate_report::format::{cell, duration, energy, number, percent, power};
use wattgate_report::{Chart, Section, Table};

use crate::finding::budget_name;
use crate::phases::ROLLOUT;
use crate::windows::ALL_CHECKED;
use crate::{Analysis, DeviceStats};

const MOST_EVENTS: usize = 30;

fn ratio(value: f64) -> String {
    format!("{value:.2}")
}

/// Empty where it is about all of the time.
fn checked(share: Option<f64>) -> String {
    cell(share.filter(|share| *share < ALL_CHECKED), percent)
}

pub(super) fn budgets(analysis: &Analysis) -> Section {
    let headings =
        ["Budget", "Verdict", "Checked", "Peak", "Violations", "Excess", "Longest episode"];
    let mut table = Table::new(headings);
    for (meter, stats) in analysis.all_budgets() {
        let verdict = match stats.holding {
            Some(true) if stats.resolved && stats.checked_share >= Some(ALL_CHECKED) => "held",
            Some(true) => "held, as far as seen",
            Some(false) => "not held",
            None if stats.checked_share.is_some() => "not confirmed",
            None => "not checked",
        };
        table.row([
            budget_name(meter, stats),
            verdict.to_owned(),
            checked(stats.checked_share),
            cell(stats.peak_w, power),
            cell(stats.violation_share, percent),
            cell(stats.excess_j, energy),
            cell(stats.longest_episode_s, duration),
        ]);
    }
    Section::new("Budgets").table(table)
}

pub(super) fn events(analysis: &Analysis) -> Section {
    let section = Section::new("Events: asked against delivered");
    let older = analysis.events.len().saturating_sub(MOST_EVENTS);
    let headings = ["Event", "Start (UTC)", "Lasted", "Before", "Asked", "Delivered", "Above it"];
    let (mut table, mut stories) = (Table::new(headings), Vec::new());
    for event in &analysis.events[older..] {
        table.row([
            event.event.clone(),
            event.start.strftime("%F %T").to_string(),
            duration(event.late_s + event.followed_s),
            cell(event.before_w, power),
            power(event.asked_w),
            cell(event.delivered_w, power),
            cell(event.over_share, percent),
        ]);
        stories.push(format!("{}: {}.", event.event, event.story()));
    }
    let Some(kind) = analysis.events.iter().filter_map(|event| event.provenance).max() else {
        return section.table(table).list(stories);
    };
    let more =
        if older > 0 { format!(" --json lists {older} earlier events.") } else { String::new() };
    let note = format!("Asked is the mean limit, and delivered the mean {kind} power.{more}");
    section.table(table).note(note).list(stories)
}

pub(super) fn windows(analysis: &Analysis, chart: Option<Chart>) -> Section {
    let section = Section::new("Highest mean power by window");
    let Some(chart) = chart else { return section };
    let nameplate_w = analysis.headroom.as_ref().map(|headroom| headroom.nameplate_w);
    let mut table = Table::new([
        "Window",
        "Checked",
        "Peak",
        "Peak/mean",
        "Nameplate",
        "Violations",
        "Excess",
        "Longest",
        "Matters to",
    ]);
    for window in &analysis.windows {
        let mark = if window.resolved { "" } else { " *" };
        table.row([
            duration(window.window_s) + mark,
            checked(window.checked_share),
            cell(window.peak_w, power),
            cell(window.peak_to_average, ratio),
            cell(window.peak_w.zip(nameplate_w), |(peak_w, rated_w)| percent(peak_w / rated_w)),
            cell(window.violation_share, percent),
            cell(window.excess_j, energy),
            cell(window.longest_episode_s, duration),
            window.matters_to.to_owned(),
        ]);
    }
    let any = |test: fn(&crate::WindowStats) -> bool| analysis.windows.iter().any(test);
    let notes = [
        any(|window| !window.resolved).then(|| {
            let resolution = cell(analysis.resolution_s, duration);
            format!("* Finer than the {resolution} that the readings resolve: the true peak may be higher.")
        }),
        any(|window| window.checked_share.is_some_and(|share| share < ALL_CHECKED)).then(|| {
            "Checked is the share of the time that gaps left whole windows for.".to_owned()
        }),
        any(|window| window.peak_w.is_none())
            .then(|| "A window with no figures is longer than the unbroken readings.".to_owned()),
        Some(analysis.budgets.first().map_or(
            "With --budget, each window also shows its violations.".to_owned(),
            |budget| match budget.changes[..] {
                [] => format!("Violations are time above {}.", power(budget.watts)),
                _ => "Violations are time above the first budget, as it stood then.".to_owned(),
            },
        )),
    ];
    section
        .chart(chart)
        .table(table)
        .note(notes.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

/// Of use only while no budget has been chosen.
pub(super) fn tighter_budgets(analysis: &Analysis) -> Section {
    let mut table = Table::new(["Limit", "Time above it", "Energy to defer", "Effect"]);
    let suggested = analysis.suggested_budget.iter().filter(|_| analysis.budgets.is_empty());
    for tighter in suggested.flat_map(|suggested| &suggested.tighter) {
        let shares = [tighter.time_above_share, tighter.energy_above_share].map(percent);
        let effect = tighter.slows_the_job.then(|| "under the busy mean: slows the job".to_owned());
        table.row([power(tighter.watts)].into_iter().chain(shares).chain(effect));
    }
    Section::new("What a tighter budget would hold back").table(table)
}

pub(super) fn phases(analysis: &Analysis) -> Section {
    let inferred = analysis.phases.iter().any(|phase| phase.inferred);
    let section = Section::new(if inferred { "Phases (inferred from power)" } else { "Phases" });
    if inferred && analysis.phases.len() == 1 {
        return section;
    }
    let mut table = Table::new([
        "Phase",
        "Time",
        "Of time",
        "Energy",
        "Of energy",
        "Mean",
        "Peak",
        "Stretches",
    ]);
    for phase in &analysis.phases {
        table.row([
            phase.name.clone(),
            duration(phase.duration_s),
            percent(phase.time_share),
            energy(phase.energy_j),
            percent(phase.energy_share),
            power(phase.mean_w),
            power(phase.peak_w),
            number(phase.stretches as f64),
        ]);
    }
    let section = section.table(table);
    if inferred && analysis.phases.iter().any(|phase| phase.name == ROLLOUT) {
        return section.note(
            "The lower busy level is called rollout and the higher update, as in RL training. In another job they are just two levels of load.",
        );
    }
    section
}

pub(super) fn cost(analysis: &Analysis) -> Section {
    let section = Section::new("Cost and carbon (estimated)");
    let Some(cost) = &analysis.cost else { return section };
    let currency = cell(cost.currency.as_ref(), |name| format!(" {name}"));
    let money = |amount: f64| {
        let in_cents = (1.0..1000.0).contains(&amount.abs());
        let digits = if in_cents { format!("{amount:.2}") } else { number(amount) };
        digits + &currency
    };
    let mut table = Table::new(["Item", "Amount"]);
    for (item, amount) in [
        ("Energy at the facility", Some(energy(cost.facility_energy_j))),
        ("Energy cost", cost.energy_cost.map(money)),
        ("Demand charge for a month", cost.demand_cost_per_month.map(money)),
        ("Demand charge for this time", cost.demand_cost.map(money)),
        ("Total cost", cost.demand_cost.and(cost.total_cost).map(money)),
        ("Cost per million tokens", cost.cost_per_million_tokens.map(money)),
        ("CO2", cost.co2_kg.map(|kg| format!("{} kg", number(kg)))),
    ] {
        if let Some(amount) = amount {
            table.row([item.to_owned(), amount]);
        }
    }
    section.table(table).list(&cost.assumptions)
}

pub(super) fn devices(analysis: &Analysis) -> Section {
    let mut table = Table::new([
        "Device",
        "Samples",
        "Mean",
        "p95",
        "Peak",
        "Energy",
        "Nameplate",
        "At limit",
        "Throttled",
        "Hottest",
    ]);
    let throttled = |device: &DeviceStats| {
        let shares = device.throttling?;
        Some(shares.power_cap_share.max(shares.thermal_share).max(shares.hardware_share))
    };
    for device in &analysis.devices {
        table.row([
            device.id.clone() + if device.in_total { "" } else { " (not in total)" },
            number(device.samples as f64),
            power(device.average_w()),
            cell(device.percentiles, |levels| power(levels.p95_w)),
            power(device.max_w),
            cell(device.energy_j, energy),
            cell(device.nameplate_w, power),
            cell(device.at_limit_share, percent),
            cell(throttled(device), percent),
            cell(device.max_temperature_c, |degrees| format!("{degrees:.0} °C")),
        ]);
    }
    let mut models: Vec<&str> =
        analysis.devices.iter().filter_map(|d| d.model.as_deref()).collect();
    models.sort_unstable();
    models.dedup();
    let models = if models.is_empty() { String::new() } else { format!(": {}", models.join(", ")) };
    Section::new(format!("Devices{models}")).table(table)
}

pub(super) fn other_meters(analysis: &Analysis) -> Section {
    let section = Section::new("Other meters");
    if analysis.other_meters.is_empty() {
        return section;
    }
    let mut table = Table::new(["Meter", "Mean", "Peak", "Resolution", "Energy", "Power is"]);
    let total = analysis.scope.map_or("the total".into(), |scope| format!("{scope} (the total)"));
    let others = analysis.other_meters.iter().map(|meter| (meter.name.clone(), &meter.analysis));
    for (name, meter) in [(total, analysis)].into_iter().chain(others) {
        table.row([
            name,
            cell(meter.mean_w, power),
            cell(meter.peak_w, power),
            cell(meter.resolution_s, duration),
            cell(meter.energy_j, energy),
            meter.provenance.to_string(),
        ]);
    }
    section.table(table).note("These overlap, so they are never added. All else is of the total.")
}
