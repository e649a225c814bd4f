//! Puts the rows of a table of rates on the world's clock.

use std::collections::HashSet;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::RateOptions;
use super::table::{SAMPLE_ROWS, Table};
use crate::cell::stamp::{self, Epoch, SECOND_US};
use crate::cell::time::TimeReader;
use crate::error::{Result, quoted, refuse};
use crate::{DateOrder, ReadOptions, cell};

pub(super) struct RateClock {
    /// Since 1970 in UTC, for each row.
    pub times_us: Vec<Option<i64>>,
    /// Every column that holds a date or a time.
    pub columns: Vec<usize>,
    pub zone_name: String,
    pub zone_assumed: bool,
    /// Each time is when its period ends.
    pub marks_ends: bool,
}

/// A period such as `01.01.2023 00:00 - 01.01.2023 01:00` stands for its start.
fn start_of(cell: &[u8]) -> &[u8] {
    &cell[..memchr::memmem::find(cell, b" - ").unwrap_or(cell.len())]
}

/// A date with its time of day; `Utc` if it names its zone, else `Local`.
fn parse(cell: &[u8], order: DateOrder) -> Option<(i64, Epoch)> {
    let cell = start_of(cell);
    let found = if cell::number::is_numeric(cell) && cell.len() != 14 {
        // Hourly serial days show themselves only by their steps, so one cell must do here.
        let is_serial = cell::number::bare(cell).is_some_and(|days| days < 1e5);
        let time_unit = is_serial.then_some(crate::TimeUnit::Days);
        let mut reader =
            TimeReader::learn(&[cell], None, &ReadOptions { time_unit, ..ReadOptions::default() })?;
        let rounded = |us: i64| (us + SECOND_US / 2).div_euclid(SECOND_US) * SECOND_US;
        (rounded(reader.read(cell)?), reader.epoch)
    } else {
        stamp::parse(cell, Some(order)).map(|stamp| (stamp.us, stamp.epoch))?
    };
    matches!(found.1, Epoch::Utc | Epoch::Local).then_some(found)
}

fn parse_either_way(cell: &[u8]) -> Option<(i64, Epoch)> {
    parse(cell, DateOrder::DayMonthYear).or_else(|| parse(cell, DateOrder::MonthDayYear))
}

pub(super) fn is_dated(cell: &[u8]) -> bool {
    parse_either_way(cell).is_some()
}

pub(super) fn read(table: &Table<'_>, options: &RateOptions) -> Result<RateClock> {
    let sample = |column: usize| table.column(column).take(SAMPLE_ROWS).filter(|c| !c.is_empty());
    let mostly = |column: usize, test: &dyn Fn(&[u8]) -> bool| {
        2 * sample(column).filter(|cell| test(cell)).count() > sample(column).count()
    };
    let marks_ends = |column: usize| {
        let name = table.names[column].to_lowercase();
        name.split(|c: char| !c.is_alphabetic()).any(|word| matches!(word, "end" | "ending" | "to"))
            || name.contains("endtime")
    };
    let mut columns: Vec<usize> =
        (0..table.names.len()).filter(|at| mostly(*at, &is_dated)).collect();
    let best = columns.iter().copied().min_by_key(|&column| {
        let stands_still = sample(column).all(|cell| Some(cell) == sample(column).next());
        let is_zoned = named_zone(&table.names[column]).is_some()
            || mostly(column, &|cell| parse_either_way(cell).is_some_and(|at| at.1 == Epoch::Utc));
        (stands_still, marks_ends(column), !is_zoned)
    });
    let Some(column) = best else { refuse!("has no column of dates with times") };

    let is_time_of_day = |cell: &[u8]| {
        stamp::parse(start_of(cell), None).is_some_and(|at| at.epoch == Epoch::Midnight)
    };
    let time_column = (0..table.names.len())
        .find(|at| mostly(*at, &is_time_of_day))
        .filter(|_| sample(column).all(|cell| !cell.contains(&b':')));
    let cells: Vec<Vec<u8>> = match time_column {
        Some(at) => {
            table.column(column).zip(table.column(at)).map(|(a, b)| [a, b].join(&b' ')).collect()
        }
        None => table.column(column).map(<[u8]>::to_vec).collect(),
    };
    columns.extend(time_column);
    let stamps = in_one_order(&cells, options.date_order)?;

    let names = [Some(column), time_column].into_iter().flatten().map(|at| &table.names[at]);
    let zone = options.timezone.clone().or(names.into_iter().find_map(|name| named_zone(name)));
    let any_local = stamps.iter().flatten().any(|(_, epoch)| *epoch == Epoch::Local);
    let zone_name = match (any_local, &zone) {
        (false, _) => "their own zone".to_owned(),
        (true, None) => "UTC, assumed".to_owned(),
        (true, Some(zone)) => zone
            .iana_name()
            .map_or_else(|| format!("UTC{}", zone.to_offset(Timestamp::UNIX_EPOCH)), str::to_owned),
    };
    Ok(RateClock {
        zone_assumed: any_local && zone.is_none(),
        times_us: in_utc(&stamps, &zone.unwrap_or(TimeZone::UTC)),
        columns,
        zone_name,
        marks_ends: marks_ends(time_column.unwrap_or(column)),
    })
}

/// Reads every date as day first or every date as month first, whichever reads more of them.
fn in_one_order(cells: &[Vec<u8>], order: Option<DateOrder>) -> Result<Vec<Option<(i64, Epoch)>>> {
    let all = |order| cells.iter().map(|cell| parse(cell, order)).collect::<Vec<_>>();
    if let Some(order) = order {
        return Ok(all(order));
    }
    let (day_first, month_first) = (all(DateOrder::DayMonthYear), all(DateOrder::MonthDayYear));
    let [days, months] = [&day_first, &month_first].map(|read| read.iter().flatten().count());
    let differs = (0..cells.len()).find(|row| day_first[*row] != month_first[*row]);
    let is_dotted = |cell: &[u8]| cell.iter().take(6).filter(|byte| **byte == b'.').count() == 2;
    if let Some(row) = differs.filter(|row| days == months && !is_dotted(&cells[*row])) {
        refuse!(
            "{} could be day first or month first; say which with --rates-date-order dmy or mdy",
            quoted(&cell::text(&cells[row]))
        );
    }
    Ok(if months > days { month_first } else { day_first })
}

/// The zone in a name such as `Datetime (UTC)`, `MTU (CET/CEST)` or `time UTC+1`.
fn named_zone(name: &str) -> Option<TimeZone> {
    if name.contains("CET/CEST") {
        return TimeZone::get("Europe/Brussels").ok();
    }
    name.split(|c: char| !c.is_ascii_alphanumeric() && !"+-:".contains(c)).find_map(|word| {
        let midnight = stamp::parse(format!("1970-01-01 00:00 {word}").as_bytes(), None)?;
        let offset = Offset::from_seconds(i32::try_from(-midnight.us / SECOND_US).ok()?).ok()?;
        (midnight.epoch == Epoch::Utc).then(|| TimeZone::fixed(offset))
    })
}

/// When the clocks go back, a local time means its earlier moment first and its later one next.
fn in_utc(stamps: &[Option<(i64, Epoch)>], zone: &TimeZone) -> Vec<Option<i64>> {
    let mut known = stamps.iter().flatten().map(|(us, _)| us);
    let newest_first =
        known.next().zip(known.next_back()).is_some_and(|(first, last)| first > last);
    let mut seen = HashSet::new();
    let convert = |stamp: &Option<(i64, Epoch)>| {
        let (us, epoch) = (*stamp)?;
        if epoch == Epoch::Utc {
            return Some(us);
        }
        let local = Offset::UTC.to_datetime(Timestamp::from_microsecond(us).ok()?);
        let moments = zone.to_ambiguous_timestamp(local);
        let is_earlier = seen.insert(us) != newest_first;
        let moment = if is_earlier { moments.earlier() } else { moments.later() };
        moment.ok().map(Timestamp::as_microsecond)
    };
    stamps.iter().map(convert).collect()
}
