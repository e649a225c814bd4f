//! Decides what each column of a table is.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::clock::{self, TimeColumn};
use super::devices::{DeviceColumns, Search};
use super::{Row, Sample};
use crate::cell;
use crate::cell::number::{self, Marks, Parsed};
use crate::cell::time::{Doubt, TimeReader};
use crate::cell::unit::Unit;
use crate::collect::Collector;
use crate::error::{Result, quoted, refuse};
use crate::names::{self, Certainty, Covers, Label, Metric, Quantity, Words};
use crate::{Decimal, ReadOptions, UsedColumn, limits};

/// Names for a metric column from here on in its list may as well name a device.
const WEAK_METRIC_NAMES: usize = 11;

/// What a reader knows of its table beyond names and cells.
#[derive(Debug, Clone, Default)]
pub struct Traits {
    /// An empty cell is a field that the record lacks, not a failed reading.
    pub sparse: bool,
    /// Spreadsheets that write semicolons or tabs may write decimal commas.
    pub may_be_localised: bool,
    /// Every column of bare numbers is power, as in a Grafana panel about power.
    pub all_power: bool,
    /// Long enough for speed to matter.
    pub is_long_log: bool,
    /// Reads the times that stand on lines of their own between the rows.
    pub stamp_lines: Option<TimeReader>,
}

/// The columns of a table that has one row for each metric.
#[derive(Debug, Clone, Copy)]
pub struct Long {
    pub name: Option<usize>,
    pub value: usize,
    pub unit: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub time: Option<TimeColumn>,
    pub stamp_lines: Option<TimeReader>,
    pub devices: DeviceColumns,
    pub values: Vec<(usize, Arc<Metric>)>,
    pub long: Option<Long>,
    pub marks: Marks,
    pub sparse: bool,
    /// Only where a reading's time and device do not follow from its position.
    pub thins_slow_values: bool,
    /// The device column says that the rows are GPUs.
    rows_are_gpus: bool,
}

impl Plan {
    /// Also tells `collector` what was recognised.
    pub fn new(
        names: &[String],
        rows: &[Row],
        traits: Traits,
        options: &ReadOptions,
        collector: &mut Collector,
    ) -> Result<Self> {
        if names.len() > limits::COLUMNS {
            refuse!("has more than {} columns", limits::COLUMNS);
        }
        let sample = Sample { names, rows };
        let labels: Vec<_> = names.iter().map(|name| names::labels(name)).collect();
        let mut metrics = metrics(sample, options);
        let long = long_columns(sample, &labels, &metrics, options);
        if long.is_none()
            && !metrics.iter().flatten().any(|metric| {
                metric.quantity == Quantity::Power && metric.certainty > Certainty::Guessed
            })
        {
            guess_power(sample, &labels, &mut metrics, traits.all_power);
        }
        let mut free: Vec<_> = metrics.iter().map(Option::is_none).collect();
        for column in
            long.iter().flat_map(|long| [long.name, Some(long.value), long.unit]).flatten()
        {
            (free[column], metrics[column]) = (false, None);
        }

        // Records of other kinds have other times and ids.
        let powers: Vec<_> = (0..names.len())
            .filter(|&column| {
                metrics[column].as_ref().is_some_and(|m| m.quantity == Quantity::Power)
            })
            .collect();
        let mut rows: Vec<_> = rows.to_vec();
        let has_power = |row: &Row| powers.iter().any(|&column| !row.cell(column).is_empty());
        if traits.sparse && long.is_none() && rows.iter().any(has_power) {
            rows.retain(has_power);
        }
        let sample = Sample { names, rows: &rows };

        let time = clock::find(sample, &labels, &free, options)?;
        for column in time.iter().flat_map(|time| [Some(time.column), time.date_column]).flatten() {
            (free[column], metrics[column]) = (false, None);
        }
        tell_repeated_columns_apart(sample, &labels, &mut metrics, &mut free);
        // An electrical phase names a device, which shows in how its values take turns.
        for (column, metric) in metrics.iter().enumerate() {
            free[column] |=
                metric.as_ref().is_some_and(|metric| metric.quantity == Quantity::Phase)
                    && sample.filled(column).all(|cell| cell.len() <= 2);
        }
        let search = Search {
            sample,
            labels: &labels,
            free: &free,
            time: time.as_ref(),
            metric: long.and_then(|long| long.name),
        };
        let mut devices = search.run(options)?;
        if devices.device.is_empty()
            && long.is_none()
            && powers.iter().any(|&column| names::rank(&labels[column], Label::Value).is_some())
        {
            devices.device.extend((0..names.len()).find(|&column| {
                free[column] && names::rank(&labels[column], Label::MetricName).is_some()
            }));
        }
        let is_self_describing =
            time.is_some() && !devices.device.is_empty() && options.interval_s.is_none();
        let mut plan = Self {
            thins_slow_values: traits.is_long_log && is_self_describing && long.is_none(),
            stamp_lines: traits.stamp_lines.filter(|_| time.is_none()),
            time,
            rows_are_gpus: devices
                .device
                .iter()
                .any(|&column| Words::of(&names[column]).has("gpu card entity gpuid")),
            values: Vec::new(),
            long,
            marks: marks(sample, &powers, traits.may_be_localised, options),
            sparse: traits.sparse,
            devices,
        };
        let has_mask =
            metrics.iter().flatten().any(|metric| metric.quantity == Quantity::ThrottleMask);
        for (column, metric) in metrics.into_iter().enumerate() {
            let is_needed = |metric: &Metric| {
                !(has_mask && matches!(metric.quantity, Quantity::ThrottleBit(_)))
            };
            if let Some(metric) =
                metric.filter(is_needed).filter(|_| !plan.devices.device.contains(&column))
            {
                plan.values.push((column, plan.adopt(metric, options)));
            }
        }
        let in_nanoseconds = |cell: &[u8]| cell.len() > 20 && cell[cell.len() - 10] == b'.';
        collector.has_nanoseconds =
            plan.time.as_ref().is_some_and(|time| sample.filled(time.column).any(in_nanoseconds));
        plan.describe(names, collector);
        Ok(plan)
    }

    /// Applies what the flags and the rest of the table say about a metric.
    pub fn adopt(&self, mut metric: Metric, options: &ReadOptions) -> Arc<Metric> {
        if self.rows_are_gpus && metric.covers == Covers::Unsaid {
            metric.covers = Covers::Gpu;
        }
        if let (Quantity::Power, Some(unit)) = (metric.quantity, options.power_unit) {
            metric.unit = Some(unit.into());
        }
        Arc::new(metric)
    }

    pub fn used_columns(&self) -> impl Iterator<Item = usize> {
        let DeviceColumns { node, device, slice, model, uuid } = &self.devices;
        let time = self.time.iter().flat_map(|time| [Some(time.column), time.date_column]);
        let long = self.long.iter().flat_map(|long| [long.name, Some(long.value), long.unit]);
        let values = self.values.iter().map(|(column, _)| column);
        let used = time.chain(long).chain([*node, *model, *uuid]).flatten();
        used.chain(values.chain(device).chain(slice).copied()).collect::<BTreeSet<_>>().into_iter()
    }

    fn describe(&self, names: &[String], collector: &mut Collector) {
        let reader = self.time.as_ref().map(|time| &time.reader).or(self.stamp_lines.as_ref());
        collector.epoch = reader.map(|reader| reader.epoch);
        collector.times_from_lines = self.stamp_lines.is_some();
        names.iter().for_each(|name| collector.saw_name(name));
        let mut used = |column: usize, role: &str, unit: Option<&str>| {
            collector.columns.push(UsedColumn {
                name: names[column].clone(),
                role: role.into(),
                unit: unit.map(Into::into),
            });
        };
        if let Some(time) = &self.time {
            time.date_column.into_iter().for_each(|column| used(column, "date", None));
            used(time.column, "time", time.reader.unit().map(|unit| unit.name()));
        }
        self.devices.node.into_iter().for_each(|column| used(column, "node", None));
        self.devices.device.iter().for_each(|&column| used(column, "device", None));
        if let Some(time) = &self.time {
            let taken_for = match time.reader.doubt {
                Some(Doubt::TakenForSeconds) => "seconds",
                Some(Doubt::TakenForSerialDays) => "a spreadsheet's serial days",
                _ => return,
            };
            let name = quoted(&names[time.column]);
            collector.warn(format!("The times in {name} name no unit and were read as {taken_for}; --time-unit says otherwise."));
        }
    }
}

fn metrics(sample: Sample, options: &ReadOptions) -> Vec<Option<Metric>> {
    let mut metrics: Vec<_> =
        sample.names.iter().map(|name| Metric::named(name, options)).collect();
    for wanted in &options.power_columns {
        // A name that is no column may still be a metric of a long table.
        if let Ok(column) = sample.find("--power-column", wanted) {
            metrics[column] = Some(Metric::assumed_power(&sample.names[column], Certainty::Chosen));
        }
    }
    metrics
}

fn long_columns(
    sample: Sample,
    labels: &[Vec<(Label, usize)>],
    metrics: &[Option<Metric>],
    options: &ReadOptions,
) -> Option<Long> {
    let ranked = |label| {
        let mut ranked: Vec<_> = (0..labels.len())
            .filter_map(|column| Some((names::rank(&labels[column], label)?, column)))
            .collect();
        ranked.sort_unstable();
        ranked.into_iter().take(8)
    };
    let (_, value) = ranked(Label::Value).find(|&(_, column)| metrics[column].is_none())?;
    let unit = ranked(Label::Unit).next().map(|(_, column)| column);
    let names_a_metric = |column: usize| {
        let mut cells: Vec<_> = sample.filled(column).collect();
        cells.sort_unstable();
        cells.dedup();
        cells.iter().filter_map(|cell| Metric::named(&cell::text(cell), options)).any(|metric| {
            metric.quantity == Quantity::Power && metric.certainty > Certainty::Guessed
        })
    };
    let in_watts = unit.is_some_and(|unit| {
        sample.filled(unit).any(|cell| Unit::of_power(&cell::text(cell)).is_some())
    });
    let name =
        (ranked(Label::MetricName).find(|&(_, column)| names_a_metric(column))).or_else(|| {
            ranked(Label::MetricName)
                .find(|&(rank, _)| in_watts || rank % 100 < WEAK_METRIC_NAMES && rank % 100 != 9)
        });
    (name.is_some() || in_watts).then_some(Long {
        name: name.map(|(_, column)| column),
        value,
        unit,
    })
}

/// For a table in which no name speaks of power.
fn guess_power(
    sample: Sample,
    labels: &[Vec<(Label, usize)>],
    metrics: &mut [Option<Metric>],
    all_power: bool,
) {
    // A Jetson's rails are named for what they feed, and for nothing else.
    let has_rail = |rail: &str| sample.names.iter().any(|name| name.eq_ignore_ascii_case(rail));
    let all_power = all_power || ["total", "soc", "cpu", "gpu"].into_iter().all(has_rail);
    for (column, name) in sample.names.iter().enumerate() {
        let Some(first) = sample.filled(column).next() else { continue };
        let unit = match number::parse(
            first,
            Marks::Settled(number::evidence(first).unwrap_or(Decimal::Point)),
        ) {
            Parsed::Number(_, unit) => cell::text(unit),
            _ => continue,
        };
        let unclaimed =
            metrics[column].as_ref().is_none_or(|metric| metric.certainty == Certainty::Guessed);
        let is_time = names::rank(&labels[column], Label::Time).is_some();
        if !unclaimed
            || is_time
            || Metric::is_lookalike(name)
            || Words::of(name).has("limit cap max min")
        {
            continue;
        }
        if Unit::of_power(&unit).is_some() {
            metrics[column] = Some(Metric::assumed_power(name, Certainty::Named));
        } else if unit.is_empty()
            && (all_power
                || names::rank(&labels[column], Label::Value).is_some_and(|rank| rank < 100))
        {
            metrics[column] = Some(Metric::assumed_power(name, Certainty::Guessed));
        }
    }
}

/// A name that comes several times is one table for each device, joined side by side, unless it
/// only repeats the same values.
fn tell_repeated_columns_apart(
    sample: Sample,
    labels: &[Vec<(Label, usize)>],
    metrics: &mut [Option<Metric>],
    free: &mut [bool],
) {
    let mut places: HashMap<&str, Vec<usize>> = HashMap::new();
    for (column, name) in sample.names.iter().enumerate() {
        places.entry(name).or_default().push(column);
    }
    places.retain(|_, columns| columns.len() > 1);
    let ids = places
        .values()
        .filter_map(|columns| Some((names::rank(&labels[columns[0]], Label::Device)?, columns)))
        .min();
    let ids: Vec<_> = ids
        .map_or(&[][..], |(_, columns)| columns)
        .iter()
        .filter_map(|&column| sample.filled(column).next())
        .collect();
    let ids_differ = ids.windows(2).all(|pair| pair[0] != pair[1]);
    for columns in places.values() {
        let only_repeats = ids.is_empty()
            && columns.iter().all(|&column| sample.filled(column).eq(sample.filled(columns[0])));
        for (nth, &column) in columns.iter().enumerate() {
            free[column] = false;
            match &mut metrics[column] {
                Some(metric) if !only_repeats => {
                    let id = ids.get(nth).filter(|_| ids_differ && ids.len() == columns.len());
                    metric.identity.device =
                        id.map_or_else(|| nth.to_string(), |id| cell::text(id));
                }
                metric if nth > 0 => *metric = None,
                _ => {}
            }
        }
    }
}

/// The power columns speak first; failing that, any column may show the decimal mark.
fn marks(sample: Sample, powers: &[usize], may_be_localised: bool, options: &ReadOptions) -> Marks {
    let shown_by = |columns: &mut dyn Iterator<Item = usize>| {
        let shown: Vec<_> = columns
            .take(64)
            .flat_map(|column| sample.filled(column).take(500))
            .filter_map(number::evidence)
            .collect();
        let commas = shown.iter().filter(|&&mark| mark == Decimal::Comma).count();
        match commas {
            _ if shown.is_empty() => None,
            0 => Some(Marks::Settled(Decimal::Point)),
            _ if commas == shown.len() => Some(Marks::Settled(Decimal::Comma)),
            _ => Some(if may_be_localised { Marks::Unknown } else { Marks::PointLikely }),
        }
    };
    let otherwise = if may_be_localised { Marks::Unknown } else { Marks::PointLikely };
    // Whole numbers beside `1.024` or `1,024` lie just under a thousand only if it means 1024.
    let grouped_by = |group: u8, mark: Decimal| {
        let cells = || powers.iter().take(64).flat_map(|&column| sample.filled(column));
        let is_hundreds = |cell: &[u8]| cell.len() == 3 && number::is_whole(cell);
        let is_grouped = |cell: &[u8]| matches!(cell, [_, byte, _, _, _] if *byte == group);
        (cells().any(is_hundreds) && cells().any(is_grouped) && (group == b',' || may_be_localised))
            .then_some(Marks::Settled(mark))
    };
    (options.decimal.map(Marks::Settled))
        .or_else(|| shown_by(&mut powers.iter().copied()))
        .or_else(|| grouped_by(b',', Decimal::Point).or_else(|| grouped_by(b'.', Decimal::Comma)))
        .or_else(|| shown_by(&mut (0..sample.names.len())))
        .unwrap_or(otherwise)
}
