//! What a reading or a budget covers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::units::QuantityError;

/// Readings of different scopes overlap, so they are never added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Process,
    Package,
    Board,
    /// A superchip: its GPU and CPU together.
    Module,
    Node,
    Rack,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Package => "package",
            Self::Board => "board",
            Self::Module => "module",
            Self::Node => "node",
            Self::Rack => "rack",
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Scope {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let all = [Self::Process, Self::Package, Self::Board, Self::Module, Self::Node, Self::Rack];
        all.into_iter().find(|scope| scope.name() == text).ok_or_else(|| {
            QuantityError::new(text, "a scope: board, module, node, rack, package or process")
        })
    }
}
