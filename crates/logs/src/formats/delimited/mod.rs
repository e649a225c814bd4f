//! Tables of text: CSV in every dialect, and columns aligned with spaces.

mod header;
mod headerless;
mod parallel;
mod shape;
pub(crate) mod split;

use std::collections::HashSet;

use header::Header;
use shape::Shape;

use super::{names_power, stamp_line};
use crate::ReadOptions;
use crate::cell::time::TimeReader;
use crate::cell::{self, number};
use crate::collect::Collector;
use crate::error::{Fault, Result, quoted, refuse};
use crate::input::{Blocks, Input};
use crate::names::{Quantity, Words};
use crate::table::{Extractor, Layout, Outcome, OwnedRow, Plan, Row, SAMPLE_ROWS, Traits};

/// How much is read the long way, at least, after a line that was not ordinary.
const FEWEST_SLOW_BYTES: usize = 16;

pub fn has_power_header(input: &Input, options: &ReadOptions) -> bool {
    let lines = input.head_lines();
    let Header { delimiter, first_row, names_power, .. } = header::find(&lines, options);
    names_power
        && !sample_rows(&lines[first_row..lines.len().min(first_row + 50)], delimiter).0.is_empty()
}

pub fn read(
    mut input: Input,
    file_name: &str,
    options: &ReadOptions,
    collector: &mut Collector,
) -> Result<()> {
    let lines = input.head_lines();
    let Header { delimiter, mut names, first_row, .. } = header::find(&lines, options);
    let (mut sample, mut stamp_lines) =
        sample_rows(&lines[first_row.min(lines.len())..], delimiter);
    // A loop may print the time before its first header.
    let first_stamp =
        lines.iter().take(first_row).rev().find_map(|line| stamp_line(str::from_utf8(line).ok()?));
    let first_stamp = first_stamp.filter(|_| !stamp_lines.is_empty()).map(str::to_owned);
    stamp_lines.extend(first_stamp.as_ref().map(String::as_bytes));
    if !options.header.is_empty() {
        names.clone_from(&options.header);
    }
    if sample.is_empty() && !names.is_empty() {
        return Err(Fault::NotALog("has a header but no rows".into()));
    }
    let mut shape = Shape::learn(
        &names,
        &sample.iter().map(OwnedRow::row).collect::<Vec<_>>(),
        delimiter,
        options,
    )?;
    shape.last_needed = shape.width;
    sample.retain_mut(|row| shape.mend(&row.text, &mut row.cells));
    let rows: Vec<_> = sample.iter().map(OwnedRow::row).collect();
    if names.is_empty() {
        let warning;
        (names, warning) = headerless::name_columns(&rows, shape.width, options)?;
        collector.warn(warning);
    }
    if shape.joins_decimal_commas {
        collector.warn(
            "Rows have more cells than the header, so their commas were read as decimal marks \
             (`30,3` is 30.3); --decimal point turns this off."
                .into(),
        );
    }
    let is_grafana =
        names.first().is_some_and(|name| name == "Time") && file_name.contains("-data-");
    let traits = Traits {
        sparse: false,
        is_long_log: input.goes_on(),
        may_be_localised: delimiter == b';',
        all_power: is_grafana && Words::of(file_name).has("power watts"),
        stamp_lines: TimeReader::learn(&stamp_lines, None, options),
    };
    let plan = Plan::new(&names, &rows, traits, options, collector)?;
    collector.format = format_name(&names, delimiter).into();
    let powers = plan
        .values
        .iter()
        .filter(|(_, metric)| metric.quantity == Quantity::Power)
        .map(|&(column, _)| column);
    let devices = plan.devices.node.iter().chain(&plan.devices.device).copied();
    let others = [
        plan.long.map(|long| long.value),
        plan.long.and_then(|long| long.name),
        plan.time.as_ref().map(|time| time.column),
    ];
    shape.last_needed =
        powers.chain(devices).chain(others.into_iter().flatten()).max().unwrap_or(0);

    let before_data = lines.iter().skip(first_row).take(3).take_while(|line| {
        !header::is_data(Row { text: line, cells: &split::line(line, delimiter) })
    });

    // A log that was cut from a longer one has rows above its first header.
    let is_row = |line: &&[u8]| {
        let mut cells = split::line(line, delimiter);
        shape.mend(line, &mut cells)
            && cells.len() == shape.width
            && is_like(Row { text: line, cells: &cells }, rows.first())
    };
    let start = lines.iter().take(first_row).position(is_row).unwrap_or(first_row);
    let preamble = lines.iter().take(first_row).chain(before_data).filter(|line| !is_row(line));
    let preamble = preamble.map(|line| cell::trim(line).to_vec()).collect();
    let skipped_bytes: usize = lines.iter().take(start).map(|line| line.len() + 1).sum();
    input.head.drain(..skipped_bytes.min(input.head.len()));
    let last_cells = rows.iter().map(|row| row.cell(shape.last_needed));
    let last_cells: Vec<_> = last_cells.take(rows.len().saturating_sub(1)).collect();
    let least_whole =
        last_cells.into_iter().filter_map(number::bare).fold(f64::INFINITY, f64::min) / 2.0;
    let layout = Extractor::new(plan.clone(), options).layout(shape.width, delimiter);
    let layout = layout.filter(|_| !shape.has_joins());
    let table = Table { delimiter, shape, layout, names, preamble, least_whole, plan, options };
    if let Some(stamp) = first_stamp {
        let mut extractor = Extractor::new(table.plan.clone(), options);
        extractor.stamp_line(stamp.as_bytes());
        collector.absorb(&mut extractor.batch)?;
    }
    table.read(Blocks::new(input.into_stream(), b'\n'), collector)
}

/// Whether a row has numbers in the same three or more places as the first row of data.
fn is_like(row: Row, first: Option<&Row>) -> bool {
    let has_digits = |cell: &[u8]| cell.first().is_some_and(u8::is_ascii_digit);
    first.is_some_and(|first| first.iter().map(has_digits).eq(row.iter().map(has_digits)))
        && row.iter().filter(|cell| has_digits(cell)).count() >= 3
}

/// The first rows of data, and the lines among them that are only a time.
fn sample_rows<'a>(lines: &[&'a [u8]], delimiter: u8) -> (Vec<OwnedRow>, Vec<&'a [u8]>) {
    let (mut rows, mut stamps) = (Vec::new(), Vec::new());
    let mut text = Vec::new();
    for line in lines.iter().take(2 * SAMPLE_ROWS) {
        match str::from_utf8(line)
            .ok()
            .and_then(stamp_line)
            .filter(|_| !line.contains(&delimiter) || delimiter == b' ')
        {
            Some(stamp) => stamps.push(stamp.as_bytes()),
            None => text.extend(line.iter().chain(b"\n")),
        }
    }
    let gathered = split::lines(&text, delimiter, |line, cells| {
        let cells =
            cells.iter().map(|cell| cell.start - line.start..cell.end - line.start).collect();
        let row = OwnedRow { text: text[line].to_vec(), cells };
        let is_missing = |cell: &[u8]| !cell.is_empty() && cell::is_placeholder(cell);
        if rows.len() < SAMPLE_ROWS
            && (header::is_data(row.row())
                || row.row().iter().all(is_missing) && !row.cells.is_empty())
            && !row.text.starts_with(b"#")
        {
            rows.push(row);
        }
        Ok(())
    });
    debug_assert!(gathered.is_ok());
    (rows, stamps)
}

fn format_name(names: &[String], delimiter: u8) -> &'static str {
    let has = |start: &str| names.iter().any(|name| name.starts_with(start));
    match delimiter {
        _ if has("power.draw") || has("utilization.gpu") => "nvidia-smi CSV",
        _ if has("socket_power") || has("PWR_CAP") || has("GFX") => "amd-smi table",
        _ if has("PwrCap") || has("Average Graphics Package") || has("Current Socket Graphics") => {
            "rocm-smi table"
        }
        _ if has("DeviceId") => "xpu-smi dump",
        b' ' if has("pwr") => "nvidia-smi dmon",
        b' ' if has("Entity") => "dcgmi dmon",
        b' ' => "aligned table",
        b'\t' => "TSV",
        _ => "CSV",
    }
}

struct Table<'a> {
    delimiter: u8,
    shape: Shape,
    layout: Option<Layout>,
    names: Vec<String>,
    /// The header and the lines around it, which may come again.
    preamble: HashSet<Vec<u8>>,
    /// In the last column that is read, a whole number below this is unlike any in the first rows.
    least_whole: f64,
    plan: Plan,
    options: &'a ReadOptions,
}

impl Table<'_> {
    fn read(&self, mut blocks: Blocks, collector: &mut Collector) -> Result<()> {
        let extractor = || Extractor::new(self.plan.clone(), self.options);
        let last_whole_line =
            parallel::read(&mut blocks, collector, extractor, |block, extractor| {
                self.read_block(block, extractor)
            })?;
        let last_line = blocks.unfinished_line();
        if cell::trim(last_line).is_empty() {
            return Ok(());
        }
        let mut extractor = extractor();
        if self.is_torn(last_line, &last_whole_line) {
            extractor.batch.tally.reject(last_line);
        } else {
            self.read_block(&[last_line, b"\n"].concat(), &mut extractor)?;
        }
        collector.absorb(&mut extractor.batch)
    }

    fn read_block(&self, mut block: &[u8], extractor: &mut Extractor) -> Result<()> {
        extractor.begin_block();
        let has_quotes = memchr::memchr(b'"', block).is_some();
        let Some(layout) = self.layout.as_ref().filter(|_| !has_quotes) else {
            return self.read_lines(block, extractor);
        };
        let mut slow_bytes = FEWEST_SLOW_BYTES;
        while !block.is_empty() {
            let rest = extractor.take_lines(layout, block);
            // Where no line is ordinary, it is tried ever more seldom.
            slow_bytes = if rest.len() < block.len() { FEWEST_SLOW_BYTES } else { 2 * slow_bytes };
            let from = slow_bytes.min(rest.len());
            let end = memchr::memchr(b'\n', &rest[from..]).map_or(rest.len(), |at| from + at + 1);
            self.read_lines(&rest[..end], extractor)?;
            block = &rest[end..];
        }
        Ok(())
    }

    fn read_lines(&self, block: &[u8], extractor: &mut Extractor) -> Result<()> {
        split::lines(block, self.delimiter, |line, cells| {
            if self.plan.stamp_lines.is_some() && self.take_stamp(&block[line.clone()], extractor) {
                return Ok(());
            }
            let is_whole = line.len() > 1 && self.shape.mend(block, cells)
                || line.len() == 1 && self.shape.width == 1 && block[line.start] > b' ';
            if !is_whole || extractor.row(Row { text: block, cells })? == Outcome::NotData {
                self.other_line(cell::trim(&block[line]), extractor)?;
            }
            Ok(())
        })
    }

    #[cold]
    fn take_stamp(&self, line: &[u8], extractor: &mut Extractor) -> bool {
        let stamp = str::from_utf8(line).ok().and_then(stamp_line);
        stamp.is_some_and(|stamp| extractor.stamp_line(stamp.as_bytes()))
    }

    #[cold]
    fn other_line(&self, line: &[u8], extractor: &mut Extractor) -> Result<()> {
        if !line.iter().any(u8::is_ascii_alphanumeric) || self.preamble.contains(line) {
            return Ok(());
        }
        let names = header::names_in(&line[..line.len().min(1 << 16)], self.delimiter);
        let is_heading = !names.iter().any(|name| number::is_numeric(name.as_bytes()));
        let is_ours =
            |name: &String| !name.is_empty() && self.names.iter().take(64).any(|ours| ours == name);
        if is_heading && self.options.header.is_empty() && names.iter().any(is_ours) {
            let in_place = |(theirs, ours): (&String, &String)| {
                ours.starts_with(theirs.as_str()) || theirs.ends_with(ours.as_str())
            };
            if !names.iter().zip(&self.names).all(in_place)
                && names.iter().any(|name| names_power(name, self.options))
            {
                refuse!(
                    "starts over with other columns at {}; split it there and name both parts",
                    quoted(&cell::text(line))
                );
            }
        } else if line.iter().any(u8::is_ascii_digit) && !line.starts_with(b"#") {
            extractor.batch.tally.reject(line);
        }
        Ok(())
    }

    /// Whether a last line without a line end stops inside a cell that is read: `12` for `128 W`.
    fn is_torn(&self, line: &[u8], line_before: &[u8]) -> bool {
        let [cells, cells_before] =
            [line, line_before].map(|line| split::line(line, self.delimiter));
        let column = cells.len().saturating_sub(1);
        let last = Row { text: line, cells: &cells }.cell(column);
        let before = Row { text: line_before, cells: &cells_before }.cell(column);
        if column > self.shape.last_needed + usize::from(self.shape.joins_decimal_commas)
            || last.len() >= before.len()
        {
            return false;
        }
        let is_time = self.plan.time.as_ref().is_some_and(|time| time.column == column);
        let lost_its_unit = before.ends_with(b"W") && !last.ends_with(b"W");
        let lost_digits = number::is_whole(last)
            && number::bare(before)
                .zip(number::bare(last))
                .is_some_and(|(before, last)| last < self.least_whole.min(before / 3.0));
        let is_clock = is_time && (before.contains(&b':') || lost_digits);
        is_clock || lost_its_unit || lost_digits
    }
}
