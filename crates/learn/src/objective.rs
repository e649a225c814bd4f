//! PPO's two losses, each with its gradient by the network's outputs.

use ndarray::{Array2, ArrayView1};

/// What one step of experience tells the policy.
#[derive(Debug, Clone)]
pub(crate) struct Example {
    /// For each knob, the index of the choice made.
    pub choices: Vec<usize>,
    /// Of all those choices together, under the policy that made them.
    pub log_probability: f32,
    pub advantage: f32,
    pub value_target: f32,
}

#[derive(Debug, Clone)]
pub(crate) struct Loss {
    pub value: f32,
    pub by_output: Array2<f32>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Diagnostics {
    pub entropy: f32,
    pub approximate_kl: f32,
    pub clipped_share: f32,
}

/// Log-probabilities, normalised within each knob's group of `logits`.
pub(crate) fn log_probabilities(logits: ArrayView1<f32>, groups: &[usize]) -> Vec<Vec<f32>> {
    let mut logits = logits.iter().copied();
    let normalise = |size: &usize| {
        let group: Vec<f32> = logits.by_ref().take(*size).collect();
        let highest = group.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let log_total =
            highest + group.iter().map(|logit| (logit - highest).exp()).sum::<f32>().ln();
        group.into_iter().map(|logit| logit - log_total).collect()
    };
    groups.iter().map(normalise).collect()
}

/// The clipped surrogate objective with an entropy bonus, negated and averaged.
pub(crate) fn policy_loss(
    logits: &Array2<f32>,
    groups: &[usize],
    examples: &[&Example],
    clip: f32,
    entropy_weight: f32,
) -> (Loss, Diagnostics) {
    let each = 1.0 / examples.len() as f32;
    let mean = examples.iter().map(|example| example.advantage).sum::<f32>() * each;
    let variance =
        examples.iter().map(|example| (example.advantage - mean).powi(2)).sum::<f32>() * each;
    let mut loss = Loss { value: 0.0, by_output: Array2::zeros(logits.raw_dim()) };
    let mut diagnostics = Diagnostics::default();
    for ((logits, mut slopes), example) in
        logits.rows().into_iter().zip(loss.by_output.rows_mut()).zip(examples)
    {
        let knobs = log_probabilities(logits, groups);
        let chosen: f32 =
            knobs.iter().zip(&example.choices).map(|(knob, choice)| knob[*choice]).sum();
        let log_ratio = chosen - example.log_probability;
        let ratio = log_ratio.exp();
        let advantage = (example.advantage - mean) / (variance.sqrt() + 1e-8);
        let (plain, clipped) = (ratio * advantage, ratio.clamp(1.0 - clip, 1.0 + clip) * advantage);
        let by_chosen = if plain <= clipped { -plain } else { 0.0 };
        loss.value -= each * plain.min(clipped);
        let mut slopes = slopes.iter_mut();
        for (knob, choice) in knobs.iter().zip(&example.choices) {
            let entropy = -knob.iter().map(|log_p| log_p.exp() * log_p).sum::<f32>();
            loss.value -= each * entropy_weight * entropy;
            diagnostics.entropy += each * entropy;
            for ((index, log_p), slope) in knob.iter().enumerate().zip(&mut slopes) {
                let p = log_p.exp();
                *slope = each
                    * (by_chosen * (f32::from(index == *choice) - p)
                        + entropy_weight * p * (log_p + entropy));
            }
        }
        diagnostics.approximate_kl += each * (ratio - 1.0 - log_ratio);
        diagnostics.clipped_share += each * f32::from((ratio - 1.0).abs() > clip);
    }
    (loss, diagnostics)
}

/// Half the mean squared error.
pub(crate) fn value_loss(values: &Array2<f32>, examples: &[&Example]) -> Loss {
    let each = 1.0 / examples.len() as f32;
    let errors = Array2::from_shape_fn(values.raw_dim(), |(row, _)| {
        values[(row, 0)] - examples[row].value_target
    });
    Loss {
        value: 0.5 * each * errors.iter().map(|error| error * error).sum::<f32>(),
        by_output: errors * each,
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::mlp::Mlp;

    const GROUPS: [usize; 2] = [3, 4];

    /// Compares every parameter's gradient with a central difference of `loss`.
    fn assert_gradient_is_right(
        network: &Mlp,
        inputs: &Array2<f32>,
        loss: impl Fn(&Array2<f32>) -> Loss,
    ) {
        const NUDGE: f32 = 4e-3;
        let pass = network.forward(inputs.view());
        let gradient = network.backward(&pass, loss(&pass.output).by_output);
        assert!(gradient.parameters().any(|slope| slope.abs() > 0.05));
        for (index, derived) in gradient.parameters().enumerate() {
            let nudged = |by: f32| {
                let mut network = network.clone();
                *network.parameters_mut().nth(index).unwrap() += by;
                loss(&network.forward(inputs.view()).output).value
            };
            let measured = (nudged(NUDGE) - nudged(-NUDGE)) / (2.0 * NUDGE);
            assert!(
                (measured - derived).abs() < 2e-4 + 0.005 * derived.abs(),
                "{index}: {measured} against {derived}"
            );
        }
    }

    #[test]
    fn both_gradients_match_finite_differences() {
        let mut rng = ChaCha8Rng::seed_from_u64(7);
        let (actor, critic) =
            (Mlp::new(&[5, 6, 6, 7], 1.0, &mut rng), Mlp::new(&[5, 6, 6, 1], 1.0, &mut rng));
        let inputs = Array2::from_shape_simple_fn((16, 5), || rng.random_range(-1.0..1.0));
        let logits = actor.forward(inputs.view()).output;
        let examples: Vec<Example> = (0..16)
            .map(|row| {
                let choices = GROUPS.map(|size| rng.random_range(0..size)).to_vec();
                let knobs = log_probabilities(logits.row(row), &GROUPS);
                // Ratios inside the clip range and beyond both ends of it, none near a kink.
                let log_probability =
                    knobs[0][choices[0]] + knobs[1][choices[1]] + [-0.6, -0.05, 0.05, 0.6][row % 4];
                Example {
                    choices,
                    log_probability,
                    advantage: rng.random_range(-2.0..2.0),
                    value_target: rng.random(),
                }
            })
            .collect();
        let examples: Vec<&Example> = examples.iter().collect();
        assert_eq!(policy_loss(&logits, &GROUPS, &examples, 0.2, 0.3).1.clipped_share, 0.5);
        assert_gradient_is_right(&actor, &inputs, |logits| {
            policy_loss(logits, &GROUPS, &examples, 0.2, 0.3).0
        });
        assert_gradient_is_right(&critic, &inputs, |values| value_loss(values, &examples));
    }
}
