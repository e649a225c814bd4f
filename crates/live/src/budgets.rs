//! Settles each budget, among the operator, the pool and whatever holds it lower for a while.

use serde_json::json;
use wattgate_control::{Budget, Controller};
use wattgate_record::EventKind;

/// The cause of a budget that nothing holds under its own watts.
const OWN: &str = "set";
const GRANTED: &str = "pool";
/// A ceiling of nothing still leaves the controller a number.
const LEAST_W: f64 = 0.001;

/// The budget that a pool grants, in place of one that the operator sets.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Granted {
    /// Its place in the controller's list.
    pub place: usize,
    /// What it is on a tick on which no companion gives a grant.
    pub floor_w: f64,
    /// The pool counts this member at its unmanaged maximum, so it need not enforce.
    pub may_shadow: bool,
}

#[derive(Debug)]
struct Place {
    own: Budget,
    /// The lowest of this tick, and its cause.
    ceiling: Option<(f64, &'static str)>,
    applied: Budget,
    cause: &'static str,
}

#[derive(Debug, Default)]
pub(crate) struct Budgets {
    places: Vec<Place>,
    granted: Option<Granted>,
    has_grant: bool,
}

impl Budgets {
    pub(crate) fn new(budgets: &[Budget], granted: Option<Granted>) -> Self {
        let place = |&own: &Budget| Place { own, ceiling: None, applied: own, cause: OWN };
        Self { places: budgets.iter().map(place).collect(), granted, has_grant: false }
    }

    pub(crate) fn own(&self, place: usize) -> Option<Budget> {
        self.places.get(place).map(|place| place.own)
    }

    pub(crate) fn set_own(&mut self, place: usize, budget: Budget) {
        if let Some(place) = self.places.get_mut(place) {
            place.own = budget;
        }
    }

    pub(crate) fn grant(&mut self, budget: Budget) {
        if let Some(granted) = self.granted {
            self.set_own(granted.place, budget);
            self.has_grant = true;
        }
    }

    pub(crate) fn hold_under(&mut self, place: usize, watts: f64, cause: &'static str) {
        let Some(Place { ceiling, .. }) = self.places.get_mut(place) else { return };
        if ceiling.is_none_or(|(lowest_w, _)| watts < lowest_w) && !watts.is_nan() {
            *ceiling = Some((watts.max(LEAST_W), cause));
        }
    }

    /// Ends the tick: gives the controller each budget that has moved, and returns the moves.
    pub(crate) fn apply(&mut self, controller: &mut Controller) -> Vec<EventKind> {
        let has_grant = std::mem::take(&mut self.has_grant);
        let mut moves = Vec::new();
        for (index, place) in self.places.iter_mut().enumerate() {
            let granted = self.granted.filter(|granted| granted.place == index);
            if let Some(granted) = granted.filter(|_| !has_grant) {
                place.own.watts = granted.floor_w;
            }
            let own = (place.own.watts, if granted.is_some() { GRANTED } else { OWN });
            let (watts, cause) = place.ceiling.take().filter(|low| low.0 < own.0).unwrap_or(own);
            let budget = Budget { watts, ..place.own };
            place.cause = cause;
            // Only then, since a budget on another meter is translated in the controller.
            if std::mem::replace(&mut place.applied, budget) != budget {
                controller.set_budget(index, budget);
                let window_s = budget.window_s;
                let value =
                    json!({ "place": index, "watts": watts, "window_s": window_s, "cause": cause });
                moves.push(EventKind::Change { name: "budget".into(), value });
            }
        }
        moves
    }

    pub(crate) fn causes(&self) -> impl Iterator<Item = &'static str> {
        self.places.iter().map(|place| place.cause)
    }
}

#[cfg(test)]
mod tests {
    use wattgate_control::{Config, policy};

    use super::*;

    fn start(granted: Option<Granted>) -> (Budgets, Controller) {
        let given = ["900W@30s", "1000W@1s"].map(|text| text.parse().unwrap());
        let controller = Controller::new(Config::new(given.into()), policy::auto()).unwrap();
        (Budgets::new(&given, granted), controller)
    }

    #[test]
    fn the_lowest_ceiling_holds_for_its_tick_and_never_raises_a_budget() {
        let (mut budgets, mut controller) = start(None);
        let mut tick = |ceilings: &[(f64, &'static str)]| {
            ceilings.iter().for_each(|&(watts, cause)| budgets.hold_under(1, watts, cause));
            let moves = budgets.apply(&mut controller).len();
            (controller.config().budgets[1].watts, budgets.causes().last().unwrap(), moves)
        };
        assert_eq!(tick(&[(1200.0, "schedule")]), (1000.0, "set", 0));
        assert_eq!(tick(&[(600.0, "grid"), (700.0, "schedule")]), (600.0, "grid", 1));
        assert_eq!(tick(&[(600.0, "grid")]), (600.0, "grid", 0));
        assert_eq!(tick(&[]), (1000.0, "set", 1));
    }

    #[test]
    fn a_grant_that_is_not_given_again_falls_to_the_floor() {
        let granted = Granted { place: 1, floor_w: 300.0, may_shadow: false };
        let (mut budgets, mut controller) = start(Some(granted));
        budgets.grant("1500W@1s".parse().unwrap());
        budgets.apply(&mut controller);
        assert_eq!(controller.config().budgets[1].watts, 1500.0);
        budgets.apply(&mut controller);
        assert_eq!(controller.config().budgets[1].watts, 300.0);
    }
}
