//! How many cells a row should have, and what to do when it has not.

use std::collections::HashMap;

use super::split::Cells;
use crate::cell::{self, number, stamp};
use crate::error::{Result, quoted, refuse};
use crate::names::{Metric, Quantity};
use crate::table::Row;
use crate::{Decimal, ReadOptions};

#[derive(Debug, Clone)]
pub struct Shape {
    /// Cells in a row, after joining.
    pub width: usize,
    /// Columns whose value was split in two by the delimiter, in order, once for each split.
    joins: Vec<usize>,
    /// The last column that is read.
    pub last_needed: usize,
    pub joins_decimal_commas: bool,
}

impl Shape {
    pub fn learn(
        names: &[String],
        rows: &[Row],
        delimiter: u8,
        options: &ReadOptions,
    ) -> Result<Self> {
        let mut counts = HashMap::new();
        for row in rows {
            *counts.entry(row.cells.len()).or_insert(0_usize) += 1;
        }
        let usual = counts
            .iter()
            .max_by_key(|&(&width, &count)| (count, width))
            .map_or(names.len(), |(&width, _)| width);
        let mut shape =
            Self { width: usual, joins: Vec::new(), last_needed: 0, joins_decimal_commas: false };
        let filled = |row: &Row| {
            row.iter()
                .enumerate()
                .filter(|(_, cell)| !cell.is_empty())
                .last()
                .map_or(0, |(at, _)| at + 1)
        };
        let wide: Vec<_> = rows.iter().copied().filter(|row| filled(row) > names.len()).collect();
        if names.is_empty() || wide.len() * 3 <= rows.len() {
            return Ok(shape);
        }
        let extra = filled(&wide[wide.len() / 2]) - names.len();
        let wide: Vec<_> =
            wide.into_iter().filter(|row| filled(row) == names.len() + extra).collect();
        let metrics: Vec<_> = names
            .iter()
            .map(|name| Metric::named(name, options).map(|metric| metric.quantity))
            .collect();
        let last_power =
            metrics.iter().rposition(|&quantity| quantity == Some(Quantity::Power)).unwrap_or(0);
        let commas_may_split = delimiter == b',' && options.decimal != Some(Decimal::Point);
        let in_watts =
            |column: usize| matches!(metrics[column], Some(Quantity::Power | Quantity::Limit));
        let is_measured = |column: usize| crate::names::labels(&names[column]).is_empty();
        let has_point = |at: usize| wide.iter().any(|row| row.cell(at).contains(&b'.'));
        let choices: [&dyn Fn(usize) -> bool; 4] = [&|_| false, &in_watts, &is_measured, &|_| true];
        for may_be_split in choices {
            let mut joins = Vec::new();
            for column in 0..names.len() {
                let at = column + joins.len();
                let time_words = (1..=extra.min(5))
                    .rev()
                    .find(|&more| wide.iter().take(20).all(|row| is_split_time(*row, at, more)));
                if let Some(more) = time_words {
                    joins.extend(std::iter::repeat_n(column, more));
                } else if commas_may_split
                    && may_be_split(column)
                    && !has_point(at)
                    && wide.iter().filter(|row| is_split_number(**row, at)).count() * 10
                        >= wide.len() * 9
                {
                    joins.push(column);
                    shape.joins_decimal_commas = true;
                }
            }
            if joins.len() == extra {
                return Ok(Self { width: wide[0].cells.len() - extra, joins, ..shape });
            }
            shape.joins_decimal_commas = false;
        }
        // Cells without names do no harm after the power, or when it shows itself by its unit.
        let could_shift = (0..=last_power).any(|at| {
            commas_may_split && is_split_number(wide[0], at) && !has_point(last_power)
                || delimiter == b' '
        });
        if could_shift && !wide[0].cell(last_power).ends_with(b"W") {
            refuse!(
                "its rows have {} cells under {} names, as in {}; if they hold decimal commas, save \
                 the file with quotes or semicolons; otherwise name every column with --header",
                names.len() + extra,
                names.len(),
                quoted(&cell::text(wide[0].text))
            );
        }
        Ok(shape)
    }

    pub fn has_joins(&self) -> bool {
        !self.joins.is_empty()
    }

    /// Joins what was split; false for a row whose cells cannot be trusted to be in their columns.
    #[inline]
    pub fn mend(&self, text: &[u8], cells: &mut Cells) -> bool {
        cells.len() == self.width && self.joins.is_empty() || self.mend_unusual(text, cells)
    }

    fn mend_unusual(&self, text: &[u8], cells: &mut Cells) -> bool {
        if cells.len() == self.width + self.joins.len() {
            for &column in &self.joins {
                cells[column].end = cells.remove(column + 1).end;
            }
            return true;
        }
        let row = Row { text, cells };
        if !self.joins.is_empty() {
            // Whole numbers are written without their comma.
            return self.joins_decimal_commas && cells.len() == self.width;
        }
        // A short row is whole up to its last delimiter.
        row.iter().skip(self.width).all(<[u8]>::is_empty)
            && (1..=cells.len()).contains(&self.width.min(self.last_needed + 2))
    }
}

fn is_split_number(row: Row, at: usize) -> bool {
    let whole = row.cell(at);
    let follows_at_once = row
        .cells
        .get(at + 1)
        .and_then(|range| row.text.get(range.start))
        .is_some_and(u8::is_ascii_digit);
    number::is_whole(whole.strip_prefix(b"-").unwrap_or(whole))
        && follows_at_once
        && !row.cell(at + 1).contains(&b'.')
}

/// `2025-02-18 15:16:12` among aligned columns, or `15:16:12,345` among commas.
fn is_split_time(row: Row, at: usize, more: usize) -> bool {
    let (Some(first), Some(last)) = (row.cells.get(at), row.cells.get(at + more)) else {
        return false;
    };
    let joined = &row.text[first.start..last.end];
    let is_fraction = !joined.contains(&b',')
        || row.cell(at + more).contains(&b':')
        || matches!(row.cell(at + more).len(), 3 | 6 | 9)
            && more == 1
            && joined.ends_with(row.cell(at + 1))
            && row.text[last.start] != b' ';
    joined.contains(&b':')
        && is_fraction
        && !row.cell(at).is_empty()
        && !row.cell(at + more).is_empty()
        && stamp::parse(cell::trim(joined), None).is_some()
}
