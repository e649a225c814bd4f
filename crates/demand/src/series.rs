//! Levels that follow a price or a carbon intensity.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use wattgate_logs::rates::{self, RateKind, RateOptions};

use crate::level::Level;
use crate::schedule::zone_named;
use crate::span::{Cause, Span, outside, timestamp};

/// Over a year of prices that cross a step ten times a day.
const MOST_RUNS: usize = 4000;
const KEPT_PAST_S: f64 = 86_400.0;
/// A value that equals a step's but for rounding is not above it.
const ROUNDING: f64 = 1e-12;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Series {
    pub cause: Cause,
    /// From the lowest rate to the highest.
    pub steps: Vec<RateStep>,
    pub currency: Option<String>,
    /// For times that the file has no value for.
    pub missing: Option<Level>,
    /// Without one, the steps are for a server's payloads alone.
    pub source: Option<Source>,
    pub runs: Vec<Run>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RateStep {
    pub above_per_kwh: f64,
    /// As it was written.
    pub above: String,
    pub level: Level,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub path: PathBuf,
    pub column: Option<String>,
    pub unit: Option<String>,
    pub timezone: Option<String>,
    pub date_order: Option<String>,
    /// Of the file that the runs came from.
    pub stamp: Option<Stamp>,
}

/// When a file was written, and its length.
pub(crate) type Stamp = (SystemTime, u64);

/// Start, end, and how many steps the rate is above. In order, without overlap.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run(f64, f64, usize);

pub(crate) fn stamp_of(path: &Path) -> Option<Stamp> {
    let file = fs::metadata(path).ok()?;
    Some((file.modified().ok()?, file.len()))
}

impl Series {
    pub(crate) fn kind(cause: Cause) -> RateKind {
        if cause == Cause::Price { RateKind::Price } else { RateKind::Carbon }
    }

    fn steps_under(&self, per_kwh: f64) -> usize {
        self.steps.partition_point(|step| step.above_per_kwh + ROUNDING < per_kwh)
    }

    fn step(&self, count: usize) -> Option<&RateStep> {
        self.steps.get(count.checked_sub(1)?)
    }

    pub(crate) fn level_for(&self, per_kwh: f64) -> Option<Level> {
        self.step(self.steps_under(per_kwh)).map(|step| step.level)
    }

    /// A symbol such as `$` could be any of several currencies, so only codes can differ.
    pub(crate) fn check_currency(&self, theirs: Option<&str>) -> Result<(), String> {
        let is_code = |name: &&str| name.len() == 3;
        match self.currency.as_deref().filter(is_code).zip(theirs.filter(is_code)) {
            Some((ours, theirs)) if !ours.eq_ignore_ascii_case(theirs) => {
                Err(format!("its prices are in {theirs}, but the steps are in {ours}"))
            }
            _ => Ok(()),
        }
    }

    /// Reads the file, and gives its reader's warnings. What was known of times that the file no
    /// longer covers is kept, since tomorrow's prices often replace today's before today is over.
    pub(crate) fn read(&mut self, now_s: f64) -> Result<Vec<String>, String> {
        let Some(source) = &self.source else { return Ok(Vec::new()) };
        let (shown, stamp) = (source.path.display(), stamp_of(&source.path));
        if source.path.exists() && !source.path.is_file() {
            return Err(format!("{shown} is not a plain file"));
        }
        let options = RateOptions {
            kind: Self::kind(self.cause),
            column: source.column.clone(),
            unit: source.unit.clone(),
            timezone: source.timezone.as_deref().map(zone_named).transpose()?,
            date_order: source.date_order.as_deref().map(str::parse).transpose()?,
        };
        let read =
            rates::read(&source.path, &options).map_err(|it| self.in_keys(&it.to_string()))?;
        self.check_currency(read.unit.currency.as_deref())
            .map_err(|it| format!("{shown}: {it}"))?;
        let fresh = read.periods.iter().map(|&(start, end, per_kwh)| {
            Run(start.as_second() as f64, end.as_second() as f64, self.steps_under(per_kwh))
        });
        let mut runs = joined(fresh.filter(|run| run.1 > now_s - KEPT_PAST_S));
        let kept = self.runs.iter().filter(|old| old.1 > now_s - KEPT_PAST_S).flat_map(|old| {
            let left = outside(&(old.0..old.1), runs.iter().map(|run| run.0..run.1));
            left.into_iter().map(|time| Run(time.start, time.end, old.2))
        });
        runs.extend(kept.collect::<Vec<_>>());
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        self.runs = joined(runs.into_iter());
        self.source.iter_mut().for_each(|source| source.stamp = stamp);
        Ok(read.warnings.iter().map(|warning| self.in_keys(warning)).collect())
    }

    /// The reader's messages name the flags of `analyze`, which are keys here.
    fn in_keys(&self, message: &str) -> String {
        let name = self.cause.name();
        let flags = [
            (format!("--{name}-unit"), "unit"),
            (format!("--{name}-column"), "column"),
            ("--rates-timezone".to_owned(), "timezone"),
            ("--rates-date-order".to_owned(), "date_order"),
        ];
        let rename = |text: String, (flag, key): &(String, &str)| {
            text.replace(flag, &format!("{name}.{key}"))
        };
        flags.iter().fold(message.to_owned(), rename)
    }

    pub(crate) fn spans(&self, within: &Range<f64>) -> Vec<Span> {
        let name = self.cause.name();
        let known = self.runs_in(within).filter_map(|run| {
            let step = self.step(run.2)?;
            Some(Span::new(run.0..run.1, step.level, self.cause, &format!("above {}", step.above)))
        });
        let missing = self.missing.iter().flat_map(|level| {
            let span = |time| Span::new(time, *level, self.cause, &format!("no {name} known"));
            self.holes(within).into_iter().map(span)
        });
        known.chain(missing).collect()
    }

    fn runs_in(&self, within: &Range<f64>) -> impl Iterator<Item = &Run> {
        let past = self.runs.partition_point(|run| run.1 <= within.start);
        self.runs[past..].iter().take_while(|run| run.0 < within.end)
    }

    fn holes(&self, within: &Range<f64>) -> Vec<Range<f64>> {
        let holes = outside(within, self.runs_in(within).map(|run| run.0..run.1));
        if self.source.is_some() { holes } else { Vec::new() }
    }

    /// Says so if the file leaves any of that time without a value.
    pub(crate) fn shortfall(&self, within: &Range<f64>) -> Option<String> {
        let from_s = self.holes(within).first()?.start;
        let known_until = self.runs.iter().rfind(|run| run.1 <= from_s);
        let when = known_until.and_then(|run| timestamp(run.1));
        Some(format!(
            "{} has no {} {}, so {} applies until it has one",
            self.source.as_ref()?.path.display(),
            if self.cause == Cause::Price { "price" } else { "intensity" },
            when.map_or("for now".to_owned(), |at| format!("from {at:.0}")),
            self.missing.map_or("the usual budget".to_owned(), |level| level.to_string())
        ))
    }
}

fn joined(runs: impl Iterator<Item = Run>) -> Vec<Run> {
    let mut joined: Vec<Run> = runs.collect();
    joined.dedup_by(|next, last| {
        let goes_on = last.1 == next.0 && last.2 == next.2;
        last.1 = if goes_on { next.1 } else { last.1 };
        goes_on
    });
    joined.truncate(MOST_RUNS);
    joined
}
