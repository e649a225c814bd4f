//! Opens the sensors that were asked for, and decides which of them add up.

use std::path::Path;

use wattgate_control::{Device, Provenance, Scope};
use wattgate_host::sensor::{Choice, SensorError, SensorSet, SensorSpec};

use crate::request::{Kind, Request};
use crate::{command, ipmi, prometheus, redfish, replay, tpu};

const MOST_SENSORS: usize = 64;
/// The main total is the first of these that is read.
const MAIN_SCOPES: [Scope; 6] =
    [Scope::Board, Scope::Module, Scope::Package, Scope::Process, Scope::Node, Scope::Rack];
const ACCELERATORS: [&str; 4] = ["nvml", "amd", "intel", "tpu"];

/// The totals that `requests` give, the main one first. No two of them may be added.
/// `choice` holds the settings for this machine's own sensors; its `spec` is not used.
pub fn open(
    requests: &[Request],
    choice: &Choice,
    interval_s: f64,
) -> Result<Vec<SensorSet>, SensorError> {
    if requests.len() > MOST_SENSORS {
        return Err(SensorError::Unusable(format!("at most {MOST_SENSORS} sensors can be read")));
    }
    if !choice.devices.is_empty() && !requests.iter().any(Request::takes_devices) {
        return Err(SensorError::Unusable(
            "--devices selects GPUs, so it needs --sensor nvml, amd, intel or dcgm".into(),
        ));
    }
    let mut totals: Vec<SensorSet> = Vec::new();
    let mut are_open_to_more: Vec<bool> = Vec::new();
    for (place, request) in requests.iter().enumerate() {
        if requests[..place].contains(request) {
            continue;
        }
        let mut set = request.open_as(place, choice, interval_s).map_err(|error| {
            let which = format!("--sensor {request} (number {}): ", place + 1);
            SensorError::Unusable(format!(
                "{}{error}",
                if requests.len() > 1 { &which } else { "" }
            ))
        })?;
        let is_apart = request.has("apart");
        let joined = (0..totals.len())
            .find(|total| !is_apart && are_open_to_more[*total] && adds_up(&totals[*total], &set));
        if let Some(total) = joined {
            join(&mut totals[total], set);
            continue;
        }
        if let Some(rival) = totals.iter().find(|total| total.scope() == set.scope()) {
            let (name, rival) = (&set.name, &rival.name);
            set.notes.push(format!("{name} may cover what {rival} does, so they are not added"));
        }
        totals.push(set);
        are_open_to_more.push(!is_apart);
    }
    totals.sort_by_key(|total| MAIN_SCOPES.iter().position(|scope| Some(*scope) == total.scope()));
    Ok(totals)
}

/// Different makers' accelerators are distinct, and so are different targets of one kind. Two
/// kinds, such as IPMI and Redfish, may well read the same thing.
fn adds_up(total: &SensorSet, set: &SensorSet) -> bool {
    let kinds = [total, set].map(|set| set.name.split([':', '+']).next().unwrap_or_default());
    let are_distinct = (kinds[0] == kinds[1] && kinds[0] != "cpu")
        || kinds.iter().all(|kind| ACCELERATORS.contains(kind));
    let known = total.devices();
    let is_new = |device: &Device| known.iter().all(|known| known.id != device.id);
    total.scope() == set.scope() && are_distinct && set.devices().iter().all(is_new)
}

fn join(total: &mut SensorSet, set: SensorSet) {
    total.name = format!("{}+{}", total.name, set.name);
    total.sensors.extend(set.sensors);
    total.notes.extend(set.notes);
    total.held.extend(set.held);
    total.driver_version = total.driver_version.take().or(set.driver_version);
    total.lasts_s = total.lasts_s.into_iter().chain(set.lasts_s).reduce(f64::min);
}

impl Request {
    /// Opens this sensor alone.
    pub fn open(&self, choice: &Choice, interval_s: f64) -> Result<SensorSet, SensorError> {
        self.open_as(0, choice, interval_s)
    }

    fn open_as(
        &self,
        place: usize,
        choice: &Choice,
        interval_s: f64,
    ) -> Result<SensorSet, SensorError> {
        let devices = if self.takes_devices() { choice.devices.clone() } else { Vec::new() };
        let choice = Choice { devices, ..choice.clone() };
        // Ids that mean nothing beyond their own sensor must differ from one to the next.
        let suffix = if place == 0 { String::new() } else { format!("#{}", place + 1) };
        match self.kind {
            Kind::Local(SensorSpec::Auto) => best(choice, interval_s),
            Kind::Local(spec) => Choice { spec, ..choice }.open(),
            Kind::Tpu => tpu::open(self, &choice.sysfs_dir, interval_s),
            Kind::Dcgm | Kind::Prometheus => {
                prometheus::open(self, &choice.devices, &suffix, interval_s)
            }
            Kind::Redfish => redfish::open(self, interval_s),
            Kind::Ipmi => ipmi::open(self, interval_s),
            Kind::Command => command::open(self, &suffix, interval_s),
            Kind::Replay => replay::open(self, &suffix),
        }
    }

    /// Whether [`Choice::devices`] selects among what it reads.
    pub fn takes_devices(&self) -> bool {
        use SensorSpec::{Amd, Auto, Intel, Nvml, NvmlModule};
        matches!(self.kind, Kind::Dcgm | Kind::Local(Auto | Nvml | NvmlModule | Amd | Intel))
    }
}

/// GPUs, else TPUs, else RAPL, else this machine's own controller, else the estimate. Nothing is
/// sought on the network without a sign of it in the hardware.
fn best(choice: Choice, interval_s: f64) -> Result<SensorSet, SensorError> {
    let local = Choice { spec: SensorSpec::Auto, ..choice.clone() }.open()?;
    if local.scope() == Some(Scope::Board) || choice.watts_per_core.is_some() {
        return Ok(local);
    }
    if tpu::is_present(&choice.sysfs_dir) {
        return "tpu".parse::<Request>()?.open(&choice, interval_s);
    }
    if local.provenance() == Some(Provenance::Estimated) && has_controller(&choice.sysfs_dir) {
        return Ok("ipmi".parse::<Request>()?.open(&choice, interval_s).unwrap_or(local));
    }
    Ok(local)
}

fn has_controller(sysfs: &Path) -> bool {
    sysfs.join("class/ipmi/ipmi0").exists()
}
