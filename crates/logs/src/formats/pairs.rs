//! Lines that name each of their values: MLPerf's power daemon, tegrastats, `key=value` logs and
//! a script's own `12:00:01 GPU 0 power: 250 W`.

use super::delimited::split;
use super::{is_time, names_power, stamp_line};
use crate::ReadOptions;
use crate::cell::unit::Unit;
use crate::cell::{self, number};
use crate::error::Result;
use crate::input::Blocks;
use crate::names::among;
use crate::table::{Field, Records};

const LONGEST_LINE: usize = 16 << 10;
const LOG_LEVELS: &str = "INFO DEBUG TRACE WARN WARNING";

pub fn recognise(lines: &[&[u8]], options: &ReadOptions) -> Option<&'static str> {
    let lines: Vec<_> =
        lines.iter().take(100).filter_map(|line| str::from_utf8(line).ok()).collect();

    if lines.iter().any(|line| line.contains("RAM ") && line.contains("(lfb ")) {
        return Some("tegrastats");
    }
    let is_named = |line: &&&str| {
        let says_power =
            ["power", "watt", "pwr"].iter().any(|word| line.to_lowercase().contains(word));
        let gpu_in_watts = line.contains("GPU") && line.contains(": ") && line.ends_with('W');
        let has_context = line.contains('=') || leading_time(line).is_some();
        let has_power = |record: &Vec<Field>| {
            record.iter().any(|(name, value)| {
                names_power(name, options) && number::is_numeric(value.as_bytes())
            })
        };
        (says_power || gpu_in_watts) && has_context && line_records(line).iter().any(has_power)
    };
    // A table's rows may name a metric too, but its first line names them all.
    let has_header = lines.first().is_some_and(|line| {
        line.contains([',', ';', '\t']) && !line.contains(|c: char| c.is_ascii_digit() || c == '=')
    });
    (!has_header && lines.iter().filter(is_named).count() >= lines.len().clamp(1, 2))
        .then_some("named values")
}

pub fn read(blocks: Blocks, records: &mut Records) -> Result<()> {
    let mut time = String::new();
    blocks.for_each(|line, is_whole| {
        if let Some(stamp) = stamp_line(line) {
            stamp.clone_into(&mut time);
            return Ok(());
        }
        // A line without its end may stop inside its last number, unless that has its unit.
        let line =
            if is_whole || !line.ends_with(|c: char| c.is_ascii_digit()) || line.contains('=') {
                line
            } else {
                line.trim_end_matches(|c| c != ',' && c != ' ')
            };
        for mut record in line_records(&line.replace('\u{a0}', " ")) {
            record.extend((!time.is_empty()).then(|| ("timestamp".to_owned(), time.clone())));
            records.push_fields(&record)?;
        }
        Ok(())
    })
}

pub fn is_from_daemon(lines: &[&[u8]]) -> bool {
    lines.iter().take(100).any(|line| daemon_reading(line).is_some())
}

pub fn read_daemon(blocks: Blocks, records: &mut Records) -> Result<()> {
    blocks.for_each(|line, _| match daemon_reading(line.as_bytes()) {
        Some([time, watts]) => records.push([("Time", &*time), ("wall / Watts", &*watts)]),
        None => {
            if line.contains(|c: char| c.is_ascii_digit()) {
                records.collector.tally.reject(line.as_bytes());
            }
            Ok(())
        }
    })
}

/// `Time,07-17-2024 20:49:56.945,Watts,2511.1,Volts,...`. The channels that follow are parts of it.
fn daemon_reading(line: &[u8]) -> Option<[String; 2]> {
    let cells = split::cells(line, *line.iter().find(|byte| b",;\t".contains(byte))?);
    let [_, time, label, watts, next, ..] = cells[..] else { return None };
    let [time, watts, next] = [time, watts, next].map(cell::text);
    let is_labelled = label.eq_ignore_ascii_case(b"Watts");
    // The label of the next value proves that this one is whole.
    (is_labelled && time.contains(':') && next.starts_with(char::is_alphabetic))
        .then_some([time, watts])
}

/// The longest start of the line that is a time, and the rest.
fn leading_time(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start();
    let labels = ["Timestamp:", "timestamp:", "Time:", "time:", "Date:"];
    let line =
        labels.iter().find_map(|label| line.strip_prefix(label)).unwrap_or(line).trim_start();
    let ends =
        line.char_indices().take(48).filter(|(_, c)| " ,;|]\t".contains(*c)).map(|(at, _)| at);
    let is_whole_time =
        |text: &str| text.ends_with(|c: char| c.is_ascii_alphanumeric()) && is_time(text);
    let time_of = |end: usize| line[..end].trim_start_matches('[').trim_end_matches(':');
    ends.filter(|&end| is_whole_time(time_of(end)))
        .last()
        .map(|end| (time_of(end), &line[end + 1..]))
}

/// One record, or one for each `GPU n` on the line.
fn line_records(line: &str) -> Vec<Vec<Field>> {
    if line.len() > LONGEST_LINE {
        return Vec::new();
    }
    let (time, rest) = leading_time(line).unwrap_or(("", line));
    let mut records = vec![Vec::new()];
    let mut words = words(rest).into_iter().peekable();
    let mut key: Vec<&str> = Vec::new();
    while let Some(word) = words.next() {
        let bare = word.trim_end_matches(':');
        if let Some(after) = bare.strip_prefix("GPU").or(bare.strip_prefix("gpu")) {
            let is_number = |text: &str| number::is_whole(text.trim_end_matches(':').as_bytes());
            let own = Some(after).filter(|after| is_number(after));
            if let Some(gpu) =
                own.or_else(|| words.next_if(|next| after.is_empty() && is_number(next)))
            {
                records.push(vec![("gpu".to_owned(), gpu.trim_end_matches(':').to_owned())]);
                key.clear();
                continue;
            }
        }
        let (name, value) = match word
            .split_once('=')
            .or_else(|| word.split_once(':').filter(|(_, value)| !value.is_empty()))
        {
            Some((name, value)) if !name.is_empty() && !value.is_empty() => {
                (name.to_owned(), value.trim_matches('"'))
            }
            _ if word.starts_with(|c: char| c.is_ascii_digit()) || word == "N/A" => {
                (key.join(" "), word)
            }
            _ => {
                if word.contains('@') || among(word, LOG_LEVELS) || key.len() == 4 {
                    key.clear();
                } else if word.contains(char::is_alphabetic) {
                    key.push(bare.trim_end_matches('='));
                }
                continue;
            }
        };
        key.clear();
        // A rail's `5542mW/5301mW` is the reading, then its mean so far.
        let mut value = value
            .split_once('/')
            .filter(|(now, _)| number::is_numeric(now.as_bytes()))
            .map_or(value, |(now, _)| now)
            .to_owned();
        if let Some(unit) = words.next_if(|next| Unit::of_power(next).is_some()) {
            value = format!("{value} {unit}");
        } else if (name.starts_with("VDD") || name.starts_with("POM"))
            && number::is_whole(value.as_bytes())
        {
            value += "mW";
        }
        let name = match name {
            name if name.is_empty() && value.ends_with('W') => "power".to_owned(),
            // InfluxDB's line protocol ends with the time.
            name if name.is_empty() && value.len() >= 10 && words.peek().is_none() => {
                "timestamp".to_owned()
            }
            name if value.ends_with("mW") => format!("{name} [mW]"),
            name => name,
        };
        records
            .last_mut()
            .into_iter()
            .for_each(|record| record.push((name.clone(), value.clone())));
    }
    let shared = records.first().cloned().unwrap_or_default();
    for record in &mut records {
        record.extend((!time.is_empty()).then(|| ("timestamp".to_owned(), time.to_owned())));
        record.extend(
            shared
                .iter()
                .filter(|(name, _)| !crate::names::labels(name).is_empty())
                .take(8)
                .cloned(),
        );
    }
    records
}

/// Splits at spaces and punctuation, but not inside quotes or after a backslash.
fn words(text: &str) -> Vec<&str> {
    let (mut in_quotes, mut escaped) = (false, false);
    let splits = |c: char| {
        in_quotes ^= c == '"';
        !std::mem::replace(&mut escaped, c == '\\') && !in_quotes && " \t,;|".contains(c)
    };
    text.split(splits).filter(|word| !word.is_empty()).take(500).collect()
}
