//! The secret that changes need, and the file in which a run leaves one that it made itself.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, fs};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use subtle::ConstantTimeEq;
use thiserror::Error;

const LONGEST: usize = 4096;
const MADE_BYTES: usize = 24;

#[derive(Debug, Error)]
pub enum TokenError {
    #[error(
        "the admin token must be one word of printable ASCII, up to {LONGEST} characters; `openssl rand -hex 24` makes a good one"
    )]
    Malformed,
    #[error(
        "other machines can reach the admin address {0}, so it needs a token; put one in a file and give --admin-token-file, or set WATTGATE_ADMIN_TOKEN, or listen on 127.0.0.1"
    )]
    Needed(SocketAddr),
}

/// `Debug` does not show it.
#[derive(Clone)]
pub struct AdminToken(String);

impl AdminToken {
    /// The one that a run of this user made for itself, if it listens on `address` on this machine.
    pub fn left_for(address: SocketAddr) -> Option<Self> {
        fs::read_to_string(path_for(address).ok()?).ok()?.parse().ok()
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub(super) fn matches(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.as_bytes()).into()
    }

    /// Makes a new one, and leaves it where [`left_for`](Self::left_for) looks.
    pub(super) fn make(address: SocketAddr) -> io::Result<(Self, TokenFile)> {
        let mut random = [0; MADE_BYTES];
        getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
        let (token, file) = (Self(URL_SAFE_NO_PAD.encode(random)), TokenFile(path_for(address)?));
        // We hold the address, so a file for it is a dead run's.
        let _ = fs::remove_file(&file.0);
        let mut opened =
            fs::File::options().write(true).create_new(true).mode(0o600).open(&file.0)?;
        writeln!(opened, "{}", token.0)?;
        Ok((token, file))
    }
}

impl FromStr for AdminToken {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let word = text.trim();
        let fits = (1..=LONGEST).contains(&word.len());
        (fits && word.bytes().all(|byte| byte.is_ascii_graphic()))
            .then(|| Self(word.to_owned()))
            .ok_or(TokenError::Malformed)
    }
}

impl fmt::Debug for AdminToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a token")
    }
}

/// Removed when dropped.
pub(super) struct TokenFile(pub(super) PathBuf);

impl Drop for TokenFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The name holds the machine's too, since a cluster's nodes often share a home folder.
fn path_for(address: SocketAddr) -> io::Result<PathBuf> {
    let state_dir = wattgate_host::state_dir().map_err(|_| io::Error::other("no state folder"))?;
    let system = nix::sys::utsname::uname()?;
    let machine = system.nodename().to_string_lossy().replace('/', "_");
    let name = format!("admin-{machine}-{}-{}.token", address.ip(), address.port());
    Ok(wattgate_host::private_folder(&state_dir)?.join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_one_printable_word_and_matches_only_whole() {
        let token: AdminToken = " s3cret+/=\r\n".parse().unwrap();
        assert!(token.matches("s3cret+/="));
        assert!(["", "s3cret", "s3cret+/=="].iter().all(|other| !token.matches(other)));
        assert!(!format!("{token:?}").contains("s3cret"));
        for text in ["", " \n", "two words", "schlüssel"] {
            assert!(text.parse::<AdminToken>().is_err(), "{text}");
        }
    }
}
