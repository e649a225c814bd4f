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
const SHORTEST_JUDGED_S: f64 = 1.0;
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
    fn add(&mut self, from: Sample, to: Sample, read: (f64, f64), max_w: f64) {
        let (length_s, counted_j) = (to.t_s - from.t_s, to.value - from.value);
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
    let mut read_until = |t_s: f64| {
        let after = integral.until(t_s);
        let before = std::mem::replace(&mut before, after);
        (after.0 - before.0, after.1 - before.1)
    };
    let mut blocks = Blocks::default();
    let (mut opened, mut changed, mut last, mut stood_still) = (first, first, first, false);
    let (mut lead_in, mut risen_j, mut step_j) = ((0.0, 0.0), 0.0, None::<f64>);
    for count in counts {
        let rise_j = count.value - std::mem::replace(&mut last, count).value;
        if rise_j == 0.0 {
            stood_still = true;
            continue;
        }
        let is_late = count.t_s - changed.t_s > SHORTEST_BLOCK_S;
        if is_late && changed == first && stood_still {
            // A coarse counter was already some way to its first step.
            (lead_in, opened) = (read_until(count.t_s), count);
        } else {
            // A fall or a long wait gets a block of its own.
            let ends = [
                (rise_j < 0.0 || is_late).then_some(changed),
                (rise_j < 0.0 || count.t_s - opened.t_s >= SHORTEST_BLOCK_S).then_some(count),
            ];
            for end in ends.into_iter().flatten() {
                blocks.add(opened, end, read_until(end.t_s), max_w);
                opened = end;
            }
        }
        if rise_j > 0.0 {
            risen_j += rise_j;
            step_j = Some(step_j.map_or(rise_j, |least_j| least_j.min(rise_j)));
        }
        changed = count;
    }
    blocks.add(opened, changed, read_until(changed.t_s), max_w);
    // At either end the counter may stand still for about one of its steps.
    for (integrated_j, covered_s) in [lead_in, read_until(last.t_s)] {
        if covered_s > SHORTEST_BLOCK_S && integrated_j > WILD_FACTOR * step_j.unwrap_or(0.0) {
            blocks.faulty_s += covered_s;
        }
    }
    if blocks.compared_s + blocks.faulty_s < SHORTEST_JUDGED_S {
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
