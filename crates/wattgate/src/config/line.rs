//! A command line that names a configuration file, and the file's settings put into it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, Command, CommandFactory};

use super::file::Entry;
use super::{definitions, keys};
use crate::Cli;

#[derive(Debug, Clone)]
pub struct Line {
    pub config: PathBuf,
    /// Such as `grid`, `check`.
    pub command: Vec<String>,
    /// Up to the command's name, then up to `--`, then the rest.
    head: Vec<OsString>,
    flags: Vec<OsString>,
    tail: Vec<OsString>,
    /// The keys that `--no-KEY` takes out of the file.
    dropped: BTreeSet<String>,
}

impl Line {
    /// `None` if it names no file or no whole command, or asks for help.
    pub fn read(words: &[OsString]) -> Option<Self> {
        let (own, tail) = words.split_at(words.iter().take_while(|word| *word != "--").count());
        let config = own.iter().enumerate().find_map(|(place, word)| {
            match word.as_bytes().strip_prefix(b"--config")? {
                [] => own.get(place + 1).map(PathBuf::from),
                [b'=', path @ ..] => Some(OsStr::from_bytes(path).into()),
                _ => None,
            }
        })?;
        if own.iter().any(|word| word == "--help" || word == "-h") {
            return None;
        }
        let root = definitions();
        let (mut leaf, mut command, mut place) = (&root, Vec::new(), 1);
        while leaf.has_subcommands() {
            let word = own.get(place)?.to_string_lossy();
            place += 1;
            if let Some(long) = word.strip_prefix("--") {
                let flag = leaf.get_arguments().find(|arg| arg.get_long() == Some(long));
                place += usize::from(flag.is_some_and(|flag| flag.get_action().takes_values()));
            } else if !word.starts_with('-') {
                leaf = leaf.find_subcommand(&*word)?;
                command.push(leaf.get_name().to_owned());
            }
        }
        let (head, mut flags) = (own[..place].to_vec(), own[place..].to_vec());
        let mut dropped = BTreeSet::new();
        flags.retain(|word| {
            let long = word.to_str().and_then(|word| word.strip_prefix("--"));
            let key = long.filter(|long| keys::find(leaf, long).is_none());
            let arg = key.and_then(|key| keys::find(leaf, key.strip_prefix("no-")?));
            dropped.extend(arg.map(keys::key_of));
            arg.is_none()
        });
        Some(Self { config, command, head, flags, tail: tail.to_vec(), dropped })
    }

    /// The keys that this line or the environment settles.
    pub fn given(&self, command: &Command) -> BTreeSet<String> {
        let mut given = self.dropped.clone();
        let words = [&self.head[..], &self.flags, &self.tail].concat();
        // The line is not whole yet. Its own mistakes are found again when it is.
        if let Ok(matches) = Cli::command().ignore_errors(true).try_get_matches_from(words) {
            let matches = keys::innermost(&matches);
            let is_given = |arg: &&Arg| {
                let id = arg.get_id().as_str();
                matches.try_contains_id(id).unwrap_or(false)
                    && matches.value_source(id) != Some(ValueSource::DefaultValue)
            };
            given.extend(keys::settable(command).filter(is_given).map(keys::key_of));
        }
        given
    }

    /// The words with `entries` among them. With `stands_in`, `-` fills the operands that none does.
    pub fn with(&self, command: &Command, entries: &[&Entry], stands_in: bool) -> Vec<OsString> {
        let (mut words, mut operands, mut tail) =
            (self.head.clone(), Vec::new(), self.tail.clone());
        for arg in keys::settable(command) {
            let key = keys::key_of(arg);
            let values = match entries.iter().find(|entry| entry.key == key) {
                Some(entry) => entry.values.clone(),
                None if stands_in && arg.is_positional() => {
                    vec![
                        "-".into();
                        arg.get_num_args().map_or(1, |range| range.min_values().max(1))
                    ]
                }
                None => continue,
            };
            if arg.is_last_set() {
                tail = [OsString::from("--")].into_iter().chain(values).collect();
            } else if arg.is_positional() {
                operands.extend(values);
            } else if arg.get_action().takes_values() {
                let flag = OsString::from(format!("--{key}="));
                words.extend(
                    values.into_iter().map(|value| OsString::from_iter([flag.clone(), value])),
                );
            } else if !values.is_empty() {
                words.push(format!("--{key}").into());
            }
        }
        [words, self.flags.clone(), operands, tail].concat()
    }
}
