//! `wattgate doctor`: what is here, what is missing and how to fix it.

mod pacing;
mod text;

use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;
use wattgate_control::Provenance;
use wattgate_control::units::parse_duration;
use wattgate_host::sensor::{Choice, CpuTarget, SensorError, SensorSpec};
use wattgate_live::{DeviceSurvey, survey};

use crate::output::Output;
use crate::sensor_args::DeviceArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How long to watch each sensor; to time a reading that changes once a second takes 6s
    #[arg(long = "duration", value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    duration_s: f64,
    #[command(flatten)]
    devices: DeviceArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, Serialize)]
struct Report {
    version: &'static str,
    sensors: Vec<SensorReport>,
    /// What a command reads when it is given no `--sensor`.
    default_sensor: Option<String>,
    pacing: Vec<pacing::Check>,
}

#[derive(Debug, Default, Serialize)]
struct SensorReport {
    name: &'static str,
    available: bool,
    /// Why it is or is not available, with the remedy.
    reason: String,
    provenance: Option<Provenance>,
    driver_version: Option<String>,
    devices: Vec<DeviceSurvey>,
    notes: Vec<String>,
    /// The machine has no such sensor, as opposed to one that does not work.
    #[serde(skip)]
    absent: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let choice = |spec| args.devices.choice(spec, CpuTarget::Machine);
    let of_cpu = |spec| Choice { devices: Vec::new(), ..choice(spec) };
    let mut estimate = of_cpu(SensorSpec::Cpu);
    let prefers_estimate = estimate.watts_per_core.is_some();
    estimate.watts_per_core.get_or_insert(Choice::WATTS_PER_CORE);
    let choices =
        [("nvml", choice(SensorSpec::Nvml)), ("rapl", of_cpu(SensorSpec::Rapl)), ("cpu", estimate)];

    let duration = Duration::from_secs_f64(args.duration_s);
    let sensors: Vec<SensorReport> = std::thread::scope(|scope| {
        let looks =
            choices.map(|(name, choice)| scope.spawn(move || examine(name, &choice, duration)));
        looks.into_iter().filter_map(|look| look.join().ok()).collect()
    });
    let default_sensor = sensors
        .iter()
        .filter(|sensor| !(prefers_estimate && sensor.name == "rapl"))
        .find(|sensor| sensor.available || (sensor.name == "nvml" && !sensor.absent))
        .filter(|sensor| sensor.available)
        .map(|sensor| sensor.name.to_owned());
    let version = env!("CARGO_PKG_VERSION");
    args.output.print(&Report { version, sensors, default_sensor, pacing: pacing::check() })?;
    Ok(ExitCode::SUCCESS)
}

fn examine(name: &'static str, choice: &Choice, duration: Duration) -> SensorReport {
    let mut report = SensorReport { name, ..SensorReport::default() };
    let mut sensors = match choice.open() {
        Ok(sensors) => sensors,
        Err(error) => {
            let absent = matches!(error, SensorError::Absent(_));
            return SensorReport { reason: error.to_string(), absent, ..report };
        }
    };
    report.provenance = sensors.provenance();
    report.driver_version = sensors.driver_version.take();
    report.notes = std::mem::take(&mut sensors.notes);
    report.devices = match survey(sensors, duration) {
        Ok(devices) => devices,
        Err(error) => return SensorReport { reason: format!("cannot poll it: {error}"), ..report },
    };
    // A total needs every device.
    let broken =
        report.devices.iter().find_map(|found| Some((&found.device.id, found.problem.as_ref()?)));
    report.available = broken.is_none();
    report.reason = match (broken, report.devices.len()) {
        (Some((id, problem)), _) => format!("{id} gives no power: {problem}"),
        (None, 1) => "one device gives power".into(),
        (None, count) => format!("{count} devices give power"),
    };
    report
}
