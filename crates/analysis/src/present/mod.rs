//! An analysis as a report, for the terminal and the browser alike.

mod changes;
mod charts;
mod comparison;
mod tables;

use std::fmt;

use wattgate_logs::Source;
use wattgate_report::format::{cell, duration, energy, joules, number, percent, power};
use wattgate_report::{Report, Section};

use crate::caveats::doubts_nameplate;
use crate::{Analysis, EnergyBasis, RunSummary};

const MOST_SOURCES: usize = 8;
const MOST_COLUMNS: usize = 6;

impl fmt::Display for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report().fmt(f)
    }
}

impl Analysis {
    pub fn report(&self) -> Report {
        let report = Report::new("Power report", &self.finding).subtitle(self.subtitle());
        self.with_figures(report)
            .section(Section::new("What to do").list(&self.advice))
            .section(Section::new("Warnings").list(&self.warnings))
            .section(charts::trace(self))
            .section(tables::budgets(self))
            .section(tables::events(self))
            .section(tables::other_meters(self))
            .section(changes::section(self))
            .section(charts::load_duration(self))
            .section(tables::windows(self, charts::windows(self)))
            .section(tables::tighter_budgets(self))
            .section(tables::phases(self))
            .section(tables::cost(self))
            .section(tables::devices(self))
            .section(Section::new("What was read").list(self.origins()))
    }

    fn subtitle(&self) -> String {
        let what = match (&self.run, &self.sources[..]) {
            (Some(run), _) => format!("wattgate {}", run.command),
            (None, [source]) if source.path.contains("://") => source.path.clone(),
            (None, [source]) => source.path.rsplit('/').next().unwrap_or_default().to_owned(),
            (None, sources) => format!("{} files", sources.len()),
        };
        let when = cell(self.started_at, |at| format!(" · {}", at.strftime("%Y-%m-%d %H:%M UTC")));
        format!("{what}{when} · {}", self.provenance)
    }

    fn with_figures(&self, report: Report) -> Report {
        let bases = || self.counted().filter_map(|device| device.energy_basis);
        let basis = match bases().filter(|basis| *basis == EnergyBasis::Counter).count() {
            0 => "by integrating power",
            count if count == bases().count() => "by the energy counter",
            _ => "by counter and integral",
        };
        let figures = [
            ("Energy", self.energy_j.map(|j| (energy(j), format!("{}, {basis}", self.provenance)))),
            (
                "Mean power",
                self.mean_w.zip(self.percentiles).map(|(mean_w, levels)| {
                    let (median, p99) = (power(levels.p50_w), power(levels.p99_w));
                    let part = cell(self.partly_covered(), |share| {
                        format!(", over {} of the time", percent(share))
                    });
                    (power(mean_w), format!("median {median}, 99th percentile {p99}{part}"))
                }),
            ),
            (
                "Peak",
                self.peak_w.zip(self.peak_to_average).map(|(peak_w, ratio)| {
                    let over = cell(self.resolution_s, duration);
                    (power(peak_w), format!("{ratio:.2} times the mean, at {over} resolution"))
                }),
            ),
            (
                "Headroom",
                self.headroom.as_ref().filter(|_| !doubts_nameplate(self)).map(|room| {
                    let over = cell(room.window_s, |window_s| duration(window_s) + " ");
                    let nameplate = power(room.nameplate_w);
                    (power(room.headroom_w), format!("{nameplate} nameplate less the {over}peak"))
                }),
            ),
            (
                "Tokens",
                self.tokens.map(|tokens| {
                    let rate = cell(self.tokens_per_s, |rate| format!("{} a second", number(rate)));
                    (number(tokens as f64), rate)
                }),
            ),
            (
                "Energy per token",
                self.energy_per_token_j.zip(self.tokens_per_mwh).map(|(energy_j, per_mwh)| {
                    (joules(energy_j), format!("{} million tokens per MWh", number(per_mwh / 1e6)))
                }),
            ),
        ];
        // The finding may be about another meter than these figures are.
        let scope = self.scope.map_or("total", |scope| scope.name());
        let scope = Some(scope).filter(|_| !self.other_meters.is_empty());
        let scope = cell(scope, |scope| format!(" ({scope})"));
        figures.into_iter().fold(report, |report, (label, figure)| match figure {
            Some((value, note)) if label != "Tokens" => {
                report.figure(&format!("{label}{scope}"), value, note)
            }
            Some((value, note)) => report.figure(label, value, note),
            None => report,
        })
    }

    fn origins(&self) -> Vec<String> {
        if let Some(run) = &self.run {
            return vec![describe_run(run)];
        }
        let more = self.sources.len().checked_sub(MOST_SOURCES).filter(|more| *more > 0);
        let described = self.sources.iter().take(MOST_SOURCES).map(describe_source);
        described.chain(more.map(|more| format!("{more} more files; --json lists them."))).collect()
    }
}

fn describe_run(run: &RunSummary) -> String {
    let policy = cell(run.policy.as_ref(), |policy| format!(", policy {policy}"));
    let shadow = match run.last_switch() {
        Some(_) => ", in shadow mode for part of the time",
        None if run.shadow => " in shadow mode, so nothing was held back",
        None => "",
    };
    let paused_s = run.paused_s.filter(|paused_s| *paused_s > 0.0);
    let paused = cell(paused_s, |s| format!(" The workload was paused for {}.", duration(s)));
    let reasons = run.reason_shares.iter().map(|(why, share)| format!("{why} {}", percent(*share)));
    let reasons = cell(reasons.reduce(|a, b| a + ", " + &b), |all| format!(" Decided by: {all}."));
    let RunSummary { dir, command, sensor, .. } = run;
    format!(
        "{dir} is a record of `wattgate {command}`, sensor {sensor}{policy}{shadow}.{paused}{reasons}"
    )
}

fn describe_source(source: &Source) -> String {
    let mut columns: Vec<String> = (source.columns.iter().take(MOST_COLUMNS))
        .map(|column| {
            let unit = cell(column.unit.as_ref(), |unit| format!(" in {unit}"));
            format!("{} `{}`{unit}", column.role, column.name)
        })
        .collect();
    if source.columns.len() > MOST_COLUMNS {
        columns.push(format!("{} more", source.columns.len() - MOST_COLUMNS));
    }
    let mut text = format!(
        "{}: {}, {} device{}{}, {} rows ({} skipped).",
        source.path,
        source.format,
        source.devices,
        if source.devices == 1 { "" } else { "s" },
        cell(source.interval_s, |interval_s| format!(" every {}", duration(interval_s))),
        number(source.rows as f64),
        number(source.rows_skipped as f64)
    );
    if !columns.is_empty() {
        text += &format!(" Columns: {}.", columns.join(", "));
    }
    if !source.ignored.is_empty() {
        let shown = &source.ignored[..source.ignored.len().min(MOST_COLUMNS)];
        let more = if shown.len() < source.ignored.len() { " and more" } else { "" };
        text += &format!(" Left out: {}{more}.", shown.join("; "));
    }
    text
}
