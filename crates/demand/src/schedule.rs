//! All that one file says about how a budget changes.

use std::ops::Range;
use std::path::Path;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::calendar::Period;
use crate::event::{self, Event};
use crate::level::Level;
use crate::openadr::Server;
use crate::ramp::Ramps;
use crate::series::Series;
use crate::span::{Span, seconds};

const LARGEST_STORED_BYTES: usize = 512 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{0}")]
pub struct ScheduleError(pub(crate) String);

/// It holds its series and no secret, so it can be stored and followed on another machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub(crate) timezone: String,
    pub(crate) ramps: Ramps,
    pub(crate) periods: Vec<Period>,
    pub(crate) events: Vec<Event>,
    pub(crate) series: Vec<Series>,
    pub(crate) server: Option<Server>,
    /// From reading the series.
    pub(crate) warnings: Vec<String>,
}

impl Schedule {
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ScheduleError> {
        Self::load_from(path.as_ref(), Timestamp::now())
    }

    /// As [`load`](Self::load), with the series as they stand from `time` on.
    pub fn load_from(path: &Path, time: Timestamp) -> Result<Self, ScheduleError> {
        let load = || {
            let text = wattgate_text::read(path, wattgate_text::SETTINGS_BYTES);
            let text = text.map_err(|error| error.to_string())?;
            let whole = std::path::absolute(path).map_err(|error| error.to_string())?;
            Self::parse(&text, whole.parent().unwrap_or(&whole), time).map_err(|it| it.0)
        };
        load().map_err(|why| ScheduleError(format!("the schedule {}: {why}", path.display())))
    }

    /// Files that `text` names are looked for in `folder`. Series are kept from a day before `now`.
    pub fn parse(text: &str, folder: &Path, now: Timestamp) -> Result<Self, ScheduleError> {
        let mut schedule = crate::file::parse(text, folder).map_err(ScheduleError)?;
        for series in &mut schedule.series {
            schedule.warnings.extend(series.read(seconds(now)).map_err(ScheduleError)?);
        }
        match serde_json::to_vec(&schedule) {
            Ok(stored) if stored.len() <= LARGEST_STORED_BYTES => Ok(schedule),
            Ok(_) => Err(ScheduleError("it has too many entries; drop those that are past".into())),
            Err(error) => Err(ScheduleError(error.to_string())),
        }
    }

    /// What may not be as its author meant, with this usual budget.
    pub fn warnings(&self, budget_w: Option<f64>) -> Vec<String> {
        let periods = self.periods.iter().map(|period| period.level);
        let events = self.events.iter().flat_map(|it| &it.pieces).filter_map(|piece| piece.level);
        let steps = self.series.iter().flat_map(|it| &it.steps).map(|step| step.level);
        let mapped = self.server.iter().flat_map(Server::levels);
        let is_above =
            |level: &Level| budget_w.is_some_and(|usual_w| level.watts(usual_w) > usual_w);
        let above = periods.chain(events).chain(steps).chain(mapped).find(is_above).map(|level| {
            format!(
                "{level} is above the usual budget, which a schedule never raises; give the highest level as the budget."
            )
        });
        let exposed = self.server.iter().filter_map(Server::exposure);
        self.warnings.iter().cloned().chain(above).chain(exposed).collect()
    }

    /// Every span that touches `within`, given the events that the server has told of.
    pub(crate) fn spans(&self, zone: &TimeZone, told: &[Event], within: &Range<f64>) -> Vec<Span> {
        let mut spans = event::spans(self.events.iter().chain(told), within);
        spans.extend(self.periods.iter().flat_map(|period| period.spans(zone, within)));
        spans.extend(self.series.iter().flat_map(|series| series.spans(within)));
        spans
    }
}

pub(crate) fn zone_named(name: &str) -> Result<TimeZone, String> {
    DateTimeParser::new().parse_time_zone(name).map_err(|_| {
        format!(
            "`{name}` is not a zone in this machine's tzdata; write it like Europe/Berlin, UTC or +05:30"
        )
    })
}
