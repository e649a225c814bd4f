//! The energy counters of CPU packages, through Linux's powercap files.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use wattgate_control::{Device, Provenance, Scope};

use super::{Sample, Sensor, SensorError, SensorSet};

struct Package {
    name: String,
    energy_file: PathBuf,
    /// Where the counter wraps.
    range_uj: Option<u64>,
    last_uj: Option<u64>,
    /// Energy in the turns that the counter has completed.
    wrapped_j: f64,
}

pub(super) fn open(powercap_dir: &Path) -> Result<SensorSet, SensorError> {
    let zones = fs::read_dir(powercap_dir).into_iter().flatten().flatten();
    let mut packages: Vec<Package> = zones.filter_map(|zone| package(&zone.path())).collect();
    if packages.is_empty() {
        return Err(SensorError::Absent(format!(
            "no RAPL package under {}; it needs an Intel or AMD CPU and `modprobe intel_rapl_msr`, and most virtual machines and containers hide it",
            powercap_dir.display()
        )));
    }
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    for package in &packages {
        read_uj(&package.energy_file).map_err(|error| package.unreadable(&error))?;
    }
    let sensors = packages.into_iter().map(|package| Box::new(package) as Box<dyn Sensor>);
    let mut set = SensorSet::new("rapl", sensors.collect());
    set.notes.push("RAPL covers whole CPU packages, with everything that runs on them".into());
    Ok(set)
}

/// Some virtual machines offer counters that never move.
pub(super) fn is_running(packages: &mut SensorSet) -> bool {
    let mut counts =
        || packages.sensors.iter_mut().map(|package| package.read()).collect::<Vec<_>>();
    let first = counts();
    (0..20).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        counts().iter().zip(&first).all(|(now, before)| now != before)
    })
}

/// Only `intel-rapl:N` named `package-…`. Cores and memory (`intel-rapl:N:M`), the platform
/// (`psys`) and the second view in `intel-rapl-mmio:N` would count the same watts again.
fn package(zone: &Path) -> Option<Package> {
    zone.file_name()?.to_str()?.strip_prefix("intel-rapl:")?.parse::<u32>().ok()?;
    let name = fs::read_to_string(zone.join("name")).ok()?.trim().to_owned();
    name.starts_with("package").then(|| Package {
        name,
        energy_file: zone.join("energy_uj"),
        range_uj: read_uj(&zone.join("max_energy_range_uj")).ok(),
        last_uj: None,
        wrapped_j: 0.0,
    })
}

fn read_uj(file: &Path) -> io::Result<u64> {
    fs::read_to_string(file)?.trim().parse().map_err(io::Error::other)
}

impl Package {
    fn unreadable(&self, error: &io::Error) -> SensorError {
        let file = self.energy_file.display();
        match error.kind() {
            ErrorKind::PermissionDenied => SensorError::Unusable(format!(
                "only root may read {file}; an administrator can allow it with `chmod a+r` on that file, which reopens the side channel of CVE-2020-8694"
            )),
            _ => SensorError::Failed(format!("cannot read {file}: {error}")),
        }
    }
}

impl Sensor for Package {
    fn device(&self) -> Device {
        Device {
            id: self.name.clone(),
            name: format!("CPU {}", self.name),
            scope: Scope::Package,
            provenance: Provenance::Measured,
            limit_w: None,
        }
    }

    fn read(&mut self) -> Result<Sample, SensorError> {
        let now_uj = read_uj(&self.energy_file).map_err(|error| self.unreadable(&error))?;
        if let Some(last_uj) = self.last_uj.replace(now_uj).filter(|last_uj| now_uj < *last_uj) {
            let Some(range_uj) = self.range_uj.filter(|range_uj| *range_uj >= last_uj) else {
                // The next sample falls too, so that the meter starts afresh from it.
                self.wrapped_j = 0.0;
                return Err(SensorError::Failed(
                    "a gap: the energy counter wrapped, and max_energy_range_uj does not say where"
                        .into(),
                ));
            };
            self.wrapped_j += range_uj as f64 / 1e6;
        }
        Ok(Sample { counter_j: Some(self.wrapped_j + now_uj as f64 / 1e6), ..Sample::default() })
    }

    /// A counter that stands still is frozen, since a package that runs us draws something.
    fn plausible_w(&self) -> RangeInclusive<f64> {
        0.001..=2000.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn zone(root: &Path, dir: &str, name: &str, energy_uj: u64) -> PathBuf {
        let zone = root.join(dir);
        fs::create_dir_all(&zone).unwrap();
        fs::write(zone.join("name"), format!("{name}\n")).unwrap();
        fs::write(zone.join("energy_uj"), format!("{energy_uj}\n")).unwrap();
        zone
    }

    /// The counter before and after a wrap from 4,000 J to 0.01 J, and at the read after that.
    fn across_a_wrap(range_uj: Option<&str>) -> [Result<f64, SensorError>; 3] {
        let root = tempfile::tempdir().unwrap();
        let zone = zone(root.path(), "intel-rapl:0", "package-0", 0);
        if let Some(range_uj) = range_uj {
            fs::write(zone.join("max_energy_range_uj"), range_uj).unwrap();
        }
        let mut package = open(root.path()).unwrap().sensors.remove(0);
        ["4000000000", "10000", "20000"].map(|energy_uj| {
            fs::write(zone.join("energy_uj"), energy_uj).unwrap();
            package.read().map(|sample| sample.counter_j.unwrap())
        })
    }

    #[test]
    fn a_wrap_is_undone_with_the_range() {
        let [before_j, after_j, _] = across_a_wrap(Some("4294967295\n")).map(Result::unwrap);
        assert!((after_j - before_j - 294.977).abs() < 0.001);
    }

    #[test]
    fn a_wrap_without_a_usable_range_is_a_gap_and_a_reset() {
        for range_uj in [None, Some("0"), Some("")] {
            let [before_j, wrap, after_j] = across_a_wrap(range_uj);
            assert!(wrap.unwrap_err().to_string().contains("gap"));
            assert!(after_j.unwrap() < before_j.unwrap());
        }
    }

    #[test]
    fn each_package_is_counted_once() {
        let root = tempfile::tempdir().unwrap();
        for (dir, name) in [
            ("intel-rapl:1", "package-1"),
            ("intel-rapl:0", "package-0"),
            ("intel-rapl:0:0", "core"),
            ("intel-rapl:2", "psys"),
            ("intel-rapl-mmio:0", "package-0"),
        ] {
            zone(root.path(), dir, name, 5);
        }
        let mut packages = open(root.path()).unwrap();
        let ids: Vec<String> = packages.devices().into_iter().map(|device| device.id).collect();
        assert_eq!(ids, ["package-0", "package-1"]);
        assert!(!is_running(&mut packages));
    }
}
