//! The charts of an analysis.

use wattgate_report::format::{duration, power};
use wattgate_report::{Axis, Chart, Line, Section};

use super::changes::MOST_CHANGES;
use crate::slots::{Slot, Slots};
use crate::{Analysis, BudgetStats, EventReport, EventState};

const MOST_POINTS: usize = 12_000;
/// More phases than this cannot be told apart on a page.
const MOST_BANDS: usize = 4000;
const MOST_BAND_NAMES: usize = 8;
const CURVE_POINTS: u32 = 200;
const BUDGET_LINES: usize = 3;
const STEP_EDGE_S: f64 = 0.001;

pub(super) fn trace(analysis: &Analysis) -> Section {
    let section = Section::new("Power over time");
    if analysis.covered_s <= 0.0 {
        return section;
    }
    let overview = &analysis.shape.overview;
    let step_s = overview.slots.len().div_ceil(MOST_POINTS) as f64 * overview.step_s();
    let mut chart = power_chart("total power", overview);
    if let Some(budget) = analysis.budgets.first().filter(|b| b.window_s >= 3.0 * step_s) {
        let label = format!("mean over {}", duration(budget.window_s));
        chart = chart.line(trailing(&label, overview, budget.window_s, MOST_POINTS));
    }
    let (stretches, phases) = (&analysis.shape.stretches, &analysis.phases);
    let events = event_times(analysis);
    if !events.is_empty() && events.len() <= MOST_BANDS {
        chart = events.iter().fold(chart, |chart, (from, to)| chart.band("event", *from, *to));
    } else if stretches.len() <= MOST_BANDS && (2..=MOST_BAND_NAMES).contains(&phases.len()) {
        let label = if phases[0].inferred { " (inferred)" } else { "" };
        for stretch in stretches {
            chart = chart.band(&format!("{}{label}", stretch.name), stretch.start_s, stretch.end_s);
        }
    }
    // A budget's own line shows where it moved.
    let changes = analysis.run.iter().flat_map(|run| &run.changes);
    let changes: Vec<_> = changes.filter(|change| !change.name.starts_with("budget")).collect();
    for change in changes.iter().filter(|_| changes.len() <= MOST_CHANGES) {
        let name = if change.shadow() == Some(false) { "enforcing" } else { &change.name };
        chart = chart.mark(name, change.t_s);
    }
    let others = analysis.other_meters.iter().filter(|meter| meter.analysis.covered_s > 0.0);
    let chart = with_moving_budgets(chart, analysis);
    others.fold(section.chart(with_levels(chart, analysis)), |section, meter| {
        let chart = power_chart(&format!("{} meter", meter.name), &meter.analysis.shape.overview);
        section.chart(with_budgets(with_moving_budgets(chart, &meter.analysis), &meter.analysis))
    })
}

fn power_chart(label: &str, overview: &Slots) -> Chart {
    let size = overview.slots.len().div_ceil(MOST_POINTS);
    let points: Vec<_> = overview.grouped(size).collect();
    let line = Line::new(label, points.iter().map(|(a, b, slot)| (0.5 * (a + b), slot.mean_w())))
        .spread(points.iter().map(|(.., slot)| slot.mean_w().map(|_| (slot.min_w, slot.max_w))));
    Chart::new(Axis::Seconds, "W").line(line).caption(format!(
        "Each point is the mean over {}; the shading reaches from the lowest to the highest power in it.",
        duration(size as f64 * overview.step_s())
    ))
}

/// The part of each event that lies within the trace.
fn event_times(analysis: &Analysis) -> Vec<(f64, f64)> {
    let edges_s = &analysis.shape.overview.edges_s;
    let time = |event: &EventReport| {
        let start_s = event.start.duration_since(analysis.started_at?).as_secs_f64() + event.late_s;
        let end_s =
            event.end.filter(|_| event.state != EventState::Running).map_or(f64::MAX, |end| {
                start_s - event.late_s + end.duration_since(event.start).as_secs_f64()
            });
        Some((start_s.max(*edges_s.first()?), end_s.min(*edges_s.last()?))).filter(|(a, b)| a < b)
    };
    analysis.events.iter().filter_map(time).collect()
}

fn with_moving_budgets(chart: Chart, analysis: &Analysis) -> Chart {
    let [start_s, .., end_s] = analysis.shape.overview.edges_s[..] else { return chart };
    let moving = analysis.budgets.iter().take(BUDGET_LINES).filter(|one| !one.changes.is_empty());
    moving.fold(chart, |chart, budget| chart.line(moving_budget(budget, start_s, end_s)))
}

fn moving_budget(budget: &BudgetStats, start_s: f64, end_s: f64) -> Line {
    let (mut points, mut watts) = (Vec::new(), Some(budget.watts));
    let mut since_s = start_s;
    for &(t_s, next_w) in budget.changes.iter().filter(|(t_s, _)| *t_s < end_s) {
        if t_s > since_s + 2.0 * STEP_EDGE_S {
            points.extend([(since_s, watts), (t_s - STEP_EDGE_S, watts)]);
            since_s = t_s;
        }
        watts = Some(next_w).filter(|watts| watts.is_finite());
    }
    points.extend([(since_s, watts), (end_s, watts)]);
    Line::new(&format!("budget over {}", duration(budget.window_s)), points)
}

/// The trailing mean over about `window_s`, thinned to the highest of each run of points.
pub(super) fn trailing(label: &str, overview: &Slots, window_s: f64, most_points: usize) -> Line {
    let width = ((window_s / overview.step_s()).round() as usize).max(1);
    let (mut energy_j, mut covered_s) = (0.0, 0.0);
    let means = overview.slots.iter().enumerate().map(|(index, slot)| {
        let left = index.checked_sub(width).map_or(Slot::EMPTY, |first| overview.slots[first]);
        energy_j += slot.energy_j - left.energy_j;
        covered_s += slot.covered_s - left.covered_s;
        let is_whole = covered_s > 0.999 * width as f64 * overview.step_s();
        (overview.edges_s[index + 1], is_whole.then(|| energy_j / covered_s))
    });
    let means: Vec<_> = means.collect();
    let highest = means
        .chunks(means.len().div_ceil(most_points).max(1))
        .map(|run| (run[run.len() - 1].0, run.iter().filter_map(|point| point.1).reduce(f64::max)));
    Line::new(label, highest)
}

pub(super) fn load_duration(analysis: &Analysis) -> Section {
    let section = Section::new("Load-duration curve");
    if analysis.covered_s <= 0.0 {
        return section;
    }
    let chart = load_duration_chart().line(load_duration_line("total power", analysis));
    section.chart(with_levels(chart, analysis))
}

pub(super) fn load_duration_chart() -> Chart {
    Chart::new(Axis::Titled("Share of the time (%)".to_owned()), "W")
        .caption("For each share of the time, the power that the load was at or above.")
}

pub(super) fn load_duration_line(label: &str, analysis: &Analysis) -> Line {
    let points = (0..=CURVE_POINTS).map(|step| {
        let share = f64::from(step) / f64::from(CURVE_POINTS);
        let level_w = analysis.shape.levels.quantile(1.0 - share);
        (100.0 * share, if step == 0 { level_w.and(analysis.peak_w) } else { level_w })
    });
    Line::new(label, points)
}

pub(super) fn windows(analysis: &Analysis) -> Option<Chart> {
    analysis.windows.iter().find_map(|window| window.peak_w)?;
    let labels = (analysis.windows.iter())
        .map(|window| duration(window.window_s) + if window.resolved { "" } else { " *" });
    let peaks = analysis.windows.iter().zip(0..).map(|(one, x)| (f64::from(x), one.peak_w));
    let chart = Chart::new(Axis::Categories(labels.collect()), "W")
        .line(Line::new("highest mean", peaks))
        .caption("Equipment that responds slowly sees a lower peak.");
    Some(with_levels(chart, analysis))
}

pub(super) fn with_budgets(chart: Chart, analysis: &Analysis) -> Chart {
    let budgets = analysis.budgets.iter().take(BUDGET_LINES).filter(|one| one.changes.is_empty());
    budgets.fold(chart, |chart, one| chart.level(format!("budget {}", one.budget()), one.watts))
}

fn with_levels(chart: Chart, analysis: &Analysis) -> Chart {
    let mut chart = with_budgets(chart, analysis);
    if let Some(suggested) =
        analysis.suggested_budget.as_ref().filter(|_| analysis.budgets.is_empty())
    {
        chart =
            chart.level(format!("suggested budget {}", power(suggested.watts)), suggested.watts);
    }
    // A nameplate far above the load would squash the trace.
    if let Some(headroom) = analysis.headroom.as_ref().filter(|room| room.peak_share > 0.25) {
        let label = format!("nameplate {}", power(headroom.nameplate_w));
        chart = chart.level(label, headroom.nameplate_w);
    }
    chart
}
