//! Finds the table in a file of rates, and the rate in the table.

use super::{RateKind, RateOptions, RateUnit, times};
use crate::cell;
use crate::cell::number::{self, Marks, Parsed};
use crate::error::{Result, listed, quoted, refuse};
use crate::formats::delimited::split::{self, cells, is_blank};

const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];
const MOST_TITLE_LINES: usize = 100;
const MOST_CELLS: usize = 10_000_000;
pub(super) const SAMPLE_ROWS: usize = 200;

pub(super) struct Table<'a> {
    pub names: Vec<String>,
    pub rows: Vec<Vec<&'a [u8]>>,
    delimiter: u8,
}

/// Lines, but a line end inside a quoted cell ends none.
fn records(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let first = memchr::memchr(b'\n', text)?;
        let ends = DELIMITERS.map(|delimiter| split::line_end(text, delimiter));
        let end = ends.into_iter().fold(first, usize::max);
        let record = &text[..end];
        text = text.get(end + 1..).unwrap_or_default();
        Some(record)
    })
}

fn filled_width(row: &[&[u8]]) -> usize {
    row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

impl<'a> Table<'a> {
    /// The table begins at the first two lines in a row that hold a date in the same column. `text`
    /// ends with a line end.
    pub fn find(text: &'a [u8]) -> Result<Self> {
        let head: Vec<&[u8]> =
            records(text).filter(|line| !is_blank(line)).take(MOST_TITLE_LINES).collect();
        let starts_table = |first: usize, delimiter: u8| {
            let [one, two] = [head[first], head[first + 1]].map(|line| cells(line, delimiter));
            let dated = |(a, b): (&&[u8], &&[u8])| times::is_dated(a) && times::is_dated(b);
            let has_value = |row: &[&[u8]]| row.iter().filter(|cell| !cell.is_empty()).count() > 1;
            let is_note = one[0].starts_with(b"#") || one[0].ends_with(b":");
            !is_note && one.len() > 1 && has_value(&two) && one.iter().zip(&two).any(dated)
        };
        let mut places =
            (0..head.len().saturating_sub(1)).flat_map(|at| DELIMITERS.map(|by| (at, by)));
        let Some((first, delimiter)) = places.find(|(at, by)| starts_table(*at, *by)) else {
            refuse!(
                "holds no table of rates; it needs a column of dates with times, a column of values and at least two rows"
            );
        };

        let heading = |back: usize| first.checked_sub(back).map(|at| cells(head[at], delimiter));
        let width = cells(head[first], delimiter).len();
        let mut names: Vec<String> = match heading(1).filter(|cells| cells.len() > 1) {
            Some(cells) => cells.into_iter().map(cell::text).collect(),
            None => (1..=width).map(|position| format!("column {position}")).collect(),
        };
        // A row of units under the names leaves the time's cell empty.
        if let Some(above) =
            heading(2).filter(|above| names[0].is_empty() && filled_width(above) > 1)
        {
            for (name, above) in names.iter_mut().zip(above) {
                *name = format!("{} {name}", cell::text(above)).trim().to_owned();
            }
        }
        let (mut rows, mut cell_count) = (Vec::new(), 0);
        let body = &text[head[first].as_ptr().addr() - text.as_ptr().addr()..];
        split::lines(body, delimiter, |line, ranges| {
            let line = &body[line];
            if is_blank(line) || first > 0 && line == head[first - 1] {
                return Ok(());
            }
            let row: Vec<_> = ranges.iter().map(|range| cell::trim(&body[range.clone()])).collect();
            if filled_width(&row) > names.len() {
                refuse!(
                    "the row {} has more cells than the header has names; if it holds a decimal comma, save the file with quotes or semicolons",
                    quoted(&cell::text(line))
                );
            }
            cell_count += row.len();
            if cell_count > MOST_CELLS {
                refuse!("has over ten million cells; cut it down to the time of the log");
            }
            rows.push(row);
            Ok(())
        })?;
        Ok(Self { names, rows, delimiter })
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.rows.iter().map(move |row| row.get(column).copied().unwrap_or_default())
    }

    pub fn rate_column(&self, time_columns: &[usize], options: &RateOptions) -> Result<usize> {
        let flag = options.kind.flag();
        let all = 0..self.names.len();
        if let Some(wanted) = &options.column {
            let by_name = all.clone().find(|at| self.names[*at].eq_ignore_ascii_case(wanted));
            let by_position = wanted.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            let Some(column) = by_name.or(by_position.filter(|at| all.contains(at))) else {
                refuse!("has no column {}; it has {}", quoted(wanted), listed(&self.names));
            };
            return Ok(column);
        }
        let is_numeric = |at: &usize| self.column(*at).any(|cell| number::is_numeric(&plain(cell)));
        let mut found: Vec<usize> =
            all.filter(|at| !time_columns.contains(at)).filter(is_numeric).collect();
        let name_has = |at: usize, stems: &[&str]| {
            let name = self.names[at].to_lowercase();
            stems.iter().any(|stem| name.contains(stem))
        };
        let preferences: [&dyn Fn(usize) -> bool; 3] = [
            &|at| RateUnit::parse(&self.names[at], options.kind).is_some(),
            &|at| name_has(at, options.kind.stems()),
            &|at| options.kind == RateKind::Carbon && name_has(at, &["lca", "life"]),
        ];
        for is_preferred in preferences {
            if found.iter().any(|at| is_preferred(*at)) {
                found.retain(|at| is_preferred(*at));
            }
        }
        match found[..] {
            [column] => Ok(column),
            [] => refuse!("has no column of numbers among {}", listed(&self.names)),
            _ => refuse!(
                "has several columns that could be meant: {}; choose one with {flag}-column",
                listed(found.iter().map(|at| &self.names[*at]))
            ),
        }
    }

    /// `None` where a cell holds no number.
    pub fn numbers(&self, column: usize) -> Result<Vec<Option<f64>>> {
        let cells = self.column(column).map(plain);
        let mut proofs = cells.clone().filter_map(|cell| number::evidence(&cell));
        let marks = match proofs.next() {
            Some(mark) if proofs.all(|other| other == mark) => Marks::Settled(mark),
            None if self.delimiter == b',' => Marks::PointLikely,
            _ => Marks::Unknown,
        };
        let number = |cell: Vec<u8>| match number::parse(&cell, marks) {
            Parsed::Number(value, _) => Ok(Some(value)),
            Parsed::Other => Ok(None),
            Parsed::Ambiguous => refuse!(
                "{} could hold a decimal mark or a thousands separator; save the file without thousands separators, with commas between columns and decimal points",
                quoted(&cell::text(&cell))
            ),
        };
        let numbers: Vec<_> = cells.map(number).collect::<Result<_>>()?;
        if numbers.iter().all(Option::is_none) {
            refuse!("has no numbers in column {}", quoted(&self.names[column]));
        }
        Ok(numbers)
    }
}

/// Without what a spreadsheet's currency and accounting formats add.
fn plain(cell: &[u8]) -> Vec<u8> {
    let text = cell::text(cell).replace(['$', '€', '£', '¥'], "");
    let text = text.trim_matches([' ', '\'']);
    let negative = (text.strip_prefix('(').and_then(|inside| inside.strip_suffix(')')))
        .or(text.strip_prefix('-'))
        .or(text.strip_suffix('-'));
    negative.map_or(text.to_owned(), |digits| format!("-{}", digits.trim())).into_bytes()
}
