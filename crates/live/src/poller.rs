//! One thread for each device, and one more for its slow telemetry. A call that hangs holds up
//! only its own thread, and no thread is ever started in its place.

use std::io;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::Instant;

use parking_lot::Mutex;
use wattgate_control::meter::{STEP_TIMING_POLL_S, SensorTraits};
use wattgate_host::sensor::{Sensor, SensorError, TelemetryReader};

use crate::clock::{Clock, Stop, next_turn_s};
use crate::gauges::Gauges;

const TELEMETRY_PERIOD_S: f64 = 1.0;
/// Fast polling spends at most one part in this many inside the driver.
const PERIODS_PER_CALL: f64 = 4.0;
const RETRIES_AT_FULL_RATE: i32 = 3;
const LONGEST_BACKOFF_S: f64 = 1.0;
/// Over a shorter span, a counter's granularity would pass for a peak.
const SHORTEST_LAST_SPAN_S: f64 = 0.05;
const LAST_READ_DEADLINE_S: f64 = 0.5;

/// A longer time without a valid reading is a gap. Counters step too slowly for a shorter one.
pub(crate) fn longest_hole_s(interval_s: f64) -> f64 {
    (5.0 * interval_s).max(0.5)
}

#[derive(Debug, Clone, Copy)]
struct Schedule {
    interval_s: f64,
    time_steps: bool,
}

impl Schedule {
    /// When to poll next, after a read that ended at `now_s` and `failures` failed ones in a row.
    fn next_poll_s(self, now_s: f64, call_s: f64, failures: i32) -> f64 {
        let timing_s = STEP_TIMING_POLL_S.max(PERIODS_PER_CALL * call_s);
        let fast = self.time_steps && timing_s < self.interval_s;
        let period_s = if fast { timing_s } else { self.interval_s };
        if failures > RETRIES_AT_FULL_RATE {
            let backoff_s = period_s * 2f64.powi(failures - RETRIES_AT_FULL_RATE);
            return now_s + backoff_s.min(LONGEST_BACKOFF_S).max(period_s);
        }
        if fast {
            return now_s + period_s - call_s;
        }
        // A little ahead of the tick, so that each tick finds one fresh reading.
        let lead_s = (0.2 * period_s).min(0.02);
        let rest_s = call_s.clamp(0.3 * period_s, period_s);
        next_turn_s(now_s + rest_s + lead_s, period_s) - lead_s
    }
}

#[derive(Debug)]
pub(crate) struct Pollers {
    clock: Clock,
    pub(crate) gauges: Arc<Mutex<Gauges>>,
    stop: Arc<Stop>,
    threads: Vec<JoinHandle<()>>,
}

impl Pollers {
    /// With `time_steps`, a counter that advances in steps is polled fast enough to time them.
    pub(crate) fn start(
        clock: Clock,
        sensors: Vec<Box<dyn Sensor>>,
        interval_s: f64,
        time_steps: bool,
    ) -> io::Result<Self> {
        let traits = sensors.iter().map(|sensor| SensorTraits {
            plausible_w: sensor.plausible_w(),
            counter_steps: sensor.counter_steps(),
            longest_hole_s: longest_hole_s(interval_s),
        });
        let gauges = Arc::new(Mutex::new(Gauges::new(traits.collect())));
        let mut pollers = Self { clock, gauges, stop: Arc::default(), threads: Vec::new() };
        for (device, sensor) in sensors.into_iter().enumerate() {
            let (gauges, stop) = (pollers.gauges.clone(), pollers.stop.clone());
            let poller = Poller { clock, device, gauges, stop };
            if let Some(reader) = sensor.telemetry() {
                let poller = poller.clone();
                Builder::new()
                    .name(format!("telemetry-{device}"))
                    .spawn(move || poller.poll_telemetry(reader, interval_s))?;
            }
            let schedule =
                Schedule { interval_s, time_steps: time_steps && sensor.counter_steps() };
            let thread = Builder::new().name(format!("sensor-{device}"));
            pollers.threads.push(thread.spawn(move || poller.poll(sensor, schedule))?);
        }
        Ok(pollers)
    }

    pub(crate) fn wait_for_first_reads(&self, most_s: f64) {
        self.clock.wait_for(most_s, || self.gauges.lock().devices.iter().all(|g| g.polls > 0));
    }

    /// Each device is read once more, so that the record reaches the end of the run.
    pub(crate) fn stop(&mut self) {
        self.stop.set();
        let threads = std::mem::take(&mut self.threads);
        self.clock.wait_for(LAST_READ_DEADLINE_S, || threads.iter().all(JoinHandle::is_finished));
    }
}

impl Drop for Pollers {
    fn drop(&mut self) {
        self.stop.set();
    }
}

#[derive(Clone)]
struct Poller {
    clock: Clock,
    device: usize,
    gauges: Arc<Mutex<Gauges>>,
    stop: Arc<Stop>,
}

impl Poller {
    fn poll(&self, mut sensor: Box<dyn Sensor>, schedule: Schedule) {
        let mut failures = 0;
        loop {
            let (succeeded, call_s) = self.read(sensor.as_mut(), schedule);
            failures = if succeeded { 0 } else { (failures + 1).min(30) };
            let read_s = self.clock.now_s();
            let next_s = schedule.next_poll_s(read_s, call_s, failures);
            if !self.stop.sleep_until(self.clock.instant(next_s)) {
                let earliest = self.clock.instant(read_s + SHORTEST_LAST_SPAN_S);
                std::thread::sleep(earliest.saturating_duration_since(Instant::now()));
                self.read(sensor.as_mut(), schedule);
                return;
            }
        }
    }

    /// Whether the read succeeded, and how long reads usually take.
    fn read(&self, sensor: &mut dyn Sensor, schedule: Schedule) -> (bool, f64) {
        let began_s = self.clock.now_s();
        self.gauges.lock().devices[self.device].reading_since_s = Some(began_s);
        let result = sensor.read();
        let at_s = self.clock.now_s();
        let took_s = at_s - began_s;
        let result = match result {
            // Nobody can say when, during so long a call, the values were true.
            Ok(_) if took_s > longest_hole_s(schedule.interval_s) => Err(SensorError::Failed(
                format!("a read took {took_s:.1} s; if that is usual, use a longer --interval"),
            )),
            result => result,
        };
        let mut gauges = self.gauges.lock();
        if let Ok(sample) = result {
            gauges.push(self.device, at_s, sample);
        }
        let gauge = &mut gauges.devices[self.device];
        gauge.reading_since_s = None;
        gauge.polls += 1;
        // One late wake-up must not slow the polling for long.
        gauge.call_s += 0.2 * (took_s.min(2.0 * gauge.call_s + 0.005) - gauge.call_s);
        if let Err(error) = result {
            gauge.failures += 1;
            gauge.fault = Some((gauge.polls, error));
        }
        (gauge.failing().is_none(), gauge.call_s)
    }

    fn poll_telemetry(&self, mut read: TelemetryReader, interval_s: f64) {
        loop {
            let began_s = self.clock.now_s();
            let telemetry = read();
            self.gauges.lock().devices[self.device].telemetry = Some(telemetry);
            let took_s = self.clock.now_s() - began_s;
            let period_s = TELEMETRY_PERIOD_S.max(interval_s).max((20.0 * took_s).min(30.0));
            if !self.stop.sleep_until(self.clock.instant(began_s + period_s)) {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMING: Schedule = Schedule { interval_s: 0.1, time_steps: true };

    fn wait_s(schedule: Schedule, call_s: f64, failures: i32) -> f64 {
        schedule.next_poll_s(10.0, call_s, failures) - 10.0
    }

    #[test]
    fn a_slow_driver_is_left_alone_for_most_of_the_time() {
        assert!((wait_s(TIMING, 0.0, 0) - STEP_TIMING_POLL_S).abs() < 1e-9);
        assert!((wait_s(TIMING, 0.01, 0) - 0.03).abs() < 1e-9);
        assert!(wait_s(TIMING, 0.09, 0) >= 0.09);
    }

    #[test]
    fn plain_polls_come_just_before_each_tick() {
        let plain = Schedule { time_steps: false, ..TIMING };
        assert!((plain.next_poll_s(10.081, 0.001, 0) - 10.18).abs() < 1e-9);
    }

    #[test]
    fn failures_back_off_to_one_try_a_second() {
        let waits: Vec<f64> = (0..=30).map(|failures| wait_s(TIMING, 0.0, failures)).collect();
        assert!(waits.is_sorted() && waits[3] < 0.02 && waits[30] == 1.0, "{waits:?}");
    }
}
