//! Notices pauses that the guard did not ask for, such as a trainer's or the trial pause.

/// Longer than any pause that a duty above [`LEAST_DUTY`] makes at the usual periods.
const SHORTEST_S: f64 = 0.17;
const LEAST_DUTY: f64 = 0.45;
const AFTERMATH_S: f64 = 1.0;

/// Work piles up during such a pause, and the slack that it leaves in a window invites a surge.
#[derive(Debug, Clone, Default)]
pub(super) struct Interruption {
    last_paused_s: f64,
    lasted_s: f64,
    aftermath_s: f64,
}

impl Interruption {
    pub(super) fn tick(&mut self, paused_s: f64, duty: f64, elapsed_s: f64) {
        let newly_paused_s = paused_s - std::mem::replace(&mut self.last_paused_s, paused_s);
        let stood_still = newly_paused_s > 0.95 * elapsed_s && duty > LEAST_DUTY;
        self.lasted_s = if stood_still { self.lasted_s + elapsed_s } else { 0.0 };
        self.aftermath_s =
            if self.is_under_way() { AFTERMATH_S } else { self.aftermath_s - elapsed_s };
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.lasted_s > SHORTEST_S
    }

    pub(super) fn is_recent(&self) -> bool {
        self.aftermath_s > 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_standstill_that_the_duty_does_not_explain_counts() {
        for (duty, noticed) in [(0.8, true), (0.1, false)] {
            let mut interruption = Interruption::default();
            (1..=3).for_each(|tick| interruption.tick(0.1 * f64::from(tick), duty, 0.1));
            assert_eq!(interruption.is_under_way(), noticed);
            interruption.tick(0.3, duty, 0.5);
            assert_eq!((interruption.is_under_way(), interruption.is_recent()), (false, noticed));
            interruption.tick(0.3, duty, 0.6);
            assert!(!interruption.is_recent());
        }
    }
}
