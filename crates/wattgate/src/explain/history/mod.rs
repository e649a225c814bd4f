//! A Prometheus server's history as a trace.

mod pages;
mod server;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure};
use jiff::Timestamp;
use wattgate_control::units::parse_duration;
use wattgate_logs::{Clock, ReadOptions, Series, Trace};
use wattgate_meters::http::{self, Credentials};
use wattgate_report::format::duration;

use crate::console::with_progress;
use pages::Pages;
use server::{Query, Server};

const DCGM_POWER: &str = "DCGM_FI_DEV_POWER_USAGE";
const DEFAULT_STEP_S: f64 = 15.0;
/// A little over the two minutes after which the server gives up by itself.
const TIMEOUT: Duration = Duration::from_secs(130);
/// An end of the range with no readings for this many intervals is worth a warning.
const EMPTY_INTERVALS: f64 = 5.0;
const SAMPLES_FOR_REFRESH: usize = 5000;
const FEWEST_CHANGES: usize = 10;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(
    next_help_heading = "A Prometheus server (PATH is its URL; the last hour unless --from is given)"
)]
pub(super) struct HistoryArgs {
    /// A metric in watts, with any labels; or another PromQL expression [default: DCGM_FI_DEV_POWER_USAGE]
    #[arg(long, value_name = "PROMQL")]
    query: Option<String>,
    /// How often an expression is evaluated; a plain metric gives its raw samples [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "query")]
    step: Option<f64>,
    /// File with USER:PASSWORD or a token [default: from WATTGATE_PROMETHEUS_USER and _PASSWORD, or _TOKEN]
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// PEM certificates to trust for an https:// server, besides the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Do not verify the server's certificate
    #[arg(long)]
    insecure: bool,
}

pub(super) fn url_in(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| text.contains("://") && !path.exists())
}

impl HistoryArgs {
    pub fn check_unused(&self) -> anyhow::Result<()> {
        ensure!(
            self.query.is_none(),
            "--query is for a Prometheus server, whose URL begins with http:// or https://; in a file, choose with --power-column"
        );
        Ok(())
    }

    pub fn read(
        &self,
        url: &str,
        (from, to): (Timestamp, Timestamp),
        reading: &ReadOptions,
    ) -> anyhow::Result<Trace> {
        let options = http::Options {
            credentials: Credentials::find("WATTGATE_PROMETHEUS", self.credentials.as_deref())?,
            ca_file: self.ca_file.clone(),
            insecure: self.insecure,
            timeout: TIMEOUT,
            ..http::Options::default()
        };
        let server = Server::new(url, options)?;
        let text = self.query.as_deref().unwrap_or(DCGM_POWER).trim();
        let query = Query::new(text, self.step, DEFAULT_STEP_S)?;
        let name = server.name();
        let (trace, samples, mut warnings) = with_progress("fetching", |progress| {
            let range_ms = (from.as_millisecond(), to.as_millisecond());
            let mut pages = Pages::new(&server, &query, range_ms, progress);
            let trace = wattgate_logs::read_from(&mut pages, &name, reading);
            pages.failure.map_or(Ok((trace, pages.samples, pages.warnings)), Err)
        })?;
        if samples == 0 {
            let said: String = warnings.iter().map(|warning| format!(" {warning}")).collect();
            bail!(
                "{name} has no samples of `{text}` from {from:.0} to {to:.0}; choose another time with --from and --to, or another metric with --query.{}{said}",
                server.power_metrics()
            );
        }
        let mut trace = trace?;
        trace
            .sources
            .iter_mut()
            .for_each(|source| source.format = format!("Prometheus history of `{text}`"));
        if let Some(step_s) = query.step_s() {
            warnings.push(format!(
                "The query was evaluated every {}, so peaks between steps are missed, and a series that stops may be repeated for five minutes. A plain metric without --step gives raw samples.",
                duration(step_s)
            ));
        }
        warnings.extend(empty_ends(&trace, from, to));
        warnings.extend(note_repeats(&mut trace));
        trace.warnings.splice(..0, warnings);
        Ok(trace)
    }
}

fn empty_ends(trace: &Trace, from: Timestamp, to: Timestamp) -> Option<String> {
    let Clock::Wall { origin, .. } = trace.clock else { return None };
    let (interval_s, (_, end_s)) = trace.sources.first()?.interval_s.zip(trace.extent_s())?;
    let ends = [
        ("first", origin.duration_since(from).as_secs_f64()),
        ("last", to.duration_since(origin).as_secs_f64() - end_s),
    ];
    let empty = ends.iter().filter(|(_, empty_s)| *empty_s > EMPTY_INTERVALS * interval_s);
    let empty = empty.map(|(end, empty_s)| format!("the {end} {}", duration(*empty_s)));
    Some(format!(
        "The server has no samples for {} of the time asked for: the series had not begun, had gone stale or have passed its retention.",
        empty.reduce(|first, last| format!("{first} and {last}"))?
    ))
}

/// An exporter that is scraped faster than it collects repeats itself, and resolves no more for it.
fn note_repeats(trace: &mut Trace) -> Option<String> {
    let refresh_s =
        trace.devices.iter().filter_map(|one| refresh_s(&one.power)).reduce(f64::min)?;
    let interval_s = trace.sources.first()?.interval_s.filter(|s| refresh_s > 1.5 * s)?;
    trace.devices.iter_mut().for_each(|device| device.info.refresh_s = Some(refresh_s));
    Some(format!(
        "The readings come every {} but change only every {}, so shorter windows are not resolved. dcgm-exporter collects every 30 s unless its --collect-interval says otherwise.",
        duration(interval_s),
        duration(refresh_s)
    ))
}

/// Nearly the shortest time between two changes of the value.
fn refresh_s(series: &Series) -> Option<f64> {
    let mut before = None;
    let changes = (series.iter().take(SAMPLES_FOR_REFRESH))
        .filter(|sample| before.replace(sample.value).is_some_and(|value| value != sample.value));
    let times_s: Vec<f64> = changes.map(|sample| sample.t_s).collect();
    let mut waits_s: Vec<f64> = times_s.windows(2).map(|two| two[1] - two[0]).collect();
    waits_s.sort_by(f64::total_cmp);
    (waits_s.len() >= FEWEST_CHANGES).then(|| waits_s[waits_s.len() / 10])
}
