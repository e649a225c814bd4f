//! What every source comes down to: a level over a stretch of time.
//!
//! Times are seconds since 1970, so that the end of an open-ended event needs no special case.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::level::Level;

/// Later than any date.
pub(crate) const NEVER_S: f64 = 1e12;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    #[default]
    Schedule,
    Price,
    Carbon,
    Event,
}

impl Cause {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Schedule => "schedule",
            Self::Price => "price",
            Self::Carbon => "carbon",
            Self::Event => "event",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Span {
    pub start_s: f64,
    pub end_s: f64,
    pub level: Level,
    pub cause: Cause,
    pub name: String,
    /// The id of the event that asks for it, and when that ends.
    pub event: Option<(String, f64)>,
}

impl Span {
    pub(crate) fn new(time: Range<f64>, level: Level, cause: Cause, name: &str) -> Self {
        let name = name.to_owned();
        Self { start_s: time.start, end_s: time.end, level, cause, name, event: None }
    }

    pub(crate) fn holds_at(&self, at_s: f64) -> bool {
        (self.start_s..self.end_s).contains(&at_s)
    }
}

pub(crate) fn overlap(one: &Range<f64>, other: &Range<f64>) -> bool {
    one.start < other.end && other.start < one.end
}

/// What is left of `whole` outside the `holes`, which are in order of their starts.
pub(crate) fn outside(
    whole: &Range<f64>,
    holes: impl Iterator<Item = Range<f64>>,
) -> Vec<Range<f64>> {
    let (mut left, mut from_s) = (Vec::new(), whole.start);
    for hole in holes.filter(|hole| overlap(hole, whole)) {
        left.push(from_s..hole.start);
        from_s = from_s.max(hole.end);
    }
    left.push(from_s..whole.end);
    left.retain(|part| !part.is_empty());
    left
}

pub(crate) fn seconds(at: Timestamp) -> f64 {
    at.as_duration().as_secs_f64()
}

/// To the millisecond; `None` beyond the year 9999.
pub(crate) fn timestamp(at_s: f64) -> Option<Timestamp> {
    Timestamp::from_millisecond((at_s * 1e3).round() as i64).ok()
}
