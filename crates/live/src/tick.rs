//! One turn of the loop: take the readings, steer, record, and raise alarms.

use std::sync::Arc;

use parking_lot::Mutex;
use wattgate_control::meter::{Basis, PowerSpan};
use wattgate_control::{Device, EnergyHistory, Input, State};
use wattgate_record::{DecisionRow, EventKind, Recorder, Sample};

use crate::alarms::{Alarms, Change};
use crate::companion::{Asks, Companion, Companions, Turn};
use crate::gauges::Gauges;
use crate::herald::Herald;
use crate::ledger::Ledger;
use crate::monitor::{Monitor, Published};
use crate::other_meter::{MainTotal, OtherMeter};
use crate::poller::Rounds;
use crate::steering::Steering;
use crate::vitals::Vitals;
use crate::{Alarm, Status, conditions};

/// The status gives the mean over this long, since a paced load ripples from tick to tick.
const SHOWN_SPAN_S: f64 = 1.0;
/// One alarm covers all dropped readings until this long after the last.
const DROPS_MATTER_FOR_S: f64 = 30.0;
const ADVISE_EVERY_S: f64 = 1800.0;

pub(crate) struct Ticker {
    pub(crate) monitor: Monitor,
    pub(crate) devices: Vec<Device>,
    pub(crate) gauges: Arc<Mutex<Gauges>>,
    pub(crate) rounds: Rounds,
    /// The recent main total, for the other meters to be compared with.
    pub(crate) history: EnergyHistory,
    pub(crate) other_meters: Vec<OtherMeter>,
    pub(crate) last_tick_s: f64,
    pub(crate) steering: Option<Steering>,
    pub(crate) companions: Companions,
    pub(crate) vitals: Vitals,
    pub(crate) recorder: Option<Recorder>,
    pub(crate) herald: Herald,
    pub(crate) ledger: Ledger,
    pub(crate) alarms: Alarms,
    pub(crate) status: Status,
    /// When pacing may next be recommended; never, if it was asked for already.
    pub(crate) advise_at_s: f64,
}

impl Ticker {
    /// The last turn only completes the record: it moves no lever.
    pub(crate) fn tick(&mut self, is_last: bool) {
        let mut gauges = self.gauges.lock();
        // Read under the lock, so that no reading is later than the tick that sees it.
        let now_s = self.monitor.clock().now_s();
        self.rounds.watch(now_s, &gauges);
        let last_tick_s = std::mem::replace(&mut self.last_tick_s, now_s);
        let power = total(&mut gauges, last_tick_s, now_s);
        let samples = self.ledger.take_samples(now_s, &mut gauges);
        let stale = conditions::stale(now_s, &self.devices, &gauges);
        self.status.power_w = gauges.recent_w(SHOWN_SPAN_S).filter(|_| stale.is_none());
        let mut present = self.sensor_alarms(now_s, &gauges);
        let age_s = if self.other_meters.is_empty() { 0.0 } else { gauges.age_s(now_s) };
        drop(gauges);
        present.extend(self.read_other_meters(now_s, is_last, power, age_s));

        let mut asks = Asks::default();
        let levers = self.steering.as_ref().map(|steering| steering.input(now_s));
        let mut input =
            Input { power, signals: self.vitals.take(&samples), ..levers.unwrap_or_default() };
        self.visit(now_s, &mut input, &samples, &mut asks, &mut present, |one, turn| {
            one.before(turn)
        });
        let decision = match &mut self.steering {
            Some(steering) if is_last => {
                self.status.tokens = steering.tokens().unwrap_or(0);
                None
            }
            Some(steering) => {
                let events = steering.settle(self.monitor.take_steers(), &mut self.status);
                if let Some(recorder) = &self.recorder {
                    events.into_iter().for_each(|event| recorder.event(now_s, event));
                }
                for meter in &mut self.other_meters {
                    if let Some(controller) = steering.controller() {
                        meter.steer(now_s, controller, self.recorder.as_ref());
                    }
                }
                steering.step(now_s, &input, &asks, &mut self.status)
            }
            None => {
                self.status.state = match (&stale, self.status.power_w) {
                    (Some(_), _) => State::Stale,
                    (None, Some(_)) => State::Holding,
                    (None, None) => State::Starting,
                };
                None
            }
        };
        if stale.is_some() {
            self.status.budgets.iter_mut().for_each(|standing| standing.mean_w = None);
        }
        self.judge_by_other_meters();
        self.visit(now_s, &mut input, &samples, &mut asks, &mut present, |one, turn| {
            one.after(turn, decision.as_ref())
        });
        if let Some(recorder) = &self.recorder {
            samples.into_iter().for_each(|sample| recorder.sample(sample));
            decision
                .into_iter()
                .for_each(|made| recorder.decision(DecisionRow::new(now_s, &input, &made)));
            self.ledger.report_drops(now_s, is_last, recorder);
            present
                .extend(recorder.health().problem.as_deref().and_then(conditions::record_failed));
        }
        present.extend(stale.into_iter().chain(self.control_alarms()));
        present.extend(self.companions.one_has_failed.then(conditions::companion_failed).flatten());
        self.tell(now_s, present);

        self.status.uptime_s = now_s;
        self.status.energy_j = self.ledger.energy_j();
        self.status.dropped_readings = self.ledger.dropped();
        self.status.alarms = self.alarms.standing();
        self.monitor.publish(Published {
            status: self.status.clone(),
            mean_w: self.ledger.mean_w(),
            ever_raised: self.alarms.ever_raised().to_vec(),
        });
    }

    /// Puts them in the status, and gives their alarms, one of each name.
    fn read_other_meters(
        &mut self,
        now_s: f64,
        is_last: bool,
        latest: Option<PowerSpan>,
        age_s: f64,
    ) -> Vec<Alarm> {
        if let Some(span) = latest.filter(|_| !self.other_meters.is_empty()) {
            self.history.push(span.start_s, span.end_s, span.mean_w);
        }
        let main =
            MainTotal { history: &self.history, latest, age_s, is_shadow: self.status.shadow };
        let mut alarms: Vec<Alarm> = Vec::new();
        for alarm in self.other_meters.iter_mut().flat_map(|m| m.read(now_s, is_last, &main)) {
            match alarms.iter_mut().find(|earlier| earlier.name == alarm.name) {
                Some(earlier) => earlier.message += &format!("; {}", alarm.message),
                None => alarms.push(alarm),
            }
        }
        self.status.other_meters = self.other_meters.iter().map(|m| m.status.clone()).collect();
        alarms
    }

    /// A budget on another meter is held only if that meter's own readings say so.
    fn judge_by_other_meters(&mut self) {
        let judges = || self.other_meters.iter().filter(|meter| meter.has_budget());
        judges().for_each(|meter| meter.judge(&mut self.status.budgets));
        if judges().count() > 0 && matches!(self.status.state, State::Holding | State::NotHolding) {
            self.status.state = match () {
                () if judges().any(|meter| meter.is_stale) => State::Stale,
                () if self.status.budgets.iter().all(|budget| budget.holding) => State::Holding,
                () => State::NotHolding,
            };
        }
    }

    fn visit(
        &mut self,
        now_s: f64,
        input: &mut Input,
        samples: &[Sample],
        asks: &mut Asks,
        alarms: &mut Vec<Alarm>,
        call: impl Fn(&mut dyn Companion, &mut Turn),
    ) {
        let steered_shadow = self.steering.as_ref().and_then(|steering| steering.steered_shadow);
        let (controller, budgets) =
            self.steering.as_mut().map(Steering::for_companions).unwrap_or_default();
        let (monitor, status, recorder) = (&self.monitor, &mut self.status, self.recorder.as_ref());
        let mut turn = Turn {
            now_s,
            input,
            samples,
            controller,
            budgets,
            asks,
            steered_shadow,
            monitor,
            status,
            alarms,
            recorder,
        };
        self.companions.each(|one| call(one, &mut turn));
    }

    fn sensor_alarms(&self, now_s: f64, gauges: &Gauges) -> Vec<Alarm> {
        let dropping = self.ledger.last_drop_s.filter(|at_s| now_s - at_s < DROPS_MATTER_FOR_S);
        let window_s = self.steering.as_ref().map(|steering| steering.config.shortest_window_s());
        let alarms = [
            dropping.and_then(|_| conditions::dropped_readings(&self.devices, gauges)),
            conditions::unsound_counter(&self.devices, gauges),
            window_s.and_then(|window_s| conditions::slow_readings(now_s, window_s, gauges)),
        ];
        alarms.into_iter().flatten().collect()
    }

    fn control_alarms(&self) -> Vec<Alarm> {
        let Some(steering) = &self.steering else { return Vec::new() };
        let alarms = [
            if steering.has_failed() {
                conditions::controller_failed()
            } else {
                conditions::control(&self.status, &steering.config)
            },
            conditions::pacing(&self.monitor.pacing()),
            self.monitor.link().stuck().and_then(conditions::resume_failed),
            self.status.authority.as_deref().and_then(conditions::inert_levers),
            conditions::missed_goals(&self.status.goals),
        ];
        alarms.into_iter().flatten().collect()
    }

    fn tell(&mut self, now_s: f64, present: Vec<Alarm>) {
        for (change, alarm) in self.alarms.update(now_s, present) {
            let (name, message) = (alarm.name.to_owned(), alarm.message.clone());
            let event = match change {
                Change::Raised => Some(EventKind::Alarm { name, message }),
                Change::Cleared => Some(EventKind::AlarmCleared { name }),
                Change::Lasting => None,
            };
            if let Some((recorder, event)) = self.recorder.as_ref().zip(event) {
                recorder.event(now_s, event);
            }
            self.herald.alarm(change, alarm);
        }
        if let Some(finding) = self.monitor.link().take_finding() {
            self.herald.note(format!("{finding} ({})", self.status.provenance));
        }
        if let Some(gain) = self.status.pacing_gain.filter(|_| now_s >= self.advise_at_s) {
            self.advise_at_s = now_s + ADVISE_EVERY_S;
            self.herald.note(conditions::pacing_advice(gain));
        }
    }
}

/// Total power since the last tick. A slow meter's latest reading stands until its next, and the
/// controller is told how far into the past it may reach.
fn total(gauges: &mut Gauges, start_s: f64, end_s: f64) -> Option<PowerSpan> {
    if gauges.slow_period_s().is_none() {
        return gauges.meter.take_total();
    }
    let (mean_w, averaged_over_s) = (gauges.held_w(end_s)?, gauges.age_s(end_s));
    Some(PowerSpan { start_s, end_s, mean_w, averaged_over_s, basis: Basis::Readings })
}
