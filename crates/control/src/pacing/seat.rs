//! Where a member's pauses fall on the wall clock, so that a pool's members take turns.

use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The periods for which the shared jitter keeps one rate, which is at most an eighth off.
const PERIODS_PER_STRETCH: f64 = 16.0;

/// One of several places that lie evenly over the period.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Seat {
    /// The middle of its pause, as a share of the period.
    middle: f64,
}

impl Seat {
    /// `None` where there is nobody to take turns with.
    ///
    /// Neighbouring slots are seated far apart. Members that are alike, in their period, duty or
    /// size, tend to be numbered together, and only the like can cancel each other.
    pub fn new(slot: u32, slots: u32) -> Option<Self> {
        const GOLDEN_SECTION: f64 = 0.381_966;
        let (slot, slots) = (u64::from(slot), u64::from(slots));
        let least_stride = (GOLDEN_SECTION * slots as f64).round() as u64;
        let stride = (least_stride..slots).find(|stride| slots > 1 && gcd(*stride, slots) == 1)?;
        Some(Self { middle: (slot * stride % slots) as f64 / slots as f64 })
    }

    /// The time nearest to `near` at which it is `after_middle` past the middle of a pause. All
    /// three are in periods, and the times count from the epoch.
    pub(super) fn nearest(self, near: f64, after_middle: f64) -> f64 {
        let offset = self.middle + after_middle;
        let phase_near = near - wander(near - wander(near));
        let phase = (phase_near - offset).round() + offset;
        phase + wander(phase)
    }
}

/// The jitter, which ranges over two periods so that a sensor's glimpses meet every phase. It bends
/// time itself, alike for every member, so pauses that would follow each other without a gap still do.
fn wander(phase: f64) -> f64 {
    let stretch = (phase / PERIODS_PER_STRETCH).floor();
    let [from, to] = [stretch, stretch + 1.0].map(|number| {
        let drawn = ChaCha8Rng::seed_from_u64(number as u64).next_u32();
        2.0 * f64::from(drawn) / f64::from(u32::MAX) - 1.0
    });
    from + (to - from) * (phase / PERIODS_PER_STRETCH - stretch)
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
