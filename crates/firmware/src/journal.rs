//! One device's page in the journal, and the right to write to that device.
//!
//! A page is written before each change and replaced atomically. It belongs to the device, not to
//! a process, so whoever takes the device next finds what its last owner left. Nothing is synced:
//! the page cache outlives a process, and no setting outlives a reboot.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wattgate_host::{
    Claim, JournalError, Place, lock_file, private_folder, read_versioned, replace_file,
};

use crate::driver::{Address, State};
use crate::error::{FirmwareError, Result};

const VERSION: u32 = 1;
/// Older wattgates read every `.json` in the folder as a journal of pauses.
const EXTENSION: &str = "device";
/// An owner that has just died may not have been missed yet.
const WAIT_FOR_OWNER: Duration = Duration::from_millis(1500);
const WAIT_FOR_RESTORE: Duration = Duration::from_secs(15);

/// One lever of the device.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub original: State,
    /// As it read after wattgate's last write.
    pub written: State,
    /// A write that may have been made, in whole or in part.
    pub writing: Option<State>,
}

impl Entry {
    pub fn untouched(original: State) -> Self {
        Self { written: original.clone(), original, writing: None }
    }

    pub fn is_moved(&self) -> bool {
        self.writing.is_some() || !self.written.is_same(&self.original)
    }

    /// Whether wattgate's own writes account for `present`. A clock or a smoothing profile takes
    /// several writes, so a crash among them can leave any mixture.
    pub fn explains(&self, present: &State) -> bool {
        let in_flight = |target| !matches!(present, State::Cap { .. }) || present.is_near(target);
        present.is_same(&self.written) || self.writing.as_ref().is_some_and(in_flight)
    }
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    place: Place,
    device: Address,
    entries: Vec<Entry>,
}

#[derive(Debug)]
pub(crate) struct Page {
    state_dir: PathBuf,
    path: PathBuf,
    place: Place,
    device: Address,
    /// Keeps out those who share the state directory, even from another container.
    _lock: File,
    /// Keeps out those who share the network namespace, even with another state directory.
    _claim: Claim,
}

/// The name that an owner claims while it restores, so that the next one waits.
pub(crate) fn closing(identity: &str) -> String {
    format!("{identity}/closing")
}

impl Page {
    pub fn take(state_dir: &Path, device: &Address, identity: &str) -> Result<Self> {
        let place = Place::here();
        let id = device.id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let folder = private_folder(state_dir).map_err(|cause| storage(state_dir, cause))?;
        let path = folder.join(format!("{id}@{}.{EXTENSION}", place.boot_id));
        let lock = || lock_file(&path.with_extension("lock"));
        let began = Instant::now();
        let mut deadline = began + WAIT_FOR_OWNER;
        loop {
            if let Some(claim) = Claim::take(identity)
                && let Some(lock) = lock().map_err(|cause| storage(state_dir, cause))?
            {
                let (state_dir, device) = (state_dir.to_owned(), device.clone());
                return Ok(Self { state_dir, path, place, device, _lock: lock, _claim: claim });
            }
            if Claim::is_taken(&closing(identity)) {
                deadline = (Instant::now() + WAIT_FOR_OWNER).min(began + WAIT_FOR_RESTORE);
            }
            if Instant::now() > deadline {
                return Err(FirmwareError::Taken(format!(
                    "another wattgate holds {}; stop it first, or choose other GPUs with --devices",
                    device.id
                )));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// What the last owner left.
    pub fn read(&self) -> Result<Vec<Entry>> {
        Ok(load(&self.path)?.map_or(Vec::new(), |contents| contents.entries))
    }

    /// Keeps the entries that are moved. Without any, the page is removed.
    pub fn write(&self, entries: &[Entry]) -> Result<()> {
        let entries: Vec<_> = entries.iter().filter(|entry| entry.is_moved()).cloned().collect();
        let write = || {
            if entries.is_empty() {
                return fs::remove_file(&self.path).or_else(absent(()));
            }
            let (place, device) = (self.place.clone(), self.device.clone());
            let text = serde_json::to_vec(&Contents { version: VERSION, place, device, entries })?;
            // The folder is made again if it has been deleted.
            private_folder(&self.state_dir)?;
            replace_file(&self.path, &text)
        };
        write().map_err(|cause| storage(&self.state_dir, cause))
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        for extension in ["draft", "lock"] {
            let _ = fs::remove_file(self.path.with_extension(extension));
        }
    }
}

fn absent<T>(otherwise: T) -> impl FnOnce(io::Error) -> io::Result<T> {
    move |error| if error.kind() == io::ErrorKind::NotFound { Ok(otherwise) } else { Err(error) }
}

fn storage(state_dir: &Path, cause: io::Error) -> FirmwareError {
    FirmwareError::Failed(JournalError::Storage { folder: state_dir.to_owned(), cause }.to_string())
}

fn load(path: &Path) -> Result<Option<Contents>> {
    read_versioned(path, VERSION).map(Some).or_else(absent(None)).map_err(|cause| {
        FirmwareError::Unrestored(format!(
            "cannot read the journal {}: {cause}. To do without it, set the device by hand and delete the file",
            path.display()
        ))
    })
}

/// The devices with a page from this boot. Pages from this machine's earlier boots are removed, and
/// those of other machines are left.
pub(crate) fn devices(state_dir: &Path) -> Result<Vec<Result<Address>>> {
    if !state_dir.exists() {
        return Ok(Vec::new());
    }
    let here = Place::here();
    let files = private_folder(state_dir).and_then(fs::read_dir);
    let files = files.map_err(|cause| storage(state_dir, cause))?.flatten();
    let mut paths: Vec<_> = files.map(|file| file.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == EXTENSION));
    paths.sort();
    let mut devices = Vec::new();
    for path in paths {
        let page = load(&path);
        if path.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with(&here.boot_id)) {
            devices.extend(page.transpose().map(|page| Ok(page?.device)));
        } else if page.is_ok_and(|page| page.is_some_and(|page| page.place.host == here.host)) {
            for extension in [EXTENSION, "lock"] {
                let _ = fs::remove_file(path.with_extension(extension));
            }
        }
    }
    Ok(devices)
}

pub(crate) fn state_dir() -> Result<PathBuf> {
    wattgate_host::state_dir().map_err(|error| FirmwareError::Failed(error.to_string()))
}

pub(crate) fn check_folder(state_dir: &Path) -> Result<()> {
    private_folder(state_dir).map(drop).map_err(|cause| storage(state_dir, cause))
}
