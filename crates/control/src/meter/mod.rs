//! Turns raw sensor readings into mean power over known spans of time.
//!
//! Readings lag, repeat and glimpse only part of the time, and counters step, freeze and reset.
//! The meter prefers an energy counter that agrees with the power readings, drops impossible
//! values and never fills a gap.

mod counter;
mod device;

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

pub use device::DeviceMeter;

/// Poll this often to time the steps of a hardware counter. It divides no common step period, so
/// successive steps are bracketed differently.
pub const STEP_TIMING_POLL_S: f64 = 0.017;

/// One poll of one device, on the run's monotonic clock.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Reading {
    pub at_s: f64,
    pub power_w: Option<f64>,
    /// How much of the past `power_w` averages over: 0 for an instantaneous reading.
    pub averaged_over_s: f64,
    /// Energy since any fixed moment. A fall is taken as a reset, never as negative energy.
    pub counter_j: Option<f64>,
}

/// What is known of a device's sensor before it is read.
#[derive(Debug, Clone, PartialEq)]
pub struct SensorTraits {
    /// Power outside this range is impossible.
    pub plausible_w: RangeInclusive<f64>,
    /// The counter advances in steps, as NVML's does, and is not current at every read.
    pub counter_steps: bool,
    /// A longer time without a valid reading is a gap.
    pub longest_hole_s: f64,
}

/// Where a mean came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Counter,
    Readings,
}

/// Mean power from `start_s` to `end_s`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PowerSpan {
    pub start_s: f64,
    pub end_s: f64,
    pub mean_w: f64,
    /// How much of the past the sensor itself had averaged over.
    pub averaged_over_s: f64,
    pub basis: Basis,
}

/// The total of several devices, whose readings arrive at different moments.
#[derive(Debug)]
pub struct Meter {
    devices: Vec<DeviceMeter>,
    reported_until_s: f64,
}

impl Meter {
    pub fn new(devices: impl IntoIterator<Item = SensorTraits>) -> Self {
        Self {
            devices: devices.into_iter().map(DeviceMeter::new).collect(),
            reported_until_s: f64::NEG_INFINITY,
        }
    }

    pub fn devices(&self) -> &[DeviceMeter] {
        &self.devices
    }

    /// Each device's readings must come in order of time.
    pub fn push(&mut self, device: usize, reading: Reading) {
        if let Some(meter) = self.devices.get_mut(device) {
            meter.push(reading);
        }
    }

    /// Total power since the last span taken, as far as every device has reported. One silent
    /// device means no total, because missing power is not zero watts.
    pub fn take_total(&mut self) -> Option<PowerSpan> {
        let (mut start_s, mut end_s) = (self.reported_until_s, f64::INFINITY);
        for device in &self.devices {
            let known = device.known()?;
            start_s = start_s.max(*known.start());
            end_s = end_s.min(*known.end());
        }
        let mut spans = self.devices.iter().map(|device| device.mean(start_s, end_s));
        let mut total = spans.next()??;
        for span in spans {
            let span = span?;
            total.mean_w += span.mean_w;
            total.averaged_over_s = total.averaged_over_s.max(span.averaged_over_s);
            if span.basis == Basis::Readings {
                total.basis = Basis::Readings;
            }
        }
        self.reported_until_s = end_s;
        Some(total)
    }
}

#[cfg(test)]
mod tests;
