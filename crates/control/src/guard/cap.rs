//! Steers the firmware cap. It is the cheapest lever, so it leads wherever its range reaches.

use super::boost::Boost;
use super::forecast::{Forecast, REPAYMENT};
use super::thrift::Thrift;
use crate::{CapRange, Config, EnergyHistory, Objective, Reason};

/// A new cap is taken to act within this long.
const CAP_DELAY_S: f64 = 0.5;
/// A cap that power passes by this share of the aim is not doing its job.
const IGNORED: f64 = 0.08;
const RETRY_AFTER_S: f64 = 900.0;
const ASKED_SLACK_S: f64 = 3.0;

#[derive(Debug)]
pub(super) struct CapLever {
    range: Option<CapRange>,
    cap_w: f64,
    /// The caps asked for, on the readings' clock.
    asked: EnergyHistory,
    /// How far above its cap power settles.
    overshoot_w: f64,
    /// How long ago even the lowest cap proved too high.
    gave_up_s: Option<f64>,
    aim_w: f64,
    /// For each budget, its window and its boost.
    boosts: Vec<(f64, Boost)>,
    thrift: Option<Thrift>,
}

impl CapLever {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            range: None,
            cap_w: config.lowest_budget_w(),
            asked: EnergyHistory::new(config.longest_window_s() + ASKED_SLACK_S),
            overshoot_w: 0.0,
            gave_up_s: None,
            aim_w: config.lowest_budget_w(),
            boosts: config
                .budgets
                .iter()
                .map(|budget| (budget.window_s, Boost::default()))
                .collect(),
            thrift: (config.goals.objective == Objective::TokensPerJoule).then(Thrift::default),
        }
    }

    /// A boost that was learned for one window says nothing of another.
    pub(super) fn reconfigure(&mut self, config: &Config) {
        self.asked.keep_at_least(config.longest_window_s() + ASKED_SLACK_S);
        for ((window_s, boost), budget) in self.boosts.iter_mut().zip(&config.budgets) {
            if *window_s != budget.window_s {
                (*window_s, *boost) = (budget.window_s, Boost::default());
            }
        }
    }

    pub(super) fn set_range(&mut self, range: Option<CapRange>) {
        self.range = range.filter(|range| {
            0.0 <= range.least_w && range.least_w <= range.most_w && range.most_w.is_finite()
        });
    }

    pub(super) fn range(&self) -> Option<CapRange> {
        self.range
    }

    /// Whether the cap alone can hold every budget, so that the other levers may stand aside.
    pub(super) fn leads(&self) -> bool {
        self.gave_up_s.is_none() && self.range.is_some_and(|range| range.least_w < self.aim_w)
    }

    pub(super) fn is_inert(&self) -> bool {
        self.gave_up_s.is_some() && self.overshoot_w > IGNORED * self.aim_w
    }

    pub(super) fn binds(&self, power_w: f64) -> bool {
        self.leads() && power_w > 0.9 * self.cap_w
    }

    pub(super) fn cap_w(&self) -> Option<f64> {
        self.range.map(|range| self.cap_w.clamp(range.least_w, range.most_w))
    }

    /// Learns from the newest `elapsed_s` of `history`, during which the cap was really applied.
    pub(super) fn learn(&mut self, history: &EnergyHistory, elapsed_s: f64, tokens: u64) {
        let (Some(range), Some(cap_w), Some(end_s)) = (self.range, self.cap_w(), history.end_s())
        else {
            return;
        };
        self.asked.push(end_s - elapsed_s, end_s, cap_w);
        for (window_s, boost) in &mut self.boosts {
            let means_w =
                self.asked.whole_window_w(*window_s).zip(history.whole_window_w(*window_s));
            boost.learn(means_w.map(|(cap_w, power_w)| cap_w - power_w), *window_s, elapsed_s);
        }
        if let Some(gave_up_s) = &mut self.gave_up_s {
            *gave_up_s += elapsed_s;
            if *gave_up_s > RETRY_AFTER_S {
                (self.gave_up_s, self.overshoot_w) = (None, 0.0);
            }
        }
        let Some(power_w) = history.recent_w(1.0).filter(|_| self.leads()) else { return };
        if let Some((thrift, now_w)) = self.thrift.as_mut().zip(history.recent_w(elapsed_s)) {
            thrift.learn(now_w, tokens, elapsed_s, range.least_w..=self.aim_w.min(range.most_w));
        }
        // Writes and readings both lag, so power is held against the higher of two recent spans.
        let spans = [0.0, 1.0].map(|ago_s| self.asked.mean_w(end_s - ago_s - 1.0, end_s - ago_s));
        let [Some(latest_w), Some(earlier_w)] = spans else { return };
        let above_w = power_w - latest_w.max(earlier_w);
        let memory_s = if above_w > self.overshoot_w { 0.4 } else { 10.0 };
        self.overshoot_w += (elapsed_s / memory_s).min(1.0) * (above_w.max(0.0) - self.overshoot_w);
        if range.least_w + self.overshoot_w > self.aim_w && power_w > self.aim_w {
            self.gave_up_s = Some(0.0);
        }
    }

    /// Sets the cap, if there is one, and says what set it. The budgets' rooms come first.
    pub(super) fn follow(&mut self, forecast: &Forecast<'_>) -> Reason {
        if self.range.is_none() {
            self.steer(0.0, forecast.lowest_aim_w());
            return Reason::Budget;
        }
        let mut boosts = self.boosts.iter();
        let (level_w, reason) = forecast.tightest(|room| {
            let boost_w = boosts.next().map_or(0.0, |(_, boost)| boost.watts());
            let hard_w =
                room.highest_level_w(CAP_DELAY_S, REPAYMENT * room.aim_w, 0.5 * room.margin_w);
            // What was never borrowed need not be repaid.
            let highest_w =
                self.asked.recent_w(room.window_s).unwrap_or(0.0).max(room.aim_w + boost_w);
            let owes = highest_w > room.aim_w + 0.5 * room.margin_w;
            if owes { hard_w.min(room.aim_w + boost_w) } else { room.aim_w }
        });
        self.steer(level_w, forecast.lowest_aim_w());
        reason
    }

    /// `level_w` is the most that may be drawn now, and `aim_w` what may be drawn for good.
    pub(super) fn steer(&mut self, level_w: f64, aim_w: f64) {
        self.aim_w = aim_w;
        let thrifty_w = self.thrift.as_ref().and_then(Thrift::cap_w).unwrap_or(f64::INFINITY);
        self.cap_w = if self.leads() { (level_w - self.overshoot_w).min(thrifty_w) } else { 0.0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_window_is_followed_and_remembered_whole() {
        let config = |budget: &str| Config::new(vec![budget.parse().unwrap()]);
        let mut lever = CapLever::new(&config("500W@1s"));
        lever.reconfigure(&config("500W@60s"));
        for second in (0..100).map(f64::from) {
            lever.asked.push(second, second + 1.0, 500.0);
        }
        assert_eq!(lever.boosts[0].0, 60.0);
        assert_eq!(lever.asked.whole_window_w(60.0), Some(500.0));
    }
}
