//! Results go to stdout, as text or as exactly one JSON object.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::Context;
use serde::Serialize;

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Output {
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Output {
    pub fn print(self, result: &(impl Serialize + Display)) -> anyhow::Result<()> {
        let text =
            if self.json { serde_json::to_string_pretty(result)? } else { result.to_string() };
        write(format!("{}\n", text.trim_end()).as_bytes())
    }
}

pub fn write(bytes: &[u8]) -> anyhow::Result<()> {
    match std::io::stdout().lock().write_all(bytes) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result to stdout"),
    }
}
