//! The exact sum of devices that were sampled at different instants.

use std::collections::VecDeque;

use crate::segment::Segment;

/// The running sum is worked out afresh this often, so that rounding cannot pile up.
const STEPS_BETWEEN_RESUMS: usize = 1024;

/// The sum of the devices that have readings over one stretch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sum {
    pub power: Segment,
    /// Every device is in it. Otherwise it is only a lower bound: missing is not zero.
    pub whole: bool,
}

struct Lane<I> {
    segments: I,
    /// `None` in a gap.
    current: Option<Segment>,
    slope: f64,
    after_gap: Option<Segment>,
}

pub(crate) struct Total<I> {
    lanes: Vec<Lane<I>>,
    /// When each lane next changes, soonest first. Devices mostly take turns, so a lane that has
    /// just changed usually belongs at the back, which makes this quicker than a heap.
    changes: VecDeque<(f64, usize)>,
    now_s: f64,
    power_w: f64,
    slope: f64,
    known: usize,
    steps: usize,
}

impl<I: Iterator<Item = Segment>> Total<I> {
    pub fn new(devices: impl IntoIterator<Item = I>) -> Self {
        let lane = |segments| Lane { segments, current: None, slope: 0.0, after_gap: None };
        let lanes: Vec<_> = devices.into_iter().map(lane).collect();
        let changes = (0..lanes.len()).map(|lane| (f64::MIN, lane)).collect();
        Self { lanes, changes, now_s: f64::MIN, power_w: 0.0, slope: 0.0, known: 0, steps: 0 }
    }

    #[inline]
    fn advance(&mut self, index: usize) {
        let lane = &mut self.lanes[index];
        if let Some(ended) = lane.current.take() {
            self.power_w -= ended.end_w;
            self.slope -= lane.slope;
            self.known -= 1;
        }
        let Some(next) = lane.after_gap.take().or_else(|| lane.segments.next()) else { return };
        let change_s = if next.start_s > self.now_s {
            lane.after_gap = Some(next);
            next.start_s
        } else {
            (lane.current, lane.slope) = (Some(next), next.slope());
            self.power_w += next.start_w;
            self.slope += lane.slope;
            self.known += 1;
            next.end_s
        };
        if self.changes.back().is_none_or(|(last_s, _)| *last_s <= change_s) {
            self.changes.push_back((change_s, index));
        } else {
            let place = self.changes.partition_point(|(other_s, _)| *other_s <= change_s);
            self.changes.insert(place, (change_s, index));
        }
    }

    #[cold]
    fn resum(&mut self) {
        (self.power_w, self.slope, self.steps) = (0.0, 0.0, 0);
        for lane in &self.lanes {
            if let Some(segment) = lane.current {
                self.power_w += segment.start_w + lane.slope * (self.now_s - segment.start_s);
                self.slope += lane.slope;
            }
        }
    }
}

impl<I: Iterator<Item = Segment>> Iterator for Total<I> {
    type Item = Sum;

    #[inline]
    fn next(&mut self) -> Option<Sum> {
        loop {
            let &(end_s, lane) = self.changes.front()?;
            if end_s <= self.now_s {
                self.changes.pop_front();
                self.advance(lane);
                continue;
            }
            if self.known == 0 {
                (self.now_s, self.power_w, self.slope) = (end_s, 0.0, 0.0);
                continue;
            }
            self.steps += 1;
            if self.steps > STEPS_BETWEEN_RESUMS + self.lanes.len() {
                self.resum();
            }
            let (start_s, start_w) = (self.now_s, self.power_w);
            let end_w = start_w + self.slope * (end_s - start_s);
            (self.now_s, self.power_w) = (end_s, end_w);
            let power = Segment { start_s, end_s, start_w, end_w };
            return Some(Sum { power, whole: self.known == self.lanes.len() });
        }
    }
}
