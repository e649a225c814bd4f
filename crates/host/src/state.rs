//! The state directory, and how files are kept in it.

use std::fmt::Display;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::JournalError;

/// `$WATTGATE_STATE_DIR`, else `wattgate` in the XDG state folder.
pub fn state_dir() -> Result<PathBuf, JournalError> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let xdg = || variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || Some(std::env::home_dir()?.join(".local/state"));
    variable("WATTGATE_STATE_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(xdg().or_else(home)?.join("wattgate")))
        .ok_or(JournalError::NoStateDir)
}

/// Makes this user's folder for the journal, which names processes to signal and addresses to call.
pub fn private_folder(state_dir: &Path) -> io::Result<PathBuf> {
    let user = nix::unistd::geteuid();
    let folder = std::path::absolute(state_dir)?.join(format!("journal-{user}"));
    make_private(&folder).map(|()| folder)
}

/// Makes a folder that only this user can enter. One that is someone else's is refused.
pub fn make_private(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != nix::unistd::geteuid().as_raw() {
        return Err(io::Error::other(format!("{} is not a folder of yours", folder.display())));
    }
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
    }
    Ok(())
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// Reads a JSON file, which must be of this format `version`.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, version: u32) -> io::Result<T> {
    const LARGEST_BYTES: u64 = 16 << 20;
    let damaged = |why: &dyn Display| io::Error::other(format!("it is damaged ({why})"));
    // A pipe that nobody writes to would never open.
    if !fs::metadata(path)?.is_file() {
        return Err(damaged(&"it is not a file"));
    }
    let bytes = wattgate_text::read_bytes(path, LARGEST_BYTES)?;
    let text = wattgate_text::decode_exactly(&bytes).map_err(|why| damaged(&why))?;
    let value: serde_json::Value = serde_json::from_str(&text).map_err(|why| damaged(&why))?;
    match value["version"].as_u64() {
        None => Err(damaged(&"it has no version")),
        Some(found) if found != u64::from(version) => Err(io::Error::other(format!(
            "it has format version {found}, not {version}, so use the wattgate that wrote it"
        ))),
        Some(_) => serde_json::from_value(value).map_err(|why| damaged(&why)),
    }
}

/// Replaces a file whole, without a sync. It must have one writer, since the draft is always
/// `NAME.draft`, so that crashes leave no pile of them.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    private_file().write(true).create(true).truncate(true).open(&draft)?.write_all(bytes)?;
    fs::rename(draft, path)
}

/// Where the watchdogs of a journal's folder write what they have done.
pub(crate) fn watchdog_log(folder: &Path) -> io::Result<File> {
    private_file().append(true).create(true).open(folder.join("watchdog.log"))
}

/// Opens or makes a file, for appending, and locks it. `None` if someone else has it. Only its
/// holder may remove it. On a file system without locks, everyone gets it.
pub fn lock_file(path: &Path) -> io::Result<Option<File>> {
    let file = private_file().append(true).create(true).open(path)?;
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        return Ok(None);
    }
    // Its last holder may have removed the file since we opened it.
    let inode = file.metadata()?.ino();
    Ok(fs::metadata(path).is_ok_and(|named| named.ino() == inode).then_some(file))
}
