//! The text that Prometheus scrapes, from dcgm-exporter and other exporters: one scrape or many.

use super::stamp_line;
use crate::cell::number;
use crate::error::Result;
use crate::input::Blocks;
use crate::names::identity::{from_labels, split_series};
use crate::table::{Field, Records};

pub fn recognises(lines: &[&[u8]]) -> bool {
    let mut lines = lines.iter().take(50).filter_map(|line| str::from_utf8(line).ok());
    lines.any(|line| {
        line.starts_with("# TYPE ") || sample(line).is_some_and(|(_, labels, _)| !labels.is_empty())
    })
}

pub fn read(blocks: Blocks, records: &mut Records) -> Result<()> {
    let mut scraped_at = String::new();
    blocks.for_each(|line, _| {
        if let Some(stamp) = stamp_line(line) {
            stamp.clone_into(&mut scraped_at);
        } else if let Some((name, labels, rest)) = sample(line) {
            let mut words = rest.split_whitespace();
            let (value, time) =
                (words.next().unwrap_or(""), words.next().filter(|&word| word != "#"));
            let series = series_fields(name, &labels);
            let series = series.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            records.push(
                series.chain([("value", value), ("timestamp", time.unwrap_or(&scraped_at))]),
            )?;
        }
        Ok(())
    })
}

/// The fields that every sample of a labelled series shares.
pub fn series_fields(name: &str, labels: &[Field]) -> Vec<Field> {
    let (identity, description) = from_labels(labels);
    let fields = [
        ("metric", name.to_owned()),
        ("node", identity.node),
        ("device", identity.device),
        ("slice", identity.slice),
        ("model", description.model),
        ("uuid", description.uuid),
    ];
    fields
        .into_iter()
        .filter(|(name, value)| *name == "slice" || !value.is_empty())
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

fn sample(line: &str) -> Option<(&str, Vec<Field>, &str)> {
    let line = line.trim_start();
    let (name, labels, rest) = split_series(line)
        .or_else(|| line.split_once(' ').map(|(name, rest)| (name, Vec::new(), rest)))?;
    let is_name =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_:".contains(c));
    let value = rest.split_whitespace().next()?;
    (is_name && (value == "NaN" || number::bare(value.as_bytes()).is_some()))
        .then_some((name, labels, rest))
}
