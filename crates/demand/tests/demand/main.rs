//! Schedules without a server. The gate's tests have a mock one.
#![allow(clippy::unwrap_used)]

mod calendar;
mod files;
mod ramps;
mod series;

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use wattgate_demand::{Schedule, ScheduleError};

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn parse(text: &str) -> Result<Schedule, ScheduleError> {
    Schedule::parse(&format!("format = 1\n{text}"), Path::new("."), Timestamp::UNIX_EPOCH)
}

/// The stretches in which 1 kW is lowered, as `DD HH:MM-DD HH:MM WATTS` in UTC.
fn lowered(schedule: &Schedule, from: &str, days: i64) -> Vec<String> {
    let time = at(from)..at(from) + SignedDuration::from_hours(24 * days);
    let stretches = schedule.preview(time, Some(1000.0), false).unwrap().stretches;
    let lowered = stretches.iter().filter(|stretch| stretch.cause != "usual").map(|it| {
        let (start, end) = (it.start.strftime("%d %R"), it.end.strftime("%d %R"));
        format!("{start}-{end} {}", it.budget_w.unwrap())
    });
    lowered.collect()
}
