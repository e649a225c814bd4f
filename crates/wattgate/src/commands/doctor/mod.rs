//! `wattgate doctor`: what is here, what is missing and how to fix it.

mod pacing;
mod text;

use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;
use wattgate_control::units::parse_duration;
use wattgate_control::{Provenance, Scope};
use wattgate_host::sensor::{Choice, CpuTarget, SensorSpec};
use wattgate_live::{DeviceSurvey, survey};
use wattgate_meters::Request;

use crate::output::Output;
use crate::sensor_args::{DeviceArgs, requests};

/// Those that need an address say so, and nothing is sought on the network for them.
const KINDS: [&str; 13] = [
    "nvml",
    "nvml:module",
    "amd",
    "intel",
    "tpu",
    "rapl",
    "cpu",
    "ipmi",
    "dcgm",
    "prometheus",
    "redfish",
    "cmd",
    "replay",
];
/// For a sensor that has no pace of its own but costs more to read than a driver call.
const INTERVAL_S: f64 = 0.1;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How long to watch each sensor; to time a reading that changes once a second takes 6s
    #[arg(long = "duration", value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    duration_s: f64,
    /// Try this sensor too, such as redfish:https://bmc (`wattgate record --help` lists the forms); repeat for several
    #[arg(long = "sensor", value_name = "SENSOR", help_heading = "Sensor")]
    sensors: Vec<String>,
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
    name: String,
    available: bool,
    /// Why it is or is not available, with the remedy.
    reason: String,
    scope: Option<Scope>,
    provenance: Option<Provenance>,
    driver_version: Option<String>,
    devices: Vec<DeviceSurvey>,
    notes: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let named = requests(&args.sensors)?;
    let mut all = requests(&KINDS.map(str::to_owned))?;
    all.retain(|usual| named.iter().all(|request| request.to_string() != usual.to_string()));
    all.splice(..0, named);
    let (auto, choice) =
        ("auto".parse::<Request>()?, args.devices.choice(SensorSpec::Auto, CpuTarget::Machine));

    let duration = Duration::from_secs_f64(args.duration_s);
    let (sensors, chosen) = std::thread::scope(|scope| {
        let choice = &choice;
        let looks: Vec<_> = all
            .iter()
            .map(|request| scope.spawn(move || examine(request, choice, duration)))
            .collect();
        let chosen = auto.open(choice, INTERVAL_S).map(|sensors| sensors.name).ok();
        (looks.into_iter().filter_map(|look| look.join().ok()).collect::<Vec<_>>(), chosen)
    });
    let default_sensor =
        chosen.filter(|name| sensors.iter().all(|sensor| sensor.name != *name || sensor.available));
    let version = env!("CARGO_PKG_VERSION");
    args.output.print(&Report { version, sensors, default_sensor, pacing: pacing::check() })?;
    Ok(ExitCode::SUCCESS)
}

fn examine(request: &Request, choice: &Choice, duration: Duration) -> SensorReport {
    let mut report = SensorReport { name: request.to_string(), ..SensorReport::default() };
    let mut choice = choice.clone();
    // RAPL has a line of its own, so this one is for the estimate.
    if report.name == "cpu" {
        choice.watts_per_core.get_or_insert(Choice::WATTS_PER_CORE);
    }
    let mut sensors = match request.open(&choice, INTERVAL_S) {
        Ok(sensors) => sensors,
        Err(error) => return SensorReport { reason: error.to_string(), ..report },
    };
    report.scope = sensors.scope();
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
