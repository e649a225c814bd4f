//! NVIDIA GPUs, through the driver's management library. Reading needs no root.

mod gpu;
mod library;
mod module;
mod select;
mod status;

use std::env;
use std::time::Duration;

use wattgate_control::Scope;

use super::{Assignment, Sensor, SensorError, SensorSet, only_one};
use gpu::Gpu;
use library::{Handle, Library};
use module::Module;
use select::{Inventory, Listed, Selection};
use status::Status;

/// More than any one machine holds; a larger count is a fault.
const MOST_GPUS: u32 = 256;

/// How much of the past the usual power reading of an NVIDIA GPU of this name averages over.
pub fn nvidia_average_s(name: &str) -> f64 {
    gpu::usual_average_s(None, name)
}

/// `scope` is that of the boards or of the modules that they lie on.
pub(super) fn open(devices: &[String], scope: Scope) -> Result<SensorSet, SensorError> {
    let library = Library::load().map_err(|error| {
        SensorError::Absent(format!(
            "cannot load {} ({error}); it comes with the NVIDIA driver, and a container gets it from `--gpus all`",
            library::FILE
        ))
    })?;
    with_retries(|| library.init())?;
    let count = with_retries(|| library.count())?.min(MOST_GPUS);
    if count == 0 {
        return Err(SensorError::Absent("NVML finds no GPU; check with nvidia-smi".into()));
    }
    let handles: Vec<_> =
        (0..count).map(|index| with_retries(|| library.by_index(index))).collect();
    let listed: Vec<Listed> = handles.iter().map(|handle| list(&library, *handle)).collect();
    let mig_parent = |name: &str| mig_parent(&library, &handles, &listed, name);
    let Selection { gpus, mut notes } =
        select(&Inventory { gpus: &listed, mig_parent: &mig_parent }, devices)?;

    let mut sensors: Vec<Box<dyn Sensor>> = Vec::new();
    let mut pairs = Vec::new();
    for index in gpus {
        let handle = handles[index].map_err(|status| {
            let why = SensorError::from(status);
            SensorError::Unusable(format!(
                "cannot open GPU {index} (--devices can leave it out): {why}"
            ))
        })?;
        if scope == Scope::Module {
            let module = Module::new(library, handle, index, &listed[index])?;
            if module.holds_two_gpus() {
                let first = index - index % 2;
                if pairs.contains(&first) {
                    continue;
                }
                pairs.push(first);
                notes.push(format!("GPUs {first} and {} are taken to share a module", first + 1));
            }
            sensors.push(Box::new(module));
            continue;
        }
        if library.is_in_mig_mode(handle) {
            notes.push(format!("GPU {index} is in MIG mode: its power is that of all its slices"));
        }
        sensors.push(Box::new(Gpu::new(library, handle, index, &listed[index])));
    }
    if sensors.is_empty() {
        return Err(SensorError::Absent(format!(
            "this job has no permission to open any of the {count} GPUs; give it one, or access to /dev/nvidia*"
        )));
    }
    Ok(SensorSet {
        driver_version: library.driver_version(),
        notes,
        ..SensorSet::new(if scope == Scope::Module { "nvml:module" } else { "nvml" }, sensors)
    })
}

fn select(inventory: &Inventory, devices: &[String]) -> Result<Selection, SensorError> {
    if !devices.is_empty() {
        return inventory.named(devices);
    }
    let list = env::var_os("CUDA_VISIBLE_DEVICES");
    let in_bus_order = env::var_os("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID");
    let list = list.as_ref().map(|list| list.to_string_lossy());
    match Assignment::nvidia_container().or_else(Assignment::slurm) {
        Some(assignment) => inventory.assigned(&assignment, list.as_deref(), in_bus_order),
        None => inventory.visible(list.as_deref(), in_bus_order),
    }
}

fn list(library: &Library, handle: Result<Handle, Status>) -> Listed {
    Listed {
        uuid: handle.ok().and_then(|gpu| library.uuid(gpu)),
        name: handle.ok().and_then(|gpu| library.name(gpu)).unwrap_or_else(|| "NVIDIA GPU".into()),
        denied: handle.is_err_and(Status::is_denied),
    }
}

/// Asks for the slice by its whole name, and failing that looks through each GPU's slices.
fn mig_parent(
    library: &Library,
    handles: &[Result<Handle, Status>],
    listed: &[Listed],
    name: &str,
) -> Option<usize> {
    let asked = library.by_uuid(name).and_then(|slice| {
        let parent = library.mig_parent(slice).unwrap_or(slice);
        let by_uuid = |uuid| listed.iter().position(|gpu| gpu.uuid.as_ref() == Some(&uuid));
        let by_handle = handles.iter().position(|handle| *handle == Ok(parent));
        by_handle.or_else(|| library.uuid(parent).and_then(by_uuid))
    });
    asked.or_else(|| {
        let is_it =
            |slice| library.uuid(slice).is_some_and(|uuid| select::is_short_for(name, &uuid));
        let parents = (0..handles.len())
            .filter(|gpu| handles[*gpu].is_ok_and(|gpu| library.mig_slices(gpu).any(is_it)));
        only_one(parents)
    })
}

fn with_retries<T>(call: impl Fn() -> Result<T, Status>) -> Result<T, Status> {
    for wait_ms in [50, 200, 800] {
        match call() {
            Err(status) if matches!(status.into(), SensorError::Failed(_)) => {
                std::thread::sleep(Duration::from_millis(wait_ms));
            }
            settled => return settled,
        }
    }
    call()
}
