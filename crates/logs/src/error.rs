//! Why a log could not be read.

use thiserror::Error;

/// Names the file, the cause and, where there is one, the flag that settles it.
#[derive(Debug, Error)]
#[error("{path}: {cause}")]
pub struct ReadError {
    pub(crate) path: String,
    pub(crate) cause: String,
}
