//! Finds the GPUs' folders under sysfs.

use std::fs;
use std::path::{Path, PathBuf};

const SYSFS_DIR: &str = "/sys";
const SYSFS_DIR_VARIABLE: &str = "WATTGATE_SYSFS_DIR";

/// `/sys`, or what the environment puts in its place.
pub fn sysfs_dir() -> PathBuf {
    std::env::var_os(SYSFS_DIR_VARIABLE).map_or(SYSFS_DIR.into(), PathBuf::from)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    /// The `amdgpu` driver.
    Amd,
    /// The `i915` and `xe` drivers.
    Intel,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Card {
    /// The id of its sensor's device: `GPU-<unique_id>` as ROCm writes it, else its PCI address.
    pub id: String,
    pub name: String,
    pub vendor: Vendor,
    /// Such as `0000:03:00.0`; the folder's name where that cannot be learnt.
    pub pci_address: String,
    /// The PCI device's folder, with `pp_od_clk_voltage` or `drm`.
    pub device_dir: PathBuf,
    /// The folder with `power1_cap` or `power1_max`.
    pub hwmon_dir: PathBuf,
}

/// Every AMD and Intel GPU under `sysfs` with a hardware monitor, in PCI order. The parts of a GPU
/// that have monitors of their own (`i915_gt0`) are left out.
pub fn cards(sysfs: &Path) -> Vec<Card> {
    // A container may be given any one of these views.
    let drivers = ["amdgpu", "i915", "xe"].map(|name| sysfs.join("bus/pci/drivers").join(name));
    let by_card =
        entries(&sysfs.join("class/drm"), "card").into_iter().map(|dir| dir.join("device"));
    let by_device =
        by_card.chain(drivers.iter().flat_map(|dir| entries(dir, ""))).flat_map(|dir| {
            entries(&dir.join("hwmon"), "hwmon").into_iter().map(move |hwmon| (dir.clone(), hwmon))
        });
    let by_class = entries(&sysfs.join("class/hwmon"), "hwmon");
    let by_class = by_class.into_iter().map(|hwmon| (hwmon.join("device"), hwmon));

    let mut found: Vec<Card> = Vec::new();
    for mut card in by_device.chain(by_class).filter_map(|(dir, hwmon)| card(&dir, &hwmon)) {
        let is_same = |known: &Card| {
            known.hwmon_dir == card.hwmon_dir || known.pci_address == card.pci_address
        };
        if found.iter().any(is_same) {
            continue;
        }
        if found.iter().any(|known| known.id == card.id) {
            card.id.clone_from(&card.pci_address);
        }
        found.push(card);
    }
    // The length comes first so that `card10` follows `card9`.
    found.sort_by_key(|card| (card.pci_address.len(), card.pci_address.clone()));
    found
}

fn card(device_dir: &Path, hwmon_dir: &Path) -> Option<Card> {
    let (vendor, maker) = match text(&hwmon_dir.join("name"))?.as_str() {
        "amdgpu" => (Vendor::Amd, "AMD"),
        "i915" | "xe" => (Vendor::Intel, "Intel"),
        _ => return None,
    };
    let name_of = |dir: &Path| Some(dir.file_name()?.to_string_lossy().into_owned());
    let real_dir = device_dir.canonicalize().unwrap_or_else(|_| device_dir.to_owned());
    let uevent = text(&real_dir.join("uevent")).unwrap_or_default();
    let slot = uevent.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME="));
    let pci_address = slot
        .map(str::to_owned)
        .or_else(|| name_of(&real_dir).filter(|name| name != "device"))
        .or_else(|| name_of(device_dir.parent()?))?;
    let unique_id = text(&real_dir.join("unique_id")).filter(|id| id.contains(|c| c != '0'));
    let name = text(&real_dir.join("product_name")).unwrap_or_else(|| {
        let model = text(&real_dir.join("device")).unwrap_or_default();
        format!("{maker} GPU {model}").trim_end().to_owned()
    });
    Some(Card {
        id: unique_id.map_or(pci_address.clone(), |id| format!("GPU-{id}")),
        name,
        vendor,
        pci_address,
        device_dir: real_dir,
        hwmon_dir: hwmon_dir.canonicalize().ok()?,
    })
}

/// In order of name.
pub(super) fn entries(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(dir).into_iter().flatten().flatten();
    let named = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = named.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// `None` for a file that is missing or empty.
pub(super) fn text(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}
