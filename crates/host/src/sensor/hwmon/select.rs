//! Which AMD or Intel GPUs belong to this job. sysfs shows all of the machine's, even in a
//! container, so the device files and the runtimes' variables decide.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use super::cards::{entries, text};
use super::{Card, Vendor};
use crate::sensor::{Assignment, SensorError, only_one};

/// Places in `all`, each once.
pub(super) fn choose(
    all: &[Card],
    sysfs: &Path,
    devices: &[String],
) -> Result<Vec<usize>, SensorError> {
    let everything: Vec<usize> = (0..all.len()).collect();
    let mut chosen = if devices.is_empty() {
        assigned(all, sysfs, &everything)?
    } else {
        let named = Assignment { variable: "--devices", entries: devices.to_vec() };
        narrowed(all, &everything, &named)?
    };
    chosen.sort_unstable();
    chosen.dedup();
    Ok(chosen)
}

fn assigned(all: &[Card], sysfs: &Path, everything: &[usize]) -> Result<Vec<usize>, SensorError> {
    let mut open: Vec<usize> = everything.to_vec();
    open.retain(|place| !is_withheld(&all[*place], sysfs));
    // With no GPU of its own, this is a monitor of the whole machine.
    if open.is_empty() {
        open = everything.to_vec();
    }
    let (mut numbering, lists) = match all[0].vendor {
        // HIP numbers what ROCr has left.
        Vendor::Amd => (
            rocm_numbering(all, sysfs, &open),
            [
                Assignment::of(&["ROCR_VISIBLE_DEVICES"]),
                Assignment::of(&["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]),
            ],
        ),
        Vendor::Intel => (
            level_zero_numbering(all, &open),
            [Assignment::of(&["ZE_AFFINITY_MASK"]).filter(|mask| !mask.entries.is_empty()), None],
        ),
    };
    let slurm = Assignment::slurm().filter(|slurm| slurm.entries.len() < open.len());
    match (lists, slurm) {
        ([None, None], Some(slurm)) => narrowed(all, everything, &slurm),
        // Slurm writes the same list into both, which cannot be meant twice over.
        ([Some(first), Some(second)], _) if first.entries == second.entries => {
            narrowed(all, &numbering, &first)
        }
        (lists, _) => {
            for list in lists.iter().flatten() {
                numbering = narrowed(all, &numbering, list)?;
            }
            Ok(numbering)
        }
    }
}

fn narrowed(
    all: &[Card],
    numbering: &[usize],
    list: &Assignment,
) -> Result<Vec<usize>, SensorError> {
    let listing = || {
        let entries = all.iter().enumerate().map(|(place, card)| format!("{place} ({})", card.id));
        entries.collect::<Vec<_>>().join(", ")
    };
    let (variable, entries) = (list.variable, &list.entries);
    if entries.is_empty() || entries[0] == "-1" || entries[0] == "NoDevFiles" {
        return Err(SensorError::Absent(format!(
            "{variable} leaves no GPU visible; unset it, or choose with --devices among {}",
            listing()
        )));
    }
    let place_of = |entry: &String| {
        // Level Zero writes a card's tile as `0.1`.
        let number = entry.split('.').next().and_then(|number| number.trim().parse::<usize>().ok());
        match number {
            Some(number) => numbering.get(number).copied(),
            None => only_one((0..all.len()).filter(|place| is_named(&all[*place], entry.trim()))),
        }
        .ok_or_else(|| {
            let all = listing();
            SensorError::Unusable(format!(
                "`{entry}` in {variable} names no one GPU; there are {all}"
            ))
        })
    };
    entries.iter().map(place_of).collect()
}

fn is_named(card: &Card, entry: &str) -> bool {
    let (id, entry) = (card.id.to_ascii_lowercase(), entry.to_ascii_lowercase());
    (entry.len() > "gpu-".len() && id.starts_with(&entry))
        || (entry.contains(':') && card.pci_address.ends_with(&entry))
}

/// A container lacks the device files of other jobs' GPUs, and a device cgroup refuses them.
fn is_withheld(card: &Card, sysfs: &Path) -> bool {
    let nodes = entries(&card.device_dir.join("drm"), "renderD");
    let Some(name) = nodes.first().and_then(|node| node.file_name()) else { return false };
    File::open(sysfs.with_file_name("dev").join("dri").join(name)).is_err_and(|error| {
        error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(nix::libc::EPERM)
    })
}

/// ROCm numbers the compute nodes, of which a partitioned GPU has several.
fn rocm_numbering(all: &[Card], sysfs: &Path, open: &[usize]) -> Vec<usize> {
    let mut nodes = entries(&sysfs.join("class/kfd/kfd/topology/nodes"), "");
    nodes.sort_by_key(|node| node.as_os_str().len());
    let place_of = |node: &Path| {
        let properties = text(&node.join("properties"))?;
        let value = |key: &str| {
            let mut lines = properties.lines().filter_map(|line| line.split_once(' '));
            lines.find(|(name, _)| *name == key)?.1.trim().parse::<u32>().ok()
        };
        // A partition's number takes the place of the PCI function.
        let (location, domain) = (value("location_id")?, value("domain").unwrap_or(0));
        let slot = format!("{domain:04x}:{:02x}:{:02x}.", location >> 8, (location >> 3) & 0x1f);
        value("simd_count").filter(|count| *count > 0)?;
        all.iter().position(|card| card.pci_address.starts_with(&slot))
    };
    let numbering: Vec<usize> = nodes.iter().filter_map(|node| place_of(node)).collect();
    let own: Vec<usize> = numbering.into_iter().filter(|place| open.contains(place)).collect();
    if own.is_empty() { open.to_vec() } else { own }
}

/// Level Zero numbers tiles, unless it is told to number cards or the mask does so.
fn level_zero_numbering(all: &[Card], open: &[usize]) -> Vec<usize> {
    let said = |variable, word| std::env::var(variable).is_ok_and(|value| value.contains(word));
    let by_card = said("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE") || said("ZE_AFFINITY_MASK", ".");
    let tiles = |card: &Card| {
        let monitors = entries(&card.device_dir.join("hwmon"), "hwmon");
        let is_tile =
            |dir: &Path| text(&dir.join("name")).is_some_and(|n| n.starts_with("i915_gt"));
        let of_i915 = monitors.iter().filter(|dir| is_tile(dir)).count();
        of_i915.max(entries(&card.device_dir, "tile").len()).max(1)
    };
    let places = |place: &usize| vec![*place; if by_card { 1 } else { tiles(&all[*place]) }];
    open.iter().flat_map(places).collect()
}
