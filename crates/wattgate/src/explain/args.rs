//! The flags of every command that takes a trace, and the loading of it.

use std::path::PathBuf;

use anyhow::{bail, ensure};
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
    #[command(flatten)]
    pub trace: TraceArgs,
}

// The flags that choose and read a trace.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct TraceArgs {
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

impl AnalysisArgs {
    /// The trace, and how to analyse it. `start` is when the log began, in place of its own date.
    pub fn load(
        &self,
        paths: &[PathBuf],
        start: Option<Timestamp>,
    ) -> anyhow::Result<(Trace, Options)> {
        let (trace, mut options) = self.trace.load_from(paths, start)?;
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
}

impl TraceArgs {
    /// With no flags but those in `read`.
    pub fn reading(read: &ReadArgs) -> Self {
        Self { read: read.clone(), ..Self::default() }
    }

    /// One trace from logs, run folders or a server's history, and how to analyse it.
    pub fn load(&self, paths: &[PathBuf]) -> anyhow::Result<(Trace, Options)> {
        self.load_from(paths, None)
    }

    fn load_from(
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
