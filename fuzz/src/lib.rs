//! What the targets share.

pub mod cuts;
mod inputs;
#[cfg(feature = "logs")]
pub mod logs;

pub use inputs::{accepted, file_of, swap_a_number, text_of};
