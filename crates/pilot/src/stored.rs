//! What the pilots' files share: their text, their version and their fingerprints.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};
use thiserror::Error;

/// The message names the cause and the remedy, and the caller names the file.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{0}")]
pub struct FileError(pub(crate) String);

/// A kind of stored file, and its latest version.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    pub name: &'static str,
    pub version: u64,
    /// The command that writes one.
    pub made_by: &'static str,
}

#[derive(Serialize)]
pub(crate) struct Stamped<'a, T> {
    format: &'static str,
    format_version: u64,
    #[serde(flatten)]
    content: &'a T,
}

impl Format {
    pub fn write_json(self, content: &impl Serialize) -> Result<String, FileError> {
        serde_json::to_string_pretty(&self.stamp(content))
            .map(|text| text + "\n")
            .map_err(|error| FileError(error.to_string()))
    }

    pub fn read_json<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, FileError> {
        self.open(serde_json::from_str(&text(bytes)?).map_err(|error| self.damaged(error))?)
    }

    pub(crate) fn stamp<T>(self, content: &T) -> Stamped<'_, T> {
        Stamped { format: self.name, format_version: self.version, content }
    }

    pub(crate) fn open<T: DeserializeOwned>(self, mut stamped: Value) -> Result<T, FileError> {
        let Self { name, version, made_by } = self;
        let mut take = |key| stamped.as_object_mut().and_then(|keys| keys.remove(key));
        if take("format").is_none_or(|found| found != name) {
            return Err(FileError(format!("it is not a {name} file; `{made_by}` writes one")));
        }
        match take("format_version").and_then(|found| found.as_u64()) {
            Some(found) if found > version => Err(FileError(format!(
                "it has format version {found} and this wattgate reads up to {version}; use a newer wattgate"
            ))),
            Some(_) => serde_json::from_value(stamped).map_err(|error| self.damaged(error)),
            None => Err(self.damaged("format_version is not a whole number")),
        }
    }

    pub(crate) fn damaged(self, cause: impl std::fmt::Display) -> FileError {
        FileError(format!("it is damaged, or not from `{}`: {cause}", self.made_by))
    }
}

pub(crate) fn text(bytes: &[u8]) -> Result<String, FileError> {
    wattgate_text::decode(bytes).map_err(|error| FileError(error.to_string()))
}

/// As one word of a shell command that a report suggests.
pub(crate) fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-:@".contains(c);
    if text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// In hexadecimal, as `sha256sum` prints it.
pub fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
