//! Where a pool is, and how to be let in to its etcd.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use wattgate_meters::http::Url;

use crate::FleetError;

const MOST_ENDPOINTS: usize = 16;
const LONGEST_NAME: usize = 128;

/// `http://a:2379,b:2379/rack-7`. An endpoint without a scheme takes that of the one before it.
#[derive(Debug, Clone, PartialEq)]
pub struct Address {
    pub(crate) endpoints: Vec<Url>,
    pub name: String,
}

/// Credentials are also looked for in `WATTGATE_ETCD_USER` and `WATTGATE_ETCD_PASSWORD`.
#[derive(Debug, Clone, Default)]
pub struct Access {
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub credentials_file: Option<PathBuf>,
}

/// Names go into keys, logs and tables.
pub(crate) fn check_name(whose: &str, name: &str) -> Result<(), FleetError> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    if (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(FleetError::Setup(format!(
        "{whose} name is 1 to 128 letters, digits, `-`, `_`, `.` or `:`"
    )))
}

impl FromStr for Address {
    type Err = FleetError;

    fn from_str(text: &str) -> Result<Self, FleetError> {
        let mut endpoints: Vec<Url> = Vec::new();
        for part in text.split(',') {
            let is_tls = !part.contains("://") && endpoints.last().is_some_and(Url::is_tls);
            endpoints.push(Url::parse(&if is_tls {
                format!("https://{part}")
            } else {
                part.into()
            })?);
        }
        let mut names: Vec<&str> =
            endpoints.iter().map(|url| url.path().trim_matches('/')).collect();
        names.retain(|name| !name.is_empty());
        names.dedup();
        let ([name], 1..=MOST_ENDPOINTS) = (&names[..], endpoints.len()) else {
            return Err(FleetError::Setup(
                "write a pool as up to 16 addresses of etcd and one name, such as http://etcd-1:2379,etcd-2:2379/rack-7".into(),
            ));
        };
        check_name("a pool's", name)?;
        Ok(Self { name: (*name).to_owned(), endpoints })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origins: Vec<&str> = self.endpoints.iter().map(Url::origin).collect();
        write!(f, "{}/{}", origins.join(","), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_endpoints_share_one_name() {
        for text in ["https://a:1,b:2/r7", "https://a:1/r7, https://b:2/r7/"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), "https://a:1,https://b:2/r7");
        }
        for text in ["http://a:1", "a:1/x,b:2/y", "a:1/x/y", "http://me:secret@a:1/x", "a:1,/x"] {
            assert!(!text.parse::<Address>().unwrap_err().to_string().contains("secret"), "{text}");
        }
    }
}
