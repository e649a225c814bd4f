//! Something whose power is read.

use serde::{Deserialize, Serialize};

use crate::{Provenance, Scope};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// Stable across reboots where the hardware allows: a GPU's UUID.
    pub id: String,
    pub name: String,
    pub scope: Scope,
    pub provenance: Provenance,
    /// The device's own power limit, where it has one.
    pub limit_w: Option<f64>,
}
