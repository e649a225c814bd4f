//! The Adam optimiser, with the gradient's length clipped first.

use crate::mlp::Mlp;

const MEAN_DECAY: f32 = 0.9;
const SQUARE_DECAY: f32 = 0.999;
const EPSILON: f32 = 1e-5;
const LONGEST_GRADIENT: f32 = 0.5;

#[derive(Debug)]
pub(crate) struct Adam {
    /// The running mean and mean square of each parameter's gradient.
    moments: Vec<(f32, f32)>,
    steps: i32,
}

impl Adam {
    pub(crate) fn new(network: &Mlp) -> Self {
        Self { moments: vec![(0.0, 0.0); network.parameters().count()], steps: 0 }
    }

    pub(crate) fn step(&mut self, network: &mut Mlp, gradient: &Mlp, learning_rate: f32) {
        let length = gradient.parameters().map(|slope| slope * slope).sum::<f32>().sqrt();
        let scale = (LONGEST_GRADIENT / length).min(1.0);
        self.steps = self.steps.saturating_add(1);
        let (mean_bias, square_bias) =
            (1.0 - MEAN_DECAY.powi(self.steps), 1.0 - SQUARE_DECAY.powi(self.steps));
        for ((parameter, slope), (mean, square)) in
            network.parameters_mut().zip(gradient.parameters()).zip(&mut self.moments)
        {
            let slope = slope * scale;
            *mean = MEAN_DECAY * *mean + (1.0 - MEAN_DECAY) * slope;
            *square = SQUARE_DECAY * *square + (1.0 - SQUARE_DECAY) * slope * slope;
            *parameter -=
                learning_rate * (*mean / mean_bias) / ((*square / square_bias).sqrt() + EPSILON);
        }
    }
}
