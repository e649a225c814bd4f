//! Follows a schedule, one step at a time.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use wattgate_analysis::EventReport;

use crate::event::Event;
use crate::feed::{Feed, News};
use crate::ramp::{Position, Ramps};
use crate::schedule::{Schedule, ScheduleError, zone_named};
use crate::span::{Span, seconds};
use crate::tally::{Moment, Tally};

/// A step counts for no more than this, so that neither a pause nor a jump of the clock can make
/// the ceiling leap, or pass for time that was watched.
const LONGEST_STEP_S: f64 = 5.0;
const PLAN_FOR_S: f64 = 60.0;

#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// `None` leaves the usual budget alone.
    pub ceiling_w: Option<f64>,
    /// Of the ceiling: `schedule`, `price`, `carbon` or `event`.
    pub cause: &'static str,
    /// What an operator should know of, for as long as it lasts.
    pub problem: Option<String>,
}

/// What a budget's window means for a step.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Window {
    /// How long the mean takes to follow the power. Limits are reached that much earlier.
    pub lag_s: f64,
    /// The draw over the window, by which reports then judge whether a limit is met.
    pub mean_w: Option<f64>,
}

/// What another follower needs to take over.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Places randomized starts.
    seed: u32,
    /// The server's.
    events: Vec<Event>,
    /// With the time of the step that left it there.
    position: Option<(Position, f64)>,
    tally: Tally,
}

impl Progress {
    /// The latest 32, oldest first. Their provenance is the caller's to add.
    pub fn reports(&self) -> &[EventReport] {
        &self.tally.reports
    }
}

pub struct Follower {
    schedule: Schedule,
    zone: TimeZone,
    progress: Progress,
    feed: Feed,
    /// The server's, then each series'.
    problems: Vec<Option<String>>,
    spans: Vec<Span>,
    /// The time that `spans` are complete for.
    planned: Range<f64>,
}

impl Follower {
    /// Fails if the zone, the credentials or the CA file cannot be had on this machine. It does not
    /// wait for the server. `progress` may come from another schedule.
    pub fn start(schedule: Schedule, progress: Option<Progress>) -> Result<Self, ScheduleError> {
        let seed = RandomState::new().hash_one(0) as u32;
        let mut progress = progress.unwrap_or(Progress { seed, ..Progress::default() });
        if schedule.server.is_none() {
            progress.events.clear();
        }
        Ok(Self {
            zone: zone_named(&schedule.timezone).map_err(ScheduleError)?,
            feed: Feed::start(&schedule, progress.seed.into(), &progress.events)?,
            problems: vec![None; 1 + schedule.series.len()],
            spans: Vec::new(),
            planned: 0.0..0.0,
            schedule,
            progress,
        })
    }

    /// Call at least every few seconds, with the usual budget. It never blocks.
    pub fn step(&mut self, now: Timestamp, budget_w: f64, draw_w: Option<f64>) -> Step {
        self.step_over(now, budget_w, draw_w, Window::default())
    }

    /// As [`step`](Self::step), for a budget with a long window.
    pub fn step_over(
        &mut self,
        now: Timestamp,
        budget_w: f64,
        draw_w: Option<f64>,
        window: Window,
    ) -> Step {
        let now_s = seconds(now);
        let [draw_w, mean_w] = [draw_w, window.mean_w].map(|watts| watts.filter(|w| w.is_finite()));
        let ramps =
            Ramps { lead_s: self.schedule.ramps.lead_s + window.lag_s, ..self.schedule.ramps };
        self.take_news();
        self.plan(now_s..now_s + ramps.reach_s(budget_w));
        let last = (self.progress.position)
            .map(|(position, at_s)| (position, (now_s - at_s).clamp(0.0, LONGEST_STEP_S)));
        let position = ramps.advance(last, &self.spans, now_s, budget_w, draw_w);
        self.progress.position = Some((position, now_s));
        let elapsed_s = last.map_or(0.0, |(_, elapsed_s)| elapsed_s);
        let moment = Moment { now_s, elapsed_s, budget_w, draw_w, mean_w, position };
        self.progress.tally.enter(&self.spans, &moment);
        Step {
            ceiling_w: position.ceiling_w,
            cause: position.cause.name(),
            problem: self.problem(now_s),
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// As [`Progress::reports`], without a copy.
    pub fn reports(&self) -> &[EventReport] {
        self.progress.reports()
    }

    fn take_news(&mut self) {
        for news in self.feed.news.try_iter() {
            self.planned = 0.0..0.0;
            match news {
                News::Events(events, problem) => {
                    (self.progress.events, self.problems[0]) = (events, problem);
                }
                News::Series(place, series, problem) => {
                    (self.schedule.series[place], self.problems[1 + place]) = (*series, problem);
                }
            }
        }
    }

    fn plan(&mut self, needed: Range<f64>) {
        if needed.start < self.planned.start || needed.end > self.planned.end {
            self.planned = needed.start - LONGEST_STEP_S..needed.end + PLAN_FOR_S;
            self.spans = self.schedule.spans(&self.zone, &self.progress.events, &self.planned);
        }
    }

    fn problem(&self, now_s: f64) -> Option<String> {
        let now = now_s..now_s + 1e-3;
        let run_out = self.schedule.series.iter().filter_map(|series| series.shortfall(&now));
        let all = self.problems.iter().flatten().cloned().chain(run_out);
        all.reduce(|all, one| format!("{all}; {one}"))
    }
}
