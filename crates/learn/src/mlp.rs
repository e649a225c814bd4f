//! A dense tanh network with hand-derived gradients.

use ndarray::{Array1, Array2, ArrayView2, Axis};
use rand::Rng;
use rand_distr::StandardNormal;
use wattgate_control::policy::{Layer, Network};

#[derive(Debug, Clone)]
struct Dense {
    /// One row for each output.
    weights: Array2<f32>,
    biases: Array1<f32>,
}

/// Also holds a gradient, which has the same shape.
#[derive(Debug, Clone)]
pub(crate) struct Mlp {
    layers: Vec<Dense>,
}

/// Each layer's output in one forward pass, a row for each example.
pub(crate) struct Pass {
    hidden: Vec<Array2<f32>>,
    pub output: Array2<f32>,
}

/// Orthonormal along the shorter side, which keeps the size of signals through the layers.
fn orthogonal(outputs: usize, inputs: usize, rng: &mut impl Rng) -> Array2<f32> {
    let shape = (outputs.min(inputs), outputs.max(inputs));
    let mut rows = Array2::<f32>::from_shape_simple_fn(shape, || rng.sample(StandardNormal));
    for index in 0..rows.nrows() {
        let mut row = rows.row(index).to_owned();
        for earlier in rows.rows().into_iter().take(index) {
            let overlap = row.dot(&earlier);
            row.scaled_add(-overlap, &earlier);
        }
        row /= row.dot(&row).sqrt();
        rows.row_mut(index).assign(&row);
    }
    if outputs > inputs { rows.t().as_standard_layout().into_owned() } else { rows }
}

impl Mlp {
    /// `sizes` runs from the input to the output.
    pub(crate) fn new(sizes: &[usize], output_gain: f32, rng: &mut impl Rng) -> Self {
        let layers = sizes.windows(2).enumerate().map(|(index, pair)| {
            let gain =
                if index + 2 == sizes.len() { output_gain } else { std::f32::consts::SQRT_2 };
            Dense {
                weights: orthogonal(pair[1], pair[0], rng) * gain,
                biases: Array1::zeros(pair[1]),
            }
        });
        Self { layers: layers.collect() }
    }

    pub(crate) fn forward(&self, input: ArrayView2<f32>) -> Pass {
        let mut hidden = Vec::new();
        let mut output = input.to_owned();
        for (index, layer) in self.layers.iter().enumerate() {
            if index > 0 {
                output.mapv_inplace(f32::tanh);
            }
            let next = output.dot(&layer.weights.t()) + &layer.biases;
            hidden.push(std::mem::replace(&mut output, next));
        }
        Pass { hidden, output }
    }

    /// The loss's gradient by every parameter, from its gradient by the outputs of `pass`.
    pub(crate) fn backward(&self, pass: &Pass, mut by_output: Array2<f32>) -> Self {
        let mut layers = Vec::new();
        for (index, (layer, input)) in self.layers.iter().zip(&pass.hidden).enumerate().rev() {
            layers.push(Dense {
                weights: by_output.t().dot(input),
                biases: by_output.sum_axis(Axis(0)),
            });
            if index > 0 {
                by_output = by_output.dot(&layer.weights) * input.mapv(|tanh| 1.0 - tanh * tanh);
            }
        }
        layers.reverse();
        Self { layers }
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = &f32> {
        self.layers.iter().flat_map(|layer| layer.weights.iter().chain(&layer.biases))
    }

    pub(crate) fn parameters_mut(&mut self) -> impl Iterator<Item = &mut f32> {
        self.layers.iter_mut().flat_map(|layer| layer.weights.iter_mut().chain(&mut layer.biases))
    }

    pub(crate) fn to_network(&self) -> Network {
        let layer = |dense: &Dense| Layer {
            inputs: dense.weights.ncols(),
            weights: dense.weights.iter().copied().collect(),
            biases: dense.biases.to_vec(),
        };
        Network { layers: self.layers.iter().map(layer).collect() }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn the_exported_network_gives_the_same_outputs() {
        let mlp = Mlp::new(&[3, 8, 5, 4], 1.0, &mut ChaCha8Rng::seed_from_u64(1));
        let input = [0.3, -1.2, 0.8];
        let trained = mlp.forward(ndarray::arr2(&[input]).view()).output;
        let exported = mlp.to_network().forward(&input);
        assert_eq!(exported.len(), 4);
        assert!(trained.iter().zip(exported).all(|(a, b)| (a - b).abs() < 1e-5));
    }
}
