//! How a connection fails.

use std::io;

use thiserror::Error;

#[derive(Debug, Error)]
pub(crate) enum WireError {
    #[error("the connection was closed")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0} is not valid HTTP/1.1")]
    Malformed(&'static str),
    #[error("the headers are too long, or too many")]
    HeadTooLarge,
    #[error("the client is too slow")]
    Slow,
    /// The upstream is not at fault.
    #[error("the request's own body failed: {0}")]
    Request(Box<Self>),
}

impl WireError {
    pub(crate) fn is_user(&self) -> bool {
        matches!(self, Self::Request(_))
    }
}
