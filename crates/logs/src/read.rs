//! From paths to one trace.

use std::path::Path;

use crate::{ReadError, ReadOptions, Trace};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// Counted as stored, before decompression.
    pub done_bytes: u64,
    /// `None` when an input is a pipe.
    pub total_bytes: Option<u64>,
}

/// Reads files, folders of files or `-` (standard input) into one trace.
pub fn read(
    paths: &[impl AsRef<Path>],
    _options: &ReadOptions,
    _progress: &(dyn Fn(Progress) + Sync),
) -> Result<Trace, ReadError> {
    let path = paths.first().map(|path| path.as_ref().display().to_string()).unwrap_or_default();
    Err(ReadError { path, cause: "not a format that this build reads".into() })
}
