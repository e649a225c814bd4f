//! How a connection fails.

use std::io;

use thiserror::Error;

use super::head::MOST_FIELDS;

#[derive(Debug, Error)]
pub(crate) enum WireError {
    #[error("the connection was closed")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0} is not valid HTTP/1.1")]
    Malformed(&'static str),
    #[error("the headers are too long")]
    HeadTooLarge,
    #[error("there are more than {MOST_FIELDS} header fields")]
    TooManyFields,
    #[error(
        "a Content-Length beside a Transfer-Encoding leaves the body's end in doubt; send only one"
    )]
    TwoFramings,
    #[error("the Transfer-Encoding is not plain `chunked`, the only one that the gate reads")]
    OtherCoding,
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
