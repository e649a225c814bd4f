//! The power history of one device, from its counter where that is sound and else its readings.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::counter::{Agreement, StepClock};
use super::{Basis, PowerSpan, Reading, SensorTraits};

/// A stepping counter that stands still this long is frozen, or too slow to control by.
const FROZEN_AFTER_S: f64 = 0.6;
/// Slower polls cannot time a counter's steps: two would now and then look like a spike.
const SLOWEST_TIMING_POLL_S: f64 = 0.055;
/// A step this many times outside all recent readings is a fault, whatever came before it.
const WILD_STEP_FACTOR: f64 = 5.0;
const SPANS_KEPT: usize = 1024;
const RECENT_S: f64 = 2.0;

#[derive(Debug, Clone, Copy)]
struct Count {
    joules: f64,
    /// When the counter reached this value, once a step has been seen.
    since_s: Option<f64>,
    first_seen_s: f64,
    last_seen_s: f64,
}

#[derive(Debug)]
pub struct DeviceMeter {
    traits: SensorTraits,
    /// An unbroken stretch of the best known power; a gap empties it.
    best: VecDeque<PowerSpan>,
    /// The trapezoids between recent power readings.
    integrated: VecDeque<PowerSpan>,
    last_power: Option<(f64, f64)>,
    count: Option<Count>,
    usual_poll_s: Option<f64>,
    step_clock: StepClock,
    agreement: Agreement,
    counter_sound: Option<bool>,
    dropped: u64,
}

impl DeviceMeter {
    pub fn new(traits: SensorTraits) -> Self {
        Self {
            traits,
            best: VecDeque::new(),
            integrated: VecDeque::new(),
            last_power: None,
            count: None,
            usual_poll_s: None,
            step_clock: StepClock::default(),
            agreement: Agreement::default(),
            counter_sound: None,
            dropped: 0,
        }
    }

    /// Impossible values dropped so far.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Whether the energy counter agrees with the readings; `None` until that is known.
    pub fn counter_sound(&self) -> Option<bool> {
        self.counter_sound
    }

    /// The latest valid power reading, as the sensor gave it.
    pub fn last_reading_w(&self) -> Option<f64> {
        self.last_power.map(|(_, watts)| watts)
    }

    /// The latest unbroken stretch of time for which power is known. It reaches back about a
    /// thousand polls.
    pub fn known(&self) -> Option<RangeInclusive<f64>> {
        Some(self.best.front()?.start_s..=self.best.back()?.end_s)
    }

    /// Mean power over the part of `start_s..end_s` that is [`known`](Self::known).
    pub fn mean(&self, start_s: f64, end_s: f64) -> Option<PowerSpan> {
        mean_of(&self.best, start_s, end_s)
    }

    pub fn push(&mut self, reading: Reading) {
        if let Some(watts) = reading.power_w {
            self.take_power(reading.at_s, watts, reading.averaged_over_s);
        }
        let counted = reading.counter_j.and_then(|joules| self.take_count(reading.at_s, joules));
        let has_readings = self
            .last_power
            .is_some_and(|(at_s, _)| reading.at_s - at_s <= self.traits.longest_hole_s);
        if has_readings {
            self.judge_counter(reading.at_s, counted);
        }
        let timed = !self.traits.counter_steps
            || self.usual_poll_s.is_some_and(|poll_s| poll_s <= SLOWEST_TIMING_POLL_S);
        let use_counter = if has_readings {
            timed && self.counter_sound == Some(true)
        } else {
            self.counter_sound != Some(false)
        };
        match counted {
            Some(span) if use_counter => self.take_counted(span),
            None if use_counter && self.counter_is_current(reading.at_s) => {}
            _ => self.fill_from_readings(f64::INFINITY),
        }
    }

    fn take_power(&mut self, at_s: f64, watts: f64, averaged_over_s: f64) {
        if !self.traits.plausible_w.contains(&watts) {
            self.dropped += 1;
            return;
        }
        if let Some((start_s, earlier_w)) = self.last_power.replace((at_s, watts))
            && at_s > start_s
            && at_s - start_s <= self.traits.longest_hole_s
        {
            let mean_w = 0.5 * (earlier_w + watts);
            let basis = Basis::Readings;
            self.integrated.push_back(PowerSpan {
                start_s,
                end_s: at_s,
                mean_w,
                averaged_over_s,
                basis,
            });
        }
        while self.integrated.front().is_some_and(|span| span.end_s < at_s - RECENT_S) {
            self.integrated.pop_front();
        }
    }

    /// The span that this value of the counter closes, if it closes one.
    fn take_count(&mut self, at_s: f64, joules: f64) -> Option<PowerSpan> {
        if !joules.is_finite() {
            self.dropped += 1;
            return None;
        }
        let since_s = (!self.traits.counter_steps).then_some(at_s);
        let fresh = Count { joules, since_s, first_seen_s: at_s, last_seen_s: at_s };
        let last = self.count.replace(fresh)?;
        let poll_s = at_s - last.last_seen_s;
        if joules < last.joules || poll_s <= 0.0 || poll_s > self.traits.longest_hole_s {
            return None;
        }
        let usual_s = self.usual_poll_s.unwrap_or(poll_s);
        let usual_s =
            *self.usual_poll_s.insert(usual_s + 0.1 * (poll_s.min(2.0 * usual_s) - usual_s));
        let end_s = if !self.traits.counter_steps {
            at_s
        } else if joules == last.joules {
            self.count = Some(Count { last_seen_s: at_s, ..last });
            return None;
        } else {
            self.step_clock.time_step(last.last_seen_s, at_s, usual_s)
        };
        self.count = Some(Count { since_s: Some(end_s), ..fresh });
        let start_s = last.since_s.filter(|start_s| end_s > *start_s)?;
        let mean_w = (joules - last.joules) / (end_s - start_s);
        Some(PowerSpan { start_s, end_s, mean_w, averaged_over_s: 0.0, basis: Basis::Counter })
    }

    fn counter_is_current(&self, now_s: f64) -> bool {
        self.count.is_some_and(|count| now_s - count.first_seen_s <= FROZEN_AFTER_S)
    }

    fn judge_counter(&mut self, now_s: f64, counted: Option<PowerSpan>) {
        let frozen = self.count.is_some_and(|count| count.last_seen_s == now_s)
            && !self.counter_is_current(now_s);
        if frozen || counted.is_some_and(|span| self.is_wild(span.mean_w)) {
            self.counter_sound = Some(false);
            self.agreement = Agreement::default();
        } else if let Some(counted) = counted
            && let Some(read) = mean_of(&self.integrated, counted.start_s, counted.end_s)
        {
            let span_s = counted.end_s - counted.start_s;
            self.agreement.add(counted.mean_w * span_s, read.mean_w * span_s, span_s);
            self.counter_sound = self.agreement.verdict().or(self.counter_sound);
        }
    }

    fn is_wild(&self, counted_w: f64) -> bool {
        let readings = || self.integrated.iter().map(|span| span.mean_w);
        let far_below = readings().all(|watts| counted_w * WILD_STEP_FACTOR < watts);
        // A step up from idle can reach the counter before it reaches the readings.
        let far_above = counted_w > *self.traits.plausible_w.end()
            && readings().all(|watts| counted_w > watts * WILD_STEP_FACTOR);
        !self.integrated.is_empty() && (far_below || far_above)
    }

    fn take_counted(&mut self, span: PowerSpan) {
        self.fill_from_readings(span.start_s);
        if self.traits.plausible_w.contains(&span.mean_w) {
            self.extend(span);
        } else {
            self.dropped += 1;
            self.fill_from_readings(span.end_s);
        }
    }

    fn fill_from_readings(&mut self, until_s: f64) {
        let known_until_s = self.best.back().map_or(f64::NEG_INFINITY, |span| span.end_s);
        let first = self.integrated.partition_point(|span| span.end_s <= known_until_s);
        for index in first..self.integrated.len() {
            let span = self.integrated[index];
            self.extend(PowerSpan { end_s: span.end_s.min(until_s), ..span });
        }
    }

    fn extend(&mut self, mut span: PowerSpan) {
        if let Some(last) = self.best.back() {
            if span.end_s <= last.end_s.max(span.start_s) {
                return;
            }
            if span.start_s - last.end_s > self.traits.longest_hole_s {
                self.best.clear();
            } else {
                span.start_s = last.end_s;
            }
        }
        if self.best.len() == SPANS_KEPT {
            self.best.pop_front();
        }
        if span.end_s > span.start_s {
            self.best.push_back(span);
        }
    }
}

fn mean_of(spans: &VecDeque<PowerSpan>, start_s: f64, end_s: f64) -> Option<PowerSpan> {
    let first = spans.partition_point(|span| span.end_s <= start_s);
    let mut mean: Option<PowerSpan> = None;
    let (mut energy_j, mut covered_s) = (0.0, 0.0);
    for span in spans.range(first..).take_while(|span| span.start_s < end_s) {
        let (from_s, to_s) = (span.start_s.max(start_s), span.end_s.min(end_s));
        energy_j += span.mean_w * (to_s - from_s);
        covered_s += to_s - from_s;
        let start_s = mean.map_or(from_s, |mean| mean.start_s);
        mean = Some(PowerSpan { start_s, end_s: to_s, mean_w: energy_j / covered_s, ..*span });
    }
    mean.filter(|_| covered_s > 1e-6)
}
