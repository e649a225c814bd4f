//! Reads prices and carbon intensities over time, from tables as grid operators publish them.

mod table;
mod times;
mod unit;

use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::error::{Result, quoted, refuse};
use crate::{DateOrder, ReadError, input};
use table::Table;
pub use unit::{RateKind, RateUnit, parse_flat};

/// Decades of five-minute prices.
const LARGEST_MIB: u64 = 64;
/// A value holds until the next for at most this many of the file's usual steps.
const LONGEST_HOLD_STEPS: i64 = 5;

#[derive(Debug, Clone)]
pub struct RateOptions {
    pub kind: RateKind,
    /// By name, or by position from 1.
    pub column: Option<String>,
    pub unit: Option<String>,
    /// The zone of times that name none.
    pub timezone: Option<TimeZone>,
    pub date_order: Option<DateOrder>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RateSeries {
    /// Start, end, and money or kilograms for each kilowatt-hour; in order and without overlap.
    pub periods: Vec<(Timestamp, Timestamp, f64)>,
    pub unit: RateUnit,
    /// The file, the column and the zone that were used.
    pub description: String,
    pub warnings: Vec<String>,
}

pub fn read(path: &Path, options: &RateOptions) -> std::result::Result<RateSeries, ReadError> {
    let name = path.display().to_string();
    read_named(path, &name, options).map_err(|fault| fault.in_file(&name))
}

fn read_named(path: &Path, name: &str, options: &RateOptions) -> Result<RateSeries> {
    let mut text = input::whole(path, LARGEST_MIB, "cut it down to the time of the log")?;
    text.push(b'\n');
    let table = Table::find(&text)?;
    let clock = times::read(&table, options)?;
    let column = table.rate_column(&clock.columns, options)?;
    let heading = quoted(&table.names[column]);
    let flag = options.kind.flag();
    let unit_text = options.unit.as_deref().unwrap_or(&table.names[column]);
    let Some(unit) = RateUnit::parse(unit_text, options.kind) else {
        let example = options.kind.example_unit();
        refuse!(
            "{} names no known unit; give one, such as {flag}-unit {example}",
            quoted(unit_text)
        );
    };

    let values = table.numbers(column)?;
    let mut rows: Vec<(i64, Option<f64>)> = (clock.times_us.iter().zip(values))
        .filter_map(|(us, value)| Some(((*us)?, value.map(|value| value * unit.to_per_kwh))))
        .collect();
    let unread = table.rows.len() - rows.iter().filter(|row| row.1.is_some()).count();
    // At one time, a value goes before a blank.
    rows.sort_by_key(|(us, value)| (*us, value.is_none()));
    let conflict = |two: &&[(i64, Option<f64>)]| {
        two[0].0 == two[1].0 && two[1].1.is_some() && two[0].1 != two[1].1
    };
    if let Some(two) = rows.windows(2).find(conflict) {
        refuse!(
            "has two values for {}; keep the rows of one zone or node only, or, if the clocks went back then, give --rates-timezone",
            timestamp(two[0].0)?
        );
    }
    rows.dedup_by_key(|(us, _)| *us);

    let mut warnings = Vec::new();
    if clock.zone_assumed {
        warnings.push(format!(
            "The times in {name} name no zone and were read as UTC; --rates-timezone says otherwise."
        ));
    }
    if unread > 0 {
        warnings.push(format!("Rows of {name} without a time or a value were skipped: {unread}."));
    }
    Ok(RateSeries {
        periods: periods(&rows, clock.marks_ends)?,
        description: format!("{heading} in {name} (times in {})", clock.zone_name),
        unit,
        warnings,
    })
}

fn periods(
    rows: &[(i64, Option<f64>)],
    marks_ends: bool,
) -> Result<Vec<(Timestamp, Timestamp, f64)>> {
    let mut steps: Vec<i64> = rows.windows(2).map(|two| two[1].0 - two[0].0).collect();
    steps.sort_unstable();
    let Some(&usual_us) = steps.get(steps.len().saturating_sub(1) / 2) else {
        refuse!("has only one time; give a flat rate instead");
    };
    let shift_us = if marks_ends { usual_us } else { 0 };
    let mut periods = Vec::new();
    for (index, &(us, value)) in rows.iter().enumerate() {
        let until_next = rows.get(index + 1).map(|next| next.0 - us);
        let length_us = until_next.filter(|step| *step <= LONGEST_HOLD_STEPS * usual_us);
        if let Some(value) = value {
            let start_us = us - shift_us;
            let end = timestamp(start_us + length_us.unwrap_or(usual_us))?;
            periods.push((timestamp(start_us)?, end, value));
        }
    }
    Ok(periods)
}

fn timestamp(us: i64) -> Result<Timestamp> {
    let Ok(timestamp) = Timestamp::from_microsecond(us) else {
        refuse!("holds a time beyond the year 9999");
    };
    Ok(timestamp)
}
