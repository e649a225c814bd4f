//! The flags that choose what is measured, shared by every command that runs the live loop.

use std::path::PathBuf;

use anyhow::Context;
use wattgate_control::units::{parse_duration, parse_power};
use wattgate_host::sensor::{Choice, CpuTarget, SensorSpec};
use wattgate_live::Spec;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Sensor")]
pub struct SensorArgs {
    /// auto (the best one present), nvml, cpu (RAPL, or else an estimate), cpu:PID or rapl
    #[arg(long, value_name = "SENSOR", default_value = "auto")]
    pub sensor: SensorSpec,
    /// Time between samples, and between decisions
    #[arg(long = "interval", value_name = "DURATION", default_value = "100ms", value_parser = parse_duration)]
    pub interval_s: f64,
    #[command(flatten)]
    pub devices: DeviceArgs,
}

#[derive(Debug, Clone, clap::Args)]
pub struct DeviceArgs {
    /// GPUs by nvidia-smi index, UUID or MIG name, such as 0,1 [default: those in CUDA_VISIBLE_DEVICES, or all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    devices: Vec<String>,
    /// What the CPU estimate counts for one busy core; giving it passes RAPL over [default: 10W]
    #[arg(long, value_name = "POWER", value_parser = parse_power)]
    watts_per_core: Option<f64>,
    /// Where the RAPL counters are
    #[arg(long, value_name = "DIR", env = "WATTGATE_POWERCAP_DIR", default_value = Choice::POWERCAP_DIR)]
    powercap_dir: PathBuf,
}

impl DeviceArgs {
    pub fn choice(&self, spec: SensorSpec, cpu_target: CpuTarget) -> Choice {
        Choice {
            spec,
            devices: self.devices.clone(),
            cpu_target,
            watts_per_core: self.watts_per_core,
            powercap_dir: self.powercap_dir.clone(),
        }
    }
}

impl SensorArgs {
    /// Opens the sensor, names it on stderr, and begins the live loop's spec with it.
    /// `cpu_target` is whose CPU time to follow if it comes to an estimate.
    pub fn open(&self, command: &str, cpu_target: CpuTarget) -> anyhow::Result<Spec> {
        let choice = self.devices.choice(self.sensor, cpu_target);
        let sensors = choice.open().context("cannot open the sensor")?;
        for device in sensors.devices() {
            let (name, provenance) = (&sensors.name, device.provenance);
            tracing::info!("sensor {name} ({provenance}): {}, {}", device.id, device.name);
        }
        for note in &sensors.notes {
            tracing::warn!("{note}");
        }
        Ok(Spec::new(command, sensors, self.interval_s))
    }
}
