//! AMD and Intel GPUs, through the hardware-monitor files of their Linux drivers.

mod amd;
mod cards;
mod intel;
mod select;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use wattgate_control::{Device, Provenance, Scope};

use super::{SensorError, SensorSet};
pub use cards::{Card, Vendor, cards, sysfs_dir};

/// No board draws less or more; a driver's "not available" falls outside, in any unit.
const PLAUSIBLE_W: std::ops::RangeInclusive<f64> = 0.1..=3000.0;

pub(super) fn open(
    vendor: Vendor,
    sysfs: &Path,
    devices: &[String],
) -> Result<SensorSet, SensorError> {
    let mut all = cards(sysfs);
    all.retain(|card| card.vendor == vendor);
    if all.is_empty() {
        let needs = match vendor {
            Vendor::Amd => "AMD GPU; it needs the amdgpu driver, and a virtual function has none",
            Vendor::Intel => {
                "Intel GPU; it needs a discrete GPU, and i915 or xe of Linux 6.2 or later"
            }
        };
        let sysfs = sysfs.display();
        return Err(SensorError::Absent(format!("{sysfs} has no hardware monitor of an {needs}")));
    }
    let chosen = select::choose(&all, sysfs, devices)?;
    match vendor {
        Vendor::Amd => amd::open(&all, &chosen),
        Vendor::Intel => intel::open(&all, &chosen),
    }
}

fn device(card: &Card, limit_file: &Path) -> Device {
    Device {
        id: card.id.clone(),
        name: card.name.clone(),
        scope: Scope::Board,
        provenance: Provenance::Measured,
        // Zero turns Intel's limit off.
        limit_w: millionths(limit_file).ok().filter(|watts| PLAUSIBLE_W.contains(watts)),
    }
}

fn number(file: &Path) -> io::Result<f64> {
    let text = fs::read_to_string(file)?;
    let whole = text.trim().parse::<u64>().map_err(|_| io::Error::other("it holds no number"))?;
    Ok(whole as f64)
}

/// Microwatts as watts, or microjoules as joules.
fn millionths(file: &Path) -> io::Result<f64> {
    number(file).map(|micro| micro / 1e6)
}

fn unreadable(file: &Path, error: &io::Error) -> SensorError {
    let file = file.display();
    match error.raw_os_error() {
        Some(nix::libc::EPERM | nix::libc::EBUSY) => {
            SensorError::Failed(format!("cannot read {file}: the GPU is in reset or suspended"))
        }
        _ if error.kind() == ErrorKind::PermissionDenied => {
            SensorError::Unusable(format!("this user may not read {file}; `chmod a+r` allows it"))
        }
        _ => SensorError::Failed(format!("cannot read {file}: {error}")),
    }
}
