//! The window table, and how each budget fared.

use serde::Serialize;
use wattgate_control::Budget;

use crate::phases::{IDLE, Stretch};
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

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct WindowStats {
    pub window_s: f64,
    pub matters_to: &'static str,
    /// False when the log is too coarse for this window: its true peak may be higher.
    pub resolved: bool,
    /// The time for which there was a whole window.
    pub checked_s: f64,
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
    pub peak_w: Option<f64>,
    pub violation_share: Option<f64>,
    /// Over the worst ten minutes of busy time, or all of it when there is less.
    pub worst_violation_share: Option<f64>,
    pub excess_j: Option<f64>,
    pub episodes: u64,
    pub longest_episode_s: Option<f64>,
    pub max_violations: f64,
    pub holding: Option<bool>,
}

impl WindowStats {
    pub(crate) fn of(
        watch: &Watch,
        matters_to: &'static str,
        resolution_s: f64,
        mean_w: Option<f64>,
        budget_w: Option<f64>,
    ) -> Self {
        let peak_w = watch.peak_w();
        let judged = budget_w.is_some() && watch.watched_s > 0.0;
        Self {
            window_s: watch.window_s,
            matters_to,
            resolved: resolves(resolution_s, watch.window_s),
            checked_s: watch.watched_s,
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
        watch: &Watch,
        resolution_s: f64,
        max_violations: f64,
        busy_s: &[f64],
    ) -> Self {
        let judged = watch.watched_s > 0.0;
        let share = judged.then(|| violation_share(watch));
        let worst = watch.when_above.as_ref().map_or(0.0, |above| worst_share(above, busy_s));
        let worst = share.map(|share| share.max(worst));
        let highest_w = budget.watts * (1.0 + Budget::WORST_OVERSHOOT);
        Self {
            watts: budget.watts,
            window_s: budget.window_s,
            resolved: resolves(resolution_s, budget.window_s),
            checked_s: watch.watched_s,
            peak_w: watch.peak_w(),
            violation_share: share,
            worst_violation_share: worst,
            excess_j: judged.then_some(watch.excess_j),
            episodes: watch.episodes,
            longest_episode_s: judged.then_some(watch.longest_episode_s),
            max_violations,
            holding: worst.zip(watch.peak_w()).map(|(worst, peak_w)| {
                worst <= max_violations
                    && watch.longest_episode_s <= budget.longest_episode_s()
                    && peak_w <= highest_w
            }),
        }
    }
}

/// Whether gaps left whole windows over most of a log.
pub(crate) fn is_mostly_checked(checked_s: f64, window_s: f64, duration_s: Option<f64>) -> bool {
    checked_s + window_s >= 0.5 * duration_s.unwrap_or(0.0)
}

pub(crate) fn peak_to_average(peak_w: Option<f64>, mean_w: Option<f64>) -> Option<f64> {
    Some(peak_w? / mean_w.filter(|watts| *watts > 0.0)?)
}

/// The time in each slot of the overview that had readings and was not idle.
pub(crate) fn busy_seconds(overview: &Slots, stretches: &[Stretch]) -> Vec<f64> {
    let idle = stretches.iter().filter(|stretch| stretch.name.eq_ignore_ascii_case(IDLE));
    let mut idle = idle.peekable();
    let busy = overview.grouped(1).map(|(start_s, end_s, slot)| {
        let middle_s = 0.5 * (start_s + end_s);
        while idle.next_if(|stretch| stretch.end_s <= middle_s).is_some() {}
        let is_idle = idle.peek().is_some_and(|stretch| stretch.start_s <= middle_s);
        if is_idle { 0.0 } else { slot.covered_s }
    });
    busy.collect()
}

fn resolves(resolution_s: f64, window_s: f64) -> bool {
    resolution_s <= window_s * INTERVAL_SLACK
}

fn violation_share(watch: &Watch) -> f64 {
    (watch.above_s / watch.watched_s).min(1.0)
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
