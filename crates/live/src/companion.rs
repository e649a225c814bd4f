//! Parts that join the loop for one concern each, such as firmware caps or a trainer's knobs.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use wattgate_control::pacing::Seat;
use wattgate_control::{Budget, Controller, Decision, Input};
use wattgate_record::{EventKind, Recorder, Sample};

use crate::budgets::Budgets;
use crate::{Alarm, Monitor, Status, Steer, SteerError};

/// Called on the tick's thread, so it must not block: slow work belongs on a thread of its own.
/// It is dropped when the loop ends, or if it panics.
pub trait Companion: Send {
    /// Before the controller steps. It may add to the input, or hold a budget lower.
    fn before(&mut self, _turn: &mut Turn) {}

    /// After the controller has stepped. There is no decision in a run that only measures, nor on
    /// the last turn.
    fn after(&mut self, _turn: &mut Turn, _decision: Option<&Decision>) {}
}

/// What companions ask of the loop. Each tick begins with none.
#[derive(Debug, Default)]
pub(crate) struct Asks {
    pub(crate) is_waiting: bool,
    pub(crate) seat: Option<Seat>,
    pub(crate) duty_if_silent: Option<f64>,
    cap_if_silent_w: Option<f64>,
}

/// One tick, as a companion sees it.
pub struct Turn<'a> {
    /// Seconds since the run began.
    pub now_s: f64,
    pub input: &'a mut Input,
    /// Each device's news since the last tick.
    pub samples: &'a [Sample],
    /// `None` in a run that only measures.
    pub controller: Option<&'a mut Controller>,
    pub(crate) budgets: Option<&'a mut Budgets>,
    pub(crate) asks: &'a mut Asks,
    pub(crate) steered_shadow: Option<bool>,
    pub(crate) monitor: &'a Monitor,
    pub(crate) status: &'a mut Status,
    pub(crate) alarms: &'a mut Vec<Alarm>,
    pub(crate) recorder: Option<&'a Recorder>,
}

impl Turn<'_> {
    pub fn status(&self) -> &Status {
        self.status
    }

    /// Keeps the budget at `place` under `watts` for this tick. The lowest ceiling wins.
    pub fn hold_under(&mut self, place: usize, watts: f64, cause: &'static str) {
        if let Some(budgets) = &mut self.budgets {
            budgets.hold_under(place, watts, cause);
        }
    }

    /// The budget at `place` as the operator or the pool set it, without ceilings.
    pub fn own_budget(&self, place: usize) -> Option<Budget> {
        self.budgets.as_ref()?.own(place)
    }

    /// Gives the [`Granted`](crate::Granted) budget for this tick.
    pub fn grant(&mut self, budget: Budget) {
        if let Some(budgets) = &mut self.budgets {
            budgets.grant(budget);
        }
    }

    /// Starts as little work as it can on this tick, so that another job goes first.
    pub fn wait(&mut self) {
        self.asks.is_waiting = true;
    }

    /// Takes turns at pausing with the other `slots`, by the wall clock. Call it in `before`, on
    /// every tick for as long as it applies. Only members with the same period cancel each other.
    pub fn interleave(&mut self, slot: u32, slots: u32) {
        self.asks.seat = Seat::new(slot, slots);
    }

    /// If the loop freezes or hangs, the workload is paced at `duty`, and steered caps add up to no
    /// more than `cap_w`. Call it in `before`, on every tick for as long as it applies. It does
    /// nothing in shadow, and no pacing before that is proven, when `input.pacing` is set.
    pub fn hold_if_silent(&mut self, duty: f64, cap_w: Option<f64>) {
        self.asks.duty_if_silent = (duty < 1.0).then(|| duty.max(0.0));
        self.asks.cap_if_silent_w = cap_w.filter(|watts| watts.is_finite());
    }

    /// In `after`, what [`Turn::hold_if_silent`] has asked of the caps on this tick.
    pub fn cap_if_silent_w(&self) -> Option<f64> {
        self.asks.cap_if_silent_w
    }

    /// Whether the last [`Steer::Shadow`] asked for shadow; `None` if there has been none.
    pub fn steered_shadow(&self) -> Option<bool> {
        self.steered_shadow
    }

    /// As [`Monitor::steer`]. From `before`, the change takes effect on this tick.
    pub fn steer(&self, steer: Steer, by: &str) -> Result<(), SteerError> {
        self.monitor.steer(steer, by)
    }

    /// The alarm stands for as long as it is raised on every tick.
    pub fn raise(&mut self, alarm: Alarm) {
        self.alarms.push(alarm);
    }

    pub fn record(&self, event: EventKind) {
        self.record_at(self.now_s, event);
    }

    /// For what happened between two ticks.
    pub fn record_at(&self, at_s: f64, event: EventKind) {
        if let Some(recorder) = self.recorder {
            recorder.event(at_s, event);
        }
    }

    /// The tokens so far, in a run that only measures and so has no queue to count them.
    pub fn set_tokens(&mut self, tokens: u64) {
        self.status.tokens = tokens;
    }

    /// Adds a key to the status, or replaces its value. It stays, so publish only what has changed.
    pub fn publish(&mut self, key: &'static str, value: impl Serialize) {
        self.status.more.insert(key, serde_json::to_value(value).unwrap_or_default());
    }
}

#[derive(Default)]
pub(crate) struct Companions {
    pub(crate) sound: Vec<Box<dyn Companion>>,
    pub(crate) one_has_failed: bool,
}

impl Companions {
    pub(crate) fn each(&mut self, mut visit: impl FnMut(&mut dyn Companion)) {
        let before = self.sound.len();
        self.sound.retain_mut(|one| catch_unwind(AssertUnwindSafe(|| visit(one.as_mut()))).is_ok());
        self.one_has_failed |= self.sound.len() < before;
    }
}
