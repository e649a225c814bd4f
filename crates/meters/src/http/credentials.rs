//! Secrets from a file or the environment.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::HttpError;

const FORMS: &str =
    "write USER:PASSWORD, or a token alone, or the lines user=NAME and password=SECRET";

/// `Debug` shows only the kind.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Basic { user: String, password: String },
    Bearer(String),
}

impl Credentials {
    /// From `file`, or else the file that `{prefix}_CREDENTIALS` names, or else `{prefix}_USER`
    /// with `{prefix}_PASSWORD`, or else `{prefix}_TOKEN`.
    pub fn find(prefix: &str, file: Option<&Path>) -> Result<Option<Self>, HttpError> {
        let variable = |name| env::var(format!("{prefix}_{name}")).ok().filter(|v| !v.is_empty());
        let named = variable("CREDENTIALS").map(PathBuf::from);
        if let Some(file) = file.or(named.as_deref()) {
            return Self::read(file).map(Some);
        }
        match (variable("USER"), variable("PASSWORD")) {
            (Some(user), Some(password)) => Ok(Some(Self::Basic { user, password })),
            (None, None) => Ok(variable("TOKEN").map(|token| Self::Bearer(token.trim().into()))),
            _ => Err(HttpError::Setup(format!("set both {prefix}_USER and {prefix}_PASSWORD"))),
        }
    }

    /// A folder is taken as a mounted Kubernetes secret: `username` and `password`, or `token`.
    fn read(path: &Path) -> Result<Self, HttpError> {
        let line = |name| Ok(text_of(&path.join(name))?.trim_end_matches('\n').to_owned());
        if path.join("password").is_file() {
            return Ok(Self::Basic { user: line("username")?, password: line("password")? });
        }
        if path.is_dir() {
            return line("token").map(Self::Bearer);
        }
        Self::parse(&text_of(path)?).ok_or_else(|| {
            HttpError::Setup(format!("{} holds no credentials; {FORMS}", path.display()))
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let basic = |user: &str, password: &str| Self::Basic {
            user: user.trim().into(),
            password: password.into(),
        };
        let lines = text.lines().map(str::trim_end);
        let lines: Vec<&str> = lines.filter(|line| !line.is_empty()).collect();
        let value = |keys: &[&str]| {
            lines.iter().filter_map(|line| line.split_once('=')).find_map(|(key, value)| {
                let is_it = keys.contains(&key.trim().to_ascii_lowercase().as_str());
                is_it.then(|| unquoted(value.trim()))
            })
        };
        match (value(&["user", "username"]), value(&["password"]), value(&["token"])) {
            (Some(user), Some(password), _) => return Some(basic(user, password)),
            (None, None, Some(token)) => return Some(Self::Bearer(token.into())),
            (None, None, None) => {}
            _ => return None,
        }
        let comments = lines.iter().take_while(|line| line.starts_with('#')).count();
        match lines[comments..] {
            [line] => match line.split_once(':') {
                Some((user, password)) => Some(basic(user, password)),
                None => Some(Self::Bearer(line.trim().into())),
            },
            [user, password] if !user.contains(':') => Some(basic(user, password)),
            _ => None,
        }
    }

    /// The value of an `Authorization` header.
    pub(crate) fn authorization(&self) -> String {
        match self {
            Self::Basic { user, password } => {
                format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
            }
            Self::Bearer(token) => format!("Bearer {token}"),
        }
    }

    /// Takes the secret out of text that came from elsewhere, such as a server's error message.
    pub fn redact(&self, text: &str) -> String {
        let (Self::Basic { password: secret, .. } | Self::Bearer(secret)) = self;
        let text = text.replace(&self.authorization(), "***");
        if secret.is_empty() { text } else { text.replace(secret, "***") }
    }
}

fn unquoted(value: &str) -> &str {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(value)
}

fn text_of(file: &Path) -> Result<String, HttpError> {
    let bytes = wattgate_text::read_bytes(file, wattgate_text::SETTINGS_BYTES);
    // What names no file may be a password given in its place, so it is not repeated.
    let name = if file.exists() { format!(" {}", file.display()) } else { String::new() };
    bytes
        .and_then(|bytes| wattgate_text::decode_exactly(&bytes))
        .map_err(|why| HttpError::Setup(format!("cannot read the credentials file{name}: {why}")))
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Basic { .. } => "a user and a password",
            Self::Bearer(_) => "a token",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_file_however_it_was_written() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |text: &str| {
            std::fs::write(&file, text).unwrap();
            Credentials::find("WATTGATE_NOTHING", Some(file.path()))
        };
        let expected = Credentials::Basic { user: "me".into(), password: "p:w=#1".into() };
        for text in [
            "me:p:w=#1",
            "me:p:w=#1  \r",
            "\u{feff}me:p:w=#1\r\n\r\n",
            "# the BMC\nme\np:w=#1\n",
            "Username = \"me\"\npassword = 'p:w=#1'\n",
        ] {
            assert_eq!(read(text), Ok(Some(expected.clone())), "{text}");
        }
        assert_eq!(read("abc==\n"), Ok(Some(Credentials::Bearer("abc==".into()))));
        for text in ["", "password=secret", "a:secret\nb:secret"] {
            assert!(!read(text).unwrap_err().to_string().contains("secret"), "{text}");
        }
    }
}
