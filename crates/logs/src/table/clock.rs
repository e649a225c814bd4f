//! Finds the column that holds the time.

use super::Sample;
use crate::ReadOptions;
use crate::cell::stamp::{self, Epoch};
use crate::cell::time::{Doubt, TimeReader};
use crate::cell::{self, number};
use crate::error::{Result, quoted, refuse};
use crate::names::{self, Label, Words};

#[derive(Debug, Clone)]
pub struct TimeColumn {
    pub column: usize,
    /// Where the date stands in a column of its own.
    pub date_column: Option<usize>,
    pub reader: TimeReader,
}

/// `labels` holds each column's possible labels, and `free` says which columns are not values.
pub fn find(
    sample: Sample,
    labels: &[Vec<(Label, usize)>],
    free: &[bool],
    options: &ReadOptions,
) -> Result<Option<TimeColumn>> {
    let learn = |column: usize| {
        TimeReader::learn(&sample.column(column), names::time_unit(&sample.names[column]), options)
            .map(|reader| TimeColumn { column, date_column: None, reader })
    };
    let rank = |column: usize| {
        let mut times = labels[column]
            .iter()
            .filter(|(label, _)| matches!(label, Label::Time | Label::MaybeTime));
        times.next().copied()
    };
    let mut candidates: Vec<_> = match &options.time_column {
        Some(wanted) => vec![sample.find("--time-column", wanted)?],
        None => (0..sample.names.len()).filter(|&column| free[column]).collect(),
    };
    candidates.sort_by_key(|&column| rank(column).map_or(usize::MAX, |(_, rank)| rank));
    candidates.truncate(256);
    let is_certain =
        |column| options.time_column.is_some() || matches!(rank(column), Some((Label::Time, _)));
    let usable = |found: &TimeColumn| match rank(found.column) {
        _ if is_certain(found.column) => true,
        Some(_) if found.reader.is_text() => true,
        // An `epoch` that does not count from 1970 counts passes over the training data.
        Some(_) if !Words::of(&sample.names[found.column]).has("epoch") => advances(sample, found),
        _ => {
            (found.reader.is_text() || found.reader.epoch == Epoch::Utc) && advances(sample, found)
        }
    };
    let found: Vec<_> =
        candidates.iter().filter_map(|&column| learn(column)).filter(usable).take(8).collect();
    // A date alone, or the time when the run began, gives way to a column that moves.
    let moves = |found: &&TimeColumn| {
        !is_date(sample, found.column) && {
            let mut cells = sample.filled(found.column);
            cells.next().is_some_and(|first| cells.any(|cell| cell != first))
        }
    };
    let of_day = found.iter().find(|found| found.reader.epoch == Epoch::Midnight);
    let best = found.iter().find(moves).or(of_day).or(found.first()).cloned();
    if options.interval_s.is_none() {
        let first = candidates.first().filter(|&&column| is_certain(column));
        if let (None, Some(&column)) = (&best, first)
            && let Some(cell) = sample.filled(column).next()
        {
            refuse!(
                "cannot read {} in column {} as a time; describe it with --time-format, or give the \
                 time between readings with --interval",
                quoted(&cell::text(cell)),
                quoted(&sample.names[column])
            );
        }
        if let Some(found) =
            best.as_ref().filter(|found| found.reader.doubt == Some(Doubt::UnitUnknown))
        {
            refuse!(
                "the times in column {} count from an unknown start in an unknown unit; give it \
                 with --time-unit",
                quoted(&sample.names[found.column])
            );
        }
    }
    Ok(best.map(|found| with_date(sample, &found, options).unwrap_or(found)))
}

fn with_date(sample: Sample, found: &TimeColumn, options: &ReadOptions) -> Option<TimeColumn> {
    let packed = sample.filled(found.column).all(|cell| cell.len() == 6 && number::is_whole(cell));
    if found.reader.epoch != Epoch::Midnight && !packed {
        return None;
    }
    let is_near = |column: usize| {
        column.abs_diff(found.column) == 1 || Words::of(&sample.names[column]).has("date")
    };
    let date_column =
        (0..sample.names.len()).find(|&column| is_near(column) && is_date(sample, column))?;
    let joined: Vec<_> = sample
        .rows
        .iter()
        .map(|row| [row.cell(date_column), row.cell(found.column)].join(&b' '))
        .collect();
    let reader =
        TimeReader::learn(&joined.iter().map(Vec::as_slice).collect::<Vec<_>>(), None, options)?;
    Some(TimeColumn { column: found.column, date_column: Some(date_column), reader })
}

fn is_date(sample: Sample, column: usize) -> bool {
    let is_date = |cell: &[u8]| {
        !cell.contains(&b':')
            && stamp::parse(cell, None).is_some_and(|stamp| stamp.us % stamp::DAY_US == 0)
    };
    let dates = sample.filled(column).take(20).filter(|cell| is_date(cell)).count();
    dates * 2 > sample.filled(column).take(20).count()
}

/// Whether the values run one way, as a clock does and a duration does not.
fn advances(sample: Sample, found: &TimeColumn) -> bool {
    let mut reader = found.reader.clone();
    let times: Vec<_> = sample.filled(found.column).filter_map(|cell| reader.read(cell)).collect();
    let rises = times.windows(2).filter(|pair| pair[1] > pair[0]).count();
    let falls = times.windows(2).filter(|pair| pair[1] < pair[0]).count();
    rises.max(falls) > 4 * rises.min(falls) || reader.is_text() && times.len() == 1
}
