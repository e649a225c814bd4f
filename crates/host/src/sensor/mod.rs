//! This machine's sensors: NVIDIA, AMD and Intel GPUs, RAPL, and an estimate from CPU time.

mod assignment;
mod choose;
mod cpu;
pub mod hwmon;
mod nvml;
mod rapl;

use std::fmt;
use std::ops::RangeInclusive;

use thiserror::Error;
use wattgate_control::{Device, Provenance, Scope};

pub use assignment::Assignment;
pub use choose::{Choice, SensorSpec, SensorSpecError};
pub use cpu::{CpuTarget, server_on};
pub use nvml::nvidia_average_s;

/// Each message names the cause and, where there is one, the remedy.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum SensorError {
    /// This machine has no such sensor.
    #[error("{0}")]
    Absent(String),
    /// It will not work until someone acts. On a first read, this keeps a run from starting.
    #[error("{0}")]
    Unusable(String),
    /// It may work next time.
    #[error("{0}")]
    Failed(String),
}

/// One read of one device. A value that the device does not give is `None`, never zero.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sample {
    pub power_w: Option<f64>,
    /// How much of the past `power_w` averages over: 0 for an instantaneous reading.
    pub averaged_over_s: f64,
    /// Energy since any fixed moment. A fall is taken as a reset.
    pub counter_j: Option<f64>,
}

/// What is read at a lower rate than power.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Telemetry {
    pub temperature_c: Option<f64>,
    /// A share from 0 to 1.
    pub utilization: Option<f64>,
    /// A share from 0 to 1.
    pub memory_activity: Option<f64>,
    pub sm_clock_mhz: Option<f64>,
    pub memory_clock_mhz: Option<f64>,
    /// NVML's bit mask of reasons for lowered clocks.
    pub throttle_reasons: Option<u64>,
}

pub type TelemetryReader = Box<dyn FnMut() -> Telemetry + Send>;

/// The pace of a sensor that is not simply read at every interval.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cadence {
    /// It is read no more often than this.
    pub period_s: f64,
    /// How often its value is renewed, where the source says so.
    pub refresh_s: Option<f64>,
}

/// The power of one device. It is polled on a thread of its own, so a read may block.
pub trait Sensor: Send {
    fn device(&self) -> Device;

    /// The sample is timed when this returns, so read a counter last.
    fn read(&mut self) -> Result<Sample, SensorError>;

    /// Power outside this range is dropped as impossible.
    fn plausible_w(&self) -> RangeInclusive<f64> {
        0.0..=f64::MAX
    }

    /// Whether the counter advances in steps, as NVML's does, and is not current at every read.
    fn counter_steps(&self) -> bool {
        false
    }

    fn cadence(&self) -> Cadence {
        Cadence::default()
    }

    /// A reader for another thread, so that slow queries never delay a power reading.
    fn telemetry(&self) -> Option<TelemetryReader> {
        None
    }
}

/// The devices whose power is added up. They share one scope, and must not overlap.
pub struct SensorSet {
    /// As `--sensor` takes it.
    pub name: String,
    pub sensors: Vec<Box<dyn Sensor>>,
    pub driver_version: Option<String>,
    /// What the user must know to read the figures rightly.
    pub notes: Vec<String>,
    /// Dropped when polling ends, even if a read hangs: a login to give back, a process to end.
    pub held: Vec<Box<dyn Send>>,
    /// How long it gives readings, if they come to an end.
    pub lasts_s: Option<f64>,
}

impl SensorSet {
    pub fn new(name: &str, sensors: Vec<Box<dyn Sensor>>) -> Self {
        let (notes, held) = (Vec::new(), Vec::new());
        Self { name: name.to_owned(), sensors, driver_version: None, notes, held, lasts_s: None }
    }

    /// `None` without devices.
    pub fn scope(&self) -> Option<Scope> {
        self.sensors.first().map(|sensor| sensor.device().scope)
    }

    /// The longest time that any device needs between reads.
    pub fn period_s(&self) -> f64 {
        self.sensors.iter().map(|sensor| sensor.cadence().period_s).fold(0.0, f64::max)
    }

    pub fn devices(&self) -> Vec<Device> {
        self.sensors.iter().map(|sensor| sensor.device()).collect()
    }

    /// The honest label for the total; `None` without devices.
    pub fn provenance(&self) -> Option<Provenance> {
        self.sensors.iter().map(|sensor| sensor.device().provenance).max()
    }
}

impl fmt::Debug for SensorSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SensorSet")
            .field("name", &self.name)
            .field("devices", &self.devices())
            .finish_non_exhaustive()
    }
}

/// A name that fits several GPUs names none.
fn only_one(mut places: impl Iterator<Item = usize>) -> Option<usize> {
    places.next().filter(|_| places.next().is_none())
}
