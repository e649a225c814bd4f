//! How much of a run the simulated server spent waiting for a CPU.

/// A longer wait between two glances means that the machine kept the server from its turn.
const STALL_S: f64 = 0.025;

/// The warm-up does not count, as it does not for the budget: every arm opens all its connections
/// then, at the same moment.
pub(crate) struct Stalls {
    warm_up_s: f64,
    /// The sleep between two glances, which is no lateness.
    glance_s: f64,
    glanced_s: f64,
    late_s: f64,
}

impl Stalls {
    pub(crate) fn new(warm_up_s: f64, glance_s: f64) -> Self {
        Self { warm_up_s, glance_s, glanced_s: f64::INFINITY, late_s: 0.0 }
    }

    pub(crate) fn note_glance(&mut self, at_s: f64) {
        let last_s = std::mem::replace(&mut self.glanced_s, at_s);
        if at_s - last_s > STALL_S {
            self.late_s += (at_s - self.warm_up_s.max(last_s + self.glance_s)).max(0.0);
        }
    }

    pub(crate) fn share(&self) -> f64 {
        self.late_s / (self.glanced_s - self.warm_up_s).max(STALL_S)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stalls_in_the_compared_time_count() {
        let share = |stall_ms: std::ops::Range<u32>| {
            let mut stalls = Stalls::new(2.0, 0.005);
            let glances_ms = (0..=12_000).step_by(5).filter(|ms| !stall_ms.contains(ms));
            glances_ms.for_each(|ms| stalls.note_glance(f64::from(ms) / 1e3));
            (stalls.share() * 1e4).round() / 1e4
        };
        assert_eq!([share(500..1500), share(5000..5015)], [0.0; 2]);
        assert_eq!([share(1500..2500), share(5000..5500)], [0.05; 2]);
    }
}
