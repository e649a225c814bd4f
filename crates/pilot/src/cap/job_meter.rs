//! The energy of one job, from samples that begin before it and end after it.
//!
//! Readings lag and counters move in steps, so cutting the samples at the job's two ends would
//! miss a tenth of a second or more. The whole stretch is added up instead, and the idle power
//! on either side is taken off.

use std::ops::Range;

use wattgate_control::Device;
use wattgate_record::Sample;
use wattgate_report::format::percent;
use wattgate_stats::quantile;

use super::{Metric, Run};

/// Without a sound counter, a job with less of its time covered by readings has no energy figure.
const LEAST_COVERAGE: f64 = 0.98;
/// A counter may differ from the readings by this share, and by this much time at full power.
const COUNTER_TOLERANCE: f64 = 0.1;
const COUNTER_SLACK_S: f64 = 0.1;
/// Under one cap, a weaker chip draws the same power as its peers at a lower clock.
const SLOWER_CLOCK: f64 = 0.1;
const FEWEST_PEERS: usize = 3;

pub struct JobMeter {
    job_s: Range<f64>,
    devices: Vec<(Device, Tally)>,
    peak_w: Option<f64>,
    last_s: f64,
}

#[derive(Debug, Default)]
struct Tally {
    before_w: Option<f64>,
    latest_w: Option<f64>,
    /// The spans that end after the job's start.
    read_s: Option<Range<f64>>,
    read_j: f64,
    /// The part of the job for which there were readings.
    covered_s: f64,
    /// When the counter was first seen at a value, and that value.
    step_before: Option<(f64, f64)>,
    last_step: Option<(f64, f64)>,
    counter_fell: bool,
    clocks_mhz: (f64, f64),
}

impl JobMeter {
    /// `job_s` is on the samples' clock.
    pub fn new(devices: &[Device], job_s: Range<f64>) -> Self {
        Self {
            job_s,
            devices: devices.iter().map(|device| (device.clone(), Tally::default())).collect(),
            peak_w: None,
            last_s: f64::NEG_INFINITY,
        }
    }

    pub fn push(&mut self, sample: &Sample) {
        let Some((_, tally)) = self.devices.get_mut(sample.device) else { return };
        tally.push(sample, &self.job_s);
        if sample.t_s > self.job_s.start && self.last_s < self.job_s.end {
            let total_w = self.sum(|tally| tally.latest_w);
            self.peak_w = self.peak_w.into_iter().chain(total_w).reduce(f64::max);
        }
        self.last_s = sample.t_s;
    }

    /// `None` unless every device has a figure.
    pub fn energy_j(&self) -> Option<f64> {
        self.sum(|tally| tally.energy_j(&self.job_s))
    }

    /// Sets the run's time, energy and peak, and names devices with a slow clock.
    pub fn add_to(&self, run: &mut Run) {
        run.set(Metric::TimeS, Some(self.job_s.end - self.job_s.start));
        run.set(Metric::EnergyJ, self.energy_j());
        run.set(Metric::PeakW, self.peak_w);
        let clocks = || {
            let timed = self.devices.iter().filter(|(_, tally)| tally.clocks_mhz.1 > 0.0);
            timed.map(|(device, tally)| (device, tally.clocks_mhz.0 / tally.clocks_mhz.1))
        };
        for (device, own_mhz) in clocks() {
            let peers = clocks().filter(|(peer, _)| peer.name == device.name);
            let peers_mhz: Vec<f64> = peers.map(|(_, mhz)| mhz).collect();
            let usual_mhz = quantile(peers_mhz.iter().copied(), 0.5).unwrap_or(own_mhz);
            let lower = 1.0 - own_mhz / usual_mhz;
            if peers_mhz.len() >= FEWEST_PEERS && lower > SLOWER_CLOCK {
                let how = format!("runs at a clock {} under its peers'", percent(lower));
                run.stragglers.insert(device.id.clone(), how);
            }
        }
    }

    fn sum(&self, of: impl Fn(&Tally) -> Option<f64>) -> Option<f64> {
        self.devices.iter().map(|(_, tally)| of(tally)).reduce(|a, b| Some(a? + b?))?
    }
}

impl Tally {
    fn push(&mut self, sample: &Sample, job_s: &Range<f64>) {
        let is_before = sample.t_s <= job_s.start;
        self.latest_w = sample.reading_w.or(sample.power_w).or(self.latest_w);
        if is_before || self.before_w.is_none() {
            self.before_w = self.latest_w;
        }
        if let Some(span) = sample.span().filter(|span| span.end_s > job_s.start) {
            self.read_s.get_or_insert(span.start_s..span.end_s).end = span.end_s;
            self.read_j += span.mean_w * (span.end_s - span.start_s);
            self.covered_s += (span.end_s.min(job_s.end) - span.start_s.max(job_s.start)).max(0.0);
        }
        let last_j = self.last_step.map(|(_, joules)| joules);
        if let Some(joules) = sample.counter_j.filter(|joules| Some(*joules) != last_j) {
            self.counter_fell |= !is_before && last_j.is_some_and(|last_j| joules < last_j);
            self.last_step = Some((sample.t_s, joules));
            if is_before {
                self.step_before = self.last_step;
            }
        }
        if let Some(mhz) = sample.sm_clock_mhz.filter(|_| job_s.contains(&sample.t_s)) {
            self.clocks_mhz = (self.clocks_mhz.0 + mhz, self.clocks_mhz.1 + 1.0);
        }
    }

    fn energy_j(&self, job_s: &Range<f64>) -> Option<f64> {
        let (before_w, after_w) = (self.before_w?, self.latest_w?);
        let of_job = |joules: f64, from_s: f64, to_s: f64| {
            joules
                - before_w * (job_s.start - from_s).max(0.0)
                - after_w * (to_s - job_s.end).max(0.0)
        };
        let length_s = job_s.end - job_s.start;
        let read_s = self.read_s.as_ref()?;
        let (read_j, coverage) =
            (of_job(self.read_j, read_s.start, read_s.end), self.covered_s / length_s);
        let counted_j = (self.step_before.zip(self.last_step))
            .filter(|(_, (to_s, _))| !self.counter_fell && *to_s >= job_s.end)
            .map(|((from_s, from_j), (to_s, to_j))| of_job(to_j - from_j, from_s, to_s));
        let tolerance = COUNTER_TOLERANCE + (COUNTER_SLACK_S / length_s).min(0.5);
        let agrees = |counted_j: &f64| (counted_j * coverage / read_j).ln().abs() <= tolerance;
        counted_j.filter(agrees).or((coverage >= LEAST_COVERAGE).then_some(read_j))
    }
}
