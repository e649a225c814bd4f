//! What a member could use, and what it makes of it, from its own readings.

use std::collections::VecDeque;

use crate::Needs;
use crate::worth::Worth;

/// Hunger and peaks are remembered for this long, so that a pause for breath gives nothing back.
const MEMORY_S: f64 = 4.0;
/// Room above its peak for a member that nothing holds back.
const HEADROOM: f64 = 1.25;
const LEAST_DRAIN_S: f64 = 10.0;
/// How long the longest wait for work to end is remembered.
const DRAIN_MEMORY_S: f64 = 600.0;
const MOST_MARKS: usize = 4096;

/// One tick of a member.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moment {
    pub now_s: f64,
    pub draw_w: Option<f64>,
    pub limit_w: f64,
    pub floor_w: f64,
    /// Its grant is what holds work back.
    pub is_held_back: bool,
    pub is_outranked: bool,
    /// Totals since the start.
    pub tokens: u64,
    pub admitted_sequences: u64,
    pub in_flight: u32,
}

#[derive(Debug, Default)]
pub struct Appetite {
    last: Option<Moment>,
    held_back_at_s: Option<f64>,
    /// The draws of the last moments that no later one has passed.
    peaks: VecDeque<(f64, f64)>,
    worth: Worth,
    /// When each total of admitted sequences was reached, of those that may still run.
    marks: VecDeque<(u64, f64)>,
    longest_stay_s: f64,
}

impl Appetite {
    pub fn note(&mut self, now: Moment) {
        let last = self.last.replace(now).unwrap_or(now);
        if now.is_held_back {
            self.held_back_at_s = Some(now.now_s);
        }
        while self.peaks.pop_front_if(|(at_s, _)| *at_s < now.now_s - MEMORY_S).is_some() {}
        if let Some(draw_w) = now.draw_w {
            while self.peaks.pop_back_if(|(_, watts)| *watts <= draw_w).is_some() {}
            self.peaks.push_back((now.now_s, draw_w));
        }
        self.note_stay(&last, &now);
        self.worth.note(&last, &now, self.is_hungry(now.now_s), self.longest_stay_s);
    }

    fn is_hungry(&self, now_s: f64) -> bool {
        self.held_back_at_s.is_some_and(|at_s| now_s - at_s < MEMORY_S)
    }

    /// As if sequences ended in the order in which they began.
    fn note_stay(&mut self, last: &Moment, now: &Moment) {
        let is_due = self.marks.back().is_none_or(|(_, at_s)| now.now_s - at_s >= 1.0);
        if is_due && self.marks.len() < MOST_MARKS {
            self.marks.push_back((now.admitted_sequences, now.now_s));
        }
        let ended = now.admitted_sequences.saturating_sub(now.in_flight.into());
        while self.marks.pop_front_if(|(admitted, _)| *admitted <= ended).is_some() {}
        let stay_s = self.marks.front().map_or(0.0, |(_, at_s)| now.now_s - at_s);
        let kept = (-(now.now_s - last.now_s) / DRAIN_MEMORY_S).exp();
        self.longest_stay_s = (kept * self.longest_stay_s).max(stay_s);
    }

    pub fn needs(&self) -> Needs {
        let Some(now) = self.last else {
            return Needs { drain_s: LEAST_DRAIN_S, ..Needs::default() };
        };
        let peak_w = self.peaks.front().map_or(0.0, |(_, watts)| *watts);
        let want_w = match now.draw_w {
            None => now.limit_w,
            Some(_) if self.is_hungry(now.now_s) => (2.0 * peak_w).max(1.1 * now.limit_w),
            Some(_) => HEADROOM * peak_w,
        };
        Needs {
            want_w,
            draw_w: now.draw_w,
            tokens_per_j: self.worth.tokens_per_j(),
            // The oldest sequence may outlast the usual one by far.
            drain_s: (3.0 * self.longest_stay_s).max(LEAST_DRAIN_S),
            ..Needs::default()
        }
    }
}
