//! The flags shared by every command that sets caps or clocks.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use tempfile::TempPath;
use wattgate_control::units::{format_power, parse_power};
use wattgate_firmware::{Firmware, FirmwareError, Options, Plan, parse_clock};
use wattgate_live::Spec;

const PHASE_FILE_VARIABLE: &str = "WATTGATE_PHASE_FILE";
const MOST_PHASES: usize = 64;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Firmware")]
pub struct FirmwareArgs {
    /// Set boards in MIG mode too, though that reaches every slice on them
    #[arg(long)]
    allow_mig: bool,
    /// Lock an NVIDIA clock over an earlier lock, which cannot be read and so will not come back
    #[arg(long)]
    replace_clock_lock: bool,
    /// Socket of the root helper, or `none` to use your own rights [default: $WATTGATE_CAP_HELPER, else /run/wattgate/cap.sock if it exists and you are not root]
    #[arg(long, value_name = "SOCKET")]
    cap_helper: Option<PathBuf>,
}

impl FirmwareArgs {
    pub fn options(&self) -> Options {
        let usual = Options::default();
        Options {
            allow_shared: self.allow_mig,
            replace_clock_lock: self.replace_clock_lock,
            helper: self.cap_helper.clone().or(usual.helper),
            ..usual
        }
    }

    /// The GPUs that the spec's sensor reads. Nothing is changed until they are held.
    pub fn open(&self, spec: &Spec) -> Result<Firmware, FirmwareError> {
        let firmware = Firmware::open(&spec.manifest, &self.options())?;
        for board in firmware.boards() {
            if let Some(enforced) = board.enforced_cap_w.map(format_power) {
                tracing::warn!(
                    "{} is held to {enforced} out of band; the lower cap wins",
                    board.id
                );
            }
        }
        Ok(firmware)
    }
}

/// A setting that was not made is the answer "no", not bad usage.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<FirmwareError>())
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Firmware")]
pub struct PhaseArgs {
    /// Each device's cap while the job is in this phase, such as wait=250W; repeat for several
    #[arg(long = "phase-cap", value_name = "PHASE=POWER", value_parser = |text: &str| named(text, parse_power))]
    phase_caps_w: Vec<(String, f64)>,
    /// Each device's locked clock while the job is in this phase, such as sync=900MHz; repeat for several
    #[arg(long = "phase-clock", value_name = "PHASE=CLOCK", value_parser = |text: &str| named(text, parse_clock))]
    phase_clocks_mhz: Vec<(String, u32)>,
    /// Where the job writes the name of its phase [default for a wrapped command: a new file, named in $WATTGATE_PHASE_FILE]
    #[arg(long, value_name = "FILE")]
    phase_file: Option<PathBuf>,
}

fn named<T, E: ToString>(
    text: &str,
    parse: fn(&str) -> Result<T, E>,
) -> Result<(String, T), String> {
    let pair = text.rsplit_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = pair.ok_or("write the phase's name, `=` and the value")?;
    Ok((name.trim().to_owned(), parse(value).map_err(|error| error.to_string())?))
}

impl PhaseArgs {
    /// A plan with these phases, and nothing else yet.
    pub fn plan(&self) -> anyhow::Result<Plan> {
        let phase_file = self.phase_file.as_ref().map(std::path::absolute).transpose()?;
        let mut plan = Plan { phase_file, ..Plan::default() };
        for (name, watts) in &self.phase_caps_w {
            let earlier = plan.phases.entry(name.clone()).or_default().cap_w.replace(*watts);
            ensure!(earlier.is_none(), "--phase-cap names `{name}` twice");
        }
        for (name, mhz) in &self.phase_clocks_mhz {
            let earlier = plan.phases.entry(name.clone()).or_default().clock_mhz.replace(*mhz);
            ensure!(earlier.is_none(), "--phase-clock names `{name}` twice");
        }
        ensure!(plan.phases.len() <= MOST_PHASES, "at most {MOST_PHASES} phases can have settings");
        ensure!(
            plan.phase_file.is_none() || !plan.phases.is_empty(),
            "--phase-file needs a --phase-cap or a --phase-clock"
        );
        Ok(plan)
    }
}

/// Where a wrapped command names its phase. A file that wattgate made goes with this.
#[derive(Debug, Default)]
pub struct PhaseFile {
    path: Option<PathBuf>,
    _made: Option<TempPath>,
}

impl PhaseFile {
    /// Gives a plan that has phases a file, unless it has one.
    pub fn for_plan(plan: &mut Plan) -> anyhow::Result<Self> {
        let mut made = None;
        if plan.phase_file.is_none() && !plan.phases.is_empty() {
            let file = tempfile::Builder::new().prefix("wattgate-phase-").tempfile();
            let path = file
                .context("cannot make a phase file; name one with --phase-file")?
                .into_temp_path();
            plan.phase_file = Some(path.to_path_buf());
            made = Some(path);
        }
        Ok(Self { path: plan.phase_file.clone(), _made: made })
    }

    /// For the command's environment.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        self.path.iter().map(|path| (PHASE_FILE_VARIABLE, path.into())).collect()
    }
}
