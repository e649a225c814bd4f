//! Plays a log or a run record back in real time. Nothing that wattgate does can change it.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use wattgate_control::units::GAP_INTERVALS;
use wattgate_control::{Device, Provenance, Scope};
use wattgate_host::sensor::{Cadence, Sample, Sensor, SensorError, SensorSet};
use wattgate_logs::ReadOptions;
use wattgate_record::{Record, RecordError};

use crate::Request;
use crate::feed::MOST_DEVICES;

const MOST_SAMPLES: usize = 20_000_000;
/// The last value stands this long, so that a recording's last read closes the log.
const LAST_STANDS_S: f64 = 0.15;

/// Power that runs in a straight line from one point to the next.
struct Track {
    device: Device,
    /// Seconds, watts, and the joules until then.
    points: Vec<[f64; 3]>,
    interval_s: f64,
}

impl Track {
    fn push(&mut self, at_s: f64, watts: f64) {
        let until_j =
            |[from_s, from_w, from_j]: &[f64; 3]| from_j + 0.5 * (from_w + watts) * (at_s - from_s);
        let last = self.points.last();
        if last.is_none_or(|[last_s, ..]| at_s >= *last_s) {
            self.points.push([at_s, watts, last.map_or(0.0, until_j)]);
        }
    }

    fn end_s(&self) -> f64 {
        self.points.last().map_or(0.0, |[at_s, ..]| *at_s)
    }

    /// `None` in a gap. Before the first point and after the last, that one stands.
    fn energy_j(&self, at_s: f64) -> Option<f64> {
        let next = self.points.partition_point(|[point_s, ..]| *point_s <= at_s);
        let [from_s, from_w, from_j] = *self.points.get(next.saturating_sub(1))?;
        let [to_s, to_w, _] = self.points.get(next).copied().unwrap_or([at_s, from_w, 0.0]);
        let share = if to_s > from_s { (at_s - from_s) / (to_s - from_s) } else { 0.0 };
        let hole_s = (to_s - from_s).abs().max(from_s - at_s);
        (self.points.len() == 1 || hole_s <= (GAP_INTERVALS * self.interval_s).max(LAST_STANDS_S))
            .then_some(from_j + (from_w + 0.5 * share * (to_w - from_w)) * (at_s - from_s))
    }
}

struct Player {
    track: Track,
    /// The first read of any device.
    began: Arc<OnceLock<Instant>>,
    speed: f64,
    /// The log's length; zero for a single reading, which stands for ever.
    length_s: f64,
    loops: bool,
}

pub(crate) fn open(request: &Request, suffix: &str) -> Result<SensorSet, SensorError> {
    let path = Path::new(request.needed("LOG")?);
    let speed = request.parsed("speed", |text| {
        text.parse()
            .ok()
            .filter(|speed| (1e-3..=1e6).contains(speed))
            .ok_or("give a factor, such as 10")
    })?;
    let (speed, loops, scope): (f64, _, _) =
        (speed.unwrap_or(1.0), request.has("loop"), request.scope()?);
    let mut set = SensorSet::new(&format!("replay:{}", path.display()), Vec::new());
    let tracks = match Record::open(path) {
        Ok(record) => {
            if let Ok(runs @ 2..) = Record::runs(path).map(|runs| runs.len()) {
                set.notes.push(format!(
                    "this folder holds {runs} runs, and the first is played; for another, name its own folder"
                ));
            }
            of_record(&record)
        }
        Err(error @ (RecordError::TooNew { .. } | RecordError::Manifest { .. })) => {
            Err(error.to_string())
        }
        Err(_) => of_log(path, scope, request.seconds("interval")?, &mut set.notes),
    };
    let tracks = tracks.map_err(|why| SensorError::Unusable(format!("cannot replay it: {why}")))?;
    if tracks.is_empty()
        || tracks.len() > MOST_DEVICES
        || tracks.iter().any(|t| t.points.is_empty())
    {
        let why = format!("a replay needs 1 to {MOST_DEVICES} devices, each with a reading");
        return Err(SensorError::Unusable(why));
    }
    let length_s = tracks.iter().map(Track::end_s).fold(0.0, f64::max);
    set.lasts_s = (length_s > 0.0 && !loops).then_some(length_s / speed);
    set.notes
        .push("this is a replay: its power is not this machine's, and no lever moves it".into());
    let (began, scope) =
        (Arc::<OnceLock<Instant>>::default(), scope.unwrap_or(tracks[0].device.scope));
    for mut track in tracks {
        track.device.id += suffix;
        (track.device.scope, track.device.provenance) = (scope, Provenance::Simulated);
        set.sensors.push(Box::new(Player { track, began: began.clone(), speed, length_s, loops }));
    }
    Ok(set)
}

fn too_long() -> String {
    format!("it has over {MOST_SAMPLES} readings; replay a part of it")
}

fn of_record(record: &Record) -> Result<Vec<Track>, String> {
    let track =
        |device: &Device| Track { device: device.clone(), points: Vec::new(), interval_s: 0.0 };
    let mut tracks: Vec<Track> = record.manifest().devices.iter().map(track).collect();
    for (count, row) in record.samples().enumerate() {
        let row = row.map_err(|error| error.to_string())?;
        if count > MOST_SAMPLES {
            return Err(too_long());
        }
        if let Some((track, span)) = tracks.get_mut(row.device).zip(row.span()) {
            track.push(span.start_s, span.mean_w);
            track.push(span.end_s, span.mean_w);
        }
    }
    for track in &mut tracks {
        let spans = track.points.chunks_exact(2).map(|ends| ends[1][0] - ends[0][0]);
        let mut spans_s: Vec<f64> = spans.take(1000).collect();
        spans_s.sort_by(f64::total_cmp);
        track.interval_s = spans_s.get(spans_s.len() / 2).copied().unwrap_or(0.0);
    }
    Ok(tracks)
}

/// The devices of that scope where the log names it, and else those that make its total.
fn of_log(
    path: &Path,
    scope: Option<Scope>,
    interval_s: Option<f64>,
    notes: &mut Vec<String>,
) -> Result<Vec<Track>, String> {
    let trace = wattgate_logs::read(
        &[path],
        &ReadOptions { interval_s, ..ReadOptions::default() },
        &|_| {},
    );
    let in_own_words =
        |text: String| text.replace("--interval ", ",interval=").replace("--interval", "an option");
    let trace = trace.map_err(|error| in_own_words(error.to_string()))?;
    notes.extend(trace.warnings.iter().cloned());
    let in_scope = trace.devices.iter().filter(|d| scope.is_some() && d.info.scope == scope);
    let mut devices: Vec<_> = in_scope.collect();
    if devices.is_empty() {
        devices.extend(trace.counted());
    }
    if devices.iter().map(|device| device.power.len()).sum::<usize>() > MOST_SAMPLES {
        return Err(too_long());
    }
    let tracks = devices.into_iter().map(|logged| {
        let info = &logged.info;
        let device = Device {
            id: info.id.clone(),
            name: info.model.clone().unwrap_or_else(|| "a logged device".into()),
            scope: info.scope.unwrap_or(Scope::Board),
            provenance: info.provenance,
            limit_w: info.limit_w,
        };
        let interval_s = logged.power.median_interval_s().unwrap_or(0.0);
        let mut track = Track { device, points: Vec::new(), interval_s };
        for sample in logged.power.iter() {
            if sample.span_s > 0.0 {
                track.push((sample.t_s - sample.span_s).max(track.end_s()), sample.value);
            }
            track.push(sample.t_s, sample.value);
        }
        track
    });
    let tracks = tracks.collect();
    trace.check().map_err(|error| error.to_string())?;
    Ok(tracks)
}

impl Sensor for Player {
    fn device(&self) -> Device {
        self.track.device.clone()
    }

    /// It counts energy, so that a log finer than the interval is averaged and not glimpsed.
    fn read(&mut self) -> Result<Sample, SensorError> {
        let mut at_s = self.began.get_or_init(Instant::now).elapsed().as_secs_f64() * self.speed;
        let mut earlier_j = 0.0;
        if self.length_s > 0.0 && self.loops {
            let last_j = self.track.points.last().map_or(0.0, |[.., joules]| *joules);
            let first_j = self.track.energy_j(0.0).unwrap_or(0.0);
            let turn_j = self.track.energy_j(self.length_s).unwrap_or(last_j) - first_j;
            earlier_j = (at_s / self.length_s).floor() * turn_j;
            at_s %= self.length_s;
        } else if self.length_s > 0.0 && at_s > self.length_s + LAST_STANDS_S * self.speed {
            return Err(SensorError::Failed("the log has ended; `,loop` repeats it".into()));
        }
        let counter_j = self.track.energy_j(at_s).map(|joules| (earlier_j + joules) / self.speed);
        Ok(Sample { counter_j, ..Sample::default() })
    }

    fn cadence(&self) -> Cadence {
        let refresh_s = Some(self.track.interval_s / self.speed).filter(|seconds| *seconds > 0.0);
        Cadence { period_s: 0.0, refresh_s }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn energy_is_the_trapezoid_integral_and_a_gap_gives_none() {
        let device = crate::feed::Found::new("a".into(), "a".into(), Scope::Board, None).device;
        let mut track = Track { device, points: Vec::new(), interval_s: 1.0 };
        for (at_s, watts) in [(0.0, 100.0), (1.0, 300.0), (2.0, 300.0), (20.0, 50.0)] {
            track.push(at_s, watts);
        }
        let found = [0.5, 1.0, 1.5, 10.0].map(|at_s| track.energy_j(at_s));
        assert_eq!(found, [Some(75.0), Some(200.0), Some(350.0), None]);
    }

    #[test]
    fn a_record_of_a_later_format_is_refused_with_its_version() {
        let dir = tempfile::tempdir().unwrap();
        let manifest = r#"{"format": "wattgate-run", "format_version": 99}"#;
        std::fs::write(dir.path().join("manifest.json"), manifest).unwrap();
        let request: Request = format!("replay:{}", dir.path().display()).parse().unwrap();
        let refusal = open(&request, "").err().unwrap().to_string();
        assert!(refusal.contains("record format 99"), "{refusal}");
    }
}
