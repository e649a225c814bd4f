//! Checks that several commands share, for `config check` and for a reload. None changes anything.

use std::path::Path;

use anyhow::{Context, ensure};
use nix::unistd::{AccessFlags, access};
use wattgate_control::Controller;
use wattgate_control::policy::PolicySpec;
use wattgate_host::sensor::SensorSet;
use wattgate_live::{Control, Spec};

use crate::config::paths;
use crate::sensor_args::requests;

pub fn sensors(texts: &[String]) -> anyhow::Result<()> {
    requests(texts)?;
    for text in texts {
        for file in paths::in_sensor(text).into_iter().map(|place| &text[place]) {
            access(file, AccessFlags::R_OK)
                .with_context(|| format!("cannot read {file}, which --sensor names"))?;
        }
    }
    Ok(())
}

/// Rights are not judged, since a service may run as another user than its check.
pub fn out_folder(out: &Path) -> anyhow::Result<()> {
    let nearest = out.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    ensure!(nearest.is_dir(), "--out cannot be made, since {} is a file", nearest.display());
    Ok(())
}

/// A loop without devices, for a companion's flags to be tried on.
pub fn spec(command: &str, controller: Controller, policy: PolicySpec) -> Spec {
    let mut spec = Spec::new(command, SensorSet::new("", Vec::new()), controller.config().tick_s);
    spec.control = Some(Control::new(controller, policy));
    spec
}
