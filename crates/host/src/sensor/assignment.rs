//! Which GPUs a scheduler gave to this job, as its environment says.

use std::env;

use crate::procfs;

/// A list of GPUs in an environment variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    pub variable: &'static str,
    /// Numbers, UUIDs or MIG names.
    pub entries: Vec<String>,
}

impl Assignment {
    /// From the first of `variables` that is set. An empty one has no entries.
    pub fn of(variables: &[&'static str]) -> Option<Self> {
        Self::among(variables, |name| Some(env::var_os(name)?.to_string_lossy().into()))
    }

    /// The GPUs that another process was started with, numbered as on this machine.
    pub fn of_process(pid: u32) -> Option<Self> {
        let environment = procfs::environment(pid.cast_signed());
        let value = |name: &str| procfs::variable(&environment, name).map(str::to_owned);
        let first = |variables| Self::among(variables, value).filter(|it| !it.entries.is_empty());
        let inner = first(&["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"]);
        // These hide the other GPUs, so the inner list counts among those that are left.
        let outer = first(&["ROCR_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"])
            .filter(|it| it.entries.iter().all(|entry| names_one(entry)));
        let (Some(mut found), Some(outer)) = (inner.clone(), &outer) else {
            return inner.or(outer);
        };
        for entry in &mut found.entries {
            if let Some(own) = entry.parse().ok().and_then(|at: usize| outer.entries.get(at)) {
                entry.clone_from(own);
            }
        }
        Some(found)
    }

    fn among(variables: &[&'static str], value: impl Fn(&str) -> Option<String>) -> Option<Self> {
        variables.iter().find_map(|variable| {
            let list = value(variable)?;
            let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
            Some(Self { variable, entries: entries.flat_map(expanded).collect() })
        })
    }

    /// Slurm's numbers are the machine's own, whatever a device cgroup hides.
    pub fn slurm() -> Option<Self> {
        let set = |variable| Self::of(&[variable]).filter(|found| !found.entries.is_empty());
        set("SLURM_STEP_GPUS").or_else(|| set("SLURM_JOB_GPUS"))
    }

    /// What Kubernetes's device plugin or a container runtime gave. `all`, `void` and a path leave
    /// the choice to the device files.
    pub fn nvidia_container() -> Option<Self> {
        let mut found = Self::of(&["NVIDIA_VISIBLE_DEVICES"])?;
        if found.entries == ["none"] {
            return Some(Self { entries: Vec::new(), ..found });
        }
        for entry in &mut found.entries {
            // `nvidia.com/gpu=0` is a CDI name, and `0:1` a MIG slice of GPU 0.
            let name = entry.rsplit('=').next().and_then(|name| name.split(':').next());
            *entry = name.unwrap_or_default().to_owned();
        }
        (!found.entries.is_empty() && found.entries.iter().all(|entry| names_one(entry)))
            .then_some(found)
    }
}

fn names_one(entry: &str) -> bool {
    entry.starts_with("GPU-") || entry.starts_with("MIG-") || entry.parse::<u8>().is_ok()
}

/// `2-4` is 2, 3 and 4.
fn expanded(entry: &str) -> Vec<String> {
    match entry.split_once('-').map(|(first, last)| (first.parse::<u8>(), last.parse::<u8>())) {
        Some((Ok(first), Ok(last))) => (first..=last).map(|number| number.to_string()).collect(),
        _ => vec![entry.to_owned()],
    }
}
