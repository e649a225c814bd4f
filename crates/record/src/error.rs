//! What can go wrong in starting or reading a record.

use std::io;
use std::path::PathBuf;

use thiserror::Error;

use crate::FORMAT_VERSION;

#[derive(Debug, Error)]
pub enum RecordError {
    #[error("cannot start a run record in {}: {cause}; give --out a folder that you can write to", path.display())]
    Create { path: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} holds no run record; name the folder that was given to --out, or the log files themselves", .0.display())]
    NotARecord(PathBuf),
    #[error("{} is damaged: {cause}", path.display())]
    Manifest { path: PathBuf, cause: String },
    #[error("{} has record format {found}, and this wattgate reads format {FORMAT_VERSION}; upgrade wattgate", path.display())]
    TooNew { path: PathBuf, found: u64 },
}
