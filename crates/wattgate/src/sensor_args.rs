//! The flags that choose what is measured, shared by every command that runs the live loop.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use wattgate_control::Device;
use wattgate_control::units::{parse_duration, parse_power};
use wattgate_host::sensor::{Choice, CpuTarget, SensorSet, SensorSpec, hwmon};
use wattgate_live::Spec;
use wattgate_meters::Request;

const SENSOR_HELP: &str = "\
What to read, as KIND[:TARGET][,OPTION=VALUE]...; repeat for several

  auto                          the best one on this machine
  nvml, nvml:module             NVIDIA boards, or whole superchips
  amd, intel                    AMD or Intel GPUs
  tpu[:HOST:PORT]               an estimate from duty cycle; idle=90W,peak=192W
  rapl, cpu, cpu:PID            CPU packages, or an estimate from CPU time
  dcgm:URL                      dcgm-exporter
  prometheus:URL,metric=NAME    any exporter's page
  prometheus:URL,query=PROMQL   a Prometheus server
  redfish:URL                   a server or PDU
  ipmi[:HOST]                   DCMI, through ipmitool
  cmd:COMMAND                   a command that prints watts
  replay:LOG                    a log or a run's folder; loop, speed=10

Options include scope=board|module|node|rack, interval=1s (the default over a network), timeout=10s, \
credentials=FILE, ca=FILE and insecure. Credentials may also be in WATTGATE_<KIND>_USER and \
_PASSWORD, or _TOKEN. Scopes are never added up; --budget node:6kW@30s applies to one.";

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Sensor")]
pub struct SensorArgs {
    /// What to read: auto, nvml, amd, intel, tpu, rapl, cpu, dcgm:URL, prometheus:URL, redfish:URL, ipmi, cmd:COMMAND or replay:LOG; repeat for several (--help has more)
    // Text, because a parser's error would repeat the value, and any password in it.
    #[arg(long = "sensor", value_name = "SENSOR", default_value = "auto", long_help = SENSOR_HELP)]
    pub sensors: Vec<String>,
    /// Time between samples, and between decisions
    #[arg(long = "interval", value_name = "DURATION", default_value = "100ms", value_parser = parse_duration)]
    pub interval_s: f64,
    #[command(flatten)]
    pub devices: DeviceArgs,
}

#[derive(Debug, Clone, clap::Args)]
pub struct DeviceArgs {
    /// GPUs by index, UUID, MIG name or PCI address, such as 0,1 [default: this job's, by CUDA_VISIBLE_DEVICES, Slurm or Kubernetes, or all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Sensor")]
    devices: Vec<String>,
    /// What the CPU estimate counts for one busy core; giving it passes RAPL over [default: 10W]
    #[arg(long, value_name = "POWER", value_parser = parse_power, help_heading = "Sensor")]
    watts_per_core: Option<f64>,
    /// Where the RAPL counters are
    #[arg(long, value_name = "DIR", env = "WATTGATE_POWERCAP_DIR", default_value = Choice::POWERCAP_DIR, help_heading = "Sensor")]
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
            sysfs_dir: hwmon::sysfs_dir(),
        }
    }
}

pub fn requests(texts: &[String]) -> anyhow::Result<Vec<Request>> {
    texts.iter().map(|text| text.parse()).collect::<Result<_, _>>().context("cannot use --sensor")
}

impl SensorArgs {
    /// Opens the sensors, names them on stderr, and begins the live loop's spec with them.
    /// `cpu_target` is whose CPU time to follow if it comes to an estimate.
    pub fn open(&self, command: &str, cpu_target: CpuTarget) -> anyhow::Result<Spec> {
        Ok(self.begin(command, self.totals(cpu_target)?))
    }

    /// At least one, the main one first.
    pub fn totals(&self, cpu_target: CpuTarget) -> anyhow::Result<Vec<SensorSet>> {
        let choice = self.devices.choice(SensorSpec::Auto, cpu_target);
        let totals = wattgate_meters::open(&requests(&self.sensors)?, &choice, self.interval_s)
            .context("cannot open the sensor")?;
        ensure!(!totals.is_empty(), "give a --sensor");
        Ok(totals)
    }

    pub fn begin(&self, command: &str, mut totals: Vec<SensorSet>) -> Spec {
        for total in &totals {
            for Device { id, name, scope, provenance, .. } in total.devices() {
                tracing::info!("sensor {} ({provenance}): {id}, {name}; {scope} scope", total.name);
            }
            total.notes.iter().for_each(|note| tracing::warn!("{note}"));
        }
        let main = totals.remove(0);
        if !totals.is_empty() {
            tracing::info!("the main total is {}; the rest is kept apart from it", main.name);
        }
        let mut spec = Spec::new(command, main, self.interval_s);
        spec.other_meters = totals;
        spec
    }

    /// Keeps to these GPUs, unless `--devices` has chosen or no sensor can choose.
    pub fn select(&mut self, devices: impl Iterator<Item = String>) -> anyhow::Result<()> {
        let can_choose = requests(&self.sensors)?.iter().any(Request::takes_devices);
        if can_choose && self.devices.devices.is_empty() {
            self.devices.devices.extend(devices);
        }
        Ok(())
    }

    /// The estimate from CPU time, whatever else there is to read.
    pub fn estimate(&self, target: CpuTarget) -> anyhow::Result<SensorSet> {
        let choice = self.devices.choice(SensorSpec::Cpu, target);
        let watts_per_core = choice.watts_per_core.or(Some(Choice::WATTS_PER_CORE));
        Choice { watts_per_core, ..choice }.open().context("cannot open the sensor")
    }

    /// Where devices are in `total`. They are named by their ids, or as for `--devices`.
    pub fn places(&self, total: &SensorSet, names: &[String]) -> anyhow::Result<Vec<usize>> {
        let known: Vec<String> = total.devices().into_iter().map(|device| device.id).collect();
        let chooser = requests(&self.sensors)?.into_iter().find(Request::takes_devices);
        let ids = match chooser.filter(|_| !names.iter().all(|name| known.contains(name))) {
            Some(request) => {
                let choice = self.devices.choice(SensorSpec::Auto, CpuTarget::Machine);
                let own =
                    request.open(&Choice { devices: names.to_vec(), ..choice }, self.interval_s)?;
                own.devices().into_iter().map(|device| device.id).collect()
            }
            None => names.to_vec(),
        };
        let place = |id: &String| {
            known.iter().position(|it| it == id).with_context(|| {
                format!(
                    "{id} is not among the devices that the budget covers: {}",
                    known.join(", ")
                )
            })
        };
        let places: BTreeSet<usize> = ids.iter().map(place).collect::<anyhow::Result<_>>()?;
        Ok(places.into_iter().collect())
    }
}
