//! Where runs and their files lie.
//!
//! A run takes the folder itself if that is new or empty, and else the next `run-NNNN` inside it.
//! So a restart with the same `--out` always starts, and nothing is ever overwritten.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const SAMPLES: &str = "samples";
pub(crate) const DECISIONS: &str = "decisions";
pub(crate) const EVENTS: &str = "events";

/// Takes a folder for a new run, and returns it with its still empty manifest. Creating the
/// manifest is the claim, so two runs that start together get different folders.
pub(crate) fn claim(out: &Path) -> io::Result<(PathBuf, File)> {
    fs::create_dir_all(out)?;
    // A volume of its own is never quite empty.
    if fs::read_dir(out)?.flatten().all(|entry| entry.file_name() == "lost+found") {
        match File::create_new(out.join(MANIFEST)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return Ok((out.to_owned(), created?)),
        }
    }
    let mut number = match numbered(out, "run-", "")?.last() {
        Some((last, _)) => *last,
        None => u64::from(out.join(MANIFEST).exists()),
    };
    loop {
        number += 1;
        let dir = out.join(format!("run-{number:04}"));
        match fs::create_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => {
                created?;
                return File::create_new(dir.join(MANIFEST)).map(|manifest| (dir, manifest));
            }
        }
    }
}

/// The folders at and under `out` that have a manifest, oldest first.
pub(crate) fn runs(out: &Path) -> io::Result<Vec<PathBuf>> {
    let later = numbered(out, "run-", "")?.into_iter().map(|(_, dir)| dir);
    Ok([out.to_owned()]
        .into_iter()
        .chain(later)
        .filter(|dir| dir.join(MANIFEST).is_file())
        .collect())
}

pub(crate) fn part(dir: &Path, stream: &str, number: u64) -> PathBuf {
    dir.join(format!("{stream}-{number:06}.jsonl"))
}

/// A stream's files, oldest first.
pub(crate) fn parts(dir: &Path, stream: &str) -> io::Result<Vec<PathBuf>> {
    Ok(numbered(dir, &format!("{stream}-"), ".jsonl")?.into_iter().map(|(_, path)| path).collect())
}

fn numbered(dir: &Path, prefix: &str, suffix: &str) -> io::Result<Vec<(u64, PathBuf)>> {
    let number_of = |path: &Path| {
        let digits = path.file_name()?.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?;
        digits.parse::<u32>().ok().map(u64::from)
    };
    let mut found = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        found.extend(number_of(&path).map(|number| (number, path)));
    }
    found.sort();
    Ok(found)
}
