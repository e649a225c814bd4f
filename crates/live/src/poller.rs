//! One thread for each device, and one more for its slow telemetry. A call that hangs holds up
//! only its own thread, and no thread is ever started in its place.
//!
//! Waking a thread costs more than a quick read. So in a run that only measures, one thread reads
//! all devices in a round, until one fails, hangs or is slow; then their own threads take over.

use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::Mutex;
use wattgate_control::meter::SensorTraits;
use wattgate_host::sensor::{Sensor, SensorError, SensorSet, TelemetryReader};
use wattgate_host::wait;

use crate::clock::{Clock, Stop, next_turn_s};
use crate::gauges::Gauges;
use crate::schedule::Schedule;

const TELEMETRY_PERIOD_S: f64 = 1.0;
/// Over a shorter span, a counter's granularity would pass for a peak.
const SHORTEST_LAST_SPAN_S: f64 = 0.05;
const LAST_READ_DEADLINE: Duration = Duration::from_millis(500);
/// Rounds that usually take longer would read the devices at too different times.
const SLOWEST_ROUND_S: f64 = 0.01;
const HUNG_IN_A_ROUND_S: f64 = 0.1;

pub(crate) enum Purpose {
    /// A counter that advances in steps is polled fast enough to time them.
    Control,
    /// Reads may go in rounds, each of which nudges this.
    Measure(Arc<Stop>),
    /// Each device on its own thread, at the interval.
    Plain,
}

pub(crate) struct Pollers {
    clock: Clock,
    pub(crate) gauges: Arc<Mutex<Gauges>>,
    stop: Arc<Stop>,
    pub(crate) rounds: Rounds,
    threads: Vec<JoinHandle<()>>,
    held: Mutex<Vec<Box<dyn Send>>>,
}

/// The devices' own threads wait until the rounds are over.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rounds(Arc<Stop>);

impl Rounds {
    /// Ends them if a read holds the other devices up.
    pub(crate) fn watch(&self, now_s: f64, gauges: &Gauges) {
        let mut reads = gauges.devices.iter().filter_map(|gauge| gauge.reading_since_s);
        if reads.any(|since_s| now_s - since_s > HUNG_IN_A_ROUND_S) {
            self.0.set();
        }
    }
}

impl Pollers {
    pub(crate) fn start(
        clock: Clock,
        set: SensorSet,
        interval_s: f64,
        purpose: Purpose,
    ) -> io::Result<Self> {
        let may_go_in_rounds = set.period_s() == 0.0;
        let SensorSet { sensors, held, .. } = set;
        let schedule_of = |sensor: &dyn Sensor| Schedule {
            interval_s: sensor.cadence().period_s.max(interval_s),
            time_steps: matches!(purpose, Purpose::Control) && sensor.counter_steps(),
            is_slow: sensor.cadence().period_s > interval_s,
        };
        let traits = sensors.iter().map(|sensor| SensorTraits {
            plausible_w: sensor.plausible_w(),
            counter_steps: sensor.counter_steps(),
            longest_hole_s: schedule_of(sensor.as_ref()).longest_hole_s(),
        });
        let mut pollers = Self {
            clock,
            gauges: Arc::new(Mutex::new(Gauges::new(traits.collect()))),
            stop: Arc::default(),
            rounds: Rounds::default(),
            threads: Vec::new(),
            held: Mutex::new(held),
        };
        let mut all = Vec::new();
        for (device, sensor) in sensors.into_iter().enumerate() {
            let schedule = schedule_of(sensor.as_ref());
            all.push(pollers.add(device, sensor, schedule)?);
        }
        match purpose {
            Purpose::Measure(tick) if may_go_in_rounds && all.len() > 1 => {
                let rounds = pollers.rounds.clone();
                Builder::new().name("sensors".into()).spawn(move || {
                    go_in_rounds(&all, &rounds, &tick);
                    rounds.0.set();
                })?;
            }
            _ => pollers.rounds.0.set(),
        }
        Ok(pollers)
    }

    fn add(
        &mut self,
        device: usize,
        sensor: Box<dyn Sensor>,
        schedule: Schedule,
    ) -> io::Result<Arc<Mutex<Poller>>> {
        let (clock, gauges, stop) = (self.clock, self.gauges.clone(), self.stop.clone());
        if let Some(gauge) = gauges.lock().devices.get_mut(device) {
            gauge.slow_period_s = schedule.is_slow.then_some(schedule.interval_s);
            gauge.stated_refresh_s = sensor.cadence().refresh_s;
        }
        let post = Post { clock, device, schedule, gauges, stop };
        if let Some(reader) = sensor.telemetry() {
            let (post, thread) = (post.clone(), Builder::new().name(format!("telemetry-{device}")));
            thread.spawn(move || post.poll_telemetry(reader))?;
        }
        let poller = Arc::new(Mutex::new(Poller { post, sensor, last: None, failures: 0 }));
        let (own, rounds) = (poller.clone(), self.rounds.clone());
        self.threads.push(Builder::new().name(format!("sensor-{device}")).spawn(move || {
            rounds.0.wait();
            own.lock().poll();
        })?);
        Ok(poller)
    }

    pub(crate) fn wait_for_first_reads(&self, patience: Duration) {
        wait::until(patience, || {
            let gauges = self.gauges.lock();
            self.rounds.watch(self.clock.now_s(), &gauges);
            gauges.devices.iter().all(|gauge| gauge.polls > 0)
        });
    }

    /// Each device is read once more, so that the record reaches the end of the run.
    pub(crate) fn ask_to_stop(&self) {
        self.stop.set();
        self.rounds.0.set();
    }

    pub(crate) fn stop(&mut self) {
        self.ask_to_stop();
        let threads = std::mem::take(&mut self.threads);
        wait::until(LAST_READ_DEADLINE, || threads.iter().all(JoinHandle::is_finished));
    }

    /// Gives back logins and the like, which can take seconds.
    pub(crate) fn release(&self) {
        self.held.lock().clear();
    }
}

impl Drop for Pollers {
    fn drop(&mut self) {
        self.ask_to_stop();
    }
}

impl fmt::Debug for Pollers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pollers").field("gauges", &self.gauges).finish_non_exhaustive()
    }
}

fn go_in_rounds(all: &[Arc<Mutex<Poller>>], rounds: &Rounds, tick: &Stop) {
    loop {
        let (mut round_s, mut next) = (0.0, None);
        for poller in all {
            // Once its own thread has it, that keeps it.
            let Some(mut poller) = poller.try_lock().filter(|_| !rounds.0.is_set()) else { return };
            poller.read();
            round_s += poller.last.map_or(0.0, |last| last.usual_call_s);
            if poller.failures > 0 || round_s > SLOWEST_ROUND_S {
                return;
            }
            next = next.or_else(|| poller.next_poll());
        }
        tick.nudge();
        if !next.is_some_and(|next| rounds.0.sleep_until(next)) {
            return;
        }
    }
}

/// Where one device's readings go.
#[derive(Clone)]
struct Post {
    clock: Clock,
    device: usize,
    schedule: Schedule,
    gauges: Arc<Mutex<Gauges>>,
    stop: Arc<Stop>,
}

#[derive(Clone, Copy)]
struct Read {
    ended_s: f64,
    usual_call_s: f64,
}

struct Poller {
    post: Post,
    sensor: Box<dyn Sensor>,
    last: Option<Read>,
    /// In a row.
    failures: i32,
}

impl Poller {
    fn next_poll(&self) -> Option<Instant> {
        let (Read { ended_s, usual_call_s }, post) = (self.last?, &self.post);
        Some(post.clock.instant(post.schedule.next_poll_s(ended_s, usual_call_s, self.failures)))
    }

    fn poll(&mut self) {
        while self.next_poll().is_none_or(|next| self.post.stop.sleep_until(next)) {
            self.read();
        }
        let earliest_s = self.last.map_or(0.0, |last| last.ended_s + SHORTEST_LAST_SPAN_S);
        let earliest = self.post.clock.instant(earliest_s);
        std::thread::sleep(earliest.saturating_duration_since(Instant::now()));
        self.read();
    }

    fn read(&mut self) {
        let Post { clock, device, schedule, ref gauges, .. } = self.post;
        let began_s = clock.now_s();
        gauges.lock().devices[device].reading_since_s = Some(began_s);
        let result = self.sensor.read();
        let at_s = clock.now_s();
        let took_s = at_s - began_s;
        let result = match result {
            // Nobody can say when, during so long a call, the values were true.
            Ok(_) if took_s > schedule.longest_hole_s() => Err(SensorError::Failed(format!(
                "a read took {took_s:.1} s; if that is usual, use a longer --interval"
            ))),
            result => result,
        };
        self.failures = if result.is_ok() { 0 } else { (self.failures + 1).min(30) };
        let mut gauges = gauges.lock();
        if let Ok(sample) = result {
            gauges.push(device, at_s, sample);
        }
        let gauge = &mut gauges.devices[device];
        gauge.reading_since_s = None;
        gauge.polls += 1;
        // One late wake-up must not slow fast polling for long.
        let smoothed_s = 0.8 * gauge.call_s + 0.2 * took_s.min(2.0 * gauge.call_s + 0.005);
        gauge.call_s = if schedule.is_slow { took_s } else { smoothed_s };
        if let Err(error) = result {
            gauge.failures += 1;
            gauge.fault = Some((gauge.polls, error));
        }
        self.last = Some(Read { ended_s: at_s, usual_call_s: gauge.call_s });
    }
}

impl Post {
    fn poll_telemetry(&self, mut read: TelemetryReader) {
        loop {
            let began_s = self.clock.now_s();
            let telemetry = read();
            self.gauges.lock().devices[self.device].telemetry = Some(telemetry);
            let now_s = self.clock.now_s();
            let rest_s = (20.0 * (now_s - began_s)).min(30.0);
            let period_s = TELEMETRY_PERIOD_S.max(self.schedule.interval_s).max(rest_s);
            // With the other devices' readers, since threads that wake together cost less.
            let next_s = next_turn_s(began_s + 0.5 * period_s, period_s);
            if !self.stop.sleep_until(self.clock.instant(next_s)) {
                return;
            }
        }
    }
}
