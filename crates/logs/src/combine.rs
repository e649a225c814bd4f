//! Joins files into one trace. Files that cover the same time with the same device ids are
//! different nodes; files that follow one another are the same devices, continued.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use wattgate_control::Scope;

use crate::cell::stamp::Epoch;
use crate::error::{Result, listed, refuse};
use crate::resolve::{FileTrace, Uuid};
use crate::series::{self, Series, Store};
use crate::{Clock, DeviceTrace, PhaseMark, ReadOptions, Side, Trace, limits};

/// Files that continue one another, or that hold different devices.
struct Lane {
    name: String,
    paths: Vec<String>,
    /// For each node and id, its pieces.
    devices: Vec<(Vec<DeviceTrace>, Uuid)>,
    places: HashMap<(Option<String>, String), usize>,
}

pub fn combine(
    mut files: Vec<FileTrace>,
    mut warnings: Vec<String>,
    store: Arc<Store>,
    options: &ReadOptions,
) -> Result<Trace> {
    if let (Some(interval_s), true) = (
        options.interval_s,
        files.iter().all(|file| is_one_instant(file) && file.epoch == Some(Epoch::Start)),
    ) {
        for (index, file) in files.iter_mut().enumerate() {
            let us = (index as f64 * interval_s * 1e6) as i64;
            file.devices.iter_mut().for_each(|(device, _)| {
                all_series(device).for_each(|series| *series = series.moved_to(us))
            });
        }
    }
    let epoch = common_epoch(&files, &mut warnings)?;
    gather_warnings(&files, &mut warnings);
    let sources = files.iter().map(|file| file.source.clone()).collect();
    let phases = files.iter().flat_map(|file| file.phases.clone()).collect::<Vec<_>>();
    let tokens: Vec<_> = files.iter().filter_map(|file| file.tokens.clone()).collect();
    if tokens.len() > 1 {
        warnings.push(
            "Several files count tokens, and the counts may overlap, so none was used.".into(),
        );
    }
    let mut tokens = <[_; 1]>::try_from(tokens).map_or_else(|_| Series::new(&store), |[only]| only);

    let mut devices = devices(lanes(files, &mut warnings), &mut warnings);
    select(&mut devices, options)?;
    settle_scopes(&mut devices, &mut warnings);

    let origin_us = devices
        .iter()
        .filter_map(|device| device.power.points().next())
        .map(|first| first.us - first.span_us as i64)
        .min()
        .unwrap_or(0);
    let is_snapshot = devices.iter().all(|device| {
        device.power.len() == 1 && device.power.first().is_some_and(|only| only.span_s == 0.0)
    });
    for series in devices.iter_mut().flat_map(all_series).chain([&mut tokens]) {
        series.set_origin_us(if is_snapshot { series.first_us() } else { origin_us });
    }
    let clock = match (epoch, Timestamp::from_microsecond(origin_us)) {
        _ if is_snapshot => Clock::Snapshot,
        (Some(epoch @ (Epoch::Utc | Epoch::Local)), Ok(origin)) => Clock::Wall {
            origin,
            zone: options.timezone.clone().unwrap_or(TimeZone::UTC),
            zone_assumed: epoch == Epoch::Local,
        },
        _ => Clock::Relative,
    };
    let mut phases: Vec<_> = phases
        .into_iter()
        .map(|(us, name)| PhaseMark { t_s: ((us - origin_us) as f64 / 1e6).max(0.0), name })
        .collect();
    phases.sort_by(|a, b| a.t_s.total_cmp(&b.t_s));
    Ok(Trace { devices, clock, phases, tokens, sources, warnings, store })
}

fn is_one_instant(file: &FileTrace) -> bool {
    file.devices.iter().all(|(device, _)| device.power.len() == 1)
}

/// The path that a compressed file would have once unpacked.
fn unpacked(path: &str) -> &Path {
    Path::new(path.trim_end_matches(".gz").trim_end_matches(".zst"))
}

fn all_series(device: &mut DeviceTrace) -> impl Iterator<Item = &mut Series> {
    device.side.iter_mut().chain([&mut device.power])
}

fn common_epoch(files: &[FileTrace], warnings: &mut Vec<String>) -> Result<Option<Epoch>> {
    let kind = |file: &FileTrace| {
        file.epoch.map(|epoch| if epoch == Epoch::Utc { Epoch::Local } else { epoch })
    };
    let Some(first) = files.first() else { return Ok(None) };
    if let Some(other) =
        files.iter().find(|file| kind(file) != kind(first) && !files.iter().all(is_one_instant))
    {
        refuse!(
            "{} and {} keep time in different ways (by date, by time of day, from their start or \
             not at all), so they cannot be lined up; read them one at a time",
            first.source.path,
            other.source.path
        );
    }
    let has = |epoch| files.iter().any(|file| file.epoch == Some(epoch));
    if has(Epoch::Utc) && has(Epoch::Local) {
        warnings.push("Some files name their time zone and some do not; those were read as UTC, and --timezone says otherwise.".into());
    } else if files.len() > 1 && has(Epoch::Start) {
        warnings
            .push("The files have no dates, so their clocks were taken to start together.".into());
    }
    Ok(if has(Epoch::Local) { Some(Epoch::Local) } else { first.epoch })
}

/// A warning that several files share is given once.
fn gather_warnings(files: &[FileTrace], warnings: &mut Vec<String>) {
    const SHOWN: usize = 40;
    let mut paths_by_warning: HashMap<&str, Vec<&str>> = HashMap::new();
    let mut order = Vec::new();
    for file in files {
        for warning in &file.warnings {
            let paths = paths_by_warning.entry(warning).or_default();
            order.extend(paths.is_empty().then_some(warning.as_str()));
            paths.push(&file.source.path);
        }
    }
    warnings.extend(order.iter().take(SHOWN).map(|&warning| match paths_by_warning[warning][..] {
        _ if files.len() == 1 => warning.to_owned(),
        [path] => format!("{path}: {warning}"),
        ref paths => format!("{} and {} more: {warning}", paths[0], paths.len() - 1),
    }));
    if order.len() > SHOWN {
        warnings.push(format!(
            "{} more warnings about single files are not shown.",
            order.len() - SHOWN
        ));
    }
}

fn lanes(files: Vec<FileTrace>, warnings: &mut Vec<String>) -> Vec<Lane> {
    let names = short_names(files.iter().map(|file| file.source.path.as_str()).collect());
    let mut lanes: Vec<Lane> = Vec::new();
    let mut seen = HashSet::new();
    for (file, name) in files.into_iter().zip(names) {
        let path = &file.source.path;
        // Two nodes never log the very same varying values at the very same times.
        let fingerprint: Vec<_> = file
            .devices
            .iter()
            .map(|(device, uuid)| {
                (
                    device.info.id.clone(),
                    device.info.node.clone(),
                    uuid.clone(),
                    device.power.fingerprint(),
                )
            })
            .collect();
        let is_same_file =
            !seen.insert((Some(std::fs::canonicalize(path).unwrap_or(path.into())), Vec::new()));
        if is_same_file || !seen.insert((Some(unpacked(path).to_owned()), fingerprint)) {
            warnings.push(format!("{path} repeats another file and was left out."));
            continue;
        }
        let likeness = |lane: &Lane| {
            lane.paths
                .iter()
                .rev()
                .take(1)
                .map(|other| other.bytes().zip(path.bytes()).take_while(|(a, b)| a == b).count())
                .sum::<usize>()
        };
        let fitting = (0..lanes.len()).rev().filter(|&lane| lanes[lane].has_room_for(&file));
        let lane = fitting.max_by_key(|&lane| likeness(&lanes[lane])).unwrap_or_else(|| {
            lanes.push(Lane {
                name,
                paths: Vec::new(),
                devices: Vec::new(),
                places: HashMap::new(),
            });
            lanes.len() - 1
        });
        lanes[lane].add(file);
    }
    lanes
}

impl Lane {
    fn has_room_for(&self, file: &FileTrace) -> bool {
        file.devices.iter().all(|(device, uuid)| {
            let Some(&place) = self.places.get(&(device.info.node.clone(), device.info.id.clone()))
            else {
                return true;
            };
            let (pieces, known_uuid) = &self.devices[place];
            let is_named_alike =
                device.info.node.is_some() || !uuid.is_empty() && uuid == known_uuid;
            let is_another = !uuid.is_empty() && !known_uuid.is_empty() && uuid != known_uuid
                || device.info.scope != pieces[0].info.scope;
            !is_another
                && (is_named_alike
                    || !pieces.iter().any(|piece| overlap(&piece.power, &device.power)))
        })
    }

    fn add(&mut self, file: FileTrace) {
        self.paths.push(file.source.path);
        for (device, uuid) in file.devices {
            let place = *self
                .places
                .entry((device.info.node.clone(), device.info.id.clone()))
                .or_insert(self.devices.len());
            if place == self.devices.len() {
                self.devices.push((Vec::new(), uuid));
            }
            self.devices[place].0.push(device);
        }
    }
}

/// A reading or two on both sides of a log's rotation is no overlap.
fn overlap(a: &Series, b: &Series) -> bool {
    let shared_us = a.last_us().min(b.last_us()) - a.first_us().max(b.first_us());
    let span_us = |series: &Series| series.last_us() - series.first_us();
    let interval_us =
        |series: &Series| span_us(series) / series.len().saturating_sub(1).max(1) as i64;
    shared_us >= 0
        && (shared_us > 2 * interval_us(a).min(interval_us(b))
            || 2 * shared_us >= span_us(a).min(span_us(b)))
}

/// The part of each path that tells it from the others: its stem, or else its folder.
fn short_names(paths: Vec<&str>) -> Vec<String> {
    let text =
        |part: Option<&std::ffi::OsStr>| part.unwrap_or_default().to_string_lossy().into_owned();
    let stem = |path: &str| text(unpacked(path).file_stem());
    let folder = |path: &str| text(Path::new(path).parent().and_then(Path::file_name));
    let both = |path: &str| format!("{}/{}", folder(path), stem(path));
    let ways: [&dyn Fn(&str) -> String; 3] = [&stem, &folder, &both];
    let mut choices = ways.iter().map(|way| paths.iter().map(|path| way(path)).collect::<Vec<_>>());
    choices
        .find(|names| names.iter().collect::<HashSet<_>>().len() == paths.len())
        .unwrap_or_else(|| paths.iter().map(|&path| path.to_owned()).collect())
}

fn devices(lanes: Vec<Lane>, warnings: &mut Vec<String>) -> Vec<DeviceTrace> {
    let has_several = lanes.len() > 1;
    if has_several {
        warnings.push(format!(
            "Files that cover the same time were read as different nodes: {}.",
            listed(lanes.iter().map(|lane| &lane.name))
        ));
    }
    if let Some(lane) = lanes.iter().find(|lane| {
        lane.devices.iter().any(|(pieces, uuid)| {
            pieces.len() > 1 && uuid.is_empty() && pieces[0].info.node.is_none()
        })
    }) {
        warnings.push(format!(
            "Files that follow one another were read as the same devices: {}.",
            listed(&lane.paths)
        ));
    }
    let mut devices = Vec::new();
    for lane in lanes {
        for (pieces, _) in lane.devices {
            let joined = |series: &dyn Fn(&DeviceTrace) -> &Series| {
                series::overlay(
                    &pieces.iter().map(|piece| series(piece).clone()).collect::<Vec<_>>(),
                )
            };
            let mut info = pieces[0].info.clone();
            info.limit_w = pieces.iter().filter_map(|piece| piece.info.limit_w).reduce(f64::max);
            info.node = info.node.or(has_several.then(|| lane.name.clone()));
            devices.push(DeviceTrace {
                info,
                power: joined(&|piece| &piece.power),
                side: Side::ALL.map(|side| joined(&|piece| &piece.side[side as usize])),
            });
        }
    }
    let has_several_nodes = devices.iter().any(|device| device.info.node != devices[0].info.node);
    devices.sort_by_cached_key(|device| {
        (
            device.info.node.as_deref().map(natural),
            device.info.id.parse::<u32>().unwrap_or(u32::MAX),
        )
    });
    let mut taken = HashMap::new();
    for DeviceTrace { info, .. } in &mut devices {
        if let (true, Some(node)) = (has_several_nodes, &info.node) {
            info.id = format!("{node}/{}", info.id);
        }
        let uses = taken.entry(info.id.clone()).and_modify(|uses| *uses += 1).or_insert(1);
        if *uses > 1 {
            info.id = format!("{} #{uses}", info.id);
        }
    }
    devices
}

/// Orders `node2` before `node10`.
fn natural(name: &str) -> (String, usize, String) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.to_owned(), name.len(), name.to_owned())
}

fn select(devices: &mut Vec<DeviceTrace>, options: &ReadOptions) -> Result<()> {
    if devices.len() > limits::DEVICES {
        refuse!("holds more than {} devices", limits::DEVICES);
    }
    if options.devices.is_empty() {
        return Ok(());
    }
    let is_named = |device: &DeviceTrace, wanted: &String| {
        device.info.id == *wanted || device.info.node.as_ref() == Some(wanted)
    };
    if let Some(unknown) =
        options.devices.iter().find(|wanted| !devices.iter().any(|device| is_named(device, wanted)))
    {
        refuse!(
            "--devices names `{unknown}`, but the devices are {}",
            listed(devices.iter().map(|device| &device.info.id))
        );
    }
    devices.retain(|device| options.devices.iter().any(|wanted| is_named(device, wanted)));
    if !devices.iter().any(|device| device.info.counts_toward_total) {
        devices.iter_mut().for_each(|device| device.info.counts_toward_total = true);
    }
    Ok(())
}

/// A node's meter already holds its GPUs, whichever file they are in.
fn settle_scopes(devices: &mut [DeviceTrace], warnings: &mut Vec<String>) {
    let has = |scope| {
        devices.iter().any(|device| device.info.counts_toward_total && device.info.scope == scope)
    };
    let (nodes, boards, unknown) = (has(Some(Scope::Node)), has(Some(Scope::Board)), has(None));
    if nodes && (boards || has(Some(Scope::Package))) {
        let inside = devices
            .iter_mut()
            .filter(|device| matches!(device.info.scope, Some(Scope::Board | Scope::Package)));
        inside.for_each(|device| device.info.counts_toward_total = false);
        warnings.push("The GPUs and CPUs lie inside the readings of whole nodes, so only the nodes are in the total; --devices chooses otherwise.".into());
    } else if unknown && (nodes || boards) {
        warnings.push("Some readings do not say what they cover, and were added to the rest; if one is a meter around the others, choose with --devices.".into());
    }
}
