//! Keeps the reports on events as the readings come.

use serde::{Deserialize, Serialize};
use wattgate_analysis::{EventReport, EventState};

use crate::ramp::Position;
use crate::span::{Cause, Span, timestamp};

const MOST_REPORTS: usize = 32;
/// A rebound is looked for until this long after the ramp out.
const WATCHED_AFTER_S: f64 = 60.0;
const BASELINE_S: f64 = 60.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// Oldest first.
    pub reports: Vec<EventReport>,
    open: Vec<Open>,
    count: u64,
    /// The mean draw outside events, and how much time it stands for.
    baseline: (f64, f64),
}

/// What else must be known of a report that is not done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Open {
    number: u64,
    /// When the level that was last asked for was to end.
    due_s: f64,
    /// How long the ramp out has been over.
    calm_s: f64,
}

/// One step.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub now_s: f64,
    pub elapsed_s: f64,
    pub budget_w: f64,
    pub draw_w: Option<f64>,
    /// The draw over the budget's window, which is what must be under a limit.
    pub mean_w: Option<f64>,
    pub position: Position,
}

impl Tally {
    pub(crate) fn enter(&mut self, spans: &[Span], moment: &Moment) {
        let asking = || spans.iter().filter(|span| span.holds_at(moment.now_s));
        asking().for_each(|span| self.begin(span, moment));
        let watts = |span: &Span| span.level.watts(moment.budget_w);
        self.open.retain_mut(|open| {
            let Some(report) = self.reports.iter_mut().rfind(|it| it.number == open.number) else {
                return false;
            };
            let own = asking().filter(|span| span.event.as_ref().is_some_and(|e| e.0 == report.id));
            match (report.state, own.min_by(|a, b| watts(a).total_cmp(&watts(b)))) {
                (EventState::Running, Some(span)) => {
                    open.due_s = span.end_s;
                    report.end = span.event.as_ref().and_then(|(_, end_s)| timestamp(*end_s));
                    during(report, watts(span), moment);
                }
                (EventState::Running, None) => {
                    report.end = timestamp(open.due_s.min(moment.now_s));
                    report.cut_short = open.due_s > moment.now_s;
                    report.state = EventState::Recovering;
                }
                _ => {
                    afterwards(report, moment);
                    open.calm_s += if moment.position.rising { 0.0 } else { moment.elapsed_s };
                    if open.calm_s >= WATCHED_AFTER_S {
                        report.state = EventState::Done;
                    }
                }
            }
            report.state != EventState::Done
        });
        let Position { ceiling_w, cause, .. } = moment.position;
        if let Some(draw_w) = moment.draw_w.filter(|_| ceiling_w.is_none() || cause != Cause::Event)
        {
            let (mean_w, seen_s) = self.baseline;
            let mean_w = blend(Some(mean_w), seen_s, draw_w, moment.elapsed_s);
            // Weighing by half the span gives readings the mean age that they have in all of it.
            self.baseline = (mean_w, (seen_s + moment.elapsed_s).min(0.5 * BASELINE_S));
        }
    }

    fn begin(&mut self, span: &Span, moment: &Moment) {
        let Some((id, _)) = &span.event else { return };
        let is_running = |report: &EventReport| report.state == EventState::Running;
        if self.reports.iter().any(|report| is_running(report) && report.id == *id) {
            return;
        }
        if self.reports.len() >= MOST_REPORTS {
            let Some(oldest) = self.reports.iter().position(|it| !is_running(it)) else { return };
            self.reports.remove(oldest);
        }
        self.count += 1;
        self.open.push(Open { number: self.count, due_s: span.end_s, calm_s: 0.0 });
        self.reports.push(EventReport {
            number: self.count,
            id: id.clone(),
            event: span.name.clone(),
            start: timestamp(span.start_s).unwrap_or_default(),
            late_s: moment.now_s - span.start_s,
            before_w: Some(self.baseline.0).filter(|_| self.baseline.1 > 0.0),
            ..EventReport::default()
        });
    }
}

fn during(report: &mut EventReport, asked_w: f64, moment: &Moment) {
    let elapsed_s = moment.elapsed_s;
    if let Some(draw_w) = moment.draw_w {
        let over_w = (moment.mean_w.unwrap_or(draw_w) - asked_w).max(0.0);
        let over = f64::from(u8::from(over_w > 0.0));
        report.delivered_w = Some(blend(report.delivered_w, report.covered_s, draw_w, elapsed_s));
        report.over_share = Some(blend(report.over_share, report.covered_s, over, elapsed_s));
        report.excess_j = Some(report.excess_j.unwrap_or(0.0) + over_w * elapsed_s);
        report.covered_s += elapsed_s;
        if over_w == 0.0 {
            report.time_to_comply_s.get_or_insert(report.followed_s);
        }
    }
    report.asked_w = blend(Some(report.asked_w), report.followed_s, asked_w, elapsed_s);
    report.followed_s += elapsed_s;
}

fn afterwards(report: &mut EventReport, moment: &Moment) {
    let Some(mean_w) = moment.mean_w.or(moment.draw_w) else { return };
    // A ceiling that falls again is the next cut, and being above that is no rebound.
    let Position { ceiling_w, rising, .. } = moment.position;
    let allowed_w = ceiling_w.filter(|_| rising).unwrap_or(moment.budget_w);
    report.peak_after_w = Some(report.peak_after_w.unwrap_or(0.0).max(mean_w));
    report.rebound_w = Some(report.rebound_w.unwrap_or(0.0).max(mean_w - allowed_w));
}

/// A mean over `seen_s`, with `value` added for `elapsed_s`.
fn blend(mean: Option<f64>, seen_s: f64, value: f64, elapsed_s: f64) -> f64 {
    match mean {
        Some(mean) if seen_s > 0.0 => mean + (value - mean) * elapsed_s / (seen_s + elapsed_s),
        _ => value,
    }
}
