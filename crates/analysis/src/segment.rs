//! Power as a line through time, from one device's samples.

use wattgate_control::units::GAP_INTERVALS;
use wattgate_logs::{Sample, Samples, Series};

/// Times are known to the microsecond, so anything shorter is rounding.
pub(crate) const SAME_TIME_S: f64 = 2e-7;

/// Power that changes linearly over a stretch of time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Segment {
    pub start_s: f64,
    pub end_s: f64,
    pub start_w: f64,
    pub end_w: f64,
}

impl Segment {
    pub fn flat(start_s: f64, end_s: f64, watts: f64) -> Self {
        Self { start_s, end_s, start_w: watts, end_w: watts }
    }

    #[inline]
    pub fn length_s(&self) -> f64 {
        self.end_s - self.start_s
    }

    #[inline]
    pub fn energy_j(&self) -> f64 {
        0.5 * (self.start_w + self.end_w) * self.length_s()
    }

    #[inline]
    pub fn slope(&self) -> f64 {
        (self.end_w - self.start_w) / self.length_s()
    }

    /// The part from `start_s` to `end_s`, which must lie inside.
    pub fn part(&self, start_s: f64, end_s: f64) -> Self {
        let at = |t_s: f64| self.start_w + self.slope() * (t_s - self.start_s);
        Self { start_s, end_s, start_w: at(start_s), end_w: at(end_s) }
    }
}

/// Like `f64::max`, but one instruction: no value here is NaN.
#[inline]
pub(crate) fn higher(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline]
pub(crate) fn lower(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// Joins samples into segments: a line between readings, a level for a span's mean, and nothing
/// across a gap. Segments are in order, never overlap and are never empty.
#[derive(Debug, Clone)]
pub struct Segments<I> {
    samples: I,
    longest_hole_s: f64,
    last_s: f64,
    last_w: f64,
    waiting: Option<Segment>,
}

impl<'a> Segments<Samples<'a>> {
    pub fn of(series: &'a Series, interval_s: Option<f64>) -> Self {
        Self::new(series.iter(), interval_s)
    }
}

impl<I: Iterator<Item = Sample>> Segments<I> {
    pub fn new(samples: I, interval_s: Option<f64>) -> Self {
        Self {
            samples,
            longest_hole_s: GAP_INTERVALS * interval_s.unwrap_or(0.0) + SAME_TIME_S,
            last_s: f64::NEG_INFINITY,
            last_w: 0.0,
            waiting: None,
        }
    }
}

impl<I: Iterator<Item = Sample>> Iterator for Segments<I> {
    type Item = Segment;

    #[inline]
    fn next(&mut self) -> Option<Segment> {
        loop {
            if self.waiting.is_some() {
                return self.waiting.take();
            }
            let Sample { t_s, value, span_s } = self.samples.next()?;
            let (start_s, start_w) = (self.last_s, self.last_w);
            (self.last_s, self.last_w) = (t_s, value);
            let from_s = t_s - span_s;
            let hole_s = from_s - start_s;
            if span_s > 0.0 && t_s > start_s {
                let from_s = if hole_s > SAME_TIME_S { from_s } else { start_s };
                self.waiting = Some(Segment::flat(from_s, t_s, value)).filter(|_| t_s > from_s);
            }
            if hole_s > SAME_TIME_S && hole_s <= self.longest_hole_s {
                return Some(Segment { start_s, end_s: from_s, start_w, end_w: value });
            }
        }
    }
}
