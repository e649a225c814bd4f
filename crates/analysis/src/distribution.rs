//! How long power stayed at each level, to a thousandth, in a few kilobytes.

use serde::Serialize;

use crate::segment::{Segment, higher, lower};

/// A float's top bits order it, so dropping the rest leaves 1,024 bins for each doubling.
const DROPPED_BITS: u32 = 42;
const LOWEST_W: f64 = 1e-3;
const HIGHEST_W: f64 = 1e12;

/// Weighted by time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Percentiles {
    pub p5_w: f64,
    pub p50_w: f64,
    pub p95_w: f64,
    pub p99_w: f64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Distribution {
    first_bin: usize,
    seconds: Vec<f64>,
    /// Kept apart so that a zero does not stretch the bins over twenty doublings.
    zero_s: f64,
}

impl Distribution {
    /// Each end stands for half the segment, so evenly spaced readings count as themselves.
    #[inline]
    pub fn add(&mut self, power: Segment) {
        let half_s = 0.5 * power.length_s();
        self.add_level(power.start_w, half_s);
        self.add_level(power.end_w, half_s);
    }

    #[inline]
    pub fn add_level(&mut self, watts: f64, seconds: f64) {
        if watts < LOWEST_W {
            self.zero_s += seconds;
            return;
        }
        // The nudge keeps a sum that rounding left just under a bin's edge in that bin.
        let bin = ((lower(watts, HIGHEST_W).to_bits() + (1 << 22)) >> DROPPED_BITS) as usize;
        match self.seconds.get_mut(bin.wrapping_sub(self.first_bin)) {
            Some(sum_s) => *sum_s += seconds,
            None => self.add_outside(bin, seconds),
        }
    }

    #[cold]
    fn add_outside(&mut self, bin: usize, seconds: f64) {
        if self.seconds.is_empty() {
            self.first_bin = bin;
        }
        self.seconds.splice(..0, std::iter::repeat_n(0.0, self.first_bin.saturating_sub(bin)));
        self.first_bin = self.first_bin.min(bin);
        let index = bin - self.first_bin;
        self.seconds.resize(self.seconds.len().max(index + 1), 0.0);
        self.seconds[index] += seconds;
    }

    /// Watts and seconds, lowest power first.
    pub fn levels(&self) -> impl Iterator<Item = (f64, f64)> {
        let level_w = |bin: usize| f64::from_bits((bin as u64) << DROPPED_BITS);
        let bins = (self.first_bin..).map(level_w).zip(self.seconds.iter().copied());
        [(0.0, self.zero_s)].into_iter().chain(bins).filter(|(_, seconds)| *seconds > 0.0)
    }

    pub fn total_s(&self) -> f64 {
        self.levels().map(|(_, seconds)| seconds).sum()
    }

    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut left_s = share * self.total_s();
        let reached = self.levels().find(|(_, seconds)| {
            left_s -= seconds;
            left_s <= 0.0
        });
        reached.or_else(|| self.levels().last()).map(|(watts, _)| watts)
    }

    /// `min_w` is the true lowest power, which no bin's lower edge may undercut.
    pub fn percentiles(&self, min_w: f64) -> Option<Percentiles> {
        let at = |share| self.quantile(share).map(|watts| higher(watts, min_w));
        Some(Percentiles { p5_w: at(0.05)?, p50_w: at(0.5)?, p95_w: at(0.95)?, p99_w: at(0.99)? })
    }

    /// The seconds spent above `watts`, and the joules by which it was passed.
    pub fn above(&self, watts: f64) -> (f64, f64) {
        let above = self.levels().filter(|(level_w, _)| *level_w > watts);
        above.fold((0.0, 0.0), |(time_s, energy_j), (level_w, seconds)| {
            (time_s + seconds, energy_j + (level_w - watts) * seconds)
        })
    }
}
