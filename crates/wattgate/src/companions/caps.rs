//! Steers firmware power caps.

use std::ffi::OsString;

use anyhow::ensure;
use wattgate_control::policy::PolicySpec;
use wattgate_firmware::{Plan, Steering};
use wattgate_live::Spec;

use crate::firmware_args::{FirmwareArgs, PhaseArgs, PhaseFile};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Firmware")]
pub struct CapsArgs {
    /// Steer the GPUs' power caps too, and put back what was there; needs root or the helper
    #[arg(long)]
    cap: bool,
    #[command(flatten)]
    phases: PhaseArgs,
    #[command(flatten)]
    firmware: FirmwareArgs,
}

/// Keep it until the session has stopped: dropping it then waits for the devices to be restored,
/// which the session's own deadline might cut short.
#[derive(Debug, Default)]
pub struct Caps {
    steering: Option<Steering>,
    phase_file: PhaseFile,
}

impl Caps {
    pub fn steering(&self) -> Option<&Steering> {
        self.steering.as_ref()
    }

    /// For a wrapped command's environment.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        self.phase_file.variables()
    }
}

impl CapsArgs {
    /// Call it once the spec has its control.
    pub fn attach(&self, spec: &mut Spec) -> anyhow::Result<Caps> {
        self.check(&spec.manifest.command)?;
        self.join(self.phases.plan()?, PhaseFile::default(), spec)
    }

    /// Finds what is wrong with these flags for `command`, without touching a device.
    pub fn check(&self, command: &str) -> anyhow::Result<()> {
        let plan = self.phases.plan()?;
        ensure!(
            plan.phases.is_empty() || plan.phase_file.is_some() || command != "gate",
            "the gate learns the job's phase from a file; name one with --phase-file"
        );
        Ok(())
    }

    /// As [`CapsArgs::attach`], with a file in which a wrapped command can name its phase.
    pub fn attach_for_command(&self, spec: &mut Spec) -> anyhow::Result<Caps> {
        let mut plan = self.phases.plan()?;
        let phase_file = PhaseFile::for_plan(&mut plan)?;
        if self.cap || !plan.phases.is_empty() {
            wattgate_host::defer_ending_signals()?;
        }
        self.join(plan, phase_file, spec)
    }

    fn join(&self, plan: Plan, phase_file: PhaseFile, spec: &mut Spec) -> anyhow::Result<Caps> {
        if !self.cap && plan.phases.is_empty() {
            return Ok(Caps::default());
        }
        let control = spec.control.as_ref();
        ensure!(control.is_some() || !self.cap, "--cap steers toward a budget; give one");
        let is_off = control.is_some_and(|control| control.policy == PolicySpec::Off);
        let is_shadow = control.is_some_and(|control| control.controller.config().shadow);
        let plan = Plan { steers_cap: self.cap, is_hands_off: is_off || is_shadow, ..plan };
        spec.manifest.set("cap", self.cap);
        spec.manifest.set("phase_settings", serde_json::to_value(&plan.phases)?);
        let steering = Steering::start(self.firmware.open(spec)?, plan)?;
        spec.companions.push(steering.companion(is_off));
        Ok(Caps { steering: Some(steering), phase_file })
    }
}
