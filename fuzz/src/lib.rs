//! What the targets share.

pub mod cuts;
mod inputs;
#[cfg(feature = "logs")]
pub mod logs;
mod mutate;

pub use inputs::{accepted, file_of, goes_on_to_use, overwrite, text_of};
pub use mutate::mutate_values;
