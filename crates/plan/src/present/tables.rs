//! The report's tables.

use wattgate_report::format::{cell, change, duration, energy, number, percent, power};
use wattgate_report::{Section, Table};

use super::{ALIGNED, RANDOM, STAGGERED, count, limiter};
use crate::caveats::TWO_PLACEMENTS;
use crate::{Economics, Plan, WindowResult};

/// The JSON output lists every delay.
const MOST_DELAYS_SHOWN: usize = 12;

fn window_name(window: &WindowResult) -> String {
    format!("{}{}", duration(window.window_s), if window.resolved { "" } else { "*" })
}

pub(super) fn capacity(plan: &Plan) -> Section {
    let mut table = Table::new([
        "Arrangement",
        "Safe GPUs",
        "To add",
        "Oversubscription",
        "Limited by",
        "Throughput",
        "All feeds up",
    ]);
    for (name, outcome) in plan.outcomes() {
        let Some(capacity) = &outcome.capacity else { continue };
        table.row([
            name,
            count(capacity.safe_gpus),
            count(capacity.gpus_addable),
            cell(capacity.safe_oversubscription, change),
            limiter(capacity),
            change(capacity.throughput_change),
            cell(capacity.safe_gpus_all_feeds, count),
        ]);
    }
    let section = Section::new(format!("What fits at {} risk", percent(plan.risk)));
    if plan.outcomes().all(|(_, outcome)| outcome.capacity.is_none()) {
        return section;
    }
    section.table(table).note(
        "By predicted peaks, which allow for what the traces have not seen. Throughput is that of the safe GPUs against today's, after what control costs.",
    )
}

pub(super) fn peaks(plan: &Plan) -> Table {
    let windows = plan.arrangements[ALIGNED].outcome.windows.iter();
    let mut table = Table::new(
        ["Arrangement".to_owned()].into_iter().chain(windows.map(|at| duration(at.window_s))),
    );
    for (name, outcome) in plan.outcomes() {
        let share = |at: &WindowResult| {
            format!("{}{}", percent(at.peak_over_nameplate), if at.resolved { "" } else { "*" })
        };
        table.row([name].into_iter().chain(outcome.windows.iter().map(share)));
    }
    table
}

pub(super) fn limits(plan: &Plan) -> Section {
    let mut table = Table::new([
        "Level",
        "Window",
        "Limit",
        "For GPUs",
        "Peak",
        "Of nameplate",
        "90% interval",
        "Predicted",
        "Over",
        "Aligned",
    ]);
    let mut rooms = Vec::new();
    let [aligned, random] = [ALIGNED, RANDOM].map(|index| &plan.arrangements[index].outcome.levels);
    for (level, worst) in random.iter().zip(aligned) {
        for (window, worst) in level.windows.iter().zip(&worst.windows) {
            table.row([
                level.name.clone(),
                window_name(window),
                cell(window.limit_w.filter(|_| window.own_limit), power),
                cell(window.gpu_limit_w.filter(|_| window.own_limit), power),
                power(window.peak_w),
                percent(window.peak_over_nameplate),
                cell(window.tail, |tail| format!("{}-{}", power(tail.low_w), power(tail.high_w))),
                cell(window.tail, |tail| power(tail.predicted_w)),
                cell(window.violation_share, percent),
                cell(worst.violation_share, percent),
            ]);
        }
        rooms.extend(level.room_gpus.map(|gpus| format!("{} {}", level.name, number(gpus as f64))));
    }
    let section = Section::new("Each level's highest unit, at random and without control").table(table).note(
        "Over is the violation share, and Aligned is that share when all jobs peak together, which can be less: their troughs then fall together too. A window without a limit is held against the level's lowest. --json has this table for every arrangement.",
    );
    match rooms.len() {
        0 | 1 => section,
        _ => section
            .note(format!("GPUs that each level's own limits would let in: {}.", rooms.join("; "))),
    }
}

pub(super) fn density(plan: &Plan) -> Section {
    let mut table = Table::new([
        "GPUs",
        "Growth",
        "Over if unenforced",
        "Cost of enforcing",
        "Throughput",
        "Cost if aligned",
    ]);
    let [aligned, random] =
        [ALIGNED, RANDOM].map(|index| &plan.arrangements[index].outcome.density);
    for (row, worst) in random.iter().zip(aligned) {
        table.row([
            count(row.gpus),
            change(row.growth),
            percent(row.violation_share),
            percent(row.enforcement_cost),
            change(row.throughput_change),
            percent(worst.enforcement_cost),
        ]);
    }
    let section = Section::new("What enforcing the limits would cost").table(table).note(
        "The share of the throughput lost if jobs at random were paced whenever a limit would be passed. These are means over the replays, with no allowance for error.",
    );
    if plan.assumptions.iter().any(|assumption| assumption == TWO_PLACEMENTS) {
        section.note(TWO_PLACEMENTS)
    } else {
        section
    }
}

pub(super) fn jobs(plan: &Plan) -> Section {
    let mut table = Table::new([
        "Job", "Copies", "GPUs", "Trace", "Mean", "Rhythm", "Control", "Budget", "Cost",
    ]);
    for job in &plan.jobs {
        table.row([
            job.name.clone(),
            count(job.copies.into()),
            count(job.gpus),
            format!("{}, {}", duration(job.duration_s), job.provenance),
            power(job.mean_w),
            cell(job.period_s, duration),
            cell(job.control, str::to_owned),
            cell(job.budget_w, power),
            cell(job.control_cost, percent),
        ]);
    }
    let offsets = plan.arrangements[STAGGERED].outcome.offsets.iter().zip(&plan.jobs);
    let delays = offsets.filter(|_| plan.jobs.len() > 1 || plan.jobs[0].copies > 1).map(|(offsets, job)| {
        if job.period_s.is_none() {
            return format!(
                "{} keeps no steady rhythm, so its delays (in --json) fit only this recording, and earn no capacity.",
                job.name
            );
        }
        let shown: Vec<String> =
            offsets.delays_s.iter().take(MOST_DELAYS_SHOWN).map(f64::to_string).collect();
        let more = if offsets.delays_s.len() > shown.len() {
            " and so on; --json has them all"
        } else {
            ""
        };
        format!(
            "To stagger {}, start its copies this many seconds late: {}{more}.",
            offsets.job,
            shown.join(", ")
        )
    });
    Section::new("Jobs, by the copy").table(table).list(delays)
}

pub(super) fn economics(economics: &Economics) -> Section {
    let currency =
        economics.prices.currency.as_ref().map_or(String::new(), |name| format!(" {name}"));
    let money =
        |amount: Option<f64>| cell(amount, |amount| format!("{}{currency}", number(amount)));
    let names = economics.cases.iter().map(|case| case.name.replace('_', " "));
    let mut table = Table::new(["Figure".to_owned()].into_iter().chain(names));
    let mut row = |name: &str, of: &dyn Fn(&crate::Case) -> String| {
        let cells: Vec<String> = economics.cases.iter().map(of).collect();
        if cells.iter().any(|cell| !cell.is_empty()) {
            table.row([name.to_owned()].into_iter().chain(cells));
        }
    };
    row("GPUs", &|case| count(case.gpus));
    row("Throughput", &|case| change(case.throughput_change));
    row("Energy a year", &|case| energy(case.energy_j));
    row("Energy for the same work", &|case| change(case.energy_per_work_change));
    row("Energy cost a year", &|case| money(case.energy_cost));
    row("CO2 a year", &|case| cell(case.co2_kg, |kg| format!("{} t", number(kg / 1e3))));
    row("Billed demand", &|case| power(case.demand_w));
    row("Demand charges a year", &|case| money(case.demand_cost));
    row("Build-out avoided", &|case| cell(case.avoided_build_out_w, power));
    row("Its cost, once", &|case| money(case.avoided_build_out_cost));
    let unpriced = economics.prices == crate::Prices::default();
    Section::new("Economics and carbon").table(table).note(format!(
        "Oversubscription frees capacity; it does not itself save energy. More GPUs use more, and only a fixed load is spread thinner.{}",
        if unpriced { " --price, --carbon, --demand-charge and --build-cost add money and CO2." } else { "" }
    ))
}

pub(super) fn sensitivity(economics: &Economics) -> Section {
    let mut table = Table::new(["If this is off", "By", "Then this", "If lower", "If higher"]);
    for row in &economics.sensitivity {
        let figure = match row.figure {
            "gpus" => "safe GPUs",
            "co2_kg" => "kg of CO2 a year",
            "energy_cost" => "energy cost a year",
            "demand_cost" => "demand charges a year",
            _ => "cost of the build-out avoided",
        };
        table.row([
            row.input.to_owned(),
            percent(row.change),
            figure.to_owned(),
            number(row.lower),
            number(row.higher),
        ]);
    }
    Section::new("Sensitivity").table(table)
}
