//! The window table, and how each budget fared.

use serde::Serialize;
use wattgate_control::Budget;

use crate::Moves;
use crate::phases::{Stretch, is_idle};
use crate::rolling::Watch;
use crate::slots::Slots;

/// The table's windows, and the equipment that responds on each timescale.
pub(crate) const WINDOWS: [(f64, &str); 7] = [
    (0.5, "power supply"),
    (1.0, "power supply, firmware cap"),
    (10.0, "UPS overload, generator"),
    (30.0, "breaker"),
    (60.0, "breaker, UPS rating"),
    (300.0, "breaker, cooling"),
    (BILLING_WINDOW_S, "billing (demand charge)"),
];
pub(crate) const BILLING_WINDOW_S: f64 = 900.0;
/// A budget must hold over every stretch of this much busy time.
const BUSY_SPAN_S: f64 = 600.0;
/// A log asked for every second comes a little slower, and still resolves a second.
const INTERVAL_SLACK: f64 = 1.05;
/// With less of the time checked than this, seeing no violation proves nothing.
const LEAST_CHECKED: f64 = 0.5;
/// With less than this, every figure that rests on it says so.
pub(crate) const ALL_CHECKED: f64 = 0.98;

/// How long and how fine a log is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reach {
    pub duration_s: f64,
    pub resolution_s: f64,
}

impl Reach {
    fn resolves(self, watch: &Watch) -> bool {
        self.resolution_s <= watch.window_s * INTERVAL_SLACK
    }

    /// Devices are read in turn, so up to an interval is lost at either end without any gap.
    fn checked_share(self, watch: &Watch) -> Option<f64> {
        let possible_s = self.duration_s - watch.window_s - 2.0 * self.resolution_s;
        (watch.watched_s > 0.0).then(|| watch.watched_s / possible_s.max(watch.watched_s))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct WindowStats {
    pub window_s: f64,
    pub matters_to: &'static str,
    /// False when the log is too coarse for this window: its true peak may be higher.
    pub resolved: bool,
    /// The time for which there was a whole window.
    pub checked_s: f64,
    /// That time, as a share of what a log without gaps would have had.
    pub checked_share: Option<f64>,
    /// `None` when the log holds no whole window.
    pub peak_w: Option<f64>,
    /// When the window with the peak ended.
    pub peak_at_s: Option<f64>,
    pub peak_to_average: Option<f64>,
    /// The first budget's watts, which the figures below are taken against.
    pub budget_w: Option<f64>,
    pub violation_share: Option<f64>,
    pub excess_j: Option<f64>,
    pub longest_episode_s: Option<f64>,
}

/// Every figure is `None` when the log holds no whole window.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct BudgetStats {
    pub watts: f64,
    pub window_s: f64,
    pub resolved: bool,
    /// The time for which there was a whole window.
    pub checked_s: f64,
    /// That time, as a share of what a log without gaps would have had.
    pub checked_share: Option<f64>,
    pub peak_w: Option<f64>,
    /// The highest mean over the budget then in force, less one.
    pub overshoot: Option<f64>,
    /// When it was set to other watts during a run, and to what: infinite, or null in JSON, while
    /// it was not in force. `watts` is where it began. Thinned, if there were over 2,000.
    pub changes: Vec<(f64, f64)>,
    pub change_count: usize,
    pub violation_share: Option<f64>,
    /// Over the worst ten minutes of busy time, or all of it when there is less.
    pub worst_violation_share: Option<f64>,
    pub excess_j: Option<f64>,
    pub episodes: u64,
    pub longest_episode_s: Option<f64>,
    pub max_violations: f64,
    /// Also `None` when no rule was seen broken, but under half of the time could be checked.
    pub holding: Option<bool>,
}

impl WindowStats {
    pub(crate) fn of(
        watch: &Watch,
        matters_to: &'static str,
        reach: Reach,
        mean_w: Option<f64>,
        budget_w: Option<f64>,
    ) -> Self {
        let peak_w = watch.peak_w();
        let judged = budget_w.is_some() && watch.judged_s() > 0.0;
        Self {
            window_s: watch.window_s,
            matters_to,
            resolved: reach.resolves(watch),
            checked_s: watch.watched_s,
            checked_share: reach.checked_share(watch),
            peak_w,
            peak_at_s: peak_w.map(|_| watch.peak_at_s),
            peak_to_average: peak_to_average(peak_w, mean_w),
            budget_w,
            violation_share: judged.then(|| violation_share(watch)),
            excess_j: judged.then_some(watch.excess_j),
            longest_episode_s: judged.then_some(watch.longest_episode_s),
        }
    }
}

impl BudgetStats {
    pub fn budget(&self) -> Budget {
        Budget { watts: self.watts, window_s: self.window_s }
    }

    pub(crate) fn of(
        budget: Budget,
        moves: &Moves,
        watch: &Watch,
        reach: Reach,
        max_violations: f64,
        busy_s: &[f64],
    ) -> Self {
        let judged = watch.judged_s() > 0.0;
        let share = judged.then(|| violation_share(watch));
        let worst = watch.when_above.as_ref().map_or(0.0, |above| worst_share(above, busy_s));
        let worst = share.map(|share| share.max(worst));
        let overshoot = watch.worst_ratio().map(|ratio| ratio - 1.0);
        let kept_the_rules = worst.zip(watch.worst_ratio()).map(|(worst, ratio)| {
            worst <= max_violations
                && watch.longest_episode_s <= budget.longest_episode_s()
                && ratio <= 1.0 + Budget::WORST_OVERSHOOT
        });
        let is_proof = reach.checked_share(watch).is_some_and(|share| share >= LEAST_CHECKED);
        Self {
            watts: budget.watts,
            window_s: budget.window_s,
            resolved: reach.resolves(watch),
            checked_s: watch.watched_s,
            checked_share: reach.checked_share(watch),
            peak_w: watch.peak_w(),
            overshoot,
            changes: moves.thinned(),
            change_count: moves.count(),
            violation_share: share,
            worst_violation_share: worst,
            excess_j: judged.then_some(watch.excess_j),
            episodes: watch.episodes,
            longest_episode_s: judged.then_some(watch.longest_episode_s),
            max_violations,
            holding: kept_the_rules.filter(|kept| !kept || is_proof),
        }
    }
}

pub(crate) fn peak_to_average(peak_w: Option<f64>, mean_w: Option<f64>) -> Option<f64> {
    Some(peak_w? / mean_w.filter(|watts| *watts > 0.0)?)
}

/// The time in each slot of the overview that had readings and was not idle.
pub(crate) fn busy_seconds(overview: &Slots, stretches: &[Stretch]) -> Vec<f64> {
    let idle = stretches.iter().filter(|stretch| is_idle(&stretch.name));
    let mut idle = idle.peekable();
    let busy = overview.grouped(1).map(|(start_s, end_s, slot)| {
        let middle_s = 0.5 * (start_s + end_s);
        while idle.next_if(|stretch| stretch.end_s <= middle_s).is_some() {}
        let in_idle = idle.peek().is_some_and(|stretch| stretch.start_s <= middle_s);
        if in_idle { 0.0 } else { slot.covered_s }
    });
    busy.collect()
}

fn violation_share(watch: &Watch) -> f64 {
    (watch.above_s / watch.judged_s()).min(1.0)
}

fn worst_share(above: &Slots, busy_s: &[f64]) -> f64 {
    // Time above the budget is busy, whatever its phase.
    let slots: Vec<_> = (above.slots.iter().zip(busy_s))
        .map(|(slot, busy_s)| (slot.covered_s, busy_s.max(slot.covered_s)))
        .collect();
    let (mut above_s, mut span_s, mut first, mut worst) = (0.0, 0.0, 0, 0.0_f64);
    for (entering_above_s, entering_s) in &slots {
        (above_s, span_s) = (above_s + entering_above_s, span_s + entering_s);
        while span_s - slots[first].1 >= BUSY_SPAN_S {
            (above_s, span_s) = (above_s - slots[first].0, span_s - slots[first].1);
            first += 1;
        }
        if span_s >= BUSY_SPAN_S {
            worst = worst.max(above_s / span_s);
        }
    }
    if span_s > 0.0 { worst.max(above_s / span_s).min(1.0) } else { 0.0 }
}
