//! Decides whether a hardware energy counter can be believed, and what it adds to the integral.
//!
//! The two are compared over blocks of a few seconds, so a counter that wraps, resets or freezes
//! for a while loses only those blocks.

use std::iter::Peekable;

use wattgate_logs::Sample;

use crate::segment::Segment;

const SHORTEST_BLOCK_S: f64 = 2.0;
/// A block in which the two differ by this factor holds a fault of the counter.
const WILD_FACTOR: f64 = 5.0;
const TOLERANCE: f64 = 0.1;
/// Counters step and readings lag, by about this much time.
const SLACK_S: f64 = 0.3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    /// Too little of the counter lies beside the readings to judge it.
    Unjudged,
    Unreliable {
        counted_j: f64,
    },
    Sound {
        /// What the counter saw beyond the integral, beside the readings and in their gaps.
        correction_j: f64,
        gap_correction_j: f64,
        /// Time without readings that the counter covers.
        across_gaps_s: f64,
        /// Time in which it fell, froze or jumped, and the integral stands in.
        faulty_s: f64,
    },
}

/// Energy and known time up to moments that never go back.
struct Integral<I: Iterator> {
    segments: Peekable<I>,
    energy_j: f64,
    covered_s: f64,
}

impl<I: Iterator<Item = Segment>> Integral<I> {
    fn until(&mut self, t_s: f64) -> (f64, f64) {
        while let Some(segment) = self.segments.next_if(|segment| segment.end_s <= t_s) {
            self.energy_j += segment.energy_j();
            self.covered_s += segment.length_s();
        }
        let open = self.segments.peek().filter(|segment| segment.start_s < t_s);
        let part = open.map(|segment| segment.part(segment.start_s, t_s)).unwrap_or_default();
        (self.energy_j + part.energy_j(), self.covered_s + part.length_s())
    }
}

#[derive(Debug, Default)]
struct Blocks {
    counted_j: f64,
    integrated_j: f64,
    compared_s: f64,
    gap_correction_j: f64,
    across_gaps_s: f64,
    faulty_s: f64,
}

impl Blocks {
    fn add(&mut self, length_s: f64, counted_j: f64, read: (f64, f64), max_w: f64) {
        let (integrated_j, covered_s) = read;
        let gap_s = length_s - covered_s;
        let most_j = WILD_FACTOR * integrated_j + 1.5 * max_w * gap_s;
        if counted_j * WILD_FACTOR < integrated_j || counted_j > most_j {
            self.faulty_s += covered_s;
        } else if gap_s > 1e-3 * length_s {
            self.gap_correction_j += counted_j - integrated_j;
            self.across_gaps_s += gap_s;
        } else {
            self.counted_j += counted_j;
            self.integrated_j += integrated_j;
            self.compared_s += length_s;
        }
    }

    fn agree(&self) -> bool {
        let tolerance = TOLERANCE + SLACK_S / self.compared_s;
        self.compared_s > self.faulty_s
            && (self.counted_j / self.integrated_j).ln().abs() <= tolerance
    }
}

/// `counts` must lie within the time of `power`, whose highest reading is `max_w`.
pub(crate) fn judge(
    mut counts: impl Iterator<Item = Sample>,
    power: impl Iterator<Item = Segment>,
    max_w: f64,
) -> Verdict {
    let Some(first) = counts.next() else { return Verdict::Unjudged };
    let mut integral = Integral { segments: power.peekable(), energy_j: 0.0, covered_s: 0.0 };
    let mut before = integral.until(first.t_s);
    let mut blocks = Blocks::default();
    let mut close = |from: Sample, to: Sample| {
        let after = integral.until(to.t_s);
        let read = (after.0 - before.0, after.1 - before.1);
        blocks.add(to.t_s - from.t_s, to.value - from.value, read, max_w);
        before = after;
    };
    let (mut opened, mut changed, mut last, mut risen_j) = (first, first, first, 0.0);
    for count in counts {
        risen_j += (count.value - last.value).max(0.0);
        if count.value < last.value || count.t_s - changed.t_s > SHORTEST_BLOCK_S {
            // A fall or a long wait gets a block of its own.
            close(opened, changed);
            opened = changed;
        }
        if count.value != last.value {
            if count.value < last.value || count.t_s - opened.t_s >= SHORTEST_BLOCK_S {
                close(opened, count);
                opened = count;
            }
            changed = count;
        }
        last = count;
    }
    close(opened, changed);
    if last.t_s - changed.t_s > SHORTEST_BLOCK_S {
        close(changed, last);
    }
    if last.t_s - first.t_s < 1.0 || blocks.compared_s + blocks.faulty_s == 0.0 && risen_j > 0.0 {
        Verdict::Unjudged
    } else if blocks.agree() {
        Verdict::Sound {
            correction_j: blocks.counted_j - blocks.integrated_j,
            gap_correction_j: blocks.gap_correction_j,
            across_gaps_s: blocks.across_gaps_s,
            faulty_s: blocks.faulty_s,
        }
    } else {
        Verdict::Unreliable { counted_j: risen_j }
    }
}
