//! Reads and writes the pilots' files.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use clap::{Args, Command, FromArgMatches};
use wattgate_analysis::Options;
use wattgate_logs::Trace;
use wattgate_pilot::FileError;

use crate::explain::{self, AnalysisArgs};
use crate::read_args::ReadArgs;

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

/// A log or a run, as `wattgate analyze` reads it with no flags but those in `read`.
pub fn load_trace(path: &Path, read: &ReadArgs) -> anyhow::Result<(Trace, Options)> {
    let no_flags =
        AnalysisArgs::augment_args(Command::new("analyze")).try_get_matches_from([""])?;
    let mut args = AnalysisArgs::from_arg_matches(&no_flags)?;
    args.read.clone_from(read);
    args.load(&[path.to_owned()])
}
