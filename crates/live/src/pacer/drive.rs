//! Proves the lever, tries it once, then keeps the duty. Every way out resumes the workload.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wattgate_control::pacing::{Beat, Metronome, Pacing, period_for, shared_period_s};
use wattgate_host::wait;

use super::trial::{self, Response};
use super::{HandsOff, Link, Order, PacingState, Plan};
use crate::clock::Clock;
use crate::gauges::Gauges;
use crate::monitor::stalled_after_s;
use crate::{Pausable, PauseError, SilentHold};

/// How often the trainer's hold is looked at, and a failed resume is tried again.
const GLANCE_S: f64 = 0.05;
/// The longest sleep while the watchdog is to step in on a silence.
const VOUCH_EVERY_S: f64 = 0.25;
const FIRST_BACKOFF_S: f64 = 0.25;
const LONGEST_BACKOFF_S: f64 = 4.0;
/// A refusal is for good, so one slow pause in a busy moment must not decide it.
const LOOKS_BEFORE_REFUSING: u32 = 3;
const LAST_RESUME_DEADLINE: Duration = Duration::from_secs(2);
/// Hardware readings refresh about this often, so a trial can resolve nothing shorter.
const TRIAL_STEP_S: f64 = 0.1;
/// With slower readings a trial would not be brief, and the controller does without.
const SLOWEST_TRIAL_STEP_S: f64 = 0.3;

pub(super) struct Driver {
    clock: Clock,
    plan: Plan,
    pausable: Box<dyn Pausable>,
    link: Arc<Link>,
    gauges: Arc<Mutex<Gauges>>,
    /// A pause of ours is, or may be, in force.
    holding: bool,
    tried: bool,
    slow_trials: u32,
    paused_w: Option<f64>,
    /// The delay that the trial found.
    delay_s: f64,
    backoff_s: f64,
    /// While pacing is proven.
    period_s: Option<f64>,
}

impl Driver {
    pub(super) fn new(
        clock: Clock,
        plan: Plan,
        pausable: Box<dyn Pausable>,
        link: Arc<Link>,
        gauges: Arc<Mutex<Gauges>>,
    ) -> Self {
        let mut shared = link.shared.lock();
        shared.order.shadow = matches!(plan.hands_off, Some(HandsOff::Shadow));
        shared.state = match plan.hands_off {
            None => PacingState::Proving,
            Some(HandsOff::PolicyOff) => PacingState::Off,
            Some(HandsOff::Shadow) => assumed(&plan),
        };
        drop(shared);
        Self {
            clock,
            plan,
            pausable,
            link,
            gauges,
            holding: false,
            tried: plan.interval_s > SLOWEST_TRIAL_STEP_S,
            slow_trials: 0,
            paused_w: None,
            delay_s: 0.0,
            backoff_s: FIRST_BACKOFF_S,
            period_s: None,
        }
    }

    pub(super) fn run(mut self) {
        if !matches!(self.plan.hands_off, Some(HandsOff::PolicyOff))
            && catch_unwind(AssertUnwindSafe(|| self.pace_while_possible())).is_err()
        {
            self.holding = true;
            self.set_state(PacingState::Refused("the pacer failed; please report this".into()));
        }
        self.period_s = None;
        self.stand_by(f64::INFINITY);
        wait::until(LAST_RESUME_DEADLINE, || {
            self.let_run();
            if self.holding {
                std::thread::sleep(Duration::from_secs_f64(GLANCE_S));
            }
            !self.holding
        });
    }

    fn pace_while_possible(&mut self) {
        if self.plan.hands_off.is_some() && !self.stand_by_in_shadow() {
            return;
        }
        while let Err(error) = self.prove_and_pace() {
            let wait_s = match error {
                PauseError::HeldByTrainer => FIRST_BACKOFF_S,
                PauseError::Refused(why) => return self.set_state(PacingState::Refused(why)),
                PauseError::Unavailable(why) => {
                    self.set_state(PacingState::Unavailable(why));
                    let next_s = (2.0 * self.backoff_s).min(LONGEST_BACKOFF_S);
                    std::mem::replace(&mut self.backoff_s, next_s)
                }
            };
            if !self.stand_by(self.clock.now_s() + wait_s) {
                return;
            }
            self.period_s = None;
            self.pausable.hold_if_silent(None);
            if self.link.shared.lock().order.shadow && !self.stand_by_in_shadow() {
                return;
            }
        }
    }

    /// A proof pauses the workload, so a new one waits for control. False if the stop came first.
    fn stand_by_in_shadow(&mut self) -> bool {
        self.set_state(assumed(&self.plan));
        while self.link.shared.lock().order.shadow {
            if !self.stand_by(self.clock.now_s() + GLANCE_S) {
                return false;
            }
        }
        self.set_state(PacingState::Proving);
        true
    }

    /// Keeps the workload running. False if the stop came first.
    fn stand_by(&mut self, until_s: f64) -> bool {
        loop {
            self.let_run();
            let now_s = self.clock.now_s();
            if self.wait(until_s.min(now_s + GLANCE_S)).is_none() {
                return false;
            }
            if now_s >= until_s && !self.holding {
                return true;
            }
        }
    }

    /// Ends well only at the stop.
    fn prove_and_pace(&mut self) -> Result<(), PauseError> {
        let mut proven_s = self.pausable.prove()?;
        for _ in 1..LOOKS_BEFORE_REFUSING {
            if self.is_too_slow(proven_s) {
                proven_s = self.pausable.prove()?;
            }
        }
        loop {
            let window_s = self.plan.shortest_window_s;
            let own_s = period_for(window_s, proven_s.max(self.delay_s))
                .map_err(|error| PauseError::Refused(error.to_string()))?;
            let is_seated = self.link.shared.lock().order.seat.is_some();
            let period_s = if is_seated { shared_period_s(own_s, window_s) } else { own_s };
            self.period_s = Some(period_s);
            self.set_state(PacingState::Ready(Pacing { period_s, paused_w: self.paused_w }));
            let outcome = match self.keep_duty(period_s, is_seated) {
                Ok(Until::Stop) => return Ok(()),
                Ok(Until::Trial) => self.try_a_pause(period_s),
                Ok(Until::Reseated) => Ok(()),
                Err(error) => Err(error),
            };
            match outcome {
                Err(PauseError::HeldByTrainer) => {
                    if !self.stand_by(self.clock.now_s() + GLANCE_S) {
                        return Ok(());
                    }
                }
                outcome => outcome?,
            }
        }
    }

    fn is_too_slow(&self, delay_s: f64) -> bool {
        period_for(self.plan.shortest_window_s, delay_s).is_err()
    }

    fn keep_duty(&mut self, period_s: f64, is_seated: bool) -> Result<Until, PauseError> {
        self.plan.seed = self.plan.seed.wrapping_add(1);
        let mut metronome = Metronome::new(period_s, self.plan.seed);
        let mut beat = Beat { paused: false, until_s: 0.0 };
        loop {
            let Some(order) = self.wait(beat.until_s) else { return Ok(Until::Stop) };
            if self.pausable.held_by_trainer() {
                return Err(PauseError::HeldByTrainer);
            }
            if order.fit_for_trial && !order.shadow && !self.tried && !self.holding {
                return Ok(Until::Trial);
            }
            if order.seat.is_some() != is_seated && !self.holding {
                return Ok(Until::Reseated);
            }
            metronome.interleave(order.seat, self.clock.wall_ahead_s());
            beat = metronome.beat(self.clock.now_s(), order.duty);
            let is_change = beat.paused != self.holding;
            self.set_paused(beat.paused)?;
            if is_change {
                beat = metronome.took_effect(self.clock.now_s());
            }
        }
    }

    /// One pause of a few readings. If power falls late, the rise afterwards is watched too, to
    /// tell a slow workload from a slow sensor.
    fn try_a_pause(&mut self, period_s: f64) -> Result<(), PauseError> {
        self.tried = true;
        let Some(running_w) = self.gauges.lock().recent_w(TRIAL_STEP_S) else { return Ok(()) };
        let drop = self.watch(true, running_w).inspect_err(|_| self.tried = false)?;
        let Some(drop) = drop else {
            self.tried = !self.link.shared.lock().order.shadow;
            return self.set_paused(false);
        };
        self.paused_w = drop.after_w().filter(|paused_w| *paused_w < running_w);
        let finding = if let Some(paused_w) = self.paused_w {
            let lag_s = drop.lag_s(running_w, paused_w) - 0.5 * drop.averaged_over_s;
            if lag_s - drop.step_s > 0.25 * period_s
                && let Some(rise) = self.watch(false, paused_w)?
            {
                let delay_s = trial::delay_s(&drop, &rise).unwrap_or(0.0);
                self.slow_trials += u32::from(self.is_too_slow(delay_s));
                self.tried =
                    !self.is_too_slow(delay_s) || self.slow_trials >= LOOKS_BEFORE_REFUSING;
                self.delay_s = if self.tried { delay_s } else { 0.0 };
            }
            format!(
                "a trial pause took power from {running_w:.1} W to {paused_w:.1} W, which the sensor showed after about {:.0} ms",
                1e3 * lag_s.max(0.0)
            )
        } else {
            format!(
                "a trial pause of {:.1} s did not lower power from {running_w:.1} W; check that what is paced is what draws the power",
                drop.elapsed_s()
            )
        };
        self.link.shared.lock().finding = Some(finding);
        self.set_paused(false)
    }

    /// Pauses or resumes, and follows the power. `None` if readings, control or the loop end first.
    fn watch(&mut self, paused: bool, before_w: f64) -> Result<Option<Response>, PauseError> {
        let began_s = self.clock.now_s();
        self.set_paused(paused)?;
        let step_s = TRIAL_STEP_S.max(self.plan.interval_s);
        let averaged_over_s = self.gauges.lock().averaged_over_s().min(1.0);
        let mut response = Response { before_w, step_s, averaged_over_s, steps_w: Vec::new() };
        let mut deadline_s = self.clock.now_s() + 4.0 * step_s;
        while !response.is_over() {
            let now_s = self.clock.now_s();
            let start_s = began_s + response.elapsed_s();
            let mean_w = {
                let gauges = self.gauges.lock();
                let known = gauges.known_until_s().is_some_and(|end_s| end_s >= start_s + step_s);
                gauges.total_w(start_s, start_s + step_s).filter(|_| known)
            };
            if let Some(mean_w) = mean_w {
                response.steps_w.push(mean_w);
                deadline_s = now_s + 4.0 * step_s;
            } else if now_s > deadline_s || self.wait(now_s + 0.01).is_none_or(|it| it.shadow) {
                return Ok(None);
            }
        }
        Ok(Some(response))
    }

    fn set_paused(&mut self, paused: bool) -> Result<(), PauseError> {
        let result = match (self.holding, paused) {
            (false, true) => self.pausable.pause(),
            (true, false) => self.pausable.resume(),
            _ => Ok(()),
        };
        match &result {
            Ok(()) => {
                if paused {
                    self.backoff_s = FIRST_BACKOFF_S;
                }
                self.holding = paused;
                self.link.set_paused(paused || self.pausable.held_by_trainer(), self.clock);
            }
            Err(PauseError::HeldByTrainer) => {
                self.holding = false;
                self.link.set_paused(true, self.clock);
            }
            // A call that failed may still have acted.
            Err(_) => self.holding = true,
        }
        result
    }

    fn let_run(&mut self) {
        let stuck = self.set_paused(false).err().filter(|_| self.holding);
        self.link.shared.lock().stuck = stuck.map(|error| error.to_string());
    }

    /// Sleeps until `until_s` or the next order, and gives the order in force; `None` at the stop.
    fn wait(&mut self, mut until_s: f64) -> Option<Order> {
        let mut shared = self.link.shared.lock();
        if shared.order.duty_if_silent.is_some() {
            until_s = until_s.min(self.clock.now_s() + VOUCH_EVERY_S);
        }
        if !shared.stopping && self.clock.now_s() < until_s {
            self.link.wake.wait_until(&mut shared, self.clock.instant(until_s));
        }
        let (order, is_stuck) = (shared.order, shared.stuck.is_some());
        let expired = self.clock.now_s() - order.at_s > stalled_after_s(self.plan.interval_s);
        let order = if expired { order.without_controller() } else { order };
        let order = (!shared.stopping).then_some(order);
        drop(shared);
        let duty = order.and_then(|order| order.duty_if_silent);
        let hold = duty.zip(self.period_s).filter(|_| !self.pausable.held_by_trainer());
        // While our calls do not get through, we stay silent, and the watchdog steps in.
        if !(is_stuck && duty.is_some()) {
            self.pausable
                .hold_if_silent(hold.map(|(duty, period_s)| SilentHold { duty, period_s }));
        }
        order
    }

    fn set_state(&self, state: PacingState) {
        self.link.shared.lock().state = state;
    }
}

enum Until {
    Stop,
    Trial,
    /// Interleaving has begun or ended, which may change the period.
    Reseated,
}

/// Lets shadow mode show what pacing would do.
fn assumed(plan: &Plan) -> PacingState {
    match period_for(plan.shortest_window_s, 0.0) {
        Ok(period_s) => PacingState::Ready(Pacing { period_s, paused_w: None }),
        Err(error) => PacingState::Refused(error.to_string()),
    }
}
