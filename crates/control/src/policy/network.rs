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
            let rows = layer.weights.chunks_exact(layer.inputs.max(1)).zip(&layer.biases);
            let sums = rows
                .map(|(row, bias)| bias + row.iter().zip(&values).map(|(a, b)| a * b).sum::<f32>());
            values = if index + 1 < self.layers.len() {
                sums.map(f32::tanh).collect()
            } else {
                sums.collect()
            };
        }
        values
    }
}
