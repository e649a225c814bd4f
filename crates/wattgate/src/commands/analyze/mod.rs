//! `wattgate analyze`: what a power log or a run says.

mod checks;
mod work;

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use serde::Serialize;
use wattgate_analysis::Analysis;

use self::checks::{Check, CheckArgs, Verdict};
use self::work::Work;
pub use self::work::rehearse_baseline;
use crate::explain::{self, AnalysisArgs, Export, TariffArgs};
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Logs, folders of logs, `-` for stdin or runs' folders, which are added up; or a Prometheus server's URL
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    html: explain::HtmlArg,
    /// Write the tidy trace to this .csv or .parquet file
    #[arg(long, value_name = "FILE", value_parser = Export::parse)]
    export: Option<Export>,
    /// Tokens made over all that is analysed, for energy per token [default: a run's own count]
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    analysis: AnalysisArgs,
    #[command(flatten)]
    tariff: TariffArgs,
    #[command(flatten)]
    checks: CheckArgs,
}

impl Args {
    /// Finds what would stop the command before it reads a log.
    pub fn check(&self) -> anyhow::Result<()> {
        self.check_outputs()?;
        self.tariff.tariff().map(drop)
    }

    fn check_outputs(&self) -> anyhow::Result<()> {
        let inputs = self.paths.iter().chain(&self.checks.baseline).cloned();
        let inputs: Vec<_> = inputs.chain(self.tariff.files()).collect();
        self.html.check_beside(self.export.as_ref().map(|export| export.path.as_path()), &inputs)
    }

    fn read_baseline(&self, path: &Path) -> anyhow::Result<Work> {
        if let Some(saved) = Work::saved_in(path) {
            return saved;
        }
        let (trace, options) = self.analysis.load(&[path.to_owned()], None)?;
        let analysis = explain::analyze(&trace, &options)?;
        Ok(Work::of(&analysis)?)
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.check_outputs()?;
    let baseline = args.checks.baseline.as_deref().map(|path| args.read_baseline(path));
    let baseline = baseline.transpose().context("cannot use --baseline")?;
    let (tariff, mut warnings) = args.tariff.tariff()?;
    let (mut trace, mut options) = args.analysis.load(&args.paths, args.tariff.start)?;
    trace.warnings.append(&mut warnings);
    options.tariff = tariff;
    options.tokens = args.tokens.or(options.tokens);
    let analysis = explain::analyze(&trace, &options)?;
    let checks = args.checks.judge(&analysis, baseline)?;
    let verdict = checks.iter().map(|check| check.verdict).max();
    args.output.print(&Judged { analysis: &analysis, verdict, checks })?;
    args.html.write(|| analysis.report())?;
    if let Some(export) = &args.export {
        export.write(&trace)?;
    }
    Ok(if verdict > Some(Verdict::Pass) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

#[derive(Serialize)]
struct Judged<'a> {
    #[serde(flatten)]
    analysis: &'a Analysis,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checks: Vec<Check>,
}

impl fmt::Display for Judged<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.analysis.to_string().trim_end())?;
        self.checks.iter().try_for_each(|check| write!(f, "\n{check}"))
    }
}
