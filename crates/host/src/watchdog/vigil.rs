//! What wattgate and its watchdog say to each other, so that only one of them paces at a time.
//!
//! wattgate repeats its request several times a second, and the watchdog steps in only after
//! [`SILENCE`] without one. So wattgate can tell by its own clock whether that may have happened.
//! If so, it waits for the answer to its next word, which comes once the watchdog has stood down.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub(crate) const SILENCE: Duration = Duration::from_millis(1500);
const REPEAT_EVERY: Duration = Duration::from_millis(200);

/// How the watchdog is to pace while wattgate is alive but silent.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SilentHold {
    pub duty: f64,
    pub period_s: f64,
}

/// One line of JSON, which the watchdog answers by sending it back.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Word {
    pub entry: usize,
    pub serial: u64,
    pub hold: Option<SilentHold>,
}

impl Word {
    pub fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).unwrap_or_default();
        line.push(b'\n');
        line
    }
}

/// wattgate's side, for one entry of the journal.
#[derive(Debug, Default)]
pub(crate) struct Vigil {
    pub wanted: Option<SilentHold>,
    pub is_trainers: bool,
    /// What the watchdog was last asked for, and a moment before that was sent.
    told: Option<(SilentHold, Instant)>,
    sent: u64,
    awaited: u64,
    pub answered: u64,
    lapses: u64,
}

impl Vigil {
    /// Speaks if that is due. Gives the number of silences so far, unless the watchdog may be pacing.
    pub fn check_in(&mut self, entry: usize, send: impl FnOnce(Word) -> bool) -> Option<u64> {
        let hold = self.wanted.filter(|_| !self.is_trainers);
        let is_old = self.told.is_some_and(|(_, at)| at.elapsed() >= REPEAT_EVERY);
        if is_old || hold != self.told.map(|(hold, _)| hold) {
            let before = Instant::now();
            if send(Word { entry, serial: self.sent + 1, hold }) {
                self.sent += 1;
                if self.has_lapsed() {
                    (self.awaited, self.lapses) = (self.sent, self.lapses + 1);
                }
                self.told = hold.map(|hold| (hold, before));
            } else if self.told.is_some() {
                return None;
            }
        }
        (self.answered >= self.awaited && !self.has_lapsed()).then_some(self.lapses)
    }

    fn has_lapsed(&self) -> bool {
        self.told.is_some_and(|(_, at)| at.elapsed() >= SILENCE)
    }

    /// A new watchdog has been told nothing, and has undone what the last one left.
    pub fn begin_again(&mut self) {
        self.lapses += u64::from(self.has_lapsed());
        (self.told, self.answered) = (None, self.sent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOLD: Option<SilentHold> = Some(SilentHold { duty: 0.5, period_s: 0.1 });

    fn spoken(vigil: &mut Vigil) -> (Option<Word>, Option<u64>) {
        let mut said = None;
        let lapses = vigil.check_in(0, |word| said.replace(word).is_none());
        (said, lapses)
    }

    #[test]
    fn nothing_is_said_until_a_hold_is_asked_for() {
        assert!(matches!(spoken(&mut Vigil::default()), (None, Some(0))));
    }

    #[test]
    fn after_a_silence_a_trainer_waits_for_the_watchdogs_answer() {
        let mut vigil = Vigil { wanted: HOLD, ..Vigil::default() };
        assert!(matches!(spoken(&mut vigil), (Some(Word { hold: HOLD, .. }), Some(0))));
        vigil.told.iter_mut().for_each(|(_, at)| *at -= SILENCE);
        vigil.is_trainers = true;
        assert!(matches!(spoken(&mut vigil), (Some(Word { serial: 2, hold: None, .. }), None)));
        vigil.answered = 1;
        assert!(matches!(spoken(&mut vigil), (None, None)));
        vigil.answered = 2;
        assert!(matches!(spoken(&mut vigil), (None, Some(1))));
    }
}
