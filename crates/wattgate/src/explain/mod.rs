//! From logs and run folders to analyses and reports, for every command that needs one.

mod args;
mod export;
mod files;
mod history;
mod range;
mod record;
mod reports;
mod tariff;

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use wattgate_analysis::{Analysis, Options};
use wattgate_logs::Trace;
use wattgate_record::Record;

use crate::console::with_progress;

pub use args::{AnalysisArgs, TraceArgs};
pub use export::Export;
pub use files::{check_output, replace};
pub use record::runs_at;
pub use reports::{HtmlArg, leave_report, leave_report_of_run};
pub use tariff::TariffArgs;

pub fn analyze(trace: &Trace, options: &Options) -> anyhow::Result<Analysis> {
    Ok(with_progress("analysing", |progress| wattgate_analysis::analyze(trace, options, progress))?)
}

/// What `wattgate analyze` gives for the run in `dir` itself, as `Recorder::dir` names it. A run
/// too short to have readings gives a result that says so.
pub fn analyze_run(dir: &Path) -> anyhow::Result<Analysis> {
    let (trace, options) = record::load(vec![Record::open(dir)?], &[])?;
    analyze(&trace, &options)
}

/// Whole or not at all.
pub fn save(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    replace(path, |file| Ok(file.write_all(bytes)?))
}

pub fn make_out_folder(dir: &Path) -> anyhow::Result<()> {
    crate::preflight::out_folder(dir)?;
    std::fs::create_dir_all(dir)
        .with_context(|| format!("cannot make the folder {}", dir.display()))
}
