//! Reading another process's journal, and undoing what it left.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::format::{Contents, Entry, Holder, MARKS, Mark, Place, ResumeEngine, VERSION};
use crate::pace::freezer;

/// Holds on to what it has read, so that deleting the state directory cannot strand a workload.
pub(crate) struct Reader {
    path: PathBuf,
    contents: Contents,
    marks: File,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Locks over NFS need a file that is open for writing.
        let marks = File::options().read(true).write(true).open(path.with_extension(MARKS))?;
        Ok(Self { path: path.to_owned(), contents: load(path)?, marks })
    }

    pub fn read(&mut self) -> Vec<(usize, Entry, Mark)> {
        if let Ok(contents) = load(&self.path) {
            self.contents = contents;
        }
        let mark = |index| {
            let mut line = [0; Mark::BYTES];
            self.marks.read_exact_at(&mut line, Mark::offset(index)).ok()?;
            Mark::parse(&line)
        };
        let entries = self.contents.entries.iter().cloned().enumerate();
        entries.filter_map(|(index, entry)| Some((index, entry, mark(index)?))).collect()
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
        let mut repaired = true;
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

fn load(path: &Path) -> io::Result<Contents> {
    let value: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
    if value["version"] != VERSION {
        let version = &value["version"];
        return Err(io::Error::other(format!(
            "it has format version {version}; start the wattgate that wrote it"
        )));
    }
    Ok(serde_json::from_value(value)?)
}

pub(super) fn remove(path: &Path) {
    for extension in ["json", "draft", MARKS] {
        let _ = fs::remove_file(path.with_extension(extension));
    }
}

/// Resumes whatever wattgates that died together with their watchdogs left paused.
pub fn repair_abandoned(state_dir: &Path, resume_engine: ResumeEngine) {
    if let (true, Ok(folder)) = (state_dir.exists(), super::private_folder(state_dir)) {
        repair_folder(&folder, resume_engine);
    }
}

pub(crate) fn repair_folder(folder: &Path, resume_engine: ResumeEngine) {
    let here = Place::here();
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.extension().is_some_and(|found| found == "json")) {
        match Reader::open(&path) {
            Ok(mut journal) if journal.contents.place.boot_id == here.boot_id => {
                journal.repair_once_abandoned(resume_engine);
            }
            Ok(journal) if journal.contents.place.host == here.host => {
                if journal.is_abandoned() {
                    remove(&path);
                }
            }
            Ok(_another_machine) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("cannot read the journal {}: {error}", path.display()),
        }
    }
}
