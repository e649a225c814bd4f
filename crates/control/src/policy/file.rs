//! A trained policy's networks, and their safetensors file.

use std::collections::HashMap;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use sha2::{Digest, Sha256};
use thiserror::Error;

use super::ppo::{CHOICES, FEATURES, ROUND_FEATURES, SAMPLING_CHOICES};
use super::{Layer, Network};

const FORMAT: &str = "wattgate-policy";
/// Version 1 is the same, without a sampling network.
const FORMAT_VERSION: &str = "2";
/// Begins the part of the stamp that vouches for the weights. Older files have none.
const CHECKSUM: &str = " sha256=";
const LEVERS: &str = "layers";
const SAMPLING: &str = "sampling";

#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum PolicyFileError {
    #[error("it is not a wattgate policy, or it is damaged ({0}); `wattgate train` makes one")]
    Damaged(String),
    #[error(
        "it has policy format {0}, and this wattgate reads formats up to {FORMAT_VERSION}; upgrade wattgate"
    )]
    Newer(String),
}

fn damaged(cause: impl ToString) -> PolicyFileError {
    PolicyFileError::Damaged(cause.to_string())
}

#[derive(Debug, Clone, PartialEq)]
pub struct Weights {
    /// Moves concurrency and pacing, twice a second.
    pub levers: Network,
    /// Moves group size, temperature and top-k, once a round. Without it they stay as they are.
    pub sampling: Option<Network>,
}

impl Weights {
    /// The file, with the command that trained it in its metadata.
    pub fn save(&self, trained_by: &str) -> Result<Vec<u8>, PolicyFileError> {
        let bytes = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect();
        let mut tensors: Vec<(String, Vec<usize>, Vec<u8>)> = Vec::new();
        for (name, network) in [(LEVERS, Some(&self.levers)), (SAMPLING, self.sampling.as_ref())] {
            for (index, layer) in network.iter().flat_map(|network| &network.layers).enumerate() {
                let outputs = layer.biases.len();
                let shape = vec![outputs, layer.inputs];
                tensors.push((format!("{name}.{index}.weight"), shape, bytes(&layer.weights)));
                tensors.push((format!("{name}.{index}.bias"), vec![outputs], bytes(&layer.biases)));
            }
        }
        let views = tensors
            .iter()
            .map(|(name, shape, data)| {
                TensorView::new(Dtype::F32, shape.clone(), data).map(|view| (name, view))
            })
            .collect::<Result<Vec<_>, _>>()
            .map_err(damaged)?;
        // One key, because several would be written in a different order each time.
        let stamp = format!("{FORMAT_VERSION};{CHECKSUM}{}; {trained_by}", self.checksum());
        safetensors::serialize(views, Some(HashMap::from([(FORMAT.to_owned(), stamp)])))
            .map_err(damaged)
    }

    pub fn load(file: &[u8]) -> Result<Self, PolicyFileError> {
        let (_, header) = SafeTensors::read_metadata(file).map_err(damaged)?;
        let stamp = header.metadata().as_ref().and_then(|metadata| metadata.get(FORMAT));
        let mut parts = stamp.map_or("", String::as_str).split(';');
        let version = (parts.next().filter(|version| version.parse::<u32>().is_ok()))
            .ok_or_else(|| damaged("no format version"))?;
        if !["1", FORMAT_VERSION].contains(&version) {
            return Err(PolicyFileError::Newer(version.chars().take(20).collect()));
        }
        let tensors = SafeTensors::deserialize(file).map_err(damaged)?;
        let weights = Self {
            levers: network(&tensors, LEVERS, FEATURES, &CHOICES)?
                .ok_or_else(|| damaged("no layers"))?,
            sampling: network(&tensors, SAMPLING, ROUND_FEATURES, &SAMPLING_CHOICES)?,
        };
        match parts.next().and_then(|part| part.strip_prefix(CHECKSUM)) {
            Some(stated) if stated != weights.checksum() => {
                Err(damaged("its weights do not match their checksum"))
            }
            _ => Ok(weights),
        }
    }

    fn checksum(&self) -> String {
        let mut hash = Sha256::new();
        for layer in [&self.levers].into_iter().chain(&self.sampling).flat_map(|net| &net.layers) {
            let values = layer.weights.iter().chain(&layer.biases);
            hash.update(values.flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>());
        }
        format!("{:x}", hash.finalize())
    }
}

fn network(
    tensors: &SafeTensors,
    name: &str,
    mut inputs: usize,
    choices: &[usize],
) -> Result<Option<Network>, PolicyFileError> {
    let read = |name: String| {
        let tensor = tensors.tensor(&name).map_err(damaged)?;
        let values: Vec<f32> =
            tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        if tensor.dtype() != Dtype::F32 || !values.iter().all(|value| value.is_finite()) {
            return Err(damaged(format!("{name} does not hold finite 32-bit numbers")));
        }
        Ok((tensor.shape().to_vec(), values))
    };
    let count = tensors.names().iter().filter(|tensor| tensor.starts_with(name)).count();
    let mut layers = Vec::new();
    for index in 0..count.div_ceil(2) {
        let (shape, weights) = read(format!("{name}.{index}.weight"))?;
        let (_, biases) = read(format!("{name}.{index}.bias"))?;
        if biases.is_empty() || shape != [biases.len(), inputs] {
            return Err(damaged(format!("{name}.{index} has the wrong shape")));
        }
        let outputs = biases.len();
        layers.push(Layer { inputs: std::mem::replace(&mut inputs, outputs), weights, biases });
    }
    if count > 0 && inputs != choices.iter().sum::<usize>() {
        return Err(damaged("the last layer has the wrong shape"));
    }
    Ok((count > 0).then_some(Network { layers }))
}

#[cfg(test)]
mod tests {
    use super::super::ppo::SHIPPED;
    use super::*;

    #[test]
    fn a_saved_policy_loads_unchanged() {
        let weights = Weights::load(SHIPPED).unwrap();
        assert_eq!(Weights::load(&weights.save("wattgate train").unwrap()), Ok(weights));
    }

    #[test]
    fn a_file_of_format_1_still_loads() {
        let weights =
            Weights::load(include_bytes!("../../tests/policy-format-1.safetensors")).unwrap();
        assert_eq!((weights.levers.layers.len(), weights.sampling), (3, None));
    }

    #[test]
    fn a_damaged_or_foreign_file_is_refused() {
        let mut weights = Weights::load(SHIPPED).unwrap();
        for length in [0, 7, 100, SHIPPED.len() - 1] {
            assert!(matches!(Weights::load(&SHIPPED[..length]), Err(PolicyFileError::Damaged(_))));
        }
        let mut flipped = SHIPPED.to_vec();
        flipped[SHIPPED.len() - 400] ^= 1;
        assert!(Weights::load(&flipped).unwrap_err().to_string().contains("checksum"));
        let refusal =
            |weights: &Weights| Weights::load(&weights.save("").unwrap()).unwrap_err().to_string();
        weights.levers.layers[0].weights[3] = f32::NAN;
        assert!(refusal(&weights).contains("finite"));
        weights.levers.layers.remove(0);
        assert!(refusal(&weights).contains("shape"));
    }

    #[test]
    fn a_layer_without_outputs_is_refused() {
        let layer = |inputs, outputs| Layer { inputs, weights: vec![], biases: vec![0.0; outputs] };
        let layers = vec![layer(FEATURES, 0), layer(0, CHOICES.iter().sum())];
        let file = Weights { levers: Network { layers }, sampling: None }.save("").unwrap();
        assert!(matches!(Weights::load(&file), Err(PolicyFileError::Damaged(_))));
    }
}
