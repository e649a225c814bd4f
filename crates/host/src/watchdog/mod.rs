//! The process that resumes the workload, or paces it, when wattgate cannot.

mod stand_in;
mod supervisor;
mod vigil;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::thread::{Builder, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use stand_in::StandIn;
pub(crate) use supervisor::Supervisor;
pub use vigil::SilentHold;
use vigil::{SILENCE, Word};

use crate::helper::Lifeline;
use crate::journal::{self, EngineCalls, Entry, Holder, Reader};
use crate::wait;

/// A pause that lasts this long means that wattgate is stopped or hung.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// While wattgate waits to be handed its workload back.
const GLANCE: Duration = Duration::from_millis(2);
/// How long to keep calling an engine that does not answer, before leaving it to a later start.
const KEEP_TRYING: Duration = Duration::from_secs(30);

pub(crate) fn serve(mut lifeline: Lifeline, path: &Path, engine: EngineCalls) -> io::Result<()> {
    let mut journal = Reader::open(path)?;
    if let Some(folder) = path.parent() {
        journal::repair_folder(folder, engine.resume);
    }
    lifeline.report_ready();
    std::thread::scope(|scope| {
        let (pauses, asked) = Default::default();
        Watch { scope, path, engine, pauses, asked }.keep(&mut lifeline, &mut journal);
    });
    // A dying process closes its socket a moment before it lets go of its lock.
    wait::until(LOOK_EVERY, || journal.is_abandoned());
    keep_trying(|| journal.repair_once_abandoned(engine.resume));
    Ok(())
}

fn keep_trying(mut attempt: impl FnMut() -> bool) {
    let began = Instant::now();
    while !attempt() && began.elapsed() < KEEP_TRYING {
        std::thread::sleep(LOOK_EVERY);
    }
}

struct Watch<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    path: &'env Path,
    engine: EngineCalls<'env>,
    /// For each entry: the pause last seen, and since when unless it has been undone.
    pauses: HashMap<usize, (u64, Option<Instant>)>,
    asked: HashMap<usize, Asked<'scope>>,
}

/// wattgate's latest word about one entry.
struct Asked<'scope> {
    word: Word,
    heard_at: Instant,
    is_answered: bool,
    stand_in: Option<ScopedJoinHandle<'scope, ()>>,
    /// Dropping it recalls the stand-in.
    recall: Option<Sender<()>>,
}

impl Watch<'_, '_> {
    /// Ends when wattgate does.
    fn keep(mut self, lifeline: &mut Lifeline, journal: &mut Reader) {
        let mut looked_at = Instant::now();
        loop {
            let is_awaited = self.asked.values().any(|asked| !asked.is_answered);
            // Taken first, so that every word sent before it has been heard when it is used.
            let now = Instant::now();
            let Some(lines) = lifeline.lines(if is_awaited { GLANCE } else { LOOK_EVERY }) else {
                return;
            };
            for word in lines.iter().filter_map(|line| serde_json::from_slice::<Word>(line).ok()) {
                let stand_in = self.asked.remove(&word.entry).and_then(|asked| asked.stand_in);
                let heard_at = Instant::now();
                let asked = Asked { word, heard_at, is_answered: false, stand_in, recall: None };
                self.asked.insert(word.entry, asked);
            }
            for asked in self.asked.values_mut().filter(|asked| !asked.is_answered) {
                if asked.stand_in.take_if(|thread| thread.is_finished()).is_some() {
                    tracing::warn!("the wattgate behind {} paces again", self.path.display());
                }
                asked.is_answered = asked.stand_in.is_none();
                if asked.is_answered {
                    lifeline.say(&asked.word.line());
                }
            }
            if looked_at.elapsed() >= LOOK_EVERY {
                looked_at = Instant::now();
                for (index, entry, mark) in journal.read() {
                    self.stand_in_if_silent(now, index, &entry, mark.holder);
                    self.undo_if_stuck(index, &entry, mark);
                }
            }
        }
    }

    fn stand_in_if_silent(&mut self, now: Instant, index: usize, entry: &Entry, holder: Holder) {
        let Some(asked) = self.asked.get_mut(&index) else { return };
        let is_due = asked.stand_in.is_none() && now.duration_since(asked.heard_at) >= SILENCE;
        let Some(hold) = asked.word.hold.filter(|_| is_due && holder != Holder::Trainer) else {
            return;
        };
        let (path, (recall, recalled)) = (self.path.display(), mpsc::channel());
        let state_dir = self.path.ancestors().nth(2).unwrap_or(self.path);
        let stand_in = StandIn::new(state_dir, entry.clone(), holder, self.engine);
        let started = stand_in.map_err(io::Error::other).and_then(|stand_in| {
            Builder::new().spawn_scoped(self.scope, move || stand_in.pace(hold, &recalled))
        });
        match started {
            Ok(thread) => {
                let duty = 100.0 * hold.duty;
                tracing::warn!("the wattgate behind {path} is silent; pacing at {duty:.0}% for it");
                (asked.stand_in, asked.recall) = (Some(thread), Some(recall));
            }
            Err(error) => {
                tracing::error!("cannot pace for the silent wattgate behind {path}: {error}");
                asked.word.hold = None;
            }
        }
    }

    fn undo_if_stuck(&mut self, index: usize, entry: &Entry, mark: journal::Mark) {
        // An engine's cap stays too while the engine is held down, since lifting it adds load.
        let is_held = self.asked.iter().any(|(held, asked)| {
            asked.stand_in.is_some() && (*held == index || entry.is_a_setting())
        });
        let fresh = (mark.serial, Some(Instant::now()));
        let pause = self.pauses.entry(index).or_insert(fresh);
        if pause.0 != mark.serial || is_held {
            *pause = fresh;
        }
        let is_overdue = pause.1.is_some_and(|since| since.elapsed() >= LONGEST_PAUSE);
        if mark.holder == Holder::Wattgate && is_overdue {
            tracing::warn!("the wattgate behind {} is stuck", self.path.display());
            pause.1 = pause.1.filter(|_| !entry.undo(self.engine.resume));
        }
    }
}
