//! A thread that takes up edits to the schedule's file and writes the log, so that no tick waits
//! for a disk or a pipe.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use wattgate_demand::{Follower, Progress, Schedule, ScheduleError};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Minded {
    pub(super) follower: Follower,
    /// Why the file as it now stands is not being followed.
    pub(super) problem: Option<String>,
}

/// The thread ends when this is dropped.
pub(super) struct Minder {
    minded: Arc<Mutex<Minded>>,
    lines: Sender<String>,
}

impl Minder {
    pub(super) fn start(path: &Path, usual_w: Option<f64>) -> anyhow::Result<Self> {
        // A job in this process may change its folder.
        let path = std::path::absolute(path).context("--schedule needs a file")?;
        let version = version_of(&path);
        let follower = Follower::start(load(&path, usual_w)?, None)?;
        let minded = Arc::new(Mutex::new(Minded { follower, problem: None }));
        let (shared, (lines, heard)) = (Arc::clone(&minded), mpsc::channel());
        let thread = std::thread::Builder::new().name("schedule".into());
        thread.spawn(move || mind(&path, version, usual_w, &shared, &heard))?;
        Ok(Self { minded, lines })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Minded> {
        lock(&self.minded)
    }

    pub(super) fn log(&self, line: String) {
        let _ = self.lines.send(line);
    }
}

type Version = Option<(std::time::SystemTime, u64)>;

/// A pipe has none, since it can be read only once.
fn version_of(path: &Path) -> Version {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((file.modified().ok()?, file.len()))
}

fn lock(minded: &Mutex<Minded>) -> MutexGuard<'_, Minded> {
    minded.lock().unwrap_or_else(PoisonError::into_inner)
}

fn load(path: &Path, usual_w: Option<f64>) -> Result<Schedule, ScheduleError> {
    let schedule = Schedule::load(path)?;
    schedule.warnings(usual_w).iter().for_each(|warning| tracing::warn!("schedule: {warning}"));
    Ok(schedule)
}

fn mind(
    path: &Path,
    mut read: Version,
    usual_w: Option<f64>,
    minded: &Mutex<Minded>,
    lines: &Receiver<String>,
) {
    let mut seen = read;
    loop {
        match lines.recv_timeout(LOOK_EVERY) {
            Ok(line) => {
                tracing::info!("{line}");
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {}
        }
        // A file that is still changing may be half written.
        let version = version_of(path);
        if std::mem::replace(&mut seen, version) != version || version == read {
            continue;
        }
        read = version;
        let started = load(path, usual_w).and_then(|schedule| {
            let progress: Progress = lock(minded).follower.progress();
            Follower::start(schedule, Some(progress))
        });
        match started {
            Ok(follower) => {
                *lock(minded) = Minded { follower, problem: None };
                tracing::info!("following {} as it now stands", path.display());
            }
            Err(error) => {
                lock(minded).problem = Some(format!("{error}; the last sound one stays in force"));
            }
        }
    }
}
