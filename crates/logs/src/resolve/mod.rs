//! Turns everything that one file says into devices with valid readings on an orderly clock.

mod calendar;
mod choose;
mod notes;
mod sides;
mod steps;
mod timeline;
mod turns;
mod values;

use std::collections::{HashMap, HashSet};

use choose::Candidate;
use notes::Notes;
use sides::Sides;
use timeline::Timeline;
use turns::{Finding, Turns};
use values::Survey;
use wattgate_control::Scope;

use crate::cell::stamp::Epoch;
use crate::cell::unit::Unit;
use crate::collect::{Channel, Collector};
use crate::error::{Fault, Result, listed, quoted, refuse};
use crate::names::{self, Certainty, Covers, Metric, Quantity, Words};
use crate::series::{self, Series};
use crate::{DeviceInfo, DeviceTrace, ReadOptions, ReadingKind, Side, Source, UsedColumn, limits};

/// One file, with times as it logged them. A device's id does not yet name its node.
pub struct FileTrace {
    pub devices: Vec<(DeviceTrace, Uuid)>,
    /// `None` for a snapshot without a time.
    pub epoch: Option<Epoch>,
    pub phases: Vec<(i64, String)>,
    pub tokens: Option<Series>,
    pub source: Source,
    pub warnings: Vec<String>,
}

/// Empty when the log has none.
pub type Uuid = String;

struct Resolver<'a> {
    collector: &'a Collector,
    options: &'a ReadOptions,
    sides: Sides<'a>,
    timeline: Timeline<'a>,
    notes: Notes,
    columns: Vec<UsedColumn>,
    /// Whether devices are told apart by their columns' names.
    is_wide: bool,
}

pub fn resolve(collector: &Collector, options: &ReadOptions) -> Result<FileTrace> {
    let powers = readings(collector, options)?;
    let choice = choose::choose(&powers);
    if choice.kept.len() > limits::DEVICES {
        refuse!("holds more than {} devices", limits::DEVICES);
    }
    let mut notes = Notes::default();
    collector
        .warnings
        .iter()
        .chain(&choice.warnings)
        .for_each(|warning| notes.warn(warning.clone()));
    let longest = powers.iter().map(|channel| &channel.series).max_by_key(|series| series.len());
    let mut resolver = Resolver {
        timeline: Timeline::new(
            collector.epoch,
            longest.unwrap_or(&Series::default()),
            options,
            &mut notes,
        )?,
        sides: Sides::of(&collector.channels),
        columns: collector.columns.clone(),
        is_wide: choice
            .kept
            .iter()
            .map(|candidate| &candidate.main().metric.subject)
            .collect::<HashSet<_>>()
            .len()
            > 1
            || options.power_columns.len() > 1,
        collector,
        options,
        notes,
    };
    let devices = resolver.devices(&choice.kept)?;
    let phases = sides::phases(collector, &mut resolver.timeline);
    let tokens = sides::tokens(collector, &mut resolver.timeline);
    phases.iter().for_each(|(channel, _)| resolver.note_use(channel, "phase", None));
    tokens.iter().for_each(|(channel, _)| resolver.note_use(channel, "tokens", None));
    let Resolver { timeline, mut notes, columns, .. } = resolver;
    timeline.describe_steps().into_iter().for_each(|warning| notes.warn(warning));
    let is_accounted_for = |name: &String| {
        columns.iter().any(|column| column.name == *name)
            || collector.channels.iter().any(|channel| {
                channel.metric.name == *name && channel.metric.quantity == Quantity::Power
            })
    };
    let lookalikes =
        collector.names.iter().filter(|name| Metric::is_lookalike(name) && !is_accounted_for(name));
    let tally = &collector.tally;
    let source = Source {
        path: String::new(),
        format: collector.format.clone(),
        ignored: choice
            .ignored
            .into_iter()
            .chain(lookalikes.take(8).map(|name| format!("{name}: is not a reading")))
            .collect(),
        devices: devices.len(),
        interval_s: devices.first().and_then(|(device, _)| device.power.median_interval_s()),
        rows: tally.rows + tally.rejected,
        rows_skipped: tally.without_power + tally.rejected,
        columns,
    };
    Ok(FileTrace {
        devices,
        epoch: timeline.epoch,
        phases: phases.map(|(_, marks)| marks).unwrap_or_default(),
        tokens: tokens.map(|(_, series)| series),
        source,
        warnings: notes.into_warnings(tally),
    })
}

/// The channels that may be the power, or else the energy counters that it follows from.
fn readings<'a>(collector: &'a Collector, options: &ReadOptions) -> Result<Vec<&'a Channel>> {
    let of = |quantity| {
        collector.channels.iter().filter(move |channel| channel.metric.quantity == quantity)
    };
    let is_chosen = |channel: &&Channel| {
        options.power_columns.is_empty() || channel.metric.certainty == Certainty::Chosen
    };
    let is_found = |wanted: &&String| {
        wanted.parse::<usize>().is_ok()
            || of(Quantity::Power).any(|channel| names::is_named(&channel.metric.name, wanted))
    };
    if let Some(wanted) =
        options.power_columns.iter().find(|wanted| !is_found(wanted) && collector.tally.rows > 0)
    {
        return Err(Fault::NotALog(format!(
            "--power-column names {}, but the columns are {}",
            quoted(wanted),
            listed(&collector.names)
        )));
    }
    let mut found: Vec<_> =
        of(Quantity::Power).filter(is_chosen).filter(|channel| channel.valid() > 0).collect();
    if found.is_empty() && options.power_columns.is_empty() {
        found.extend(of(Quantity::Energy).filter(|channel| {
            channel.valid() > 1 && channel.has_unit() && values::is_counter(&channel.series)
        }));
    }
    let tally = &collector.tally;
    match (of(Quantity::Power).find(is_chosen), &tally.rejected_row) {
        _ if !found.is_empty() => Ok(found),
        (Some(channel), _) => Err(Fault::NotALog(format!(
            "every value of {} is missing{}, so there is no power to analyse",
            quoted(&channel.metric.name),
            tally
                .unreadable_cell
                .as_ref()
                .map(|cell| format!(" (such as {})", quoted(cell)))
                .unwrap_or_default()
        ))),
        (None, Some(row)) if tally.rows == 0 => Err(Fault::NotALog(format!(
            "has no whole row with a readable time, only such as {}",
            quoted(row)
        ))),
        _ => Err(Fault::NotALog(format!(
            "has no power column among {}; if one of them is power, name it with --power-column",
            if collector.names.is_empty() {
                "its contents".into()
            } else {
                listed(&collector.names)
            }
        ))),
    }
}

impl<'a> Resolver<'a> {
    fn devices(&mut self, kept: &[Candidate<'a>]) -> Result<Vec<(DeviceTrace, Uuid)>> {
        let turns =
            kept.iter().map(|candidate| self.turns(candidate)).collect::<Result<Vec<_>>>()?;
        let mut placed = Vec::new();
        for (candidate, turns) in kept.iter().zip(&turns) {
            let mut slices = vec![Vec::new(); turns.devices];
            for slice in &candidate.slices {
                for (parts, part) in slices.iter_mut().zip(turns.split(&slice.series)) {
                    parts.push(self.timeline.place_power(part, &mut self.notes)?);
                }
            }
            let surveyed = |series: Series| (Survey::of(&series, &candidate.slices), series);
            placed.push(
                slices.iter().map(|parts| surveyed(series::overlay(parts))).collect::<Vec<_>>(),
            );
        }
        let mut typical: HashMap<&str, f64> = HashMap::new();
        for (candidate, parts) in kept.iter().zip(&placed) {
            let so_far = typical.entry(&candidate.main().metric.name).or_default();
            *so_far =
                parts.iter().fold(*so_far, |largest, (survey, _)| largest.max(survey.typical));
        }
        let (mut devices, mut units) = (Vec::new(), HashMap::new());
        for ((candidate, turns), parts) in kept.iter().zip(&turns).zip(placed) {
            let name = candidate.main().metric.name.as_str();
            if !units.contains_key(name) {
                units.insert(name, self.unit(candidate, typical[name])?);
            }
            let powers =
                parts.into_iter().map(|(survey, series)| match candidate.main().metric.quantity {
                    Quantity::Energy => values::power_from_counter(
                        &series.with_points(series.points().filter(|point| !point.value.is_nan())),
                    ),
                    _ => values::clean(series, &survey, units[name], &mut self.notes),
                });
            let powers: Vec<_> = powers.collect();
            values::check_counter_unit(candidate.main(), &powers)?;
            devices.extend(self.describe(
                candidate,
                turns,
                powers,
                units[name].unwrap_or(Unit::WATTS).convert(typical[name]),
            ));
        }
        devices.retain(|(device, _)| !device.power.is_empty());
        if devices.is_empty() {
            return Err(Fault::NotALog("holds no valid power reading".into()));
        }
        if !devices.iter().any(|(device, _)| device.info.counts_toward_total) {
            devices.iter_mut().for_each(|(device, _)| device.info.counts_toward_total = true);
            self.notes.warn(
                "The nodes give no valid reading, so the GPUs are the total after all.".into(),
            );
        }
        Ok(devices)
    }

    fn turns(&mut self, candidate: &Candidate) -> Result<Turns> {
        let (channel, has_clock) = (candidate.main(), self.collector.epoch.is_some());
        let is_unnamed = channel.identity.device.is_empty() && channel.metric.numbers.is_empty();
        let devices = match self.options.device_count.filter(|_| is_unnamed) {
            Some(devices) => devices.clamp(1, 1024),
            None if !is_unnamed || self.is_wide => 1,
            None => match turns::find(&channel.series, has_clock)? {
                Finding::One => 1,
                Finding::Several(devices) => {
                    self.notes.warn(format!("No column names the device, and the rows come in rounds of {devices}, so they were read as {devices} devices in turn; --device-count says otherwise."));
                    devices
                }
                Finding::Suspected(period) => {
                    self.notes.warn(format!("No column names the device, and the readings repeat every {period} rows; they were read as one device. If {period} devices take turns, pass --device-count {period}."));
                    1
                }
            },
        };
        let turns = Turns::of(&channel.series, devices, has_clock);
        if turns.was_realigned() {
            self.notes
                .warn("Some rounds lack rows; the turns were counted afresh after each.".into());
        }
        Ok(turns)
    }

    fn unit(&mut self, candidate: &Candidate, typical: f64) -> Result<Option<Unit>> {
        let channel = candidate.main();
        if channel.metric.quantity == Quantity::Energy {
            self.notes.warn(format!("There is no power column, so power is the rise of the counter {} over each interval.", quoted(&channel.metric.name)));
            return Ok(None);
        }
        let names: Vec<_> =
            self.collector.names.iter().take(16).map(|name| name.to_uppercase()).collect();
        let has = |name: &str| names.iter().any(|other| other == name);
        let is_jetson = has("SOC") && has("GPU") && has("CPU");
        let is_zeus =
            has("TIME") && has("POWER") && typical > 20_000.0 && self.collector.has_nanoseconds;
        let unit = values::remaining_unit(
            channel,
            candidate.covers,
            typical,
            is_jetson || is_zeus,
            self.options,
            &mut self.notes,
        )?;
        let logged = unit.or(channel.metric.unit).unwrap_or(Unit::WATTS);
        self.note_use(channel, "power", Some(logged.name));
        Ok(unit)
    }

    fn describe(
        &mut self,
        candidate: &Candidate<'a>,
        turns: &Turns,
        powers: Vec<Series>,
        typical_w: f64,
    ) -> Vec<(DeviceTrace, Uuid)> {
        let (channel, covers) = (candidate.main(), candidate.covers);
        let mut sides = Side::ALL.map(|side| {
            let channels = self.sides.channels(channel, covers, side);
            let role = format!("{side:?}").to_lowercase();
            channels.iter().for_each(|channel| {
                self.note_use(channel, &role, channel.metric.unit.map(|unit| unit.name))
            });
            sides::place(&channels, turns, &mut self.timeline).into_iter()
        });
        let limits = self.sides.beside(channel, covers, |quantity| quantity == Quantity::Limit);
        let limit = limits
            .iter()
            .find(|limit| Words::of(&limit.metric.name).has("enforced eplmt"))
            .or(limits.first());
        limit.iter().for_each(|limit| self.note_use(limit, "limit", None));
        let mut limits = limit
            .map_or(Vec::new(), |limit| match turns.devices {
                1 => vec![limit.max],
                _ => turns
                    .split(&limit.series)
                    .iter()
                    .map(|part| part.points().fold(0.0, |max, point| point.value.max(max)))
                    .collect(),
            })
            .into_iter();
        let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let devices = powers.into_iter().enumerate().map(|(turn, power)| {
            let info = DeviceInfo {
                model: known(&channel.description.model),
                node: known(&channel.identity.node),
                scope: match covers {
                    Covers::Gpu => Some(Scope::Board),
                    Covers::Node => Some(Scope::Node),
                    Covers::Cpu => Some(Scope::Package),
                    _ => None,
                },
                limit_w: limits.next().and_then(|logged| values::limit_in_watts(logged, typical_w)),
                reading: if channel.metric.quantity == Quantity::Energy {
                    ReadingKind::SpanMean
                } else {
                    channel.metric.reading
                },
                counts_toward_total: candidate.counts,
                ..DeviceInfo::named(self.id(channel, turn))
            };
            let side = sides.each_mut().map(|series| series.next().unwrap_or_default());
            (DeviceTrace { info, power, side }, channel.description.uuid.clone())
        });
        devices.collect()
    }

    fn id(&self, channel: &Channel, turn: usize) -> String {
        let Channel { identity, metric, .. } = channel;
        let is_path_to_a_gpu = metric.covers == Covers::Gpu
            && metric.name.contains('.')
            && metric.numbers.parse::<u16>().is_ok();
        let by_name = match () {
            _ if is_path_to_a_gpu && self.options.power_columns.len() < 2 => &metric.numbers,
            _ if self.is_wide && metric.identity.device.is_empty() => &metric.name,
            _ => "",
        };
        match (identity.device.as_str(), by_name) {
            ("", "") => turn.to_string(),
            (only, "") | ("", only) if turn == 0 => only.to_owned(),
            ("", name) => format!("{name}/{turn}"),
            (device, name) => format!("{device}/{name}"),
        }
    }

    fn note_use(&mut self, channel: &Channel, role: &str, unit: Option<&str>) {
        if self.columns.len() < 256
            && !self.columns.iter().any(|column| column.name == channel.metric.name)
        {
            self.columns.push(UsedColumn {
                name: channel.metric.name.clone(),
                role: role.into(),
                unit: unit.map(Into::into),
            });
        }
    }
}
