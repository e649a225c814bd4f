//! Generalised advantage estimation.

#[derive(Debug, Clone, Copy)]
pub(crate) struct Transition {
    pub reward: f32,
    pub value: f32,
    /// The value of the state that followed. The task never ends, so an episode's last step has
    /// one too.
    pub next_value: f32,
    /// The next transition belongs to another episode.
    pub cut: bool,
}

/// The advantage of each of one environment's consecutive transitions.
pub(crate) fn advantages(transitions: &[Transition], discount: f32, lambda: f32) -> Vec<f32> {
    let mut later = 0.0;
    let backwards = transitions.iter().rev().map(|step| {
        let surprise = step.reward + discount * step.next_value - step.value;
        later = surprise + if step.cut { 0.0 } else { discount * lambda * later };
        later
    });
    let mut advantages: Vec<f32> = backwards.collect();
    advantages.reverse();
    advantages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_keeps_its_next_value_but_takes_nothing_from_the_next_episode() {
        let step = |reward, value, next_value, cut| Transition { reward, value, next_value, cut };
        let steps =
            [step(1.0, 2.0, 4.0, false), step(0.0, 4.0, 16.0, true), step(100.0, 0.0, 0.0, false)];
        // The surprises are 1, 4 and 100.
        assert_eq!(advantages(&steps, 0.5, 0.5), [1.0 + 0.25 * 4.0, 4.0, 100.0]);
    }
}
