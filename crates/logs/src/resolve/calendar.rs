//! Turns times as they were written into times on one line: dates, midnights and zones.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::DateOrder;
use crate::cell::stamp::{self, DAY_US, Epoch, HOUR_US, MINUTE_US, SECOND_US};
use crate::error::{Result, refuse};
use crate::series::{Point, Series};

/// The order under which a log's dates such as 01/02/03 make sense, and whether another would too.
pub fn date_order(series: &Series, short_year: bool) -> Result<(DateOrder, bool)> {
    let mut days = BTreeSet::new();
    let mut latest = None;
    for day in series.points().map(|point| point.us.div_euclid(DAY_US)) {
        if latest.replace(day) != Some(day) {
            days.insert(day);
        }
    }
    let orders = [DateOrder::MonthDayYear, DateOrder::DayMonthYear, DateOrder::YearMonthDay];
    let spans: Vec<_> = (orders.into_iter().take(if short_year { 3 } else { 2 }))
        .filter_map(|order| {
            let decided: BTreeSet<_> =
                days.iter().map(|&day| stamp::decide_day(day, order)).collect::<Option<_>>()?;
            Some((order, decided.last()? - decided.first()? + 1, *decided.first()?))
        })
        .collect();
    let unbroken: Vec<_> = spans.iter().filter(|(_, span, _)| *span == days.len() as i64).collect();
    match (&spans[..], &unbroken[..]) {
        ([(order, ..)], _) | (_, [(order, ..)]) => Ok((*order, false)),
        (_, [(order, _, first), ..]) => {
            Ok((*order, unbroken.iter().any(|(.., other)| other != first)))
        }
        _ => refuse!(
            "its dates can be read day first or month first, with different durations; say which \
             with --date-order dmy or --date-order mdy"
        ),
    }
}

pub fn decide_dates(series: &Series, order: DateOrder) -> Series {
    let mut known = (i64::MIN, None);
    series.with_points(series.points().filter_map(|point| {
        let day = point.us.div_euclid(DAY_US);
        if known.0 != day {
            known = (day, stamp::decide_day(day, order));
        }
        Some(Point { us: known.1? * DAY_US + point.us.rem_euclid(DAY_US), ..point })
    }))
}

/// Counts the midnights, or the hours, that a clock without a date has passed.
pub fn unwrap(series: &Series, epoch: Epoch) -> Series {
    let period_us = if epoch == Epoch::Hour { HOUR_US } else { DAY_US };
    let (mut before, mut passed_us) = (None, 0_i64);
    series.with_points(series.points().map(|point| {
        let step_us = point.us - before.replace(point.us).unwrap_or(point.us);
        let near = |wrap_us: i64| (step_us + wrap_us).abs() < 10 * MINUTE_US;
        passed_us = passed_us.saturating_add(match step_us {
            // A twelve-hour clock without AM and PM goes from 12:59 to 01:00.
            _ if epoch == Epoch::Midnight && near(DAY_US / 2) => DAY_US / 2,
            _ if step_us < -period_us / 2 => period_us,
            // Rows in reverse order.
            _ if step_us > period_us - period_us / 24 => -period_us,
            _ => 0,
        });
        Point { us: point.us.saturating_add(passed_us), ..point }
    }))
}

/// In the hour that a zone has twice, a time is the second one once the clock has gone back.
pub fn to_utc(series: &Series, zone: &TimeZone) -> Series {
    let mut known = (i64::MIN, None);
    let mut latest_us = i64::MIN;
    series.with_points(series.points().filter_map(|point| {
        let minute = point.us.div_euclid(MINUTE_US);
        if known.0 != minute {
            let local = Timestamp::from_microsecond(point.us)
                .ok()
                .map(|time| Offset::UTC.to_datetime(time));
            known = (minute, local.map(|local| zone.to_ambiguous_timestamp(local).offset()));
        }
        let under = |offset: Offset| point.us - i64::from(offset.seconds()) * SECOND_US;
        latest_us = match known.1? {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Gap { before: offset, .. } => under(offset),
            AmbiguousOffset::Fold { before, after } => {
                under(if under(before) + 5 * MINUTE_US < latest_us { after } else { before })
            }
        };
        Some(Point { us: latest_us, ..point })
    }))
}
