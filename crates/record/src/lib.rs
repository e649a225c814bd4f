//! The run record on disk.
