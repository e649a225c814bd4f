//! Demand-response events, and which of them rule at each moment.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::level::Level;
use crate::span::{Cause, Span, outside, overlap};

/// Of one event in one look ahead. A loop of seconds stays far below this in an hour.
const MOST_ROUNDS: usize = 10_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Event {
    pub id: String,
    pub name: String,
    pub program: String,
    /// 0 is the highest, and none is the lowest.
    pub priority: Option<u64>,
    pub pieces: Vec<Piece>,
    /// The pieces come again after this long.
    pub cycle_s: Option<f64>,
    pub end_s: f64,
    /// For an event that starts "now": its version, and the time that was taken for that.
    pub anchor: Option<(String, f64)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub start_s: f64,
    pub end_s: f64,
    /// The payload's type. Only pieces of one type can override each other.
    pub signal: String,
    /// `None` asks for normal operation.
    pub level: Option<Level>,
}

impl Event {
    fn outranks(&self, other: &Self) -> bool {
        let rank = |event: &Self| event.priority.unwrap_or(u64::MAX);
        self.program == other.program && rank(self) < rank(other)
    }

    /// Each time that one of its pieces applies and touches `within`.
    fn times<'a>(&'a self, within: &Range<f64>) -> Vec<(Range<f64>, &'a Piece)> {
        let mut times = Vec::new();
        for piece in &self.pieces {
            let (cycle_s, rounds) = self.cycle_s.map_or((0.0, 1), |cycle_s| (cycle_s, MOST_ROUNDS));
            let passed = self.cycle_s.map_or(0.0, |s| ((within.start - piece.end_s) / s).floor());
            let shifts = (0..rounds).map(|round| (passed.max(0.0) + round as f64) * cycle_s);
            let each = shifts.map(|by_s| piece.start_s + by_s..self.end_s.min(piece.end_s + by_s));
            let each = each.take_while(|time| time.start < within.end.min(self.end_s));
            times.extend(each.filter(|time| overlap(time, within)).map(|time| (time, piece)));
        }
        times
    }
}

/// What the events ask for, less whatever an event of higher priority overrides.
pub(crate) fn spans<'a>(events: impl Iterator<Item = &'a Event>, within: &Range<f64>) -> Vec<Span> {
    let each = |event: &'a Event| {
        event.times(within).into_iter().map(move |(time, piece)| (time, piece, event))
    };
    let mut all: Vec<_> = events.flat_map(each).collect();
    all.sort_by(|a, b| a.0.start.total_cmp(&b.0.start));
    let mut spans = Vec::new();
    for (time, piece, event) in &all {
        let Some(level) = piece.level else { continue };
        let above =
            all.iter().filter(|(_, it, of)| of.outranks(event) && it.signal == piece.signal);
        let left = outside(time, above.map(|(time, ..)| time.clone()));
        spans.extend(left.into_iter().map(|time| Span {
            event: Some((event.id.clone(), event.end_s)),
            ..Span::new(time, level, Cause::Event, &event.name)
        }));
    }
    spans
}
