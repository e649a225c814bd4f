//! Writes reports: where `--html` says, and in a run's own folder.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use wattgate_record::Record;
use wattgate_report::Report;

use super::{analyze_run, check_output, save};

const REPORT: &str = "report.html";
/// Reading a longer run back would outlast a service manager's patience, or keep a job's GPUs.
const LARGEST_RECORD_BYTES: u64 = 256 << 20;

#[derive(Debug, clap::Args)]
pub struct HtmlArg {
    /// Write a self-contained report to this file
    #[arg(long = "html", id = "html", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl HtmlArg {
    pub fn check(&self, inputs: &[PathBuf]) -> anyhow::Result<()> {
        self.path.iter().try_for_each(|path| check_output(path, inputs))
    }

    /// Checks a second output too, which must be another file.
    pub fn check_beside(&self, other: Option<&Path>, inputs: &[PathBuf]) -> anyhow::Result<()> {
        self.check(inputs)?;
        let Some(other) = other else { return Ok(()) };
        ensure!(
            self.path.as_deref() != Some(other),
            "{} is named for two outputs; choose another name",
            other.display()
        );
        check_output(other, inputs)
    }

    pub fn write(&self, report: impl FnOnce() -> Report) -> anyhow::Result<()> {
        self.path.as_ref().map_or(Ok(()), |path| write_report(path, &report()))
    }
}

/// Leaves `report.html` in a run's folder and logs where. The run itself is over and done, so a
/// failure is only a warning.
pub fn leave_report(dir: &Path, report: &Report) {
    write_report(&dir.join(REPORT), report).unwrap_or_else(|error| tracing::warn!("{error:#}"));
}

/// Reads a finished run back for its report, or says how to if it is long.
pub fn leave_report_of_run(dir: &Path) {
    let attempt = || {
        if Record::open(dir)?.bytes() > LARGEST_RECORD_BYTES {
            let dir = dir.display();
            tracing::info!(
                "the record is long, so for a report run: wattgate analyze {dir} --html FILE"
            );
        } else {
            leave_report(dir, &analyze_run(dir)?.report());
        }
        anyhow::Ok(())
    };
    attempt().unwrap_or_else(|error| tracing::warn!("the run has no report: {error:#}"));
}

fn write_report(path: &Path, report: &Report) -> anyhow::Result<()> {
    save(path, report.to_html()?.as_bytes())?;
    tracing::info!("report: {}", path.display());
    Ok(())
}
