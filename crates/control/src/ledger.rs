//! Keeps score of one budget: how often, how long and how far it was passed.

use std::collections::VecDeque;

use crate::{Budget, MovingLimit, Standing};

/// A younger run is judged as if it had been busy this long, so that its first seconds alone
/// cannot condemn it.
const SHORTEST_JUDGED_S: f64 = 60.0;
const SLICE_S: f64 = 1.0;

#[derive(Debug, Clone, Copy, Default)]
struct Slice {
    busy_s: f64,
    over_s: f64,
    /// Holds an episode that was too long or too high.
    breached: bool,
}

#[derive(Debug, Clone)]
pub struct Ledger {
    budget: Budget,
    limit: MovingLimit,
    allowed_share: f64,
    mean_w: Option<f64>,
    seen_s: f64,
    over_s: f64,
    excess_j: f64,
    peak_w: f64,
    episode_s: f64,
    longest_episode_s: f64,
    /// The last ten minutes of busy time, and their totals.
    slices: VecDeque<Slice>,
    recent_busy_s: f64,
    recent_over_s: f64,
    recent_breaches: u32,
    is_shadow: bool,
    /// What is left of the time in which the mean may come down, once shadow mode has ended.
    settling_s: f64,
}

impl Ledger {
    /// A budget is judged over this much busy time, so that idle hours earn no credit.
    pub const JUDGED_BUSY_S: f64 = 600.0;

    pub fn new(budget: Budget, allowed_share: f64) -> Self {
        Self {
            budget,
            limit: MovingLimit::new(budget.watts),
            allowed_share,
            mean_w: None,
            seen_s: 0.0,
            over_s: 0.0,
            excess_j: 0.0,
            peak_w: 0.0,
            episode_s: 0.0,
            longest_episode_s: 0.0,
            slices: VecDeque::new(),
            recent_busy_s: 0.0,
            recent_over_s: 0.0,
            recent_breaches: 0,
            is_shadow: false,
            settling_s: 0.0,
        }
    }

    pub fn set_budget_w(&mut self, watts: f64) {
        self.set_budget(Budget { watts, ..self.budget });
    }

    pub(crate) fn set_budget(&mut self, budget: Budget) {
        self.limit.set(budget.watts, budget.window_s);
        self.budget = budget;
    }

    /// Whether a budget is held is judged afresh when shadow mode ends, with the time that a cut
    /// gets. The figures of the whole run keep everything.
    pub fn set_shadow(&mut self, is_shadow: bool) {
        if std::mem::replace(&mut self.is_shadow, is_shadow) && !is_shadow {
            self.slices.clear();
            (self.recent_busy_s, self.recent_over_s, self.recent_breaches) = (0.0, 0.0, 0);
            self.settling_s = self.budget.window_s + MovingLimit::DRAIN_S;
        }
    }

    /// Enters the trailing mean, if the window is whole, `elapsed_s` after the last entry.
    pub fn enter(&mut self, mean_w: Option<f64>, elapsed_s: f64, busy: bool) {
        let (Some(before_w), Some(now_w)) = (std::mem::replace(&mut self.mean_w, mean_w), mean_w)
        else {
            self.episode_s = 0.0;
            return;
        };
        let limit_w = self.limit.judge(now_w, elapsed_s);
        // The mean moves in a straight line between entries.
        let high_w = before_w.max(now_w) - limit_w;
        let low_w = before_w.min(now_w) - limit_w;
        let over_s = match (high_w > 0.0, low_w > 0.0) {
            (false, _) => 0.0,
            (true, true) => elapsed_s,
            (true, false) => elapsed_s * high_w / (high_w - low_w),
        };
        self.seen_s += elapsed_s;
        self.over_s += over_s;
        self.excess_j += over_s * 0.5 * (high_w + low_w.max(0.0));
        self.peak_w = self.peak_w.max(before_w).max(now_w);
        self.episode_s += over_s;
        self.longest_episode_s = self.longest_episode_s.max(self.episode_s);
        if self.settling_s > 0.0 {
            self.settling_s = if now_w > limit_w { self.settling_s - elapsed_s } else { 0.0 };
        } else if busy || over_s > 0.0 {
            let breached = self.episode_s > self.budget.longest_episode_s()
                || high_w > Budget::WORST_OVERSHOOT * limit_w;
            self.enter_busy(Slice { busy_s: elapsed_s, over_s, breached });
        }
        if now_w <= limit_w {
            self.episode_s = 0.0;
        }
    }

    fn enter_busy(&mut self, entry: Slice) {
        self.recent_busy_s += entry.busy_s;
        self.recent_over_s += entry.over_s;
        match self.slices.back_mut().filter(|slice| slice.busy_s < SLICE_S) {
            Some(slice) => {
                self.recent_breaches += u32::from(entry.breached && !slice.breached);
                slice.busy_s += entry.busy_s;
                slice.over_s += entry.over_s;
                slice.breached |= entry.breached;
            }
            None => {
                self.recent_breaches += u32::from(entry.breached);
                self.slices.push_back(entry);
            }
        }
        while let Some(old) =
            self.slices.pop_front_if(|old| self.recent_busy_s - old.busy_s >= Self::JUDGED_BUSY_S)
        {
            self.recent_busy_s -= old.busy_s;
            self.recent_over_s = (self.recent_over_s - old.over_s).max(0.0);
            self.recent_breaches -= u32::from(old.breached);
        }
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    /// How long the budget has been passed without a break, up to now.
    pub fn episode_s(&self) -> f64 {
        self.episode_s
    }

    pub fn holding(&self) -> bool {
        let allowed_s = self.allowed_share * self.recent_busy_s.max(SHORTEST_JUDGED_S);
        self.recent_breaches == 0 && self.recent_over_s <= allowed_s + 1e-9
    }

    pub fn standing(&self) -> Standing {
        let share = |part_s: f64, whole_s: f64| if whole_s > 0.0 { part_s / whole_s } else { 0.0 };
        Standing {
            scope: None,
            watts: self.budget.watts,
            window_s: self.budget.window_s,
            mean_w: self.mean_w,
            violation_share: share(self.over_s, self.seen_s),
            excess_j: self.excess_j,
            longest_episode_s: self.longest_episode_s,
            peak_w: self.peak_w,
            recent_violation_share: share(self.recent_over_s, self.recent_busy_s),
            holding: self.holding(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger() -> Ledger {
        Ledger::new(Budget { watts: 100.0, window_s: 1.0 }, 0.01)
    }

    fn spend(ledger: &mut Ledger, watts: f64, seconds: u32, busy: bool) {
        (0..seconds * 10).for_each(|_| ledger.enter(Some(watts), 0.1, busy));
    }

    #[test]
    fn idle_hours_earn_no_credit() {
        let mut ledger = ledger();
        spend(&mut ledger, 20.0, 3600, false);
        for _ in 0..3 {
            spend(&mut ledger, 95.0, 30, true);
            spend(&mut ledger, 105.0, 1, true);
        }
        let standing = ledger.standing();
        assert!(standing.violation_share < 0.001);
        assert!((standing.recent_violation_share - 3.0 / 93.0).abs() < 0.002);
        assert!(!standing.holding);
    }

    #[test]
    fn one_long_or_high_episode_counts_for_ten_busy_minutes() {
        for (watts, seconds) in [(101.0, 4), (111.0, 1)] {
            let mut ledger = ledger();
            spend(&mut ledger, 90.0, 600, true);
            spend(&mut ledger, watts, seconds, true);
            spend(&mut ledger, 90.0, 590, true);
            assert!(!ledger.holding());
            spend(&mut ledger, 90.0, 15, true);
            assert!(ledger.holding());
        }
    }

    #[test]
    fn a_breach_in_shadow_is_not_held_against_the_control_that_follows() {
        for (drain_s, is_held) in [(20, true), (40, false)] {
            let mut ledger = ledger();
            ledger.set_shadow(true);
            spend(&mut ledger, 150.0, 60, true);
            assert!(!ledger.holding());
            ledger.set_shadow(false);
            spend(&mut ledger, 150.0, drain_s, true);
            spend(&mut ledger, 90.0, 10, true);
            assert_eq!(ledger.holding(), is_held);
            assert!(ledger.standing().violation_share > 0.8);
        }
    }

    #[test]
    fn excess_is_the_area_above_the_budget() {
        let mut ledger = ledger();
        for watts in [90.0, 110.0, 110.0, 90.0] {
            ledger.enter(Some(watts), 1.0, true);
        }
        let standing = ledger.standing();
        assert_eq!((standing.excess_j, standing.longest_episode_s), (15.0, 2.0));
    }
}
