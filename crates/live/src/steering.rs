//! Steps the controller and hands its decision to the two levers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use wattgate_control::{Allowance, Config, Controller, Decision, Input, Reason, State};
use wattgate_record::EventKind;

use crate::budgets::Budgets;
use crate::companion::Asks;
use crate::pacer::{Link, Order};
use crate::{PacingState, Status, Steer, Workload};

/// Under this share of the lowest budget, too little is running for a trial pause to show much.
const LEAST_POWER_FOR_TRIAL: f64 = 0.5;

pub(crate) struct Steering {
    pub(crate) config: Config,
    /// `None` once it has panicked.
    controller: Option<Controller>,
    budgets: Budgets,
    /// The mode that an operator last chose.
    pub(crate) steered_shadow: Option<bool>,
    workload: Option<Arc<dyn Workload>>,
    link: Arc<Link>,
    allowed_sequences: u32,
}

impl Steering {
    pub(crate) fn new(
        controller: Controller,
        budgets: Budgets,
        workload: Option<Arc<dyn Workload>>,
        link: Arc<Link>,
    ) -> Self {
        let config = controller.config().clone();
        let allowed_sequences = if config.shadow { u32::MAX } else { config.min_concurrency };
        Self {
            config,
            controller: Some(controller),
            budgets,
            steered_shadow: None,
            workload,
            link,
            allowed_sequences,
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.controller.is_none()
    }

    pub(crate) fn tokens(&self) -> Option<u64> {
        self.workload.as_ref().map(|workload| workload.load().tokens)
    }

    pub(crate) fn controller(&mut self) -> Option<&mut Controller> {
        self.controller.as_mut()
    }

    pub(crate) fn for_companions(&mut self) -> (Option<&mut Controller>, Option<&mut Budgets>) {
        (self.controller.as_mut(), Some(&mut self.budgets))
    }

    /// Applies the operator's changes and the companions' ceilings, and gives what to record.
    pub(crate) fn settle(
        &mut self,
        steers: Vec<(Steer, String)>,
        status: &mut Status,
    ) -> Vec<EventKind> {
        let Some(controller) = &mut self.controller else { return Vec::new() };
        for (steer, _) in &steers {
            if let Steer::Shadow(shadow) = steer {
                self.steered_shadow = Some(*shadow);
            }
        }
        let budgets = &mut self.budgets;
        let mut events: Vec<_> =
            steers.iter().map(|(steer, by)| steer.apply(by, controller, budgets)).collect();
        events.extend(budgets.apply(controller));
        status.budget_causes.clear();
        status.budget_causes.extend(budgets.causes());
        status.pinned = controller.is_pinned();
        events
    }

    /// How the levers stand.
    pub(crate) fn input(&self, now_s: f64) -> Input {
        Input {
            load: self.workload.as_ref().map(|workload| workload.load()),
            pacing: match self.link.state() {
                PacingState::Ready(pacing) => Some(pacing),
                _ => None,
            },
            paused_s: self.link.paused_s(now_s),
            ..Input::default()
        }
    }

    /// Decides and applies, and writes the outcome into `status`.
    pub(crate) fn step(
        &mut self,
        now_s: f64,
        input: &Input,
        asks: &Asks,
        status: &mut Status,
    ) -> Option<Decision> {
        if let Some(load) = input.load {
            (status.in_flight, status.queued, status.tokens) =
                (load.in_flight, load.queued, load.tokens);
        }
        let Some(mut decision) = self.decide(now_s, input, status) else {
            self.apply_without_controller(now_s, asks, status);
            return None;
        };
        self.allowed_sequences = decision.allowance.sequences;
        let fit_for_trial = self.fit_for_trial(input, &decision);
        if asks.is_waiting && !self.config.shadow {
            decision.allowance = Allowance::CLOSED;
            // A queue can wait; work that has none is paced.
            if input.pacing.is_some() && input.load.is_none_or(|load| load.queued == 0) {
                decision.duty = self.config.min_duty;
            }
        }
        let order = Order { duty: decision.duty, fit_for_trial, ..self.order(now_s, asks) };
        self.apply(decision.allowance, order);
        (status.limit, status.duty) = (decision.command.limit(), decision.command.duty());
        (status.state, status.reason) = (decision.state, decision.reason);
        Some(decision)
    }

    fn decide(&mut self, now_s: f64, input: &Input, status: &mut Status) -> Option<Decision> {
        let mut controller = self.controller.take()?;
        self.config.clone_from(controller.config());
        status.shadow = self.config.shadow;
        let decision = catch_unwind(AssertUnwindSafe(|| {
            let decision = controller.step(now_s, input);
            status.budgets = controller.standings();
            status.pacing_gain = controller.pacing_gain();
            status.authority = Some(controller.authority());
            status.goals = controller.goal_standings();
            status.batch_limit = controller.batch_limit();
            decision
        }));
        self.controller = decision.is_ok().then_some(controller);
        decision.ok()
    }

    /// The job goes on: paced only as it would be in a silence, and at the last concurrency limit.
    fn apply_without_controller(&self, now_s: f64, asks: &Asks, status: &mut Status) {
        let sequences = self.allowed_sequences.max(self.config.min_concurrency);
        let order = self.order(now_s, asks).without_controller();
        self.apply(Allowance { sequences, ..Allowance::OPEN }, order);
        (status.duty, status.state, status.reason) =
            (order.duty, State::PolicyFault, Reason::PolicyFault);
    }

    fn order(&self, at_s: f64, asks: &Asks) -> Order {
        let (shadow, seat) = (self.config.shadow, asks.seat);
        let duty_if_silent = asks.duty_if_silent.filter(|_| !shadow);
        Order { at_s, shadow, seat, duty_if_silent, ..Order::RUN }
    }

    fn apply(&self, allowance: Allowance, order: Order) {
        self.link.order(order);
        if let Some(workload) = &self.workload {
            workload.allow(allowance);
        }
    }

    fn fit_for_trial(&self, input: &Input, decision: &Decision) -> bool {
        let Some(power) = input.power else { return false };
        let busy = input.load.is_none_or(|load| load.in_flight > 0)
            && power.mean_w >= LEAST_POWER_FOR_TRIAL * self.config.lowest_budget_w();
        let binds =
            decision.duty < 1.0 || matches!(decision.reason, Reason::Budget | Reason::Floor);
        busy && binds
    }
}
