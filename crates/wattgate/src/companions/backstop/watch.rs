//! Feeds the backstop on each tick, and carries out its tier.

use serde_json::json;
use wattgate_control::meter::PowerSpan;
use wattgate_grid::{Backstop, Observed, Tier};
use wattgate_live::{Alarm, Companion, Turn};
use wattgate_record::EventKind;
use wattgate_report::format::{number, power};

use super::command::Runner;
use super::levers::{Capper, damped_place};
use super::pool::PoolTotal;

pub(super) struct Watch {
    backstop: Backstop,
    pool: Option<PoolTotal>,
    scale: f64,
    tiers: Vec<Tier>,
    runner: Option<Runner>,
    capper: Option<Capper>,
    told: Tier,
    /// The last breach, which the alarm names until the backstop is clear.
    cause: Option<Observed>,
    is_commanded: bool,
}

impl Watch {
    pub fn new(
        backstop: Backstop,
        pool: Option<PoolTotal>,
        scale: f64,
        tiers: Vec<Tier>,
        capper: Option<Capper>,
        runner: Option<Runner>,
    ) -> Self {
        Self {
            backstop,
            pool,
            scale,
            tiers,
            runner,
            capper,
            told: Tier::Clear,
            cause: None,
            is_commanded: false,
        }
    }

    /// In the devices' own watts.
    fn ceiling_w(&self, tier: Tier) -> Option<f64> {
        let share = self.pool.as_ref().map_or(1.0, PoolTotal::share);
        self.backstop.ceiling_w(tier).map(|watts| share * watts / self.scale)
    }

    fn tell(&mut self, turn: &mut Turn) {
        let tier = self.backstop.tier();
        if std::mem::replace(&mut self.told, tier) != tier {
            let value = json!({ "tier": tier, "cause": self.cause });
            turn.record(EventKind::Change { name: "backstop".into(), value });
        }
        if let Some(cause) = self.cause.as_ref().filter(|_| tier > Tier::Clear) {
            let at =
                cause.frequency_hz.map_or(String::new(), |hz| format!(" at {} Hz", number(hz)));
            let scaled = if self.scale == 1.0 { "" } else { " (scaled, so estimated)" };
            let message =
                format!("{} was passed, with {}{at}{scaled}", cause.rule, power(cause.value_w));
            turn.raise(Alarm { name: "grid", message });
        }
        for used in self.tiers.iter().filter(|used| **used <= tier) {
            let (name, message) = match used {
                Tier::Damp => ("grid_damp", "the grid backstop calls for fewer admissions"),
                Tier::Cap => ("grid_cap", "the grid backstop calls for lower power caps"),
                _ => ("grid_command", "the grid backstop calls for the operator's command"),
            };
            turn.raise(Alarm { name, message: message.into() });
        }
        if let Some(message) = self.runner.as_ref().and_then(Runner::problem) {
            turn.raise(Alarm { name: "grid_command_failed", message });
        }
        let unseen = self.backstop.observed().iter().filter(|rule| !rule.observable);
        let unseen: Vec<&str> = unseen.map(|rule| rule.rule.as_str()).collect();
        if !unseen.is_empty() {
            let message = format!("the readings are too slow to show all of {}", unseen.join(", "));
            turn.raise(Alarm { name: "grid_unobservable", message });
        }
        let rules = self.backstop.observed();
        let [damp_w, cap_w] = [Tier::Damp, Tier::Cap].map(|tier| self.ceiling_w(tier));
        let status = json!({ "tier": tier, "damp_w": damp_w, "cap_w": cap_w, "rules": rules });
        turn.publish("backstop", status);
    }
}

impl Companion for Watch {
    fn before(&mut self, turn: &mut Turn) {
        let is_holding = self.tiers.iter().any(|tier| self.backstop.ceiling_w(*tier).is_some());
        let span = match &mut self.pool {
            Some(pool) => pool.take(turn.now_s, turn.status(), is_holding),
            None => turn.input.power,
        };
        if let Some(span) = span {
            self.backstop.push(&PowerSpan { mean_w: self.scale * span.mean_w, ..span });
        }
        if let Some(worst) = self.backstop.worst().filter(|worst| worst.share() > 1.0) {
            self.cause = Some(worst.clone());
        }
        let is_shadow = turn.controller.as_ref().is_some_and(|it| it.config().shadow);
        let place = turn.controller.as_ref().and_then(|it| damped_place(it.config()));
        if let Some((place, watts)) = place.zip(self.ceiling_w(Tier::Damp)).filter(|_| !is_shadow) {
            turn.hold_under(place, watts, "grid");
        }
        if let Some(capper) = &self.capper {
            capper.hold(turn.input, self.ceiling_w(Tier::Cap).filter(|_| !is_shadow));
        }
        let is_commanded = self.backstop.tier() == Tier::Command && !is_shadow;
        if let Some((runner, cause)) = self.runner.as_ref().zip(self.cause.as_ref())
            && std::mem::replace(&mut self.is_commanded, is_commanded) != is_commanded
        {
            runner.run(
                if is_commanded { "raised" } else { "cleared" },
                cause,
                turn.status().power_w,
            );
        }
        self.tell(turn);
    }
}
