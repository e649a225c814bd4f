//! Polls a sensor fast for a moment, to see how it really behaves.

use std::io;
use std::time::Duration;

use serde::Serialize;
use wattgate_control::Device;
use wattgate_host::sensor::SensorSet;

use crate::clock::Clock;
use crate::poller::{Pollers, Purpose};

const POLL_S: f64 = 0.01;

/// What a short look at one device found.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct DeviceSurvey {
    #[serde(flatten)]
    pub device: Device,
    /// The mean over the look.
    pub power_w: Option<f64>,
    /// Why there is no power, or why the last read failed.
    pub problem: Option<String>,
    pub reads: u64,
    /// The usual time that a read takes.
    pub read_s: f64,
    /// The time between reads, for a meter with a pace of its own.
    pub period_s: Option<f64>,
    /// How often the source says that its value is renewed.
    pub stated_refresh_s: Option<f64>,
    pub has_power_reading: bool,
    /// How much of the past a power reading averages over.
    pub averaged_over_s: f64,
    /// The usual time between changes; `None` if they were too few or irregular to say.
    pub power_refresh_s: Option<f64>,
    pub has_counter: bool,
    pub counter_refresh_s: Option<f64>,
    /// Whether the counter agrees with the power readings, where both exist.
    pub counter_sound: Option<bool>,
}

/// Polls every device each 10 ms, or at its own slower pace, for `duration`. A device that hangs
/// costs half a second more.
pub fn survey(sensors: SensorSet, duration: Duration) -> io::Result<Vec<DeviceSurvey>> {
    let devices = sensors.devices();
    let clock = Clock::start();
    let mut pollers = Pollers::start(clock, sensors, POLL_S, Purpose::Plain)?;
    std::thread::sleep(duration);
    pollers.stop();
    let (gauges, now_s) = (pollers.gauges.lock(), clock.now_s());
    let surveys = devices.into_iter().zip(gauges.each()).map(|(device, (gauge, meter))| {
        let power_w = meter.mean(0.0, f64::INFINITY).map(|span| span.mean_w);
        let power_w = power_w.or(meter.last_reading_w());
        let problem = match gauge.failing() {
            _ if gauge.reading_since_s.is_some_and(|at_s| now_s - at_s > gauge.hole_s - POLL_S) => {
                Some("a read hangs".into())
            }
            Some(error) => Some(error.to_string()),
            None => power_w.is_none().then(|| "its values are missing or impossible".into()),
        };
        DeviceSurvey {
            device,
            power_w,
            problem,
            reads: gauge.polls,
            read_s: gauge.call_s,
            period_s: gauge.slow_period_s,
            stated_refresh_s: gauge.stated_refresh_s,
            has_power_reading: meter.last_reading_w().is_some(),
            averaged_over_s: gauge.latest.map_or(0.0, |reading| reading.averaged_over_s),
            power_refresh_s: gauge.power_refresh.period_s(),
            has_counter: gauge.counter_refresh.since_s.is_some(),
            counter_refresh_s: gauge.counter_refresh.period_s(),
            counter_sound: meter.counter_sound(),
        }
    });
    Ok(surveys.collect())
}
