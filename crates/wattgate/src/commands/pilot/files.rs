//! Reads and writes the pilots' files.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use wattgate_pilot::FileError;

use crate::explain;

const LARGEST_BYTES: u64 = 64 << 20;

pub fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T, FileError>) -> anyhow::Result<T> {
    let attempt = || anyhow::Ok(parse(&wattgate_text::read_bytes(path, LARGEST_BYTES)?)?);
    attempt().with_context(|| format!("cannot read {}", path.display()))
}

/// Whole or not at all, even if the power fails.
pub fn save(path: &Path, text: &str) -> anyhow::Result<()> {
    explain::replace(path, |file| {
        file.write_all(text.as_bytes())?;
        if file.metadata()?.is_file() {
            file.sync_all()?;
        }
        Ok(())
    })
}
