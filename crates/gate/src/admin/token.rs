//! The secret that changes need, and the file in which a run leaves one that it made itself.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use subtle::ConstantTimeEq;
use thiserror::Error;
use wattgate_host::{lock_file, wait};

const LONGEST: usize = 4096;
const MADE_BYTES: usize = 24;
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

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
        let path = folder().ok()?.join(name_for(&machine().ok()?, address));
        fs::read_to_string(path).ok()?.parse().ok()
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
        let token = Self(URL_SAFE_NO_PAD.encode(random));
        let file = TokenFile::leave(&folder()?, &machine()?, address, &token)?;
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

/// Removed when dropped. It is locked until then, which tells it from that of a run that was killed.
pub(super) struct TokenFile {
    pub(super) path: PathBuf,
    file: File,
}

impl TokenFile {
    fn leave(
        folder: &Path,
        machine: &str,
        address: SocketAddr,
        token: &AdminToken,
    ) -> io::Result<Self> {
        remove_abandoned(folder, machine);
        let (path, mut locked) = (folder.join(name_for(machine, address)), Ok(None));
        // Another run that is starting may be looking at it.
        wait::until(LOCK_PATIENCE, || {
            locked = lock_file(&path);
            !matches!(locked, Ok(None))
        });
        let file = locked?.ok_or_else(|| io::Error::other("another run has its file"))?;
        let mut left = Self { path, file };
        left.file.set_len(0)?;
        writeln!(left.file, "{}", token.0)?;
        Ok(left)
    }
}

impl Drop for TokenFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Other machines' files are left, since their locks may not show here.
fn remove_abandoned(folder: &Path, machine: &str) {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.file_name());
    for name in names.filter(|name| name.to_str().and_then(machine_in) == Some(machine)) {
        let path = folder.join(name);
        // Locking it again fails only where there are no locks, and so no telling.
        if let Ok(Some(file)) = lock_file(&path)
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(path);
        }
    }
}

fn folder() -> io::Result<PathBuf> {
    let state_dir = wattgate_host::state_dir().map_err(|_| io::Error::other("no state folder"))?;
    wattgate_host::private_folder(&state_dir)
}

fn machine() -> io::Result<String> {
    Ok(nix::sys::utsname::uname()?.nodename().to_string_lossy().replace('/', "_"))
}

/// It holds the machine's name too, since a cluster's nodes often share a home folder.
fn name_for(machine: &str, address: SocketAddr) -> String {
    format!("admin-{machine}-{}-{}.token", address.ip(), address.port())
}

fn machine_in(name: &str) -> Option<&str> {
    name.strip_prefix("admin-")?.strip_suffix(".token")?.rsplitn(3, '-').nth(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_clears_the_tokens_of_this_machines_dead_runs_and_no_other_file() {
        let (folder, token) = (tempfile::tempdir().unwrap(), "word".parse().unwrap());
        let leave = |address: &str| {
            TokenFile::leave(folder.path(), "node", address.parse().unwrap(), &token).unwrap()
        };
        let dead = ["admin-node-127.0.0.1-2.token", "admin-node-::1-3.token"];
        let foreign = ["admin-node-2-127.0.0.1-2.token", "watchdog.log"];
        let living = leave("127.0.0.1:1");
        for name in dead.iter().chain(&foreign) {
            fs::write(folder.path().join(name), "old\n").unwrap();
        }
        let restarted = leave("127.0.0.1:2");
        assert!(!folder.path().join(dead[1]).exists());
        assert!(foreign.iter().all(|name| folder.path().join(name).exists()));
        for left in [living, restarted] {
            assert_eq!(fs::read_to_string(&left.path).unwrap(), "word\n");
        }
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), foreign.len());
    }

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
