//! Recognises a file by its content and hands it to the reader for that shape.

pub(crate) mod delimited;
mod exposition;
mod json;
mod outline;
mod pairs;
mod parquet;
mod smi_table;

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::cell::{self, stamp};
use crate::collect::Collector;
use crate::error::{Fault, Result, refuse};
use crate::input::{Blocks, Input};
use crate::names::{Certainty, Metric, Quantity};
use crate::table::Records;
use crate::{ReadOptions, limits};

pub struct Origin<'a> {
    /// The file's own name, without its folder.
    pub name: &'a str,
    /// The same content, where it can be read in any order.
    pub seekable: Option<File>,
}

pub fn read(
    input: Input,
    origin: Origin,
    options: &ReadOptions,
    collector: &mut Collector,
) -> Result<()> {
    let (wrappers, cut_short) = (input.wrappers.clone(), Arc::clone(&input.cut_short));
    if input.is_parquet() {
        collector.format = "Parquet".into();
        let seekable = origin.seekable.filter(|_| wrappers.is_empty());
        parquet::read(input, seekable, options, collector)?;
    } else {
        read_text(input, origin.name, options, collector)?;
    }
    if !wrappers.is_empty() {
        collector.format = format!("{} ({})", collector.format, wrappers.join(", "));
    }
    if cut_short.load(Relaxed) {
        collector
            .warn("The compressed stream ends early; everything before the break was read.".into());
    }
    Ok(())
}

fn read_text(
    input: Input,
    name: &str,
    options: &ReadOptions,
    collector: &mut Collector,
) -> Result<()> {
    let lines: Vec<_> =
        input.head_lines().into_iter().map(cell::trim).filter(|line| !line.is_empty()).collect();
    let mentions = |text: &str| memchr::memmem::find(&input.head, text.as_bytes()).is_some();
    let opens_with = |test: fn(&[u8]) -> bool| lines.iter().take(20).any(|line| test(line));
    let is_table = options.delimiter.is_some() || !options.header.is_empty();
    if !is_table && opens_with(json::opens_document) {
        collector.format = "JSON".into();
        return with_records(options, collector, |records| {
            json::read(input.into_stream(), records)
        });
    }
    let is_xml =
        opens_with(|line| line.starts_with(b"<?xml") || line.starts_with(b"<nvidia_smi_log"));
    if !is_xml && !input.head.contains(&b'\n') && input.goes_on() {
        refuse!("starts with a line longer than 1 MiB, which no log has");
    }
    if lines.is_empty() {
        return Err(Fault::NotALog("is empty, or starts with nothing but blank lines".into()));
    }
    type LineReader = fn(Blocks, &mut Records) -> Result<()>;
    let (format, line_end, reader): (_, _, LineReader) = if is_table {
        return delimited::read(input, name, options, collector);
    } else if is_xml {
        (
            if mentions("<nvidia_smi_log") { "nvidia-smi XML" } else { "XML" },
            b'>',
            outline::read_xml,
        )
    } else if mentions("==NVSMI LOG==") {
        ("nvidia-smi -q report", b'\n', outline::read_report)
    } else if mentions("Pwr:Usage/Cap") || mentions("Power-Usage |") {
        (
            if mentions("Pwr:Usage/Cap") { "nvidia-smi table" } else { "amd-smi table" },
            b'\n',
            smi_table::read,
        )
    } else if exposition::recognises(&lines) {
        ("Prometheus text", b'\n', exposition::read)
    } else if pairs::is_from_daemon(&lines) {
        ("MLPerf power daemon", b'\n', pairs::read_daemon)
    } else if let Some(format) = pairs::recognise(&lines, options) {
        (format, b'\n', pairs::read)
    } else if outline::recognises(&lines, options) && !delimited::has_power_header(&input, options)
    {
        ("labelled report", b'\n', outline::read_report)
    } else {
        return delimited::read(input, name, options, collector);
    };
    collector.format = format.into();
    with_records(options, collector, |records| {
        reader(Blocks::new(input.into_stream(), line_end), records)
    })
}

fn with_records(
    options: &ReadOptions,
    collector: &mut Collector,
    reader: impl FnOnce(&mut Records) -> Result<()>,
) -> Result<()> {
    let mut records = Records::new(options, collector);
    reader(&mut records)?;
    records.finish()
}

fn names_power(name: &str, options: &ReadOptions) -> bool {
    Metric::named(name, options).is_some_and(|metric| {
        metric.quantity == Quantity::Power && metric.certainty > Certainty::Guessed
    })
}

/// The time on a line that holds nothing else, as `date` prints between the runs of a loop.
fn stamp_line(line: &str) -> Option<&str> {
    let line = line.trim_matches(|c: char| c.is_whitespace() || "=-#*".contains(c));
    let line = ["Timestamp:", "timestamp:", "Time:", "Date:"]
        .iter()
        .find_map(|label| line.strip_prefix(label))
        .unwrap_or(line)
        .trim();
    // `10:00:00 1 25 43` is a row of a table, not a time and a date.
    let numbers = line.split(' ').filter(|word| cell::number::is_whole(word.as_bytes()));
    let is_row = line.contains(':') && numbers.count() >= 3;
    (!is_row && is_time(line)).then_some(line)
}

/// Whether text that nothing names is a time: one with a colon, or a count since 1970.
fn is_time(text: &str) -> bool {
    text.contains(':') && stamp::parse(text.as_bytes(), None).is_some()
        || cell::number::bare(text.as_bytes()).is_some_and(|count| count > 9e8)
}

/// Counts the bytes since the last reading, to give up on a file that has stopped being a log.
fn check_barren(bytes: usize) -> Result<()> {
    if bytes > limits::BARREN_BYTES {
        refuse!("has {} MiB in a row without a reading", limits::BARREN_BYTES >> 20);
    }
    Ok(())
}
