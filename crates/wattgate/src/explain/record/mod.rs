//! Makes a trace of run records.

mod changes;
mod story;

use std::collections::HashMap;
use std::path::Path;

use anyhow::ensure;
use jiff::tz::TimeZone;
use wattgate_analysis::Options;
use wattgate_control::meter::Basis;
use wattgate_logs::{Clock, DeviceInfo, DeviceKey, ReadingKind, Side, Trace, TraceBuilder};
use wattgate_record::{Record, RecordError, Rows, Sample};

use self::changes::{Changes, Lane};
use crate::console::with_progress;

/// A sensor that averages over this long or more cannot show a shorter window.
const SLOW_SENSOR_S: f64 = 0.5;
const ROWS_BETWEEN_PROGRESS: u64 = 4096;

/// The runs that `path` stands for, oldest first; none if it is not a run's folder or manifest.
pub fn runs_at(path: &Path) -> Result<Vec<Record>, RecordError> {
    let dirs = match Record::dir_of_manifest(path) {
        Some(dir) => vec![dir.to_owned()],
        None if path.is_dir() => Record::runs(path)?,
        None => Vec::new(),
    };
    let last = dirs.len().saturating_sub(1);
    let opened = dirs.iter().enumerate().filter_map(|(index, dir)| match Record::open(dir) {
        Err(RecordError::NotARecord(_)) => None,
        // An earlier run that never got its manifest written must not hide the later ones.
        Err(RecordError::Manifest { .. }) if index < last => None,
        opened => Some(opened),
    });
    opened.collect()
}

/// Puts records on one clock: runs of several machines side by side, or restarts end to end. The
/// budgets are the records' own if they are restarts under the same ones. `only` keeps devices by
/// id or place.
pub(super) fn load(mut records: Vec<Record>, only: &[String]) -> anyhow::Result<(Trace, Options)> {
    records.sort_by_key(|record| record.manifest().started_at);
    let origin = records.first().map(|first| first.manifest().started_at).unwrap_or_default();
    for name in only {
        let devices =
            records.iter().flat_map(|record| record.manifest().devices.iter().enumerate());
        let mut names = devices.flat_map(|(place, device)| [place.to_string(), device.id.clone()]);
        ensure!(names.any(|known| known == *name), "the record has no device `{name}`");
    }
    let mut trace = TraceBuilder::default();
    trace.set_clock(Clock::Wall { origin, zone: TimeZone::UTC, zone_assumed: false });
    let mut lanes = HashMap::new();
    let (mut options, mut terms) = (Options::default(), Vec::new());
    for record in &records {
        let manifest = record.manifest();
        let offset_s = manifest.started_at.duration_since(origin).as_secs_f64();
        let alone = records.len() == 1;
        let mut loader =
            Loader { record, trace: &mut trace, offset_s, alone, tokens: None, meter: None };
        let mut changes = Changes::new(budgets_of(record));
        let run = with_progress("reading", |progress| {
            loader.samples(&mut lanes, only, progress)?;
            loader.story(&mut changes)
        })?;
        let tokens = loader.tokens;
        for other in record.other_meters() {
            let other = match other {
                Ok(other) => other,
                Err(error) => {
                    trace.warn(format!("Another meter of the run is left out: {error}."));
                    continue;
                }
            };
            let name = other.dir().file_name().unwrap_or_default().to_string_lossy();
            let meter = Some(name.trim_start_matches("scope-"));
            let trace = &mut trace;
            let mut loader = Loader { record: &other, trace, offset_s, alone, tokens: None, meter };
            loader.samples(&mut lanes, &[], &|_| {})?;
        }
        options.events.append(&mut changes.events);
        let max_violations = manifest.max_violations;
        terms.push(Terms { changes, max_violations, devices_so_far: lanes.len() });
        if alone {
            options.run = Some(run);
        } else {
            options.tokens = options.tokens.into_iter().chain(tokens).reduce(u64::saturating_add);
        }
    }
    if terms.windows(2).all(|two| two[1].carry_on(&two[0]))
        && let Some(Terms { changes, max_violations, .. }) = terms.pop()
    {
        changes.budgets_into(&mut options);
        options.max_violations = max_violations;
    }
    Ok((trace.finish(), options))
}

/// What one run was held to.
struct Terms {
    changes: Changes,
    max_violations: Option<f64>,
    devices_so_far: usize,
}

impl Terms {
    /// A run beside another brings devices of its own, and a budget for those alone.
    fn carry_on(&self, earlier: &Self) -> bool {
        self.devices_so_far == earlier.devices_so_far
            && self.max_violations == earlier.max_violations
            && self.changes.stood_as(&earlier.changes)
    }
}

/// Each other meter's manifest gives the places of its budgets, and the total's fill the rest.
fn budgets_of(record: &Record) -> Vec<Lane> {
    let (mut scoped, mut taken) = (Vec::new(), Vec::new());
    for other in record.other_meters().flatten() {
        let manifest = other.manifest();
        let Some(scope) = manifest.scope() else { continue };
        for (index, budget) in manifest.budgets.iter().enumerate() {
            let place = manifest.settings().get("budget_places").and_then(|it| it[index].as_u64());
            let place = place.map_or(usize::MAX - taken.len(), |place| place as usize);
            taken.push(place);
            scoped.push(Lane::new(place, Some(scope), *budget));
        }
    }
    let own = record.manifest().budgets.iter().zip((0..).filter(|place| !taken.contains(place)));
    own.map(|(budget, place)| Lane::new(place, None, *budget)).chain(scoped).collect()
}

/// A device of the trace, and how far its samples reach.
type Lanes = HashMap<String, (DeviceKey, f64)>;

struct Loader<'a> {
    record: &'a Record,
    trace: &'a mut TraceBuilder,
    offset_s: f64,
    alone: bool,
    tokens: Option<u64>,
    /// The name of a meter that is not in the total.
    meter: Option<&'a str>,
}

/// What has been seen of one of a record's devices.
struct Seen {
    id: String,
    key: DeviceKey,
    spans: u64,
    slow_spans: u64,
    counted_spans: u64,
    first_reading: Option<(f64, f64)>,
    refresh_s: Option<f64>,
    until_s: f64,
}

impl Loader<'_> {
    fn samples(
        &mut self,
        lanes: &mut Lanes,
        only: &[String],
        progress: &dyn Fn(f64),
    ) -> Result<(), RecordError> {
        let mut devices = self.devices(lanes, only);
        let (mut rows, bytes, mut count) = (self.record.samples(), self.record.bytes(), 0_u64);
        while let Some(sample) = rows.next().transpose()? {
            if let Some(Some(seen)) = devices.get_mut(sample.device) {
                self.take(seen, &sample);
            }
            count += 1;
            if count.is_multiple_of(ROWS_BETWEEN_PROGRESS) {
                progress(rows.bytes_read() as f64 / bytes as f64);
            }
        }
        self.note_damage(&rows, "samples");
        let any_spans = devices.iter().flatten().any(|seen| seen.spans > 0);
        for seen in devices.into_iter().flatten() {
            match seen.first_reading {
                _ if seen.spans > 0 => {}
                Some((t_s, watts)) => self.trace.push_power(seen.key, t_s, watts),
                None if any_spans => self.warn(&format!(
                    "Device {} gave no reading at all, so the total leaves it out.",
                    seen.id
                )),
                None => {}
            }
            if 2 * seen.slow_spans > seen.spans {
                self.trace.device_mut(seen.key).reading = ReadingKind::Average;
            }
            // A counter misses nothing between its steps, however seldom the reading changes.
            let refresh_s = seen.refresh_s.filter(|_| 2 * seen.counted_spans < seen.spans);
            self.trace.device_mut(seen.key).refresh_s = refresh_s;
            lanes.insert(seen.id, (seen.key, seen.until_s));
        }
        if !any_spans {
            self.warn("The run ended before the sensor had given two readings, so it has no energy figure.");
        }
        Ok(())
    }

    /// A device goes on from an earlier run's if it has the same id and that run was over.
    fn devices(&mut self, lanes: &Lanes, only: &[String]) -> Vec<Option<Seen>> {
        let devices = self.record.manifest().devices.iter().enumerate();
        let seen = devices.map(|(place, device)| {
            if !only.is_empty() && !only.contains(&device.id) && !only.contains(&place.to_string()) {
                return None;
            }
            let mut id = self.meter.map_or(device.id.clone(), |name| format!("{name}/{}", device.id));
            let key = match lanes.get(&id) {
                Some((key, until_s)) if *until_s <= self.offset_s => *key,
                earlier => {
                    if earlier.is_some() {
                        self.warn(&format!("Device {id} is also in another run at the same time; both are added up, as different machines."));
                        id = format!("{}/{id}", self.record.dir().display());
                    }
                    self.trace.add_device(DeviceInfo {
                        model: Some(device.name.clone()),
                        scope: Some(device.scope),
                        limit_w: device.limit_w,
                        reading: ReadingKind::SpanMean,
                        provenance: device.provenance,
                        counts_toward_total: self.meter.is_none(),
                        meter: self.meter.map(str::to_owned),
                        ..DeviceInfo::named(&id)
                    })
                }
            };
            let until_s = self.offset_s;
            Some(Seen { id, key, spans: 0, slow_spans: 0, counted_spans: 0, first_reading: None, refresh_s: None, until_s })
        });
        seen.collect()
    }

    fn take(&mut self, seen: &mut Seen, sample: &Sample) {
        let t_s = sample.t_s + self.offset_s;
        if let Some(span) = sample.span() {
            seen.until_s = span.end_s + self.offset_s;
            let start_s = span.start_s + self.offset_s;
            self.trace.push_mean_power(seen.key, start_s, seen.until_s, span.mean_w);
            seen.spans += 1;
            seen.counted_spans += u64::from(span.basis == Basis::Counter);
            seen.slow_spans += u64::from(span.averaged_over_s >= SLOW_SENSOR_S);
        }
        seen.refresh_s = sample.refresh_s.or(seen.refresh_s);
        seen.first_reading = seen.first_reading.or(sample.reading_w.map(|watts| (t_s, watts)));
        for (side, value) in [
            (Side::Energy, sample.counter_j),
            (Side::Utilization, sample.utilization),
            (Side::Temperature, sample.temperature_c),
            (Side::Throttle, sample.throttle_reasons.map(|mask| f64::from(mask as u32))),
        ] {
            if let Some(value) = value {
                self.trace.push_side(seen.key, side, t_s, value);
            }
        }
    }

    fn note_damage<T: serde::de::DeserializeOwned>(&mut self, rows: &Rows<'_, T>, stream: &str) {
        if rows.torn_lines() > 0 {
            self.warn(&format!("The torn last line of the {stream} was skipped."));
        }
        if rows.damaged_lines() > 0 {
            self.warn(&format!(
                "Damaged lines of the {stream} were skipped: {}.",
                rows.damaged_lines()
            ));
        }
    }

    fn warn(&mut self, warning: &str) {
        let dir = self.record.dir().display();
        let is_plain = self.alone && self.meter.is_none();
        self.trace.warn(if is_plain { warning.to_owned() } else { format!("{dir}: {warning}") });
    }
}
