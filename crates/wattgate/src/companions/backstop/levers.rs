//! The two ways to hold power under the backstop's ceiling.

use anyhow::Context;
use wattgate_control::{CapRange, Config, Input};
use wattgate_firmware::{Firmware, Options, Plan, Steering};
use wattgate_live::Spec;

pub(super) struct Capper {
    pub steering: Steering,
    /// The caps were not given to the controller, so it is not told of them.
    is_own: bool,
}

impl Capper {
    /// Caps that cannot be set are refused now, and not when they are needed.
    pub fn start(spec: &mut Spec, shared: Option<&Steering>) -> anyhow::Result<Self> {
        if let Some(steering) = shared {
            return Ok(Self { steering: steering.clone(), is_own: false });
        }
        let is_shadow = spec.control.as_ref().is_some_and(|it| it.controller.config().shadow);
        let plan = Plan { steers_cap: true, is_hands_off: is_shadow, ..Plan::default() };
        let firmware = Firmware::open(&spec.manifest, &Options::default());
        let steering = firmware.and_then(|firmware| Steering::start(firmware, plan));
        let steering = steering.context("cannot use --backstop-cap")?;
        spec.companions.push(steering.companion(false));
        Ok(Self { steering, is_own: true })
    }

    pub fn hold(&self, input: &mut Input, ceiling_w: Option<f64>) {
        self.steering.set_ceiling_w(ceiling_w);
        input.cap = input.cap.filter(|_| !self.is_own).map(|range| CapRange {
            most_w: ceiling_w
                .map_or(range.most_w, |watts| watts.max(range.least_w).min(range.most_w)),
            ..range
        });
    }
}

/// The budget that damping lowers: the one with the shortest window. One that names a scope may
/// be in another meter's watts, and is let be.
pub(super) fn damped_place(config: &Config) -> Option<usize> {
    let is_plain = |at: &usize| config.budget_scopes.get(*at).is_none_or(Option::is_none);
    let window_s = |at: &usize| config.budgets[*at].window_s;
    (0..config.budgets.len()).filter(is_plain).min_by(|a, b| window_s(a).total_cmp(&window_s(b)))
}

#[cfg(test)]
mod tests {
    use wattgate_control::Scope;

    use super::*;

    #[test]
    fn damping_lowers_the_shortest_window_of_the_main_total() {
        let budgets = ["900W@30s", "1000W@1s", "6kW@500ms"].map(|text| text.parse().unwrap());
        let budget_scopes = vec![None, None, Some(Scope::Node)];
        assert_eq!(damped_place(&Config { budget_scopes, ..Config::new(budgets.into()) }), Some(1));
    }
}
