//! Proximal policy optimisation: gather experience, estimate advantages, improve, repeat.

use ndarray::{Array2, Axis};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wattgate_control::policy::Network;

use crate::adam::Adam;
use crate::advantage::{Transition, advantages};
use crate::mlp::Mlp;
use crate::objective::{Example, log_probabilities, policy_loss, value_loss};

const HIDDEN: [usize; 2] = [64, 64];
const STEPS_PER_ROUND: usize = 128;
const MINIBATCH: usize = 256;
const EPOCHS: usize = 4;
const LEARNING_RATE: f32 = 1e-3;
const DISCOUNT: f32 = 0.96;
const LAMBDA: f32 = 0.9;
const CLIP: f32 = 0.2;
const ENTROPY_WEIGHT: f32 = 0.01;

/// A task that goes on for ever, in episodes that are cut short.
pub trait Environment {
    /// The number of choices for each knob.
    fn choices(&self) -> Vec<usize>;
    fn features(&self) -> Vec<f32>;
    /// Takes one choice for each knob and returns the reward.
    fn step(&mut self, choices: &[usize]) -> f32;
    /// Starts another episode if this one is over, and says whether it did.
    fn restart_if_over(&mut self) -> bool;
}

/// How the latest round went.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Progress {
    pub steps: u64,
    pub mean_reward: f32,
    pub entropy: f32,
    pub approximate_kl: f32,
    pub clipped_share: f32,
    pub value_loss: f32,
}

struct Learner {
    network: Mlp,
    optimiser: Adam,
}

impl Learner {
    fn new(inputs: usize, outputs: usize, output_gain: f32, rng: &mut impl Rng) -> Self {
        let network = Mlp::new(&[inputs, HIDDEN[0], HIDDEN[1], outputs], output_gain, rng);
        Self { optimiser: Adam::new(&network), network }
    }

    fn evaluate(&self, features: &[f32]) -> Array2<f32> {
        self.network.forward(ndarray::aview1(features).insert_axis(Axis(0))).output
    }
}

struct Trainer {
    actor: Learner,
    critic: Learner,
    groups: Vec<usize>,
    rng: ChaCha8Rng,
}

impl Trainer {
    fn value(&self, features: &[f32]) -> f32 {
        self.critic.evaluate(features)[(0, 0)]
    }

    fn choose(&mut self, features: &[f32]) -> (Vec<usize>, f32) {
        let knobs = log_probabilities(self.actor.evaluate(features).row(0), &self.groups);
        let draw = |knob: &Vec<f32>| {
            let mut left: f32 = self.rng.random();
            let crossed = knob.iter().position(|log_p| {
                left -= log_p.exp();
                left < 0.0
            });
            crossed.unwrap_or(knob.len() - 1)
        };
        let choices: Vec<usize> = knobs.iter().map(draw).collect();
        let log_probability = knobs.iter().zip(&choices).map(|(knob, choice)| knob[*choice]).sum();
        (choices, log_probability)
    }

    /// Plays one round in `environment`, and returns the total reward.
    fn gather(
        &mut self,
        environment: &mut impl Environment,
        experience: &mut Vec<(Vec<f32>, Example)>,
    ) -> f32 {
        let (mut played, mut transitions, mut total) = (Vec::new(), Vec::new(), 0.0);
        let mut value = self.value(&environment.features());
        for _ in 0..STEPS_PER_ROUND {
            let features = environment.features();
            let (choices, log_probability) = self.choose(&features);
            let reward = environment.step(&choices);
            let next_value = self.value(&environment.features());
            let cut = environment.restart_if_over();
            // Scaled so that values are about as large as rewards.
            transitions.push(Transition {
                reward: (1.0 - DISCOUNT) * reward,
                value,
                next_value,
                cut,
            });
            played.push((features, choices, log_probability));
            value = if cut { self.value(&environment.features()) } else { next_value };
            total += reward;
        }
        let outcomes = advantages(&transitions, DISCOUNT, LAMBDA).into_iter().zip(&transitions);
        for ((features, choices, log_probability), (advantage, step)) in
            played.into_iter().zip(outcomes)
        {
            experience.push((
                features,
                Example {
                    choices,
                    log_probability,
                    advantage,
                    value_target: advantage + step.value,
                },
            ));
        }
        total
    }

    /// `left` falls from 1 to 0 over the training, and the step size and exploration with it.
    fn improve(&mut self, experience: &mut [(Vec<f32>, Example)], left: f32) -> Progress {
        let mut progress = Progress::default();
        for _ in 0..EPOCHS {
            experience.shuffle(&mut self.rng);
            for minibatch in experience.chunks(MINIBATCH) {
                let shape = (minibatch.len(), minibatch[0].0.len());
                let inputs = Array2::from_shape_fn(shape, |(row, column)| minibatch[row].0[column]);
                let examples: Vec<&Example> =
                    minibatch.iter().map(|(_, example)| example).collect();

                let pass = self.actor.network.forward(inputs.view());
                let (loss, diagnostics) =
                    policy_loss(&pass.output, &self.groups, &examples, CLIP, ENTROPY_WEIGHT * left);
                let gradient = self.actor.network.backward(&pass, loss.by_output);
                self.actor.optimiser.step(&mut self.actor.network, &gradient, LEARNING_RATE * left);

                let pass = self.critic.network.forward(inputs.view());
                let loss = value_loss(&pass.output, &examples);
                let gradient = self.critic.network.backward(&pass, loss.by_output);
                self.critic.optimiser.step(
                    &mut self.critic.network,
                    &gradient,
                    LEARNING_RATE * left,
                );

                progress = Progress {
                    entropy: diagnostics.entropy,
                    approximate_kl: diagnostics.approximate_kl,
                    clipped_share: diagnostics.clipped_share,
                    value_loss: loss.value,
                    ..progress
                };
            }
        }
        progress
    }
}

/// Trains in whole rounds until `steps` are done, and returns the policy's network with the last
/// round's figures. The same seed gives the same network. All environments share one shape.
pub fn train<E: Environment, const N: usize>(
    mut environments: [E; N],
    steps: u64,
    seed: u64,
    mut report: impl FnMut(&Progress),
) -> (Network, Progress) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let (inputs, groups) = (environments[0].features().len(), environments[0].choices());
    // A small last layer starts every choice about equally likely.
    let actor = Learner::new(inputs, groups.iter().sum(), 0.01, &mut rng);
    let mut trainer =
        Trainer { actor, critic: Learner::new(inputs, 1, 0.3, &mut rng), groups, rng };
    let mut progress = Progress::default();
    while progress.steps < steps {
        let mut experience = Vec::new();
        let reward: f32 = environments
            .iter_mut()
            .map(|environment| trainer.gather(environment, &mut experience))
            .sum();
        let left = 1.0 - progress.steps as f32 / steps as f32;
        progress = Progress {
            steps: progress.steps + experience.len() as u64,
            mean_reward: reward / experience.len() as f32,
            ..trainer.improve(&mut experience, left)
        };
        report(&progress);
    }
    (trainer.actor.network.to_network(), progress)
}
