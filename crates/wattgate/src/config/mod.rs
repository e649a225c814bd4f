//! `--config FILE`: a TOML file whose keys are the flags themselves.
//!
//! The file is turned into flags and put into the command line, so clap's definitions are its only
//! schema and a new flag is a new key.

#[cfg(test)]
mod conventions;
mod file;
mod keys;
mod line;
pub mod paths;
mod values;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::anyhow;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser};

pub use self::file::File;
pub use self::keys::{key_of, leaves, settable};
use self::line::Line;
use crate::{Cli, console};

/// The text of each setting, by key.
pub type Settings = BTreeMap<String, Vec<OsString>>;

/// A command line that names a file, and what the two said together.
#[derive(Debug, Clone)]
pub struct Configured {
    line: Line,
    /// The file as it was read.
    pub text: String,
    /// Defaults included.
    pub settings: Settings,
    /// What the file says in vain, since the command line or the environment says it too.
    pub overridden: Settings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Start,
    CheckLine,
    /// The paths or the wrapped command may be missing: they belong to one use, not to the file.
    CheckTable,
}

/// Reads a command line, and the file that it names. It exits on an error and after `--help`.
pub fn parse(words: Vec<OsString>) -> (Cli, Option<Configured>) {
    let words = attach_negatives(words);
    match Line::read(&words).map(Configured::load) {
        None => {
            let refuse = |error| console::refuse(&with_tip(error, &words));
            (Cli::try_parse_from(&words).unwrap_or_else(refuse), None)
        }
        Some(Ok((cli, configured))) => (cli, Some(configured)),
        Some(Err(error)) => {
            console::refuse(&clap::Error::raw(ErrorKind::InvalidValue, format!("{error:#}\n")))
        }
    }
}

/// Clap does not say where a wrapped command goes.
fn with_tip(mut error: clap::Error, words: &[OsString]) -> clap::Error {
    let wraps = words.get(1).is_some_and(|name| name == "run" || name == "record");
    let is_word =
        error.get(ContextKind::InvalidArg).is_some_and(|it| !it.to_string().starts_with('-'));
    if error.kind() == ErrorKind::UnknownArgument && wraps && is_word {
        let tip = "put `--` before the command, as in `-- python job.py`";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// Gives a word such as `-5s` to the flag before it, whose parser then says what is wrong with it.
/// Clap would call it an unknown flag.
fn attach_negatives(words: Vec<OsString>) -> Vec<OsString> {
    let (mut attached, mut is_own) = (Vec::<OsString>::new(), true);
    for word in words {
        is_own &= word != "--";
        let is_negative = matches!(word.as_encoded_bytes(), [b'-', b'0'..=b'9' | b'.', ..]);
        let is_bare = |flag: &str| flag.starts_with("--") && !flag.contains('=');
        match attached.last_mut() {
            Some(flag) if is_own && is_negative && flag.to_str().is_some_and(is_bare) => {
                flag.extend([OsString::from("="), word]);
            }
            _ => attached.push(word),
        }
    }
    attached
}

/// Reads a file, and parses each command that has a table in it. Nothing that it names is opened.
pub fn rehearse_tables(path: &Path) -> anyhow::Result<()> {
    let file = File::read(path)?;
    for (names, _) in leaves(&definitions()).into_iter().filter(|(names, _)| file.has_table(names))
    {
        let words: Vec<OsString> = names.iter().map(Into::into).collect();
        Configured::rehearse(&file, &words, Purpose::CheckTable)?;
    }
    Ok(())
}

/// Every command and flag, with the global flags handed down.
pub fn definitions() -> clap::Command {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    root
}

impl Configured {
    pub fn path(&self) -> &Path {
        &self.line.config
    }

    /// The same command line, with what the file holds now.
    pub fn again(&self) -> anyhow::Result<(Cli, Self)> {
        Self::load(self.line.clone())
    }

    fn load(line: Line) -> anyhow::Result<(Cli, Self)> {
        let file = File::read(&line.config)?;
        Self::merge(line, &file, Purpose::Start)
    }

    /// What `words` would start with `file`.
    pub fn rehearse(file: &File, words: &[OsString], purpose: Purpose) -> anyhow::Result<Cli> {
        let start = ["wattgate".into(), "--config".into(), file.path().into()];
        let line = Line::read(&[&start, words].concat()).ok_or_else(|| {
            anyhow!("after `--` comes a command and its flags, such as `-- gate --out run`")
        })?;
        Ok(Self::merge(line, file, purpose)?.0)
    }

    fn merge(line: Line, file: &File, purpose: Purpose) -> anyhow::Result<(Cli, Self)> {
        let root = definitions();
        let command = keys::descend(&root, &line.command);
        let given = line.given(command);
        let (overridden, entries): (Vec<_>, Vec<_>) =
            file.entries(&line.command).into_iter().partition(|entry| given.contains(&entry.key));
        file.check_values(command, &entries)?;
        if purpose != Purpose::Start {
            file.check_inputs(&entries)?;
        }

        let attempt = |stands_in| {
            Cli::command().try_get_matches_from(line.with(command, &entries, stands_in))
        };
        let matches = match attempt(false) {
            Err(error)
                if purpose == Purpose::CheckTable
                    && error.kind() == ErrorKind::MissingRequiredArgument =>
            {
                attempt(true)
            }
            first => first,
        };
        let matches = matches.map_err(|error| file.explain(&error, &line.command, &entries))?;
        let own = keys::innermost(&matches);
        let text_of = |arg: &clap::Arg| {
            let raw = own.try_get_raw(arg.get_id().as_str()).ok().flatten();
            (key_of(arg), raw.into_iter().flatten().map(Into::into).collect())
        };
        let configured = Self {
            settings: settable(command).map(text_of).collect(),
            overridden: overridden.iter().map(|it| (it.key.clone(), it.values.clone())).collect(),
            line,
            text: file.text.clone(),
        };
        Ok((Cli::from_arg_matches(&matches)?, configured))
    }
}
