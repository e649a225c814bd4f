//! A view of a running loop, for any thread.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wattgate_control::State;
use wattgate_host::wait;

use crate::clock::Clock;
use crate::pacer::Link;
use crate::remote::{Remote, Steer, SteerError};
use crate::{Alarm, PacingState, Status, conditions};

/// A loop that has not ticked for this long, or five intervals, has stalled.
pub(crate) fn stalled_after_s(interval_s: f64) -> f64 {
    (5.0 * interval_s).max(2.0)
}

#[derive(Debug, Clone)]
pub(crate) struct Published {
    pub(crate) status: Status,
    pub(crate) mean_w: Option<f64>,
    pub(crate) ever_raised: Vec<Alarm>,
}

#[derive(Debug)]
struct Shared {
    clock: Clock,
    interval_s: f64,
    link: Arc<Link>,
    published: Mutex<Published>,
    remote: Mutex<Remote>,
}

/// Cheap to clone. None of its calls waits for a sensor, the disk or the controller.
#[derive(Debug, Clone)]
pub struct Monitor(Arc<Shared>);

impl Monitor {
    pub(crate) fn new(
        clock: Clock,
        interval_s: f64,
        link: Arc<Link>,
        status: Status,
        remote: Remote,
    ) -> Self {
        let published = Mutex::new(Published { status, mean_w: None, ever_raised: Vec::new() });
        Self(Arc::new(Shared { clock, interval_s, link, published, remote: Mutex::new(remote) }))
    }

    /// Checks a change, which the next tick applies and records. `by` says who made it.
    pub fn steer(&self, steer: Steer, by: &str) -> Result<(), SteerError> {
        self.0.remote.lock().ask(steer, by)
    }

    pub(crate) fn take_steers(&self) -> Vec<(Steer, String)> {
        self.0.remote.lock().take()
    }

    /// The latest tick's status. Once ticks have ceased, it says so and gives no power.
    pub fn status(&self) -> Status {
        let mut status = self.0.published.lock().status.clone();
        let silent_s = self.0.clock.now_s() - status.uptime_s;
        if silent_s > stalled_after_s(self.0.interval_s) {
            (status.power_w, status.state, status.duty) = (None, State::Stale, 1.0);
            status.budgets.iter_mut().for_each(|standing| standing.mean_w = None);
            for meter in &mut status.other_meters {
                (meter.power_w, meter.estimated_w) = (None, None);
            }
            status.alarms.extend(conditions::loop_stalled(silent_s));
        }
        status
    }

    pub fn pacing(&self) -> PacingState {
        self.0.link.state()
    }

    /// Waits up to `most_s` for the first attempt to prove pacing, and gives the state then.
    pub fn wait_for_proof(&self, most_s: f64) -> PacingState {
        let patience = Duration::try_from_secs_f64(most_s).unwrap_or_default();
        wait::until(patience, || self.pacing() != PacingState::Proving);
        self.pacing()
    }

    pub(crate) fn clock(&self) -> Clock {
        self.0.clock
    }

    pub(crate) fn interval_s(&self) -> f64 {
        self.0.interval_s
    }

    pub(crate) fn link(&self) -> &Link {
        &self.0.link
    }

    pub(crate) fn published(&self) -> Published {
        self.0.published.lock().clone()
    }

    pub(crate) fn publish(&self, latest: Published) {
        *self.0.published.lock() = latest;
    }
}
