//! The learned policy: what it sees, what it can do, and its file.

use std::collections::HashMap;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use thiserror::Error;

use super::{Layer, Network, Observation, Policy, Proposal};

/// The policy that `ppo` means. `docs/control.md` gives the command that trained it.
pub const SHIPPED: &[u8] = include_bytes!("../../policies/default.safetensors");
const FORMAT: &str = "wattgate-policy";
const FORMAT_VERSION: &str = "1";

/// The policy acts this often, and the guard on every tick in between.
pub const DECISION_S: f64 = 0.5;
pub const FEATURES: usize = 14;
/// The network has one group of logits for each knob.
pub const CHOICES: [usize; 2] = [LIMIT_FACTORS.len(), DUTY_CHANGES.len()];
const LIMIT_FACTORS: [f64; 7] = [0.7, 0.88, 0.97, 1.0, 1.03, 1.15, 1.6];
const DUTY_CHANGES: [f64; 7] = [-0.15, -0.05, -0.015, 0.0, 0.015, 0.05, 0.2];

/// The settings that the policy is asking for. Its actions move them.
#[derive(Debug, Clone, Copy)]
pub struct Dials(Proposal);

impl Default for Dials {
    fn default() -> Self {
        Self::at_limit(4.0)
    }
}

impl Dials {
    pub fn at_limit(limit: f64) -> Self {
        Self(Proposal { limit, duty: 1.0 })
    }

    pub fn proposal(&self) -> Proposal {
        self.0
    }

    pub fn features(&self, seen: &Observation) -> [f32; FEATURES] {
        let off_budget = |share: f64| (8.0 * (share - 1.0)).clamp(-3.0, 3.0);
        let ratio = |a: f64, b: f64| ((a + 1.0) / (b + 1.0)).ln().clamp(-3.0, 3.0);
        let (limit, in_flight) = (self.0.limit, f64::from(seen.load.in_flight));
        let paced = |value: f64| if seen.can_pace { value } else { 0.0 };
        [
            off_budget(seen.window_share),
            off_budget(seen.latest_share),
            off_budget(seen.slow_share),
            seen.window_s.min(30.0).ln() / 2.0,
            limit.ln() / 3.0 - 1.0,
            ratio(in_flight, limit),
            ratio(seen.load.queued as f64, limit) / 2.0,
            f64::from(seen.load.queued > 0),
            ratio(f64::from(seen.safe_limit), limit),
            paced(1.0),
            paced(2.0 * self.0.duty - 1.0),
            paced(5.0 * (seen.safe_duty - self.0.duty)),
            f64::from(seen.guarded),
            f64::from(seen.load.in_flight == 0),
        ]
        .map(|feature| feature as f32)
    }

    /// `choices` holds one index for each of [`CHOICES`].
    pub fn turn(&mut self, seen: &Observation, choices: &[usize]) {
        let pick = |knob: usize, table: &[f64]| {
            choices.get(knob).and_then(|index| table.get(*index)).copied()
        };
        self.turn_by(
            seen,
            pick(0, &LIMIT_FACTORS).unwrap_or(1.0),
            pick(1, &DUTY_CHANGES).unwrap_or(0.0),
        );
    }

    fn turn_by(&mut self, seen: &Observation, limit_factor: f64, duty_change: f64) {
        let wanted = f64::from(seen.load.in_flight) + seen.load.queued as f64;
        // A limit far above all demand does nothing, and would take long to wind back.
        let useful = (2.0 * wanted + 8.0).max(self.0.limit);
        self.0.limit = (self.0.limit * limit_factor).clamp(1.0, useful);
        self.0.duty =
            if seen.can_pace { (self.0.duty + duty_change).clamp(0.05, 1.0) } else { 1.0 };
    }
}

/// The mean of `values`, each as likely as its logit says.
fn expected(logits: &[f32], values: &[f64]) -> f64 {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weights = || logits.iter().map(|logit| f64::from((logit - highest).exp()));
    weights().zip(values).map(|(weight, value)| weight * value).sum::<f64>()
        / weights().sum::<f64>()
}

#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum PolicyFileError {
    #[error("it is not a wattgate policy, or it is damaged ({0}); `wattgate train` makes one")]
    Damaged(String),
    #[error(
        "it has policy format {0}, and this wattgate reads format {FORMAT_VERSION}; upgrade wattgate"
    )]
    Newer(String),
}

fn damaged(cause: impl ToString) -> PolicyFileError {
    PolicyFileError::Damaged(cause.to_string())
}

/// The safetensors file for `network`, with the command that trained it in its metadata.
pub fn save(network: &Network, trained_by: &str) -> Result<Vec<u8>, PolicyFileError> {
    let bytes =
        |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>();
    let mut tensors = Vec::new();
    for (index, layer) in network.layers.iter().enumerate() {
        let outputs = layer.biases.len();
        tensors.push((
            format!("layers.{index}.weight"),
            vec![outputs, layer.inputs],
            bytes(&layer.weights),
        ));
        tensors.push((format!("layers.{index}.bias"), vec![outputs], bytes(&layer.biases)));
    }
    let views = tensors
        .iter()
        .map(|(name, shape, data)| {
            TensorView::new(Dtype::F32, shape.clone(), data).map(|view| (name, view))
        })
        .collect::<Result<Vec<_>, _>>()
        .map_err(damaged)?;
    // One key, because several would be written in a different order each time.
    let metadata = HashMap::from([(FORMAT.to_owned(), format!("{FORMAT_VERSION}; {trained_by}"))]);
    safetensors::serialize(views, Some(metadata)).map_err(damaged)
}

fn load(file: &[u8]) -> Result<Network, PolicyFileError> {
    let (_, header) = SafeTensors::read_metadata(file).map_err(damaged)?;
    let stamp = header.metadata().as_ref().and_then(|metadata| metadata.get(FORMAT));
    let version = stamp
        .and_then(|stamp| stamp.split(';').next())
        .ok_or_else(|| damaged("no format version"))?;
    if version != FORMAT_VERSION {
        return Err(PolicyFileError::Newer(version.chars().take(20).collect()));
    }
    let tensors = SafeTensors::deserialize(file).map_err(damaged)?;
    let read = |name: String| {
        let tensor = tensors.tensor(&name).map_err(damaged)?;
        let values: Vec<f32> =
            tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        if tensor.dtype() != Dtype::F32 || !values.iter().all(|value| value.is_finite()) {
            return Err(damaged(format!("{name} does not hold finite 32-bit numbers")));
        }
        Ok((tensor.shape().to_vec(), values))
    };
    let (mut layers, mut inputs) = (Vec::new(), FEATURES);
    for index in 0..tensors.len() / 2 {
        let (shape, weights) = read(format!("layers.{index}.weight"))?;
        let (_, biases) = read(format!("layers.{index}.bias"))?;
        if shape != [biases.len(), inputs] {
            return Err(damaged(format!("layer {index} has the wrong shape")));
        }
        let outputs = biases.len();
        layers.push(Layer { inputs: std::mem::replace(&mut inputs, outputs), weights, biases });
    }
    if layers.is_empty() || inputs != CHOICES.iter().sum::<usize>() {
        return Err(damaged("the last layer has the wrong shape"));
    }
    Ok(Network { layers })
}

pub(super) struct Ppo {
    network: Network,
    dials: Dials,
    next_decision_s: f64,
}

impl Ppo {
    pub(super) fn load(file: &[u8]) -> Result<Self, PolicyFileError> {
        Ok(Self {
            network: load(file)?,
            dials: Dials::default(),
            next_decision_s: f64::NEG_INFINITY,
        })
    }
}

impl Policy for Ppo {
    fn propose(&mut self, seen: &Observation) -> Proposal {
        if seen.now_s >= self.next_decision_s {
            let logits = self.network.forward(&self.dials.features(seen));
            if !logits.iter().all(|logit| logit.is_finite()) {
                // The guard takes this for the fault that it is.
                return Proposal { limit: f64::NAN, duty: f64::NAN };
            }
            let (limit, duty) = logits.split_at(CHOICES[0]);
            // The likeliest choice alone would lose the drift that the policy had while it learned.
            self.dials.turn_by(
                seen,
                expected(limit, &LIMIT_FACTORS),
                expected(duty, &DUTY_CHANGES),
            );
            // A little early, so that timing jitter does not cost a whole tick.
            self.next_decision_s = seen.now_s + 0.95 * DECISION_S;
        }
        self.dials.proposal()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_policy_loads_unchanged() {
        let network = load(SHIPPED).unwrap();
        assert_eq!(load(&save(&network, "wattgate train").unwrap()), Ok(network));
    }

    #[test]
    fn a_damaged_or_foreign_file_is_refused() {
        let mut network = load(SHIPPED).unwrap();
        for length in [0, 7, 100, SHIPPED.len() - 1] {
            assert!(matches!(load(&SHIPPED[..length]), Err(PolicyFileError::Damaged(_))));
        }
        network.layers[0].weights[3] = f32::NAN;
        assert!(load(&save(&network, "").unwrap()).unwrap_err().to_string().contains("finite"));
        network.layers.remove(0);
        assert!(load(&save(&network, "").unwrap()).unwrap_err().to_string().contains("shape"));
    }
}
