//! Pauses and resumes a process and all that it starts.

pub(crate) mod anchor;
mod distributed;
mod error;
pub(crate) mod freezer;
mod job;
mod job_control;
pub(crate) mod signals;
mod tree;
mod vetting;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use error::PaceError;
pub(crate) use job::Job;
pub(crate) use tree::Tree;
pub use vetting::vet_command;

use crate::journal::Journal;
use crate::{SilentHold, wait};

/// Pauses a process tree, under the journal's watchdog. Dropping it resumes the tree.
#[derive(Debug)]
pub struct ProcessPauser(Arc<Mutex<Job>>);

impl ProcessPauser {
    /// Checks that the running process `pid` can be paced without harm, and claims it.
    pub fn attach(pid: u32, journal: &Journal) -> Result<Self, PaceError> {
        Self::attach_marked(pid, None, journal)
    }

    pub(crate) fn attach_marked(
        pid: u32,
        birthmark: Option<String>,
        journal: &Journal,
    ) -> Result<Self, PaceError> {
        /// Keeps track of the tree while nothing is being paused.
        const TRACK_EVERY: Duration = Duration::from_millis(250);
        let pauser = Self(Arc::new(Mutex::new(Job::attach(pid, birthmark, journal)?)));
        let job = pauser.job();
        let _ = std::thread::Builder::new().name("process tree".into()).spawn(move || {
            while job.upgrade().map(|job| job.lock().track(TRACK_EVERY)).is_some() {
                std::thread::sleep(TRACK_EVERY);
            }
        });
        Ok(pauser)
    }

    pub(crate) fn job(&self) -> Weak<Mutex<Job>> {
        Arc::downgrade(&self.0)
    }

    /// Processes that someone else has stopped are left alone. After an error nothing is paused.
    pub fn pause(&self) -> Result<(), PaceError> {
        self.0.lock().pause()
    }

    pub fn resume(&self) -> Result<(), PaceError> {
        self.0.lock().resume()
    }

    /// See [`JournalEntry::hold_if_silent`](crate::JournalEntry::hold_if_silent).
    pub fn hold_if_silent(&self, hold: Option<SilentHold>) {
        self.0.lock().entry.hold_if_silent(hold);
    }

    /// Pauses briefly a few times, and returns the median seconds until every thread had stopped.
    pub fn measure_stop_s(&self) -> Result<f64, PaceError> {
        const TRIES: usize = 5;
        const PATIENCE: Duration = Duration::from_millis(500);
        let mut delays_s = [0.0; TRIES];
        for delay_s in &mut delays_s {
            let mut job = self.0.lock();
            let started = Instant::now();
            job.pause()?;
            let stopped = wait::until(PATIENCE, || job.is_still());
            *delay_s = started.elapsed().as_secs_f64();
            job.resume()?;
            if !stopped {
                return Err(PaceError::DidNotStop(job.pid()));
            }
            drop(job);
            std::thread::sleep(Duration::from_millis(5));
        }
        delays_s.sort_by(f64::total_cmp);
        Ok(delays_s[TRIES / 2])
    }

    /// `signals` or `cgroup freezer`.
    pub fn method(&self) -> &'static str {
        self.0.lock().method()
    }
}

impl Drop for ProcessPauser {
    fn drop(&mut self) {
        // The tracking thread may hold the job for a moment longer, and the process may exit first.
        let _ = self.resume();
        wait::until(Duration::from_secs(1), || Arc::strong_count(&self.0) == 1);
    }
}

#[cfg(test)]
mod tests;
