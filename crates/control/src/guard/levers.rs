//! Which lever holds the budgets: the cap, then pacing, then admission, passing over inert ones.

use super::probe::Scene;
use super::{Ceilings, Guard};
use crate::meter::PowerSpan;
use crate::{Authority, EnergyHistory, Knob, Reason};

impl Guard {
    pub(crate) fn cap_w(&self) -> Option<f64> {
        self.cap.cap_w()
    }

    /// At the lowest duty a batch hardly drains, and hardly matters.
    pub(crate) fn has_drained(&self) -> bool {
        self.can_pace() || self.probe.has_drained()
    }

    pub(crate) fn share_budget(&mut self) {
        self.probe.is_shared = true;
    }

    /// With no readings to steer by, the firmware alone holds the budget.
    pub(super) fn cap_at_the_budget(&mut self) {
        let aim_w = self.known.config.lowest_budget_w() - self.margin_w();
        self.cap.steer(aim_w, aim_w);
    }

    pub(super) fn judge_levers(
        &mut self,
        history: &EnergyHistory,
        span: &PowerSpan,
        in_charge: bool,
    ) {
        if !in_charge {
            return self.probe.abandon();
        }
        let (load, elapsed_s) = (self.known.load, span.end_s - span.start_s);
        self.cap.learn(history, elapsed_s, load.tokens);
        let by_model = self.known.forecast().decode_w(f64::from(load.in_flight));
        let scene = Scene {
            elapsed_s,
            power_w: span.mean_w,
            smoothing_s: span.averaged_over_s,
            is_over: self.known.is_over(),
            limiting: self.last_reason.is_power() && !self.cap.leads(),
            is_slack: by_model.max(self.known.latest_w)
                < 0.95 * self.known.forecast().lowest_aim_w(),
            in_flight: load.in_flight,
            admitted_sequences: load.admitted_sequences,
            is_waiting: load.queued > 0,
            limit: self.last.limit,
            duty: self.last.duty,
        };
        let pacing_was_inert = self.probe.is_inert(Knob::Pacing);
        self.probe.learn(&scene, &self.known.config);
        if self.probe.is_inert(Knob::Pacing) && !pacing_was_inert {
            self.known.forget_model();
        }
    }

    /// Lifts the model's ceilings where another lever does the work, or a trial is under way.
    pub(super) fn choose_levers(&mut self) {
        let reason = self.cap.follow(&self.known.forecast());
        let own = self.ceilings;
        let fixed = |limit, duty, reason| Ceilings {
            by_power: limit,
            by_exploration: u32::MAX,
            duty,
            reason,
            free_limit: limit,
            duty_is_fixed: true,
            ..own
        };
        let free_limit = self.probe.free_limit();
        self.ceilings = match self.probe.setting() {
            _ if self.cap.leads() => fixed(self.known.config.max_concurrency, 1.0, reason),
            Some(setting) => fixed(setting.limit, setting.duty, Reason::Probing),
            None => Ceilings {
                by_power: own.by_power.max(free_limit),
                by_exploration: own.by_exploration.max(free_limit),
                free_limit,
                ..own
            },
        };
    }

    pub(crate) fn authority(&self) -> Vec<Authority> {
        let (known, model) = (&self.known, &self.known.model);
        let swing =
            |low_w: f64, high_w: f64| (high_w > 0.0).then(|| (1.0 - low_w / high_w).max(0.0));
        let running_w = model.decode_w(f64::from(known.load.in_flight));
        let mut all = Vec::new();
        let mut add = |knob, swing: Option<f64>, inert: bool| {
            all.push(Authority { knob, estimated_swing: swing.filter(|_| !inert), inert });
        };
        if let Some(range) = self.cap.range() {
            add(Knob::Cap, swing(range.least_w, range.most_w), self.cap.is_inert());
        }
        let pacing_is_inert = self.probe.is_inert(Knob::Pacing);
        if known.pacing.is_some() || pacing_is_inert {
            let lowest_w =
                model.paused_w() + known.config.min_duty * (running_w - model.paused_w());
            add(Knob::Pacing, swing(lowest_w, running_w), pacing_is_inert);
        }
        if known.has_queue {
            let widest = known.known_sequences();
            let seen = swing(model.decode_w(1.0), model.decode_w(widest)).filter(|_| widest >= 4.0);
            add(Knob::Concurrency, seen, self.probe.is_inert(Knob::Concurrency));
        }
        all
    }
}
