//! A small dense network, for inference only.

/// `weights` holds one row of `inputs` numbers for each of `biases`.
#[derive(Debug, Clone, PartialEq)]
pub struct Layer {
    pub inputs: usize,
    pub weights: Vec<f32>,
    pub biases: Vec<f32>,
}

/// Every layer but the last is followed by tanh.
#[derive(Debug, Clone, PartialEq)]
pub struct Network {
    pub layers: Vec<Layer>,
}

impl Network {
    pub fn forward(&self, input: &[f32]) -> Vec<f32> {
        let mut values = input.to_vec();
        for (index, layer) in self.layers.iter().enumerate() {
            // Input by input, so that no addition waits for the one before it.
            let mut sums = vec![0.0; layer.biases.len()];
            for (input, value) in values.iter().enumerate().take(layer.inputs) {
                for (sum, row) in sums.iter_mut().zip(layer.weights.chunks_exact(layer.inputs)) {
                    *sum += row[input] * value;
                }
            }
            let is_hidden = index + 1 < self.layers.len();
            for (sum, bias) in sums.iter_mut().zip(&layer.biases) {
                *sum = if is_hidden { (bias + *sum).tanh() } else { bias + *sum };
            }
            values = sums;
        }
        values
    }
}
