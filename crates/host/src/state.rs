//! The state directory, and how files are kept in it.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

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

/// Replaces a file whole, without a sync. It must have one writer, since the draft is always
/// `NAME.draft`, so that crashes leave no pile of them.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    private_file().write(true).create(true).truncate(true).open(&draft)?.write_all(bytes)?;
    fs::rename(draft, path)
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
