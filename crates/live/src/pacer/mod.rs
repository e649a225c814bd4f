//! The thread that pauses and resumes the workload, and what it shares with the tick.

mod drive;
mod trial;

use std::io;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use parking_lot::{Condvar, Mutex};
use wattgate_control::pacing::{Pacing, Seat};

use crate::Pausable;
use crate::clock::Clock;
use crate::gauges::Gauges;

/// Whether the workload can be paced.
#[derive(Debug, Clone, PartialEq)]
pub enum PacingState {
    /// Nothing to pace was given, or the policy is `off`.
    Off,
    Proving,
    /// In shadow mode this may be assumed, not proven.
    Ready(Pacing),
    /// Not now, for this reason. It is tried again.
    Unavailable(String),
    /// Never, for this reason.
    Refused(String),
}

/// What the latest tick asks of the pacer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Order {
    pub(crate) at_s: f64,
    pub(crate) duty: f64,
    /// The workload is busy and a budget binds, so a trial pause would cost nothing extra.
    pub(crate) fit_for_trial: bool,
    /// Nothing may be paused for now, not even for a proof or a trial.
    pub(crate) shadow: bool,
    pub(crate) seat: Option<Seat>,
    pub(crate) duty_if_silent: Option<f64>,
}

impl Order {
    pub(crate) const RUN: Self = Self {
        at_s: 0.0,
        duty: 1.0,
        fit_for_trial: false,
        shadow: false,
        seat: None,
        duty_if_silent: None,
    };

    /// What is left of it when no decisions come.
    pub(crate) fn without_controller(self) -> Self {
        Self { duty: self.duty_if_silent.unwrap_or(1.0), fit_for_trial: false, ..self }
    }
}

#[derive(Debug)]
struct Shared {
    order: Order,
    stopping: bool,
    state: PacingState,
    paused_s: f64,
    paused_since_s: Option<f64>,
    /// Why the workload could not be resumed, while it cannot.
    stuck: Option<String>,
    /// What the trial found, until the tick takes it.
    finding: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Link {
    shared: Mutex<Shared>,
    wake: Condvar,
}

impl Link {
    pub(crate) fn new() -> Self {
        let shared = Shared {
            order: Order::RUN,
            stopping: false,
            state: PacingState::Off,
            paused_s: 0.0,
            paused_since_s: None,
            stuck: None,
            finding: None,
        };
        Self { shared: Mutex::new(shared), wake: Condvar::new() }
    }

    pub(crate) fn order(&self, order: Order) {
        self.shared.lock().order = order;
        self.wake.notify_one();
    }

    pub(crate) fn stop(&self) {
        self.shared.lock().stopping = true;
        self.wake.notify_one();
    }

    pub(crate) fn state(&self) -> PacingState {
        self.shared.lock().state.clone()
    }

    pub(crate) fn stuck(&self) -> Option<String> {
        self.shared.lock().stuck.clone()
    }

    pub(crate) fn take_finding(&self) -> Option<String> {
        self.shared.lock().finding.take()
    }

    /// All the time spent paused, by us or by the trainer.
    pub(crate) fn paused_s(&self, now_s: f64) -> f64 {
        let shared = self.shared.lock();
        shared.paused_s + shared.paused_since_s.map_or(0.0, |since_s| (now_s - since_s).max(0.0))
    }

    fn set_paused(&self, paused: bool, clock: Clock) {
        let mut shared = self.shared.lock();
        let now_s = clock.now_s();
        if let Some(since_s) = shared.paused_since_s {
            shared.paused_s += now_s - since_s;
        }
        shared.paused_since_s = paused.then_some(now_s);
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) shortest_window_s: f64,
    pub(crate) interval_s: f64,
    pub(crate) seed: u64,
    /// Why the workload is not to be proved or paused at the start, if it is not.
    pub(crate) hands_off: Option<HandsOff>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum HandsOff {
    /// Until an order ends it.
    Shadow,
    PolicyOff,
}

pub(crate) fn spawn(
    clock: Clock,
    plan: Plan,
    pausable: Box<dyn Pausable>,
    link: Arc<Link>,
    gauges: Arc<Mutex<Gauges>>,
) -> io::Result<JoinHandle<()>> {
    let driver = drive::Driver::new(clock, plan, pausable, link, gauges);
    Builder::new().name("pacer".into()).spawn(move || driver.run())
}
