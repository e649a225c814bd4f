//! Joins runs of short segments before the windows see them. Energy stays exact at each join, so
//! a window much longer than the pieces hardly changes.

use super::{Rolling, Watch};
use crate::segment::Segment;

#[derive(Debug)]
pub(crate) struct Thinned {
    rolling: Rolling,
    longest_s: f64,
    /// The run so far, from its first segment's start to its last one's end.
    run: Segment,
    energy_j: f64,
}

impl Thinned {
    /// Joined pieces are at most `longest_s` long, so zero joins nothing.
    pub fn new(watches: Vec<Watch>, longest_s: f64) -> Self {
        let run = Segment::flat(f64::MIN, f64::MIN, 0.0);
        Self { rolling: Rolling::new(watches), longest_s, run, energy_j: 0.0 }
    }

    #[inline]
    pub fn push(&mut self, power: Segment) {
        if power.start_s == self.run.end_s && power.end_s - self.run.start_s <= self.longest_s {
            (self.run.end_s, self.run.end_w) = (power.end_s, power.end_w);
            self.energy_j += power.energy_j();
        } else {
            self.flush();
            (self.run, self.energy_j) = (power, power.energy_j());
        }
    }

    pub fn finish(mut self) -> Vec<Watch> {
        self.flush();
        self.rolling.finish()
    }

    #[inline]
    fn flush(&mut self) {
        let run = self.run;
        if run.end_s > run.start_s {
            let lift_w = (self.energy_j - run.energy_j()) / run.length_s();
            self.rolling.push(Segment {
                start_w: run.start_w + lift_w,
                end_w: run.end_w + lift_w,
                ..run
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;
    use wattgate_logs::Sample;

    use super::*;
    use crate::segment::Segments;
    use crate::total::Total;

    #[test]
    fn thinning_eight_wild_devices_moves_no_figure_by_a_thousandth() {
        let roll = |longest_s| {
            let device = |index: u32| {
                let mut rng = ChaCha8Rng::seed_from_u64(index.into());
                let samples = (0..3000).map(move |step| Sample {
                    t_s: 0.1 * f64::from(step) + 0.003 * f64::from(index),
                    value: rng.random_range(100.0..700.0),
                    span_s: 0.0,
                });
                Segments::new(samples, Some(0.1))
            };
            let mut windows = Thinned::new(vec![Watch::new(0.5, Some(3200.0), None)], longest_s);
            Total::new((0..8).map(device))
                .filter(|sum| sum.whole)
                .for_each(|sum| windows.push(sum.power));
            let watch = windows.finish().remove(0);
            [watch.peak_w().unwrap(), watch.above_s, watch.excess_j]
        };
        for (exact, thinned) in roll(0.0).into_iter().zip(roll(0.025)) {
            assert!((thinned / exact - 1.0).abs() < 1e-3, "{thinned} is not {exact}");
        }
    }
}
