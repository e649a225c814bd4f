//! The flags that `analyze` and `compare` share, and the loading of their inputs.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use indicatif::ProgressStyle;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use wattgate_analysis::Options;
use wattgate_control::ScopedBudget;
use wattgate_control::units::{parse_power, parse_share};
use wattgate_logs::{Clock, Trace};

use super::history::{self, HistoryArgs};
use super::range::RangeArgs;
use super::record;
use crate::read_args::ReadArgs;

const QUIET_FOR: Duration = Duration::from_millis(500);
const BAR_STEPS: u64 = 1000;

#[derive(Debug, Clone, clap::Args)]
pub struct AnalysisArgs {
    /// Check this budget for the sum of the devices, such as 1200W@30s, or for another meter, such as node:6kW@30s; repeat for several [default: a run's own]
    #[arg(long = "budget", value_name = "[SCOPE:]POWER[@WINDOW]")]
    budgets: Vec<ScopedBudget>,
    /// Share of the time that a budget may be passed [default: a run's own, or 1%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    max_violations: Option<f64>,
    /// Rated power of each device, such as 700W [default: by its model or its logged limit]
    #[arg(long, value_name = "POWER", value_parser = parse_power)]
    nameplate: Option<f64>,
    /// Take every run in a folder that was given to --out more than once, and not only the latest
    #[arg(long, help_heading = "The trace")]
    all_runs: bool,
    #[command(flatten)]
    range: RangeArgs,
    #[command(flatten)]
    pub read: ReadArgs,
    #[command(flatten)]
    history: HistoryArgs,
}

/// Only the flags that choose and read a trace, for a command that has no use for budgets.
#[derive(Debug, Clone, clap::Args)]
pub struct TraceArgs {
    /// Take every run in a folder that was given to --out more than once, and not only the latest
    #[arg(long, help_heading = "The trace")]
    all_runs: bool,
    #[command(flatten)]
    range: RangeArgs,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    history: HistoryArgs,
}

impl TraceArgs {
    pub fn load(&self, paths: &[PathBuf]) -> anyhow::Result<(Trace, Options)> {
        let Self { all_runs, range, read, history } = self.clone();
        let (budgets, max_violations, nameplate) = Default::default();
        AnalysisArgs { budgets, max_violations, nameplate, all_runs, range, read, history }
            .load(paths)
    }
}

impl AnalysisArgs {
    /// One trace from logs, run folders or a server's history, and how to analyse it.
    pub fn load(&self, paths: &[PathBuf]) -> anyhow::Result<(Trace, Options)> {
        self.load_from(paths, None)
    }

    /// As [`load`](Self::load). `start` is when the log began, in place of its own date.
    pub fn load_from(
        &self,
        paths: &[PathBuf],
        start: Option<Timestamp>,
    ) -> anyhow::Result<(Trace, Options)> {
        let reading = self.read.options();
        let url = paths.iter().find_map(|path| history::url_in(path));
        let (mut trace, mut options) = match (url, paths) {
            (None, _) => {
                self.history.check_unused()?;
                self.load_files(paths)?
            }
            (Some(url), [_]) => {
                let zone = reading.timezone.clone().unwrap_or(TimeZone::UTC);
                let range = self.range.of_history(Timestamp::now(), &zone)?;
                (self.history.read(url, range, &reading)?, Options::default())
            }
            (Some(_), _) => bail!(
                "a server's history cannot be added to another input; save it with --export, and then name the files"
            ),
        };
        if let Some(origin) = start.filter(|_| trace.clock != Clock::Snapshot) {
            trace.clock = Clock::Wall { origin, zone: TimeZone::UTC, zone_assumed: false };
        }
        if url.is_none() {
            self.range.crop(&mut trace, &mut options, reading.timezone.as_ref())?;
        }
        if !self.budgets.is_empty() {
            (options.budgets, options.budget_moves) = Default::default();
            (options.scoped_budgets, options.scoped_moves) = Default::default();
        }
        for &ScopedBudget { scope, budget } in &self.budgets {
            let Some(scope) = scope else {
                options.budgets.push(budget);
                continue;
            };
            ensure!(
                trace.devices.iter().any(|device| device.info.scope == Some(scope)),
                "no reading here is known to cover a {scope}; write --budget {budget} to check the total"
            );
            options.scoped_budgets.push((scope, budget));
        }
        options.max_violations = self.max_violations.or(options.max_violations);
        options.nameplate_w = self.nameplate;
        Ok((trace, options))
    }

    fn load_files(&self, paths: &[PathBuf]) -> anyhow::Result<(Trace, Options)> {
        let (mut records, mut logs, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for path in paths {
            let mut runs = record::runs_at(path)?;
            if let (false, [first, .., latest]) = (self.all_runs, &runs[..]) {
                warnings.push(format!(
                    "{} holds {} runs, and this is the latest, {}. --all-runs takes them all; {} names the first.",
                    path.display(),
                    runs.len(),
                    latest.dir().display(),
                    first.dir().join("manifest.json").display()
                ));
                runs.drain(..runs.len() - 1);
            }
            logs.extend(runs.is_empty().then_some(path));
            records.append(&mut runs);
        }
        ensure!(
            records.is_empty() || logs.is_empty(),
            "run folders and logs cannot be added up together; turn the run into a log with --export, or use `wattgate compare`"
        );
        let mut dirs = std::collections::HashSet::new();
        records.retain(|record| dirs.insert(record.dir().canonicalize().ok()));
        let (mut trace, options) = if records.is_empty() {
            (self.read.read(&logs)?, Options::default())
        } else {
            record::load(records, &self.read.options().devices)?
        };
        trace.warnings.append(&mut warnings);
        Ok((trace, options))
    }
}

/// Runs `work`, which reports shares up to 1, with a bar on a terminal once it takes a while.
pub fn with_progress<T>(doing: &'static str, work: impl FnOnce(&(dyn Fn(f64) + Sync)) -> T) -> T {
    let bar = crate::console::progress_bar(Some(BAR_STEPS));
    if let Ok(style) = ProgressStyle::with_template(&format!("{doing} {{wide_bar}} {{eta}}")) {
        bar.set_style(style);
    }
    let result = work(&|share| {
        if bar.elapsed() >= QUIET_FOR {
            bar.set_position((share * BAR_STEPS as f64) as u64);
        }
    });
    bar.finish_and_clear();
    result
}
