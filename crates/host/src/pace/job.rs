//! One paced process tree: its members, the safe way to pause them, and its journal entry.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::anchor::Anchor;
use super::freezer::Freezer;
use super::tree::Tree;
use super::vetting::{self, MemberChecks};
use super::{PaceError, job_control, signals};
use crate::claim::Claim;
use crate::journal::{Entry, Holder, Journal, JournalEntry};
use crate::procfs::{Process, ProcessId};

#[derive(Debug)]
pub(crate) struct Job {
    tree: Tree,
    refreshed: Instant,
    checks: MemberChecks,
    paused: bool,
    /// Signals are used unless there is a freezer.
    freezer: Option<Freezer>,
    stopped: Vec<ProcessId>,
    /// The watchdog may have stopped them too, which would look like someone else's wish.
    is_stopped_twice: bool,
    /// The exposed groups for which the way of pausing was last chosen.
    assessed: Option<BTreeSet<i32>>,
    anchors: BTreeMap<i32, Anchor>,
    warned_of_permission: bool,
    pub(super) entry: JournalEntry,
    journal: Journal,
    _claim: Claim,
}

impl Job {
    pub fn attach(pid: u32, mark: Option<String>, journal: &Journal) -> Result<Self, PaceError> {
        let own = Process::own().ok_or(PaceError::Unsupported)?;
        let root = vetting::vet_root(pid, &own)?;
        let tree = Tree::new(root.clone(), mark);
        let mut job = Self {
            _claim: vetting::claim(&tree, &root)?,
            tree,
            refreshed: Instant::now(),
            checks: MemberChecks::default(),
            paused: false,
            freezer: None,
            stopped: Vec::new(),
            is_stopped_twice: false,
            assessed: None,
            anchors: BTreeMap::new(),
            warned_of_permission: false,
            entry: journal.add(Entry::Processes { processes: Vec::new() })?,
            journal: journal.clone(),
        };
        job.checks.run(&job.tree)?;
        job.make_safe()?;
        Ok(job)
    }

    pub fn pid(&self) -> u32 {
        self.tree.root().pid.cast_unsigned()
    }

    pub fn method(&self) -> &'static str {
        if self.freezer.is_some() { "cgroup freezer" } else { "signals" }
    }

    /// Looks at the tree, unless that has been done within `interval`.
    pub fn track(&mut self, interval: Duration) {
        if self.refreshed.elapsed() >= interval {
            self.tree.refresh();
            self.refreshed = Instant::now();
        }
    }

    pub fn pause(&mut self) -> Result<(), PaceError> {
        if self.paused {
            return Ok(());
        }
        let silences = self.entry.take_back()?;
        self.track(Duration::ZERO);
        if self.tree.members().is_empty() {
            return Err(PaceError::Exited(self.pid()));
        }
        self.checks.run(&self.tree)?;
        self.make_safe()?;
        self.paused = true;
        let outcome = match &self.freezer {
            Some(freezer) => (self.entry.mark(Holder::Wattgate).map_err(PaceError::from))
                .and_then(|()| freezer.freeze().map_err(PaceError::Freezer)),
            None => self.stop_by_signal(),
        };
        self.is_stopped_twice = self.entry.take_back().ok() != Some(silences);
        outcome.inspect_err(|_| drop(self.resume()))
    }

    pub fn resume(&mut self) -> Result<(), PaceError> {
        if !self.paused {
            return Ok(());
        }
        let stopped = std::mem::take(&mut self.stopped);
        if self.is_stopped_twice {
            for id in stopped.iter().rev() {
                let _ = id.signal(Signal::SIGCONT);
            }
        } else {
            signals::resume(&stopped);
        }
        self.freezer.as_ref().map_or(Ok(()), Freezer::thaw).map_err(PaceError::Freezer)?;
        self.paused = false;
        Ok(self.entry.mark(Holder::Nobody)?)
    }

    /// Whether the pause has reached every thread.
    pub fn is_still(&self) -> bool {
        match &self.freezer {
            Some(freezer) => freezer.is_frozen(),
            None => !self.stopped.iter().filter_map(|id| id.look()).any(|p| p.has_active_thread()),
        }
    }

    fn stop_by_signal(&mut self) -> Result<(), PaceError> {
        /// Catches children that were born while their parents were being stopped.
        const ROUNDS: usize = 3;
        let mut found = self.tree.members().to_vec();
        for _ in 0..ROUNDS {
            found.retain(|process| !process.is_stopped());
            let ids = self.stopped.iter().copied().chain(found.iter().map(|process| process.id));
            self.entry.replace(Entry::Processes { processes: ids.collect() });
            self.entry.mark(Holder::Wattgate)?;
            let forbidden = signals::stop(&found, &mut self.stopped);
            if forbidden.contains(&self.tree.root()) {
                return Err(PaceError::NoPermission(self.pid()));
            }
            if let Some(other) = forbidden.first().filter(|_| !self.warned_of_permission) {
                self.warned_of_permission = true;
                tracing::warn!("process {} belongs to another user, and is not paced", other.pid);
            }
            found = self.tree.grow().to_vec();
            if found.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Sees to it that job control cannot turn a pause against the job.
    fn make_safe(&mut self) -> Result<(), PaceError> {
        let exposed = job_control::exposed_groups(&self.tree);
        let settled = self.assessed.as_ref() == Some(&exposed);
        if self.freezer.is_some() || (settled && self.anchors.values_mut().all(Anchor::holds)) {
            return Ok(());
        }
        self.assessed = None;
        let own = Process::own().ok_or(PaceError::Unsupported)?;
        let hazards = job_control::assess(&self.tree, &own);
        if hazards.harm.is_some() || hazards.noticed {
            match (self.adopt_freezer(), hazards.harm) {
                (Ok(()), _) => return Ok(()),
                (Err(no_freezer), Some(harm)) => {
                    return Err(PaceError::JobControl { pid: self.pid(), harm, no_freezer });
                }
                (Err(_), None) => {}
            }
        }
        self.anchors.retain(|group, anchor| exposed.contains(group) && anchor.holds());
        if let Some(program) = self.journal.helper_program() {
            for group in hazards.groups_to_anchor {
                if let std::collections::btree_map::Entry::Vacant(free) = self.anchors.entry(group)
                {
                    let anchor = Anchor::start(program, &self.journal.path(), group);
                    free.insert(anchor.map_err(PaceError::Anchor)?);
                }
            }
        }
        self.assessed = Some(exposed);
        Ok(())
    }

    fn adopt_freezer(&mut self) -> io::Result<()> {
        let cgroup = Freezer::place_for(&self.tree)?;
        let entry = Entry::Freezer { cgroup: cgroup.clone() };
        let entry = self.journal.add(entry).map_err(io::Error::other)?;
        self.freezer = Some(Freezer::create(cgroup, &mut self.tree)?);
        std::mem::replace(&mut self.entry, entry).hold_if_silent(None);
        self.anchors.clear();
        Ok(())
    }
}
