//! A member's part in the live loop: hold the grant, and say what it could use.

use std::sync::Arc;

use serde_json::Value;
use wattgate_control::{Budget, Decision, EnergyHistory, Reason, Scope, State};
use wattgate_live::{Alarm, Companion, Turn};
use wattgate_pool::{Appetite, Meter, Moment, Needs};

use super::bulletin::Bulletin;
use super::starts::Starts;
use super::{Application, Post, Shared};
use crate::FleetError;
use crate::clock::monotonic_s;

/// No member holds a longer window.
const HISTORY_S: f64 = 30.0;
/// A floor that had to be raised is this much above what the lowest setting drew.
const FLOOR_SPARE: f64 = 1.05;
/// Longer than a prefill, and than a GPU takes to settle after work.
const QUIET_S: f64 = 8.0;
/// A raise is taken up by this share of the grant a second. Members are often raised together, and
/// would overshoot together.
const RISE_PER_S: f64 = 0.25;
/// The watchdog paces blind, so it keeps this share of the duty that would just hold the floor.
const BLIND_DUTY_KEPT: f64 = 0.85;

pub(super) struct Member {
    application: Application,
    post: Arc<Post>,
    place: usize,
    window_s: f64,
    history: EnergyHistory,
    appetite: Appetite,
    starts: Starts,
    first_floor_w: f64,
    /// Since when the least batch has run, and the lowest power since.
    quiet: Option<(f64, f64)>,
    /// The budget on the last tick, and when that was.
    taken_up: Option<(f64, f64)>,
    bulletin: Bulletin,
}

impl Member {
    pub(super) fn new(
        application: Application,
        post: Arc<Post>,
        place: usize,
        window_s: f64,
    ) -> Self {
        let first_floor_w = post.shared.lock().tenant.terms().floor_w;
        Self {
            bulletin: Bulletin::new(&application),
            application,
            post,
            place,
            window_s,
            history: EnergyHistory::new(HISTORY_S),
            appetite: Appetite::default(),
            starts: Starts::default(),
            first_floor_w,
            quiet: None,
            taken_up: None,
        }
    }

    /// The higher of the window's mean and the last second's.
    fn drawn_w(&self, turn: &Turn) -> Option<f64> {
        Some(turn.status().power_w?.max(self.history.recent_w(self.window_s)?))
    }

    fn stagger(&mut self, turn: &mut Turn, shared: &mut Shared, now_s: f64) {
        let phase = turn.status().more.get("phase").and_then(Value::as_str);
        let is_starting =
            self.starts.is_starting(now_s, phase, &turn.input.load.unwrap_or_default());
        let is_hurried =
            turn.controller.as_ref().is_some_and(|it| it.config().goals.first_token.is_some());
        if is_starting && !is_hurried && shared.book.members > 1 && shared.book.stagger_s > 0.0 {
            shared.wants_start = true;
            self.post.wake.notify_one();
        }
        if now_s < shared.may_start_s {
            turn.wait();
        }
    }

    /// A batch that is sized for pacing would run at full power if this process froze.
    fn brief_watchdog(turn: &mut Turn, floor_w: f64) {
        let paused_w =
            turn.input.pacing.and_then(|pacing| pacing.paused_w).unwrap_or(0.9 * floor_w);
        let (duty, power_w) = (turn.status().duty, turn.status().power_w);
        let share =
            power_w.map_or(0.0, |watts| (floor_w - paused_w) / (watts - paused_w).max(1e-3));
        turn.hold_if_silent((BLIND_DUTY_KEPT * duty * share).clamp(0.01, 1.0), Some(floor_w));
    }

    /// What the lowest setting draws, while that can be seen.
    fn lowest_setting_w(&mut self, turn: &Turn, decision: &Decision, now_s: f64) -> Option<f64> {
        if decision.state == State::Unattainable && decision.reason == Reason::Floor {
            return self.history.recent_w(2.0);
        }
        // An estimated floor is checked whenever a gate with no other lever is that quiet.
        let (input, least) = (&turn.input, turn.controller.as_ref()?.config().min_concurrency);
        let is_quiet = self.application.floor_w.is_none()
            && input.pacing.is_none()
            && input.cap.is_none()
            && !turn.status().more.contains_key("phase")
            && input.load.is_some_and(|load| load.in_flight <= least);
        let power_w = turn.status().power_w.filter(|_| is_quiet);
        let (since_s, lowest_w) = self.quiet.take().unwrap_or((now_s, f64::INFINITY));
        let lowest_w = lowest_w.min(power_w?);
        self.quiet = Some((since_s, lowest_w)).filter(|_| now_s - since_s < QUIET_S);
        self.quiet.is_none().then_some(lowest_w)
    }

    fn needs(&self, turn: &Turn) -> Needs {
        let (status, needs) = (turn.status(), self.appetite.needs());
        let budgets = turn.controller.iter().flat_map(|it| it.config().budgets.iter().enumerate());
        let own = budgets.filter(|(place, _)| *place != self.place);
        let power_w = status.meter(Scope::Rack).and_then(|meter| meter.power_w);
        let meter = |unit: &String| Meter { unit: unit.clone(), power_w };
        Needs {
            most_w: own.map(|(_, it)| it.watts).chain(self.application.most_w).reduce(f64::min),
            drain_s: self.application.drain_s.unwrap_or(needs.drain_s),
            is_pacing: turn.input.pacing.is_some() && !status.shadow,
            meter: self.application.metered_unit.as_ref().map(meter),
            provenance: Some(status.provenance.to_string()),
            ..needs
        }
    }

    fn alarms(&self, shared: &Shared, now_s: f64) -> impl Iterator<Item = Alarm> + use<> {
        let floor_w = shared.tenant.floor_w().unwrap_or_default();
        let lost = (!shared.tenant.has_lease(now_s)).then(|| {
            let otherwise = if shared.seat.is_some() {
                "etcd is slow"
            } else {
                "the pool has no seat for this member"
            };
            let why = shared.failure.as_ref().map_or(otherwise.into(), FleetError::to_string);
            format!("{why}; work goes on at the floor of {floor_w:.0} W")
        });
        let raised = (shared.tenant.terms().floor_w > self.first_floor_w && self.application.floor_w.is_some()).then(|| {
            let watts = shared.tenant.terms().floor_w;
            format!("the lowest setting draws more than the floor, so {watts:.0} W is asked for; give that as --floor")
        });
        let refused =
            shared.refusal().map(|why| format!("the pool refuses this member more: {why}"));
        let alarms = [
            ("pool_lost", lost),
            ("pool_floor_raised", raised),
            ("pool_refused", refused),
            ("pool_problem", shared.book.problem.clone()),
        ];
        alarms.into_iter().filter_map(|(name, message)| Some(Alarm { name, message: message? }))
    }
}

/// By the grant: more would be of no use to a member that something else holds under it.
fn is_held_back(turn: &Turn, decision: &Decision, place: usize) -> bool {
    if turn.status().budget_causes.get(place).is_some_and(|cause| *cause != "pool") {
        return false;
    }
    let is_growing =
        matches!(decision.reason, Reason::Exploring | Reason::StepLimit | Reason::Probing);
    // A gate that keeps a replica idle to stay within its grant would use more.
    let replicas = turn.status().more.get("replicas").and_then(Value::as_array);
    let spares_one =
        replicas.is_some_and(|all| all.iter().any(|replica| replica["spared"] == true));
    spares_one
        || decision.reason.is_power()
        || is_growing && turn.input.load.is_some_and(|load| load.queued > 0)
}

impl Companion for Member {
    fn before(&mut self, turn: &mut Turn) {
        if let Some(span) = turn.input.power {
            self.history.push(span.start_s, span.end_s, span.mean_w);
        }
        let (post, now_s) = (Arc::clone(&self.post), monotonic_s());
        let mut shared = post.shared.lock();
        let shortest_s = turn.controller.as_ref().map_or(0.0, |it| 2.0 * it.config().tick_s);
        self.window_s = shared.book.window_s.unwrap_or(self.window_s).max(shortest_s);
        let limit_w = shared.tenant.tick(now_s, self.drawn_w(turn));
        let risen_w = |(watts, at_s): (f64, f64)| watts + RISE_PER_S * limit_w * (now_s - at_s);
        let watts = self.taken_up.map_or(limit_w, risen_w).min(limit_w);
        self.taken_up = Some((watts, now_s));
        turn.grant(Budget { watts, window_s: self.window_s });
        Self::brief_watchdog(turn, shared.tenant.floor_w().unwrap_or(watts));
        if let Some(slot) = shared.seat.as_ref().and_then(|seat| seat.slot) {
            turn.interleave(slot, shared.book.slots.max(slot + 1));
        }
        self.stagger(turn, &mut shared, now_s);
    }

    fn after(&mut self, turn: &mut Turn, decision: Option<&Decision>) {
        let (post, now_s) = (Arc::clone(&self.post), monotonic_s());
        let mut shared = post.shared.lock();
        self.bulletin.record_events(turn, &shared.digest, decision.is_none());
        let Some(decision) = decision else { return };
        let (load, floor_w) = (turn.input.load.unwrap_or_default(), shared.tenant.terms().floor_w);
        self.appetite.note(Moment {
            now_s,
            draw_w: turn.status().power_w,
            limit_w: shared.tenant.limit_w(now_s),
            floor_w,
            is_held_back: is_held_back(turn, decision, self.place),
            is_outranked: shared.seat.as_ref().is_some_and(|seat| seat.is_outranked),
            tokens: load.tokens,
            admitted_sequences: load.admitted_sequences,
            in_flight: load.in_flight,
        });
        if let Some(watts) = self.lowest_setting_w(turn, decision, now_s).filter(|it| *it > floor_w)
        {
            shared.tenant.ask_floor((FLOOR_SPARE * watts).ceil());
        }
        (shared.needs, shared.ticked_s) = (self.needs(turn), now_s);
        self.alarms(&shared, now_s).for_each(|alarm| turn.raise(alarm));
        self.bulletin.show(turn, &shared, now_s);
    }
}
