//! The start and the end of a command that `run` or `record` wraps.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use wattgate_host::{ChildCommand, ChildStdout};
use wattgate_live::Session;

use crate::output::Output;
use crate::{console, explain, signals};

/// A command that cannot start is logged and recorded, and gives the status to exit with.
pub fn start(
    words: &[OsString],
    output: Output,
    session: &mut Session,
) -> Result<ChildCommand, u8> {
    start_with(words, &[], output, session)
}

/// As [`start`], with more variables in the command's environment.
pub fn start_with(
    words: &[OsString],
    variables: &[(&str, OsString)],
    output: Output,
    session: &mut Session,
) -> Result<ChildCommand, u8> {
    let stdout = if output.json { ChildStdout::ToStderr } else { ChildStdout::Inherit };
    ChildCommand::spawn_with(words, stdout, variables).map_err(|error| {
        console::fail(&error);
        session.set_exit_status(error.exit_status().into());
        error.exit_status()
    })
}

/// Explains the finished run. Without `--json`, stdout is the command's alone, and no failure here
/// changes its status.
pub fn conclude(dir: &Path, output: Output, status: u8) -> ExitCode {
    signals::stop_catching();
    if !output.json {
        explain::leave_report_of_run(dir);
        return status.into();
    }
    let explained = explain::analyze_run(dir).and_then(|analysis| {
        explain::leave_report(dir, &analysis.report());
        output.print(&analysis)
    });
    if let Err(error) = explained {
        tracing::error!("{error:#}");
    }
    status.into()
}
