//! When each of an event's intervals applies, by section 7.3 of the OpenADR 3.1 User Guide.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde_json::Value;

use super::list;
use crate::file::tidy;
use crate::span::{NEVER_S, seconds, timestamp};

const SHORTEST_CYCLE_S: f64 = 1.0;

pub(super) struct Timing {
    /// One for each interval, in the event's order.
    pub intervals: Vec<Range<f64>>,
    pub cycle_s: Option<f64>,
    pub end_s: f64,
    pub starts_now: bool,
}

impl Timing {
    /// `now_s` is what a start of "now" means. `luck`, from -1 to 1, places a randomized start.
    pub(super) fn of(event: &Value, now_s: f64, luck: f64) -> Result<Self, String> {
        let default = &event["intervalPeriod"];
        let first = &event["intervals"][0]["intervalPeriod"];
        let given_s = start_s(first)?.or(start_s(default)?);
        if given_s.is_none() && first["start"].is_null() && default["start"].is_null() {
            return Err("it has no start".into());
        }
        let mut next_s = given_s.unwrap_or(now_s);
        let whole_s = length_s(&event["duration"], next_s)?;
        let spread_s = |period: &Value| {
            Ok::<_, String>(length_s(&period["randomizeStart"], 0.0)?.map(f64::abs))
        };
        let mut shift_s = luck * spread_s(default)?.unwrap_or(0.0);
        let mut intervals = Vec::new();
        for period in list(&event["intervals"]).iter().map(|it| &it["intervalPeriod"]) {
            let from_s = start_s(period)?.unwrap_or(next_s);
            let own_s = length_s(&period["duration"], from_s)?;
            let lasts_s = own_s.or(length_s(&default["duration"], from_s)?).or(whole_s);
            let lasts_s = lasts_s.filter(|s| *s >= 0.0).ok_or("an interval has no duration")?;
            // Servers fill in a spread of zero where none was given.
            shift_s = spread_s(period)?.filter(|s| *s > 0.0).map_or(shift_s, |s| luck * s);
            next_s = from_s + lasts_s;
            intervals.push(from_s + shift_s..next_s + shift_s);
        }
        let first_s = intervals.iter().map(|time| time.start).fold(f64::MAX, f64::min);
        let last_s = intervals.iter().map(|time| time.end).fold(f64::MIN, f64::max);
        let end_s = whole_s.filter(|s| *s > 0.0).map_or(last_s, |whole_s| first_s + whole_s);
        let cycle_s = Some(last_s - first_s).filter(|cycle_s| end_s > last_s && *cycle_s > 0.0);
        if cycle_s.is_some_and(|cycle_s| cycle_s < SHORTEST_CYCLE_S) {
            return Err("it loops more than once a second".into());
        }
        Ok(Self { intervals, cycle_s, end_s, starts_now: given_s.is_none() })
    }
}

/// From -1 to 1, and the same for an event however often it is read.
pub(super) fn luck(seed: u64, id: &str) -> f64 {
    let mut hasher = DefaultHasher::new();
    (seed, id).hash(&mut hasher);
    2.0 * hasher.finish() as f64 / u64::MAX as f64 - 1.0
}

/// `None` if it has none, or the year 1 (0 in some servers), which mean "now" or "next".
fn start_s(period: &Value) -> Result<Option<f64>, String> {
    let start = &period["start"];
    let text = start.as_str().unwrap_or_default();
    if start.is_null() || text == "0" || text.starts_with("0001-") || text.starts_with("0000-") {
        return Ok(None);
    }
    let at = text.parse::<Timestamp>();
    at.map(|at| Some(seconds(at)))
        .map_err(|_| format!("its start {} is not a time with an offset", tidy(&start.to_string())))
}

/// An ISO 8601 duration. Months and years are counted from `from_s`.
fn length_s(duration: &Value, from_s: f64) -> Result<Option<f64>, String> {
    let span = match duration.as_str() {
        _ if duration.is_null() => return Ok(None),
        Some("P0S" | "0") => Some(Span::new()),
        text => text.and_then(|text| text.parse::<Span>().ok()),
    };
    let span = span.ok_or_else(|| format!("{} is not a duration", tidy(&duration.to_string())))?;
    let from = timestamp(from_s).map(|at| TimeZone::UTC.to_datetime(at));
    let length = from.and_then(|from| span.to_duration(from).ok());
    Ok(Some(length.map_or(NEVER_S * f64::from(span.signum()), |length| length.as_secs_f64())))
}
