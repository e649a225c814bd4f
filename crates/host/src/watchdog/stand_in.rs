//! The watchdog pacing in the place of a wattgate that is alive but silent.
//!
//! It keeps a journal of its own meanwhile, so that its pauses are repaired like any others.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use wattgate_control::pacing::Metronome;

use super::{LOOK_EVERY, SilentHold, keep_trying};
use crate::journal::{EngineCalls, Entry, Holder, Journal, JournalEntry, JournalError};
use crate::pace::{Tree, freezer, signals};
use crate::procfs::ProcessId;

pub(super) struct StandIn<'a> {
    entry: Entry,
    tree: Option<Tree>,
    stopped: Vec<ProcessId>,
    /// A pause of wattgate's or of ours is, or may be, in force.
    is_holding: bool,
    page: JournalEntry,
    engine: EngineCalls<'a>,
}

impl<'a> StandIn<'a> {
    /// `holder` is whose pause it was when wattgate fell silent.
    pub fn new(
        state_dir: &Path,
        entry: Entry,
        holder: Holder,
        engine: EngineCalls<'a>,
    ) -> Result<Self, JournalError> {
        let page = Journal::unwatched(state_dir)?.add(entry.clone())?;
        let (tree, stopped) = match &entry {
            Entry::Processes { processes } => (Tree::of(processes), processes.clone()),
            _ => (None, Vec::new()),
        };
        Ok(Self { entry, tree, stopped, is_holding: holder == Holder::Wattgate, page, engine })
    }

    /// Paces until `recall` closes, and leaves the workload running.
    pub fn pace(mut self, hold: SilentHold, recall: &Receiver<()>) {
        let began = Instant::now();
        let now_s = || began.elapsed().as_secs_f64();
        let mut metronome = Metronome::new(hold.period_s, std::process::id().into());
        let (mut is_paused, mut rest) = (false, Duration::ZERO);
        while recall.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
            let mut beat = metronome.beat(now_s(), hold.duty);
            if beat.paused != is_paused || (self.is_holding && !is_paused) {
                if !(self.resume() && (!beat.paused || self.pause())) {
                    (is_paused, rest) = (false, LOOK_EVERY);
                    continue;
                }
                (is_paused, beat) = (beat.paused, metronome.took_effect(now_s()));
            }
            rest = Duration::try_from_secs_f64(beat.until_s - now_s()).unwrap_or_default();
        }
        keep_trying(|| self.resume());
    }

    /// Whatever someone else has paused is left to them. Returns whether it paused.
    fn pause(&mut self) -> bool {
        let mut running = Vec::new();
        if let Some(tree) = &mut self.tree {
            tree.refresh();
            running.extend(tree.members().iter().filter(|member| !member.is_stopped()).cloned());
            let processes = running.iter().map(|process| process.id).collect();
            self.page.replace(Entry::Processes { processes });
        }
        if self.page.mark(Holder::Wattgate).is_err() {
            return false;
        }
        let outcome = match &self.entry {
            Entry::Processes { .. } => {
                self.stopped.clear();
                signals::stop(&running, &mut self.stopped);
                Ok(true)
            }
            Entry::Freezer { cgroup } => {
                freezer::freeze(cgroup).map(|()| true).map_err(|error| error.to_string())
            }
            Entry::Engine(call) => (self.engine.pause)(call),
        };
        self.is_holding = outcome != Ok(false);
        if !self.is_holding {
            let _ = self.page.mark(Holder::Nobody);
        }
        outcome == Ok(true)
    }

    /// Returns whether no pause of ours is left.
    fn resume(&mut self) -> bool {
        if self.is_holding {
            if let Entry::Processes { processes } = &mut self.entry {
                processes.clone_from(&self.stopped);
            }
            self.is_holding = self.entry.resume(self.engine.resume).is_err();
            if !self.is_holding {
                let _ = self.page.mark(Holder::Nobody);
            }
        }
        !self.is_holding
    }
}
