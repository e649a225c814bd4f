//! What a controller has learnt, for a checkpoint.

use serde::{Deserialize, Serialize};

/// Only a head start: whatever does not fit the controller that recalls it is passed over, and
/// readings correct the rest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub(crate) format: u32,
    /// The power model's coefficients, and which guesses they were fitted under.
    pub(crate) terms: Vec<f64>,
    pub(crate) scale_w: f64,
    pub(crate) candidate: usize,
    pub(crate) known_sequences: f64,
    /// For each budget, its window and the share that violations added to its margin.
    pub(crate) corrections: Vec<(f64, f64)>,
    pub(crate) sampling_offsets: [f64; 3],
}

impl Memory {
    pub(crate) const FORMAT: u32 = 1;

    /// False if it is in another version's format, and so would be passed over.
    pub fn is_current(&self) -> bool {
        self.format == Self::FORMAT
    }

    /// For a machine that may have changed. The batch then grows only as fast as new readings
    /// allow, since one that was admitted on old ones cannot be taken back.
    pub fn without_head_start(self) -> Self {
        Self { known_sequences: 0.0, ..self }
    }
}
