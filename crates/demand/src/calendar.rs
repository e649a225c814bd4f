//! Periods that come back by the clock on the wall.

use std::ops::Range;
use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use crate::level::Level;
use crate::span::{Cause, Span, overlap, seconds, timestamp};

const DAY_S: u32 = 86_400;
const DAY_NAMES: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Period {
    pub name: String,
    /// These three choose the days on which it begins.
    pub days: Days,
    pub dates: Vec<Dates>,
    pub except: Vec<Dates>,
    pub from: TimeOfDay,
    /// On the next day, unless it is after `from`.
    pub to: TimeOfDay,
    pub level: Level,
}

impl Period {
    pub(crate) fn spans(&self, zone: &TimeZone, within: &Range<f64>) -> Vec<Span> {
        let first = timestamp(within.start - 2.0 * f64::from(DAY_S));
        let Some((first, last)) = first.zip(timestamp(within.end)) else { return Vec::new() };
        let last = zone.to_datetime(last).date();
        let days = zone.to_datetime(first).date().series(1.day()).take_while(|day| *day <= last);
        let times = days.filter(|day| self.begins_on(*day)).filter_map(|day| self.on(day, zone));
        times
            .filter(|time| !time.is_empty() && overlap(time, within))
            .map(|time| Span::new(time, self.level, Cause::Schedule, &self.name))
            .collect()
    }

    fn begins_on(&self, day: Date) -> bool {
        let among = |list: &[Dates]| list.iter().any(|dates| dates.contain(day));
        self.days.0 & (1 << day.weekday().to_monday_zero_offset()) != 0
            && (self.dates.is_empty() || among(&self.dates))
            && !among(&self.except)
    }

    fn on(&self, day: Date, zone: &TimeZone) -> Option<Range<f64>> {
        let at = |into_s: u32| {
            let midnight = day.to_datetime(Time::midnight());
            midnight.checked_add(SignedDuration::from_secs(into_s.into())).ok()
        };
        let to_s = if self.to.0 > self.from.0 { self.to.0 } else { self.to.0 + DAY_S };
        let (start, end) = (moments(at(self.from.0)?, zone)?.0, moments(at(to_s)?, zone)?.1);
        Some(seconds(start)..seconds(end))
    }
}

/// The first and the last moment at which the clock shows `time`. For a time that is skipped, both
/// are the moment of the jump.
pub(crate) fn moments(time: DateTime, zone: &TimeZone) -> Option<(Timestamp, Timestamp)> {
    let shown = zone.to_ambiguous_timestamp(time);
    let (earlier, later) = (shown.earlier().ok()?, shown.later().ok()?);
    if matches!(shown.offset(), AmbiguousOffset::Gap { .. }) {
        let jump = zone.following(earlier).next()?.timestamp();
        return Some((jump, jump));
    }
    Some((earlier, later))
}

/// A bit for each day, from Monday.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Days(pub(crate) u8);

impl Days {
    pub(crate) const ALL: Self = Self(0x7f);
}

impl FromStr for Days {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let day = |name: &str| {
            let name = name.trim();
            DAY_NAMES.iter().position(|full| name.len() >= 3 && full.starts_with(name))
        };
        let part = |part: &str| {
            let (first, last) = match part.trim() {
                "weekdays" => (0, 4),
                "weekends" | "weekend" => (5, 6),
                "daily" => (0, 6),
                part => {
                    let (first, last) = part.split_once(['-', '–']).unwrap_or((part, part));
                    (day(first)?, day(last)?)
                }
            };
            Some((0..=(last + 7 - first) % 7).fold(0_u8, |bits, n| bits | 1 << ((first + n) % 7)))
        };
        let bits = text.to_lowercase().split(',').try_fold(0, |bits, one| Some(bits | part(one)?));
        bits.map(Self).ok_or_else(|| {
            format!("`{text}` names no days; write them like mon-fri, sat,sun or weekends")
        })
    }
}

/// From one day to another, both included, as `yyyymmdd`; or as `mmdd`, in every year.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dates(i32, i32);

impl Dates {
    const YEAR: i32 = 10_000;

    fn number(day: Date) -> i32 {
        i32::from(day.year()) * Self::YEAR + i32::from(day.month()) * 100 + i32::from(day.day())
    }

    fn contain(self, day: Date) -> bool {
        let Self(first, last) = self;
        let day = Self::number(day);
        let day = if first < Self::YEAR { day % Self::YEAR } else { day };
        if first <= last { (first..=last).contains(&day) } else { day >= first || day <= last }
    }
}

impl FromStr for Dates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The year 0 had a 29 February.
        let number = |text: &str| {
            let text = text.trim();
            let date = if text.len() == 5 { format!("0000-{text}") } else { text.to_owned() };
            date.parse().ok().filter(|_| date.len() == 10).map(Self::number)
        };
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        match number(first).zip(number(last)) {
            Some((first, last)) if first.max(last) < Self::YEAR => Ok(Self(first, last)),
            Some((first, last)) if Self::YEAR <= first && first <= last => Ok(Self(first, last)),
            _ => Err(format!(
                "`{text}` is not a day or a range of days in order, such as 2027-07-05, 2027-06-01..2027-09-30 or, for every year, 11-01..02-29"
            )),
        }
    }
}

/// Seconds after midnight, by the clock.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct TimeOfDay(u32);

impl TimeOfDay {
    pub(crate) const START: Self = Self(0);
    pub(crate) const END: Self = Self(DAY_S);
}

impl FromStr for TimeOfDay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Option<Vec<u32>> = text.trim().split(':').map(|n| n.parse().ok()).collect();
        let time = match parts.as_deref() {
            Some(&[hours, minutes]) => Some((hours, minutes, 0)),
            Some(&[hours, minutes, seconds]) => Some((hours, minutes, seconds)),
            _ => None,
        };
        match time {
            Some((24, 0, 0)) => Ok(Self::END),
            Some((h @ 0..24, m @ 0..60, s @ 0..60)) => Ok(Self(3600 * h + 60 * m + s)),
            _ => Err(format!("`{text}` is not a time of day from 00:00 to 24:00, such as 17:30")),
        }
    }
}
