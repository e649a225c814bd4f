//! What must be undone if wattgate dies, written down before it is done.
//!
//! Each wattgate has two files. `ID.json` lists its entries and is replaced atomically, rarely.
//! `ID.marks` says who holds each entry paused, and takes one small write at each change. The owner
//! keeps `ID.marks` locked, so a journal whose lock is free has been abandoned. Nothing is synced:
//! the page cache outlives a process, and no pause outlives a reboot.

mod format;
mod repair;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use thiserror::Error;

use format::Contents;
pub use format::{EngineCalls, Holder, Place, ResumeCall, ResumeEngine};
pub(crate) use format::{Entry, MARKS, Mark};
pub use repair::repair_abandoned;
pub(crate) use repair::{Reader, repair_folder};

use crate::state::{private_file, private_folder, replace_file, state_dir};
use crate::watchdog::{SilentHold, Supervisor};
use crate::{helper, wait};

#[derive(Debug, Error)]
pub enum JournalError {
    #[error("there is no folder for wattgate's journal; set WATTGATE_STATE_DIR to one")]
    NoStateDir,
    #[error(
        "cannot keep the journal in {}: {cause}; set WATTGATE_STATE_DIR to a writable folder of your own",
        folder.display()
    )]
    Storage { folder: PathBuf, cause: io::Error },
    #[error("cannot start the watchdog, and pacing is not safe without it: {0}")]
    WatchdogStart(io::Error),
    #[error("the watchdog is not running, so pacing waits until it has been started again")]
    WatchdogDown,
    #[error("the watchdog has paced in wattgate's place, and has not handed the workload back yet")]
    NotHandedBack,
}

/// This process's journal. Clones share it; it is removed with the last of them, unless something
/// is still paused, which the watchdog then resumes.
#[derive(Debug, Clone)]
pub struct Journal(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    // Dropped first, so that the watchdog finds the journal closed when it is dismissed.
    files: Mutex<Files>,
    watchdog: Option<(Supervisor, PathBuf)>,
}

impl Journal {
    /// Opens a journal in the state directory and starts its watchdog, which first repairs what
    /// dead wattgates left. The running binary must be `wattgate`.
    pub fn start() -> Result<Self, JournalError> {
        let program = helper::own_program().map_err(JournalError::WatchdogStart)?;
        Self::start_in(&state_dir()?, &program)
    }

    /// As [`Journal::start`], for a host program that is not the `wattgate` binary at `program`.
    pub fn start_in(state_dir: &Path, program: &Path) -> Result<Self, JournalError> {
        let files = Files::create(state_dir)?;
        let supervisor = Supervisor::start(program.to_owned(), files.path.clone())
            .map_err(JournalError::WatchdogStart)?;
        let watchdog = Some((supervisor, program.to_owned()));
        Ok(Self(Arc::new(Shared { files: Mutex::new(files), watchdog })))
    }

    /// A journal that only a later start would repair.
    pub fn unwatched(state_dir: &Path) -> Result<Self, JournalError> {
        Ok(Self(Arc::new(Shared { files: Mutex::new(Files::create(state_dir)?), watchdog: None })))
    }

    /// Enters an engine, not yet paused, with the call that resumes it.
    pub fn add_engine(&self, resume: ResumeCall) -> Result<JournalEntry, JournalError> {
        self.add(Entry::Engine(resume))
    }

    pub(crate) fn add(&self, entry: Entry) -> Result<JournalEntry, JournalError> {
        let mut files = self.0.files.lock();
        let index = files.marks.len();
        files.marks.push(Mark::default());
        files.contents.entries.push(entry);
        files.saved = false;
        files
            .mark(index, Holder::Nobody)
            .and_then(|()| files.save())
            .map_err(|e| files.error(e))?;
        Ok(JournalEntry { journal: self.clone(), index })
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.files.lock().path.clone()
    }

    pub(crate) fn helper_program(&self) -> Option<&Path> {
        self.0.watchdog.as_ref().map(|(_, program)| program.as_path())
    }
}

/// One thing that can be paused.
#[derive(Debug)]
pub struct JournalEntry {
    journal: Journal,
    index: usize,
}

impl JournalEntry {
    /// Says whose pause it is. Mark [`Holder::Wattgate`] before pausing, and do not pause if that
    /// fails; mark [`Holder::Nobody`] after resuming. The watchdog undoes wattgate's pause, and only
    /// that, when wattgate dies or has not marked the entry anew for three seconds.
    pub fn mark(&self, holder: Holder) -> Result<(), JournalError> {
        let shared = &self.journal.0;
        let pausing = holder == Holder::Wattgate;
        if pausing && self.supervisor().is_some_and(|post| !post.is_on_duty()) {
            return Err(JournalError::WatchdogDown);
        }
        if let Some(post) = self.supervisor() {
            post.leave_to_trainer(self.index, holder == Holder::Trainer);
        }
        let mut files = shared.files.lock();
        let saved = if pausing { files.save() } else { Ok(()) };
        saved.and_then(|()| files.mark(self.index, holder)).map_err(|cause| files.error(cause))
    }

    /// Has the watchdog pace this entry if wattgate, though alive, stops calling this. Call it
    /// several times a second. It writes nothing to disk, and waits only as [`Self::take_back`] does.
    pub fn hold_if_silent(&self, hold: Option<SilentHold>) {
        if let Some(post) = self.supervisor() {
            post.hold_if_silent(self.index, hold);
            let _ = self.take_back();
        }
    }

    /// If the watchdog may be pacing, recalls it and waits until the workload runs. Gives a number
    /// that grows with each silence, to tell whether one came between two calls.
    pub fn take_back(&self) -> Result<u64, JournalError> {
        const PATIENCE: Duration = Duration::from_secs(2);
        let mut silences = None;
        wait::until(PATIENCE, || {
            silences = self.try_take_back();
            silences.is_some()
        });
        silences.ok_or(JournalError::NotHandedBack)
    }

    /// As [`Self::take_back`], without waiting.
    pub fn try_take_back(&self) -> Option<u64> {
        self.supervisor().map_or(Some(0), |post| post.check_in(self.index))
    }

    fn supervisor(&self) -> Option<&Supervisor> {
        self.journal.0.watchdog.as_ref().map(|(post, _)| post)
    }

    /// Takes effect on disk when the entry is next marked as wattgate's.
    pub(crate) fn replace(&self, entry: Entry) {
        let mut files = self.journal.0.files.lock();
        if files.contents.entries[self.index] != entry {
            files.contents.entries[self.index] = entry;
            files.saved = false;
        }
    }
}

#[derive(Debug)]
struct Files {
    path: PathBuf,
    contents: Contents,
    saved: bool,
    marks_file: File,
    marks: Vec<Mark>,
}

impl Files {
    fn create(state_dir: &Path) -> Result<Self, JournalError> {
        let create = || {
            let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
            let name = format!("{}-{nanos}.json", std::process::id());
            let path = private_folder(state_dir)?.join(name);
            let marks_file =
                private_file().write(true).create_new(true).open(path.with_extension(MARKS))?;
            let contents = Contents::new();
            let mut files = Self { path, contents, saved: false, marks_file, marks: Vec::new() };
            files.marks_file.lock()?;
            files.save()?;
            Ok(files)
        };
        create().map_err(|cause| JournalError::Storage { folder: state_dir.to_owned(), cause })
    }

    /// Also writes the file again if it has been deleted.
    fn save(&mut self) -> io::Result<()> {
        if self.saved && self.path.exists() {
            return Ok(());
        }
        replace_file(&self.path, &serde_json::to_vec(&self.contents)?)?;
        self.saved = true;
        Ok(())
    }

    fn mark(&mut self, index: usize, holder: Holder) -> io::Result<()> {
        let mark = Mark { holder, serial: self.marks[index].serial + 1 };
        self.marks_file.write_all_at(mark.line().as_bytes(), Mark::offset(index))?;
        self.marks[index] = mark;
        Ok(())
    }

    fn error(&self, cause: io::Error) -> JournalError {
        JournalError::Storage { folder: self.path.parent().unwrap_or(&self.path).into(), cause }
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        if self.marks.iter().all(|mark| mark.holder != Holder::Wattgate) {
            repair::remove(&self.path);
        }
    }
}

#[cfg(test)]
mod tests;
