//! Starts and stops the loop's threads.

use std::io;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use thiserror::Error;
use wattgate_control::{EnergyHistory, Scope};
use wattgate_host::sensor::SensorError;
use wattgate_host::wait;
use wattgate_record::{EventKind, Manifest, RecordError, Recorder, Totals};

use crate::alarms::Alarms;
use crate::budgets::Budgets;
use crate::clock::{Clock, Stop, next_turn_s};
use crate::companion::{Companion, Companions};
use crate::herald::Herald;
use crate::ledger::Ledger;
use crate::other_meter::OtherMeter;
use crate::pacer::{self, Link};
use crate::poller::{Pollers, Purpose};
use crate::steering::Steering;
use crate::tick::Ticker;
use crate::vitals::Vitals;
use crate::{Control, Monitor, PacingState, Spec, Status, Summary, conditions, scopes};

const INTERVALS_S: RangeInclusive<f64> = 0.001..=3600.0;
const FIRST_READ_DEADLINE: Duration = Duration::from_millis(500);
const RESUME_DEADLINE: Duration = Duration::from_secs(4);
/// Enough to compare the main total with a meter that is a minute behind.
const MAIN_HISTORY_S: f64 = 200.0;
const LAST_TICK_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Debug, Error)]
pub enum StartError {
    #[error("--interval must be from 1ms to 1h")]
    Interval,
    #[error("the sensor has no devices")]
    NoDevices,
    #[error("cannot read the power of {device}: {why}")]
    Unreadable { device: String, why: String },
    #[error("a budget is on the {0} scope, which no sensor reads; add a --sensor that does")]
    NoMeter(Scope),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
}

/// A running loop. Dropping it stops it too.
#[derive(Debug)]
pub struct Session {
    monitor: Monitor,
    pollers: Pollers,
    other_pollers: Vec<Pollers>,
    recorder: Option<Recorder>,
    other_recorders: Vec<Recorder>,
    counts_tokens: bool,
    exit_status: Option<i32>,
    stop: Arc<Stop>,
    pacer: Option<JoinHandle<()>>,
    /// The tick and the log.
    threads: Vec<JoinHandle<()>>,
}

impl Session {
    /// On return each device has been read, unless it hangs, and the first tick has been applied.
    pub fn start(spec: Spec) -> Result<Self, StartError> {
        let Spec { sensors, other_meters, mut manifest, out, control, companions, quiet } = spec;
        let interval_s = manifest.interval_s;
        if !INTERVALS_S.contains(&interval_s) {
            return Err(StartError::Interval);
        }
        if sensors.sensors.is_empty() {
            return Err(StartError::NoDevices);
        }
        let clock = Clock::start();
        manifest.started_at = jiff::Timestamp::now();
        if let Some(control) = &control {
            control.describe(&mut manifest);
        }
        let named = control.as_ref().map(|control| &control.controller.config().budget_scopes[..]);
        let planned = scopes::plan(&mut manifest, &other_meters, named.unwrap_or_default())?;
        let stop = Arc::<Stop>::default();
        let purpose =
            if control.is_some() { Purpose::Control } else { Purpose::Measure(stop.clone()) };
        let pollers = Pollers::start(clock, sensors, interval_s, purpose)?;
        let start = |set| Pollers::start(clock, set, interval_s, Purpose::Plain);
        let other_pollers = other_meters.into_iter().map(start).collect::<io::Result<Vec<_>>>()?;
        check_first_reads(&pollers, &manifest)?;
        for (pollers, meter) in other_pollers.iter().zip(&planned) {
            check_first_reads(pollers, &meter.manifest)?;
        }
        let link = Arc::new(Link::new());
        let remote = control.as_ref().map(Control::remote).unwrap_or_default();
        let mut session = Self {
            monitor: Monitor::new(
                clock,
                interval_s,
                link.clone(),
                Status::starting(&manifest),
                remote,
            ),
            pollers,
            other_pollers,
            other_recorders: Vec::new(),
            recorder: out.map(|out| Recorder::create(&out, &manifest)).transpose()?,
            counts_tokens: control.as_ref().is_some_and(|control| control.workload.is_some()),
            exit_status: None,
            stop,
            pacer: None,
            threads: Vec::new(),
        };
        let mut meters = Vec::new();
        for (meter, pollers) in planned.into_iter().zip(&session.other_pollers) {
            meters.push(meter.start(&manifest, pollers, session.dir())?);
        }
        let recorders = meters.iter().flat_map(|m| m.recorder.iter().chain(&m.estimate_recorder));
        session.other_recorders = recorders.cloned().collect();
        let steering = control.map(|control| session.take_control(control, link)).transpose()?;
        session.start_ticking(manifest, meters, steering, companions, quiet)?;
        Ok(session)
    }

    fn take_control(&mut self, control: Control, link: Arc<Link>) -> io::Result<Steering> {
        let slow_period_s = self.pollers.gauges.lock().slow_period_s();
        let plan = control.plan(slow_period_s.unwrap_or(self.monitor.interval_s()));
        if let Some(pausable) = control.pausable {
            let gauges = self.pollers.gauges.clone();
            self.pacer =
                Some(pacer::spawn(self.monitor.clock(), plan, pausable, link.clone(), gauges)?);
        }
        let budgets = Budgets::new(&control.controller.config().budgets, control.granted);
        Ok(Steering::new(control.controller, budgets, control.workload, link))
    }

    fn start_ticking(
        &mut self,
        manifest: Manifest,
        other_meters: Vec<OtherMeter>,
        steering: Option<Steering>,
        companions: Vec<Box<dyn Companion>>,
        quiet: bool,
    ) -> io::Result<()> {
        let mut ticker = Ticker {
            monitor: self.monitor(),
            gauges: self.pollers.gauges.clone(),
            rounds: self.pollers.rounds.clone(),
            history: EnergyHistory::new(MAIN_HISTORY_S),
            other_meters,
            last_tick_s: 0.0,
            steering,
            companions: Companions { sound: companions, one_has_failed: false },
            vitals: Vitals::new(manifest.devices.len()),
            recorder: self.recorder.clone(),
            herald: Herald::default(),
            ledger: Ledger::new(manifest.devices.len()),
            alarms: Alarms::default(),
            status: Status::starting(&manifest),
            advise_at_s: if self.pacer.is_some() { f64::INFINITY } else { 0.0 },
            devices: manifest.devices,
        };
        if !quiet {
            let (herald, thread) = Herald::start()?;
            ticker.herald = herald;
            self.threads.push(thread);
        }
        ticker.tick(false);
        let (clock, stop) = (self.monitor.clock(), self.stop.clone());
        let interval_s = manifest.interval_s;
        let config = ticker.steering.as_ref().map(|steering| steering.config.clone());
        let next_tick_s = move |now_s| match &config {
            Some(config) => config.next_tick_s(now_s),
            // A round of reads brings its tick a little early.
            None => next_turn_s(now_s + 0.25 * interval_s, interval_s),
        };
        self.threads.push(Builder::new().name("tick".into()).spawn(move || {
            while stop.sleep_until(clock.instant(next_tick_s(clock.now_s()))) {
                ticker.tick(false);
            }
            ticker.tick(true);
        })?);
        Ok(())
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// The folder that holds this run's record.
    pub fn dir(&self) -> Option<&Path> {
        self.recorder.as_ref().map(Recorder::dir)
    }

    /// Keeps a wrapped command's exit status for the record.
    pub fn set_exit_status(&mut self, status: i32) {
        self.exit_status = Some(status);
    }

    /// Resumes the workload, takes a last reading and completes the record. Every wait has a
    /// deadline. The workload keeps its last allowance, so stop only after its queue has drained.
    pub fn stop(mut self) -> Summary {
        let resumed = self.stop_threads();
        let published = self.monitor.published();
        let status = published.status;
        let now_s = self.monitor.clock().now_s();
        let totals = Totals {
            tokens: (self.counts_tokens || status.tokens > 0).then_some(status.tokens),
            paused_s: self.monitor.link().paused_s(now_s),
            dropped_readings: status.dropped_readings,
            exit_status: self.exit_status,
            pacing_gain: status.pacing_gain.filter(|_| self.monitor.pacing() == PacingState::Off),
        };
        let mut alarms = published.ever_raised;
        if !resumed {
            alarms.extend(conditions::resume_failed("a call to it did not return".into()));
        }
        let finish = |recorder: &Recorder, totals: Totals| {
            recorder.event(now_s, EventKind::End(totals));
            recorder.finish().dropped_rows
        };
        let beside = Totals { dropped_readings: 0, ..totals.clone() };
        let dropped_rows = self.recorder.as_ref().map_or(0, |main| finish(main, totals.clone()))
            + self.other_recorders.iter().map(|other| finish(other, beside.clone())).sum::<u64>();
        self.other_pollers.iter().chain([&self.pollers]).for_each(Pollers::release);
        Summary {
            duration_s: status.uptime_s,
            sensor: status.sensor,
            provenance: status.provenance,
            energy_j: status.energy_j,
            mean_w: published.mean_w,
            other_meters: status.other_meters,
            tokens: totals.tokens,
            paused_s: totals.paused_s,
            shadow: status.shadow,
            state: status.state,
            budgets: status.budgets,
            pacing_gain: totals.pacing_gain,
            dropped_readings: totals.dropped_readings,
            dropped_rows,
            alarms,
            dir: self.dir().map(Path::to_owned),
        }
    }

    /// False if the pacer is stuck in a call to the workload.
    fn stop_threads(&mut self) -> bool {
        self.monitor.link().stop();
        let pacer = self.pacer.take();
        let resumed = wait::until(RESUME_DEADLINE, || pacer.iter().all(JoinHandle::is_finished));
        self.other_pollers.iter().for_each(Pollers::ask_to_stop);
        self.pollers.stop();
        self.other_pollers.iter_mut().for_each(Pollers::stop);
        self.stop.set();
        let threads = std::mem::take(&mut self.threads);
        wait::until(LAST_TICK_DEADLINE, || threads.iter().all(JoinHandle::is_finished));
        resumed
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop_threads();
    }
}

fn check_first_reads(pollers: &Pollers, manifest: &Manifest) -> Result<(), StartError> {
    pollers.wait_for_first_reads(FIRST_READ_DEADLINE);
    for (device, gauge) in manifest.devices.iter().zip(&pollers.gauges.lock().devices) {
        if let Some(SensorError::Unusable(why)) = gauge.failing() {
            return Err(StartError::Unreadable { device: device.id.clone(), why: why.clone() });
        }
    }
    Ok(())
}
