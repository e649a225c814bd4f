//! Sets up the meters that are read beside the main total, and gives each its budgets.

use std::path::Path;

use wattgate_control::{Device, Provenance, Scope};
use wattgate_host::sensor::SensorSet;
use wattgate_record::{Manifest, RecordError, Recorder};

use crate::StartError;
use crate::other_meter::OtherMeter;
use crate::poller::Pollers;

/// The manifest of one meter's record.
pub(crate) fn manifest_of(command: &str, sensors: &SensorSet, interval_s: f64) -> Manifest {
    let mut manifest = Manifest::new(command, &sensors.name, interval_s, sensors.devices());
    manifest.driver_version.clone_from(&sensors.driver_version);
    if !sensors.notes.is_empty() {
        manifest.set("sensor_notes", sensors.notes.clone());
    }
    manifest
}

/// Another meter, before its record exists.
pub(crate) struct Planned {
    pub(crate) manifest: Manifest,
    folder: String,
    places: Vec<usize>,
}

/// Names each meter's folder, and moves the budgets on it out of the main manifest.
pub(crate) fn plan(
    main: &mut Manifest,
    others: &[SensorSet],
    budget_scopes: &[Option<Scope>],
) -> Result<Vec<Planned>, StartError> {
    let mut planned: Vec<Planned> = Vec::new();
    for sensors in others {
        let scope = sensors.scope().ok_or(StartError::NoDevices)?;
        let mut manifest =
            manifest_of(&main.command, sensors, main.interval_s.max(sensors.period_s()));
        (manifest.started_at, manifest.shadow) = (main.started_at, main.shadow);
        (manifest.max_violations, manifest.policy) = (main.max_violations, main.policy.clone());
        let folder = match planned.iter().filter(|p| p.manifest.scope() == Some(scope)).count() {
            0 => format!("scope-{scope}"),
            earlier => format!("scope-{scope}-{}", earlier + 1),
        };
        main.other_meters.push(folder.clone());
        planned.push(Planned { manifest, folder, places: Vec::new() });
    }
    for (place, budget) in std::mem::take(&mut main.budgets).into_iter().enumerate() {
        let named = budget_scopes.get(place).copied().flatten();
        let Some(scope) = named.filter(|scope| main.scope() != Some(*scope)) else {
            main.budgets.push(budget);
            continue;
        };
        let meter = planned.iter_mut().find(|meter| meter.manifest.scope() == Some(scope));
        let meter = meter.ok_or(StartError::NoMeter(scope))?;
        meter.manifest.budgets.push(budget);
        meter.places.push(place);
        meter.manifest.set("budget_places", meter.places.clone());
    }
    Ok(planned)
}

impl Planned {
    /// With `dir`, the main record's folder, it keeps records inside that.
    pub(crate) fn start(
        self,
        main: &Manifest,
        pollers: &Pollers,
        dir: Option<&Path>,
    ) -> Result<OtherMeter, RecordError> {
        let Self { manifest, folder, places } = self;
        let contains_main = contains(manifest.scope(), main.scope());
        let mut meter = OtherMeter::new(&manifest, places, pollers.gauges.clone(), contains_main);
        let Some(dir) = dir else { return Ok(meter) };
        meter.recorder = Some(Recorder::create(&dir.join(&folder), &manifest)?);
        if contains_main && matches!(meter.status.scope, Scope::Node | Scope::Rack) {
            let estimate = estimate_manifest(main, &manifest, meter.status.scope);
            let dir = dir.join(format!("{folder}-estimate"));
            meter.estimate_recorder = Some(Recorder::create(&dir, &estimate)?);
        }
        Ok(meter)
    }
}

fn contains(outer: Option<Scope>, inner: Option<Scope>) -> bool {
    let width = |scope| match scope {
        Some(Scope::Rack) => 3,
        Some(Scope::Node) => 2,
        Some(Scope::Module) => 1,
        _ => 0,
    };
    width(outer) > width(inner)
}

fn estimate_manifest(main: &Manifest, wide: &Manifest, scope: Scope) -> Manifest {
    let inputs = main.devices.iter().chain(&wide.devices).map(|device| device.provenance);
    let name = format!("{} corrected by {}", main.sensor, wide.sensor);
    let device = Device {
        id: format!("{scope}-estimate"),
        name: name.clone(),
        scope,
        provenance: inputs.fold(Provenance::Estimated, Ord::max),
        limit_w: None,
    };
    let mut manifest = Manifest::new(&main.command, &name, main.interval_s, vec![device]);
    manifest.started_at = main.started_at;
    manifest.budgets.clone_from(&wide.budgets);
    manifest.max_violations = wide.max_violations;
    manifest
}
