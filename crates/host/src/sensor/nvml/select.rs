//! Which GPUs `--devices`, `CUDA_VISIBLE_DEVICES` and a scheduler mean. NVML ignores them all.

use crate::sensor::{Assignment, SensorError, only_one};

/// One of the machine's GPUs, at its NVML index.
#[derive(Debug, Clone, Default)]
pub(super) struct Listed {
    pub(super) uuid: Option<String>,
    pub(super) name: String,
    /// Hidden from this job, so CUDA does not number it.
    pub(super) denied: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Selection {
    /// NVML indexes, each once.
    pub(super) gpus: Vec<usize>,
    pub(super) notes: Vec<String>,
}

pub(super) struct Inventory<'a> {
    pub(super) gpus: &'a [Listed],
    /// The NVML index of the GPU that a `MIG-<uuid>` lies on.
    pub(super) mig_parent: &'a dyn Fn(&str) -> Option<usize>,
}

impl Inventory<'_> {
    /// Indexes are those of nvidia-smi, and every entry must name a GPU.
    pub(super) fn named(&self, entries: &[String]) -> Result<Selection, SensorError> {
        let numbering: Vec<usize> = (0..self.gpus.len()).collect();
        let mut selection = Selection::default();
        for entry in entries {
            self.add(entry.trim(), &numbering, &mut selection).ok_or_else(|| {
                let all = self.listing();
                SensorError::Unusable(format!(
                    "`{entry}` in --devices names no one GPU; there are {all}"
                ))
            })?;
        }
        Ok(selection)
    }

    /// Keeps to the job's own GPUs where a scheduler has not hidden the others.
    pub(super) fn assigned(
        &self,
        assignment: &Assignment,
        list: Option<&str>,
        in_bus_order: bool,
    ) -> Result<Selection, SensorError> {
        let Assignment { variable, entries } = assignment;
        let seen = self.visible(list, in_bus_order);
        if entries.is_empty() {
            return Err(SensorError::Absent(format!(
                "{variable} gives this job no GPU; --devices overrides it"
            )));
        }
        let (mut own, numbering) = (Selection::default(), Vec::from_iter(0..self.gpus.len()));
        let unknown = entries.iter().find(|entry| self.add(entry, &numbering, &mut own).is_none());
        // Once the others are hidden, the scheduler's numbers are no longer NVML's.
        let are_hidden = self.open().len() <= unknown.map_or(own.gpus.len(), |_| entries.len());
        if are_hidden {
            return seen;
        }
        if let Some(entry) = unknown {
            return Err(SensorError::Unusable(format!(
                "`{entry}` in {variable} names no one GPU; choose with --devices among {}",
                self.listing()
            )));
        }
        match seen {
            _ if list.is_none() => Ok(own),
            Ok(seen) if seen.gpus.iter().any(|gpu| !own.gpus.contains(gpu)) => {
                own.gpus.sort_unstable();
                let mut within = self.numbered(list, &own.gpus, in_bus_order)?;
                within.notes.push(format!(
                    "CUDA_VISIBLE_DEVICES is taken to number the GPUs in {variable}; if the job uses others, say so with --devices"
                ));
                Ok(within)
            }
            seen => seen,
        }
    }

    fn open(&self) -> Vec<usize> {
        (0..self.gpus.len()).filter(|gpu| !self.gpus[*gpu].denied).collect()
    }

    /// As CUDA reads the variable: unset means all, empty none, and a bad entry ends the list.
    pub(super) fn visible(
        &self,
        list: Option<&str>,
        in_bus_order: bool,
    ) -> Result<Selection, SensorError> {
        self.numbered(list, &self.open(), in_bus_order)
    }

    fn numbered(
        &self,
        list: Option<&str>,
        numbering: &[usize],
        in_bus_order: bool,
    ) -> Result<Selection, SensorError> {
        let Some(list) = list else {
            return Ok(Selection { gpus: numbering.to_vec(), notes: Vec::new() });
        };
        let mut selection = Selection::default();
        for entry in list.split(',').map(str::trim) {
            if self.add(entry, numbering, &mut selection).is_some() {
                continue;
            }
            let why = format!("`{entry}` in CUDA_VISIBLE_DEVICES names no one GPU");
            // CUDA may well know this one, and a total without it would be too low.
            if is_mig(entry) || (selection.gpus.is_empty() && entry.starts_with("GPU-")) {
                let all = self.listing();
                return Err(SensorError::Unusable(format!(
                    "{why}; choose with --devices among {all}"
                )));
            }
            if !entry.is_empty() {
                selection.notes.push(format!("{why}, so the list ends there, as it does for CUDA"));
            }
            break;
        }
        if selection.gpus.is_empty() {
            return Err(SensorError::Absent(format!(
                "CUDA_VISIBLE_DEVICES=`{list}` leaves no GPU visible; unset it, or choose with --devices among {}",
                self.listing()
            )));
        }
        let by_index = list.split(',').any(|entry| entry.trim().parse::<usize>().is_ok());
        let mixed =
            numbering.iter().any(|gpu| self.gpus[*gpu].name != self.gpus[numbering[0]].name);
        if by_index && mixed && !in_bus_order && selection.gpus.len() < numbering.len() {
            selection.notes.push(
                "these GPUs differ, so CUDA may number them otherwise than they were taken here; use UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID for the job too".into(),
            );
        }
        Ok(selection)
    }

    fn add(&self, entry: &str, numbering: &[usize], selection: &mut Selection) -> Option<()> {
        let gpu = if let Some(old_form) =
            entry.strip_prefix("MIG-").filter(|rest| rest.starts_with("GPU-"))
        {
            self.by_uuid(old_form.split('/').next()?)?
        } else if is_mig(entry) {
            (self.mig_parent)(entry)?
        } else if let Ok(number) = entry.parse::<usize>() {
            *numbering.get(number)?
        } else {
            self.by_uuid(entry)?
        };
        if is_mig(entry) {
            selection.notes.push(format!(
                "{entry} is a MIG slice of GPU {gpu}: power covers the whole board, which other jobs may share"
            ));
        }
        if !selection.gpus.contains(&gpu) {
            selection.gpus.push(gpu);
        }
        Some(())
    }

    fn by_uuid(&self, prefix: &str) -> Option<usize> {
        only_one((0..self.gpus.len()).filter(|gpu| {
            self.gpus[*gpu].uuid.as_deref().is_some_and(|uuid| is_short_for(prefix, uuid))
        }))
    }

    fn listing(&self) -> String {
        let entry = |(index, gpu): (usize, &Listed)| match &gpu.uuid {
            Some(uuid) => format!("{index} ({uuid})"),
            None => index.to_string(),
        };
        self.gpus.iter().enumerate().map(entry).collect::<Vec<_>>().join(", ")
    }
}

fn is_mig(entry: &str) -> bool {
    entry.starts_with("MIG-")
}

pub(super) fn is_short_for(prefix: &str, uuid: &str) -> bool {
    prefix.len() > "GPU-".len()
        && uuid.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpus() -> Vec<Listed> {
        let gpu =
            |uuid: &str| Listed { uuid: Some(uuid.into()), name: "H100".into(), denied: false };
        ["GPU-aa11", "GPU-aa22", "GPU-bb33"].map(gpu).into()
    }

    fn inventory(gpus: &[Listed]) -> Inventory<'_> {
        Inventory { gpus, mig_parent: &|name| name.starts_with("MIG-5").then_some(2) }
    }

    fn visible(list: &str) -> Result<Vec<usize>, SensorError> {
        inventory(&gpus()).visible(Some(list), false).map(|selection| selection.gpus)
    }

    #[test]
    fn reads_every_form_of_the_variable() {
        for (list, expected) in [
            ("2, 0", vec![2, 0]),
            ("1,", vec![1]),
            ("1,1", vec![1]),
            ("0,2,-1,1", vec![0, 2]),
            ("1,7,0", vec![1]),
            ("GPU-BB,GPU-aa11", vec![2, 0]),
            ("MIG-51,MIG-52", vec![2]),
            ("MIG-GPU-aa22/1/0", vec![1]),
        ] {
            assert_eq!(visible(list), Ok(expected), "{list}");
        }
    }

    #[test]
    fn never_falls_back_to_the_first_gpu() {
        for hidden in ["", "-1", "NoDevFiles", "3"] {
            assert!(matches!(visible(hidden), Err(SensorError::Absent(_))), "{hidden}");
        }
        for unknown in ["MIG-99", "0,MIG-99", "GPU-aa", "GPU-", "GPU-é"] {
            assert!(matches!(visible(unknown), Err(SensorError::Unusable(_))), "{unknown}");
        }
    }

    #[test]
    fn cuda_numbers_only_the_gpus_that_the_job_may_open() {
        let mut gpus = gpus();
        gpus[0].denied = true;
        assert_eq!(inventory(&gpus).visible(Some("0"), false).unwrap().gpus, [1]);
        assert_eq!(inventory(&gpus).visible(None, false).unwrap().gpus, [1, 2]);
        assert_eq!(inventory(&gpus).named(&["2".into()]).unwrap().gpus, [2]);
    }

    #[test]
    fn keeps_to_what_a_scheduler_assigned() {
        let assigned = |gpus: &[Listed], entries: &[&str], list| {
            let entries = entries.iter().map(|entry| entry.to_string()).collect();
            let assignment = Assignment { variable: "SLURM_JOB_GPUS", entries };
            inventory(gpus).assigned(&assignment, list, false).map(|found| found.gpus).ok()
        };
        let mut gpus = gpus();
        assert_eq!(assigned(&gpus, &["1", "2"], None), Some(vec![1, 2]));
        assert_eq!(assigned(&gpus, &["1", "2"], Some("2")), Some(vec![2]));
        assert_eq!(assigned(&gpus, &["GPU-bb33"], Some("0")), Some(vec![2]));
        assert_eq!(assigned(&gpus, &["MIG-51"], None), Some(vec![2]));
        assert_eq!(assigned(&gpus, &["GPU-cc"], None), None);
        assert_eq!(assigned(&gpus, &[], None), None);
        // A device cgroup hides the others, or refuses them.
        assert_eq!(assigned(&gpus[..1], &["5"], Some("0")), Some(vec![0]));
        assert_eq!(assigned(&gpus[..2], &["1", "5"], None), Some(vec![0, 1]));
        (gpus[0].denied, gpus[2].denied) = (true, true);
        assert_eq!(assigned(&gpus, &["1"], Some("0")), Some(vec![1]));
    }

    #[test]
    fn warns_where_cuda_may_number_mixed_gpus_otherwise() {
        let mut gpus = gpus();
        gpus[0].name = "T4".into();
        let notes =
            |list, in_bus_order| inventory(&gpus).visible(Some(list), in_bus_order).unwrap().notes;
        assert_eq!(
            [notes("0", false).len(), notes("0", true).len(), notes("GPU-bb", false).len()],
            [1, 0, 0]
        );
    }

    #[test]
    fn a_wrong_name_in_devices_is_refused_with_the_choices() {
        let error = inventory(&gpus()).named(&["0".into(), "9".into()]).unwrap_err().to_string();
        assert!(error.contains("`9`") && error.contains("2 (GPU-bb33)"), "{error}");
    }
}
