//! `wattgate cap`: runs a command under firmware settings, and puts back what was there.

mod args;
mod results;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use wattgate_firmware::{Firmware, Options, Outcome, Plan, Setting, Steering};
use wattgate_host::sensor::CpuTarget;
use wattgate_host::{ChildCommand, ChildStdout};

pub use self::args::Args;
use self::results::{Capped, Restoration, Survey};
use crate::console;
use crate::firmware_args::PhaseFile;
use crate::output::Output;

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    if let Some(limits) = &args.serve {
        match wattgate_firmware::serve_as_root_helper(limits)? {}
    }
    if args.restore {
        return restore(&args.firmware.options(), args.output, &[Outcome::Failed, Outcome::InUse]);
    }
    let mut plan = Plan { base: args.setting(), ..args.phases.plan()? };
    let spec = args.sensor.open("cap", CpuTarget::Children)?;
    let firmware = args.firmware.open(&spec);
    if args.show {
        args.output.print(&Survey::of(&firmware?)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let kept = args.profile.setting(&spec.manifest, &args.command)?;
    plan.base = kept.unwrap_or(plan.base);
    ensure!(
        kept.is_some() || plan.base != Setting::default() || !plan.phases.is_empty(),
        "give something to set, such as --limit 560W or --clock 1200MHz"
    );
    let mut result = Capped::default();
    let outcome =
        firmware.map_err(Into::into).and_then(|it| run_under(it, plan, args, &mut result));
    result.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
    if args.output.json {
        // No failure here may change the command's status.
        args.output.print(&result).unwrap_or_else(|error| tracing::error!("{error:#}"));
    }
    match (outcome, result.exit_status) {
        (Err(error), Some(failure @ 1..)) => {
            console::fail(&error);
            Ok(failure.into())
        }
        (outcome, _) => outcome.map(ExitCode::from),
    }
}

/// Ends abandoned pauses too. The status is 1 if that fails, or any outcome is among `failures`.
pub fn restore(
    options: &Options,
    output: Output,
    failures: &[Outcome],
) -> anyhow::Result<ExitCode> {
    let is_running = super::watchdog::repair_abandoned();
    let restored = wattgate_firmware::restore_abandoned(options)?;
    let has_failed = restored.iter().any(|restored| failures.contains(&restored.outcome));
    output.print(&Restoration { restored })?;
    Ok(if has_failed || !is_running { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn run_under(
    firmware: Firmware,
    mut plan: Plan,
    args: &Args,
    result: &mut Capped,
) -> anyhow::Result<u8> {
    let phase_file = PhaseFile::for_plan(&mut plan)?;
    wattgate_host::defer_ending_signals().context("cannot catch signals")?;
    let steering = Steering::start(firmware, plan)?;
    result.note_applied(&steering);

    let stdout = if args.output.json { ChildStdout::ToStderr } else { ChildStdout::Inherit };
    let status = match ChildCommand::spawn_with(&args.command, stdout, &phase_file.variables()) {
        Ok(mut child) => child.wait().context("cannot learn how the command ended")?,
        Err(error) => {
            console::fail(&error);
            error.exit_status()
        }
    };
    result.exit_status = Some(status);

    let lapse = steering.problem();
    result.restored = steering.finish()?;
    result.restored.iter().for_each(|restored| tracing::info!("{}", restored.message));
    lapse.map_or(Ok(status), Err).context("the command ended without its settings")
}
