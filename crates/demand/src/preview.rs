//! What a schedule will do in the coming days.

use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;

use crate::openadr::Poller;
use crate::schedule::{Schedule, ScheduleError, zone_named};
use crate::span::{Span, seconds, timestamp};

const MOST_STRETCHES: usize = 2000;
/// Working through an hour at a time bounds the cost of events that loop quickly.
const CHUNK_S: f64 = 3600.0;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Preview {
    pub timezone: String,
    pub from: Timestamp,
    pub until: Timestamp,
    /// The usual budget.
    pub budget_w: Option<f64>,
    pub ramp_in_w_per_s: Option<f64>,
    pub ramp_out_w_per_s: Option<f64>,
    pub lead_s: f64,
    /// With a usual budget they follow each other and leave no gap. Without one, watts and shares
    /// cannot be compared, so each limit is listed and they may overlap.
    pub stretches: Vec<Stretch>,
    /// What would raise an alarm now.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Stretch {
    pub start: Timestamp,
    pub end: Timestamp,
    /// As it is written, such as `75%`.
    pub level: String,
    pub budget_w: Option<f64>,
    /// As a step's, or `usual`.
    pub cause: &'static str,
    pub name: String,
}

impl Schedule {
    /// With `ask_server` it fetches the server's events once, and waits for them.
    pub fn preview(
        &self,
        time: Range<Timestamp>,
        budget_w: Option<f64>,
        ask_server: bool,
    ) -> Result<Preview, ScheduleError> {
        let zone = zone_named(&self.timezone).map_err(ScheduleError)?;
        let (from_s, until_s) = (seconds(time.start), seconds(time.end));
        let (mut told, mut problems, mut warnings) =
            (Vec::new(), Vec::new(), self.warnings(budget_w));
        if let Some(server) = self.server.as_ref().filter(|_| ask_server) {
            let mut poller =
                Poller::new(server, &self.series, 0, Vec::new()).map_err(ScheduleError)?;
            problems.extend(poller.poll(from_s));
            told = poller.events;
        }
        for series in &self.series {
            match series.shortfall(&(from_s..from_s + 1.0)) {
                Some(problem) => problems.push(problem),
                None => warnings.extend(series.shortfall(&(from_s..until_s)).map(|it| it + ".")),
            }
        }
        let (mut stretches, mut done_s) = (Vec::new(), from_s);
        while done_s < until_s && stretches.len() < MOST_STRETCHES {
            let chunk = done_s..until_s.min(done_s + CHUNK_S);
            let spans = self.spans(&zone, &told, &chunk);
            let parts = match budget_w {
                Some(budget_w) => self.lowest(&spans, &chunk, budget_w),
                None => spans.iter().filter_map(|span| listed(span, &chunk)).collect(),
            };
            parts.into_iter().for_each(|part| append(&mut stretches, part));
            done_s = chunk.end;
        }
        if done_s < until_s {
            warnings.push(format!("The preview ends early, after {} stretches.", stretches.len()));
        }
        stretches.sort_by_key(|stretch| stretch.start);
        Ok(Preview {
            timezone: self.timezone.clone(),
            from: time.start,
            until: timestamp(done_s).unwrap_or(time.end),
            budget_w,
            ramp_in_w_per_s: budget_w.map(|watts| self.ramps.down.w_per_s(watts)),
            ramp_out_w_per_s: budget_w.map(|watts| self.ramps.up.w_per_s(watts)),
            lead_s: self.ramps.lead_s,
            stretches,
            problems,
            warnings,
        })
    }

    /// The span that rules each part of `chunk`.
    fn lowest(&self, spans: &[Span], chunk: &Range<f64>, budget_w: f64) -> Vec<Stretch> {
        let edges_s = spans.iter().flat_map(|span| [span.start_s, span.end_s]);
        let mut edges_s: Vec<f64> = edges_s.filter(|at_s| chunk.contains(at_s)).collect();
        edges_s.extend([chunk.start, chunk.end]);
        edges_s.sort_by(f64::total_cmp);
        let watts = |span: &Span| self.ramps.allowed_w(span.level, budget_w);
        let part = |edges_s: &[f64]| {
            let holding = spans.iter().filter(|it| it.holds_at(edges_s[0]) && watts(it) < budget_w);
            let ruling = holding.min_by(|a, b| watts(a).total_cmp(&watts(b)));
            Some(Stretch {
                start: timestamp(edges_s[0])?,
                end: timestamp(edges_s[1])?,
                level: ruling.map_or("100%".to_owned(), |span| span.level.to_string()),
                budget_w: Some(ruling.map_or(budget_w, watts)),
                cause: ruling.map_or("usual", |span| span.cause.name()),
                name: ruling.map(|span| span.name.clone()).unwrap_or_default(),
            })
        };
        edges_s.windows(2).filter_map(part).collect()
    }
}

fn listed(span: &Span, chunk: &Range<f64>) -> Option<Stretch> {
    Some(Stretch {
        start: timestamp(span.start_s.max(chunk.start))?,
        end: timestamp(span.end_s.min(chunk.end))?,
        level: span.level.to_string(),
        budget_w: None,
        cause: span.cause.name(),
        name: span.name.clone(),
    })
}

/// Lengthens the stretch that `part` goes on from, if there is one.
fn append(stretches: &mut Vec<Stretch>, part: Stretch) {
    let goes_on = |it: &&mut Stretch| {
        it.end == part.start
            && (it.cause, &it.name, &it.level) == (part.cause, &part.name, &part.level)
    };
    match stretches.iter_mut().rfind(goes_on) {
        Some(stretch) => stretch.end = part.end,
        None if part.start < part.end => stretches.push(part),
        None => {}
    }
}
