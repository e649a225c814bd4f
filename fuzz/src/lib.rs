//! What the targets share.

#[cfg(feature = "logs")]
pub mod logs;
