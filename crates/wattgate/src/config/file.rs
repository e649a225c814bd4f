//! Reads a configuration file, and says on which line it is wrong.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::Command;
use clap::error::ErrorKind;
use toml::de::{DeTable, DeValue};

use super::{definitions, keys, paths, values};
use crate::scenario_arg::read_text;

const VERSION: &str = "1";
const MOST_PROBLEMS: usize = 20;
const MOST_VALUES: usize = 4096;
/// The keys of `[gate]`, or else of `[run]`, by which `status` and `steer` reach that run.
const TO_REACH_GATE: [&str; 2] = ["admin", "admin-token-file"];

#[derive(Debug)]
pub struct Entry {
    pub key: String,
    pub values: Vec<OsString>,
    inputs: Vec<PathBuf>,
    line: usize,
}

#[derive(Debug)]
pub struct File {
    path: PathBuf,
    pub text: String,
    /// By the command's names. The table with none is the top of the file.
    tables: BTreeMap<Vec<String>, Vec<Entry>>,
}

/// A line, and what is wrong there.
type Problem = (usize, String);

impl File {
    /// Checks the keys of every table, and leaves the values to [`check_values`](Self::check_values).
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = read_text(path)
            .with_context(|| format!("cannot read the configuration {}", path.display()))?;
        let root = definitions();
        let mut reader = Reader {
            root: &root,
            text: &text,
            // A pipe is in no folder that its writer could mean.
            folder: path.parent().filter(|_| path.is_file()).unwrap_or(Path::new("")),
            file: Self { path: path.to_owned(), text: text.clone(), tables: BTreeMap::new() },
            problems: Vec::new(),
        };
        match DeTable::parse(&text) {
            Ok(top) => reader.read_table(top.get_ref(), &[]),
            // The parser's own display would repeat the line, and any password on it.
            Err(error) => reader.complain(
                error.span().map_or(0, |span| span.start),
                format!("this is not TOML: {}", error.message().trim()),
            ),
        }
        reader.file.refuse(reader.problems)?;
        Ok(reader.file)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has_table(&self, command: &[String]) -> bool {
        self.tables.contains_key(command)
    }

    /// The command's table, and what the tables around it, or the gate that it calls, add.
    pub fn entries(&self, command: &[String]) -> Vec<&Entry> {
        let around = (0..=command.len()).filter_map(|depth| self.tables.get(&command[..depth]));
        let calls_gate = matches!(command, [name] if name == "status" || name == "steer");
        let table = |name: &str| self.tables.get(&[name.to_owned()][..]);
        let gate = table("gate").or_else(|| table("run")).filter(|_| calls_gate);
        let lent = gate.into_iter().flatten().filter(|it| TO_REACH_GATE.contains(&it.key.as_str()));
        let by_key: BTreeMap<_, _> =
            lent.chain(around.flatten()).map(|entry| (&entry.key, entry)).collect();
        by_key.into_values().collect()
    }

    pub fn check_values(&self, command: &Command, entries: &[&Entry]) -> anyhow::Result<()> {
        let problem = |entry: &&Entry| {
            let arg =
                keys::find(command, &entry.key).filter(|it| it.get_action().takes_values())?;
            let why = entry.values.iter().find_map(|value| values::check(arg, value).err())?;
            Some((entry.line, format!("`{}` is wrong: {why}", entry.key)))
        };
        self.refuse(entries.iter().filter_map(problem).collect())
    }

    pub fn check_inputs(&self, entries: &[&Entry]) -> anyhow::Result<()> {
        let problem = |entry: &&Entry| {
            // Without the name, which may be a secret that was written in place of its file.
            let why = entry.inputs.iter().find_map(|path| path.metadata().err())?;
            Some((entry.line, format!("cannot read the file that `{}` names: {why}", entry.key)))
        };
        self.refuse(entries.iter().filter_map(problem).collect())
    }

    /// An error about flags, with the lines that those flags came from.
    pub fn explain(
        &self,
        error: &clap::Error,
        command: &[String],
        entries: &[&Entry],
    ) -> anyhow::Error {
        let (cause, path) = (crate::embed::cause_of(error), self.path.display());
        if error.kind() == ErrorKind::UnknownArgument {
            return anyhow!("{cause}");
        }
        let words: Vec<&str> = cause.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
        let named = entries.iter().filter(|entry| words.contains(&&*format!("--{}", entry.key)));
        let mut notes: String = named
            .map(|Entry { key, line, .. }| {
                format!("\n{path}:{line}: `{key}` is set here; --no-{key} leaves it out")
            })
            .collect();
        if error.kind() == ErrorKind::MissingRequiredArgument {
            let table = command.join(".");
            notes += &format!("\ngive each as a flag, or as a key under [{table}] in {path}");
        }
        anyhow!("{cause}{notes}")
    }

    fn refuse(&self, mut problems: Vec<Problem>) -> anyhow::Result<()> {
        problems.sort();
        let said = |(line, what): &Problem| format!("{}:{line}: {what}", self.path.display());
        match problems.iter().map(said).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ref lines => bail!("{}", lines.join("\n")),
        }
    }
}

struct Reader<'a> {
    root: &'a Command,
    text: &'a str,
    folder: &'a Path,
    file: File,
    problems: Vec<Problem>,
}

impl Reader<'_> {
    fn line_at(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn complain(&mut self, offset: usize, what: String) {
        self.problems.push((self.line_at(offset), what));
    }

    fn read_table(&mut self, table: &DeTable, names: &[String]) {
        let command = keys::descend(self.root, names);
        let mut entries: Vec<Entry> = Vec::new();
        for (key, value) in table.iter() {
            if self.problems.len() >= MOST_PROBLEMS {
                break;
            }
            let (offset, key, value) = (key.span().start, &**key.get_ref(), value.get_ref());
            if names.is_empty() && key == "version" {
                if value.as_integer().is_none_or(|version| version.as_str() != VERSION) {
                    let what = format!("this wattgate reads only `version = {VERSION}`");
                    self.complain(offset, what);
                }
            } else if keys::tables(command).any(|inner| inner.get_name() == key) {
                let names = [names, &[key.to_owned()]].concat();
                match value.as_table() {
                    Some(inner) => self.read_table(inner, &names),
                    None => {
                        let what = format!("`{key}` is a table: write [{}]", names.join("."));
                        self.complain(offset, what);
                    }
                }
            } else {
                match self.entry(names, key, value, offset) {
                    Ok(entry) if entries.iter().any(|other| other.key == entry.key) => {
                        self.complain(offset, format!("`{}` is set twice", entry.key));
                    }
                    Ok(entry) => entries.push(entry),
                    Err(what) => self.complain(offset, what),
                }
            }
        }
        self.file.tables.insert(names.to_vec(), entries);
    }

    fn entry(
        &self,
        names: &[String],
        key: &str,
        value: &DeValue,
        offset: usize,
    ) -> Result<Entry, String> {
        let command = keys::descend(self.root, names);
        let Some(arg) = keys::find(command, key) else {
            let key: String = key.escape_debug().take(80).collect();
            let kind = if value.is_table() { "table" } else { "key" };
            let place = match names {
                [] => "at the top".to_owned(),
                _ => format!("in [{}]", names.join(".")),
            };
            let advice = keys::advice(self.root, command, &key);
            return Err(format!("unknown {kind} `{key}` {place}; {advice}"));
        };
        let texts = values::texts(arg, value).map_err(|why| format!("`{key}` is wrong: {why}"))?;
        if texts.len() > MOST_VALUES {
            return Err(format!("`{key}` has more than {MOST_VALUES} values"));
        }
        let values = texts.iter().map(|text| paths::resolve(arg, text, self.folder)).collect();
        let inputs = texts.iter().flat_map(|text| paths::inputs(arg, text, self.folder)).collect();
        Ok(Entry { key: keys::key_of(arg), values, inputs, line: self.line_at(offset) })
    }
}
