//! What the gate learns from bodies as they pass. Nothing here changes or keeps them.

mod demand;
mod json;
mod tokens;

pub(crate) use demand::DemandScanner;
pub(crate) use tokens::TokenCounter;
