//! Finds the columns that say which device a row belongs to.

use std::collections::{HashMap, HashSet};

use super::Sample;
use super::clock::TimeColumn;
use crate::ReadOptions;
use crate::cell::number;
use crate::cell::stamp::SECOND_US;
use crate::error::Result;
use crate::names::{self, Label, Words, among};

/// Labels deeper in a nested record have ranks from here up.
const NESTED: usize = 100;

#[derive(Debug, Clone, Default)]
pub struct DeviceColumns {
    pub node: Option<usize>,
    pub device: Vec<usize>,
    pub slice: Vec<usize>,
    pub model: Option<usize>,
    pub uuid: Option<usize>,
}

pub struct Search<'a> {
    pub sample: Sample<'a>,
    pub labels: &'a [Vec<(Label, usize)>],
    /// Columns with no other use.
    pub free: &'a [bool],
    pub time: Option<&'a TimeColumn>,
    /// The column that names each row's metric, in a long table.
    pub metric: Option<usize>,
}

impl Search<'_> {
    pub fn run(&self, options: &ReadOptions) -> Result<DeviceColumns> {
        let best = |label| self.ranked(label, usize::MAX).into_iter().next();
        // rocm-smi's "node" is a place in one machine's topology.
        let is_rocm = self.sample.names.iter().any(|name| Words::of(name).has("guid sclk"));
        let nodes = if is_rocm { Vec::new() } else { self.ranked(Label::Node, usize::MAX) };
        let mut found = DeviceColumns {
            node: nodes.first().copied(),
            device: Vec::new(),
            slice: self.ranked(Label::Slice, NESTED),
            model: best(Label::Model),
            uuid: best(Label::Uuid),
        };
        if !options.device_columns.is_empty() {
            for wanted in &options.device_columns {
                found.device.push(self.sample.find("--device-column", wanted)?);
            }
            found.node = found.node.filter(|node| !found.device.contains(node));
            found.slice.retain(|slice| !found.device.contains(slice));
            return Ok(found);
        }
        let mut named = self
            .ranked(Label::Device, usize::MAX)
            .into_iter()
            .filter(|&column| self.names_devices(column));
        let first = named.next();
        let is_specific = |&column: &usize| {
            self.rank(column, Label::Device).is_some_and(|rank| rank % NESTED < 6 || rank < 12)
        };
        found.device.extend(first.filter(is_specific).or(found.uuid).or(first));
        found.device.extend(best(Label::Tile));
        let labelled = named.filter(|&column| self.rank(column, Label::Device) < Some(NESTED));
        for column in labelled.chain(nodes.into_iter().skip(1)).chain(found.uuid).take(16) {
            let keys: Vec<_> =
                found.node.iter().chain(&found.device).chain(&found.slice).copied().collect();
            if self.splits_further(&keys, column) {
                found.device.push(column);
            }
        }
        for column in (0..self.sample.names.len().min(256)).filter(|&column| self.free[column]) {
            let keys: Vec<_> = found
                .node
                .iter()
                .chain(&found.device)
                .chain(&found.slice)
                .chain(&self.metric)
                .copied()
                .collect();
            if !keys.contains(&column) && self.is_text(column) && self.takes_turns(&keys, column) {
                found.device.push(column);
            }
        }
        Ok(found)
    }

    fn rank(&self, column: usize, wanted: Label) -> Option<usize> {
        names::rank(&self.labels[column], wanted)
    }

    fn ranked(&self, label: Label, below: usize) -> Vec<usize> {
        let mut columns: Vec<_> = (0..self.sample.names.len())
            .filter(|&column| {
                self.free[column] && self.rank(column, label).is_some_and(|rank| rank < below)
            })
            .filter(|&column| label == Label::Slice || self.sample.filled(column).next().is_some())
            .collect();
        columns.sort_by_key(|&column| self.rank(column, label));
        columns.truncate(16);
        columns
    }

    /// False for an `index` that numbers the rows and a `gpu` that is a utilisation.
    fn names_devices(&self, column: usize) -> bool {
        let cells: Vec<_> = self.sample.filled(column).collect();
        let numbers: Vec<_> = cells.iter().filter_map(|cell| number::bare(cell)).collect();
        if numbers.iter().any(|number| number.fract() != 0.0)
            || cells.iter().any(|cell| cell.ends_with(b"%"))
        {
            return false;
        }
        let name = Words::of(&self.sample.names[column]).joined();
        let distinct = cells.iter().collect::<HashSet<_>>().len();
        if among(&name, "index idx id") && distinct == cells.len() {
            return match self.time.cloned() {
                Some(TimeColumn { column, date_column: None, mut reader }) => {
                    let times: Vec<_> =
                        self.sample.filled(column).filter_map(|cell| reader.read(cell)).collect();
                    cells.len() <= 64 && times.iter().all(|us| (us - times[0]).abs() < SECOND_US)
                }
                _ => cells.len() <= 16,
            };
        }
        let like_a_share = numbers.iter().any(|number| (32.0..=100.0).contains(number))
            && numbers.iter().all(|&n| n <= 100.0);
        name != "gpu" || !like_a_share || self.takes_turns(self.metric.as_slice(), column)
    }

    fn is_text(&self, column: usize) -> bool {
        self.sample
            .filled(column)
            .next()
            .is_some_and(|cell| !number::is_numeric(cell) && !cell.starts_with(b"0x"))
    }

    /// Whether rows that agree on `keys` still differ in `column`.
    fn splits_further(&self, keys: &[usize], column: usize) -> bool {
        let mut seen = HashMap::new();
        let mut filled =
            self.sample.rows.iter().filter(|row| !crate::cell::is_placeholder(row.cell(column)));
        filled.any(|row| {
            let key: Vec<_> = keys.iter().map(|&key| row.cell(key)).collect();
            *seen.entry(key).or_insert(row.cell(column)) != row.cell(column)
        })
    }

    /// Whether, among rows that agree on `keys`, the values of `column` come round in a fixed order.
    fn takes_turns(&self, keys: &[usize], column: usize) -> bool {
        let (mut latest, mut follower) = (HashMap::new(), HashMap::new());
        let (mut steps, mut changes, mut foreseen) = (0, 0, 0);
        for row in self.sample.rows {
            let key: Vec<_> = keys.iter().map(|&key| row.cell(key)).collect();
            let value = row.cell(column);
            if let Some(before) = latest.insert(key.clone(), value) {
                steps += 1;
                changes += usize::from(before != value);
                foreseen += usize::from(follower.insert((key, before), value) == Some(value));
            }
        }
        foreseen > 0
            && changes * 10 >= steps * 9
            && foreseen * 10 >= (steps - follower.len()) * 8
            && steps >= follower.len() * 3 / 2
    }
}
