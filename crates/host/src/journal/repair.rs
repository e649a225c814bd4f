//! Reading another process's journal, and undoing what it left.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::format::{Contents, Entry, Holder, MARKS, Mark, Place, ResumeEngine, VERSION};
use crate::pace::freezer;
use crate::state::read_versioned;

/// Holds on to what it has read, so that deleting the state directory cannot strand a workload.
pub(crate) struct Reader {
    path: PathBuf,
    contents: Contents,
    marks: File,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Locks over NFS need a file that is open for writing.
        let marks = File::options().read(true).write(true).open(path.with_extension(MARKS));
        let marks = marks.map_err(|why| io::Error::other(format!("its .{MARKS} file: {why}")))?;
        Ok(Self { path: path.to_owned(), contents: read_versioned(path, VERSION)?, marks })
    }

    pub fn read(&mut self) -> Vec<(usize, Entry, Mark)> {
        if let Ok(contents) = read_versioned(&self.path, VERSION) {
            self.contents = contents;
        }
        let entries = self.contents.entries.iter().cloned().enumerate();
        entries.filter_map(|(index, entry)| Some((index, entry, self.mark(index)?))).collect()
    }

    fn mark(&self, index: usize) -> Option<Mark> {
        let mut line = [0; Mark::BYTES];
        self.marks.read_exact_at(&mut line, Mark::offset(index)).ok()?;
        Mark::parse(&line)
    }

    /// Without its mark, nobody can tell an entry's pause from a trainer's.
    fn check_marks(&self) -> io::Result<()> {
        let unmarked = (0..self.contents.entries.len()).find(|index| self.mark(*index).is_none());
        unmarked.map_or(Ok(()), |index| {
            Err(io::Error::other(format!("line {} of its .{MARKS} file is damaged", index + 1)))
        })
    }

    /// Takes the owner's lock if it is free, which also keeps other repairers out.
    pub fn is_abandoned(&self) -> bool {
        self.marks.try_lock().is_ok()
    }

    /// If the owner is gone, undoes its pauses and removes the journal. Returns whether it did.
    pub fn repair_once_abandoned(&mut self, resume_engine: ResumeEngine) -> bool {
        if !self.is_abandoned() {
            return false;
        }
        let same_pids = self.contents.place.pid_namespace == Place::here().pid_namespace;
        let mut repaired = self.check_marks().is_ok();
        for (index, entry, mark) in self.read() {
            let within_reach = same_pids || matches!(entry, Entry::Engine(_));
            if mark.holder == Holder::Wattgate {
                if !(within_reach && entry.undo(resume_engine)) {
                    repaired = false;
                    continue;
                }
                let undone = Mark { holder: Holder::Nobody, ..mark };
                let _ = self.marks.write_all_at(undone.line().as_bytes(), Mark::offset(index));
            }
            if let (Entry::Freezer { cgroup }, true) = (&entry, within_reach) {
                freezer::dissolve(cgroup);
            }
        }
        if repaired {
            remove(&self.path);
        }
        repaired
    }
}

pub(super) fn remove(path: &Path) {
    for extension in ["json", "draft", MARKS] {
        let _ = fs::remove_file(path.with_extension(extension));
    }
}

/// Resumes whatever wattgates that died together with their watchdogs left paused. Returns false,
/// and logs why, if a journal could not be read or what it names could not be resumed.
pub fn repair_abandoned(state_dir: &Path, resume_engine: ResumeEngine) -> bool {
    match state_dir.exists().then(|| crate::private_folder(state_dir)) {
        Some(Ok(folder)) => repair_folder(&folder, resume_engine),
        _ => true,
    }
}

pub(crate) fn repair_folder(folder: &Path, resume_engine: ResumeEngine) -> bool {
    let (here, mut is_sound) = (Place::here(), true);
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.extension().is_some_and(|found| found == "json")) {
        let outcome = Reader::open(&path).and_then(|mut journal| {
            let Place { boot_id, host, .. } = &journal.contents.place;
            let (is_this_boot, is_this_host) = (*boot_id == here.boot_id, *host == here.host);
            // Another machine's lock must not be touched.
            if !(is_this_boot || is_this_host) || !journal.is_abandoned() {
                return Ok(true);
            }
            if !is_this_boot {
                remove(&path);
                return Ok(true);
            }
            let is_repaired = journal.repair_once_abandoned(resume_engine);
            journal.check_marks().map(|()| is_repaired)
        });
        is_sound &= match outcome {
            Ok(is_repaired) => is_repaired,
            // Its owner has just removed it.
            Err(_) if !path.exists() => true,
            Err(error) => {
                tracing::error!(
                    "cannot read the journal {}: {error}. If a workload is still paused, resume it by hand (`kill -CONT`, or the engine's resume route); then delete the file",
                    path.display()
                );
                false
            }
        };
    }
    is_sound
}
