//! Paces every replica as one lever. Each follows the loop's pauses a part of a period later than
//! the one before, so that their ripples cancel.
//!
//! Each has a thread of its own: one that is slow, dead or being proven holds up no other.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use wattgate_live::{Pausable, PauseError, SilentHold};

use super::Replicas;
use super::board::Standing;

/// Pauses that come further apart are not a rhythm, and every replica makes them at once.
const LONGEST_PERIOD: Duration = Duration::from_millis(600);
const GLANCE: Duration = Duration::from_millis(50);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);
const LAST_RESUME_PATIENCE: Duration = Duration::from_secs(2);

enum Order {
    Prove(Sender<(usize, Result<f64, PauseError>)>),
    Set { at: Instant, is_paused: bool },
    HoldIfSilent(Option<SilentHold>),
}

pub(crate) struct Chorus {
    replicas: Arc<Replicas>,
    members: Vec<(Sender<Order>, JoinHandle<()>)>,
    last_pause: Option<Instant>,
    period: Duration,
    /// Set at each pause and kept for its resume, so that every replica pauses equally long.
    lags: Vec<Duration>,
}

impl Chorus {
    pub(crate) fn new(replicas: Arc<Replicas>, levers: Vec<Box<dyn Pausable>>) -> io::Result<Self> {
        let start = |(place, lever)| {
            let (sender, orders) = mpsc::channel();
            let member = Member::new(Arc::clone(&replicas), place, lever);
            Ok((
                sender,
                Builder::new().name("replica pacer".into()).spawn(move || member.run(&orders))?,
            ))
        };
        let members: Vec<_> =
            levers.into_iter().enumerate().map(start).collect::<io::Result<_>>()?;
        let lags = vec![Duration::ZERO; members.len()];
        Ok(Self { replicas, members, last_pause: None, period: Duration::ZERO, lags })
    }

    fn set(&self, is_paused: bool) {
        let now = Instant::now();
        for ((orders, _), lag) in self.members.iter().zip(&self.lags) {
            let _ = orders.send(Order::Set { at: now + *lag, is_paused });
        }
    }
}

impl Pausable for Chorus {
    /// One replica that can be paced is enough. The others are tried again by their own threads.
    fn prove(&mut self) -> Result<f64, PauseError> {
        let (sender, outcomes) = mpsc::channel();
        for (orders, _) in &self.members {
            let _ = orders.send(Order::Prove(sender.clone()));
        }
        drop(sender);
        let mut outcomes: Vec<_> = outcomes.into_iter().collect();
        let delays_s = outcomes.iter().filter_map(|(_, outcome)| outcome.as_ref().ok().copied());
        if let Some(delay_s) = delays_s.reduce(f64::max) {
            return Ok(delay_s);
        }
        outcomes.sort_by_key(|(place, it)| (matches!(it, Err(PauseError::Refused(_))), *place));
        let failed = || Err(PauseError::Refused("the pacer failed; please report this".into()));
        outcomes.into_iter().next().map_or_else(failed, |(_, outcome)| outcome)
    }

    fn pause(&mut self) -> Result<(), PauseError> {
        if self.held_by_trainer() {
            return Err(PauseError::HeldByTrainer);
        }
        let gap = self.last_pause.replace(Instant::now()).map(|last| last.elapsed());
        self.period = match gap.filter(|gap| *gap < LONGEST_PERIOD) {
            Some(gap) if self.period.is_zero() => gap,
            Some(gap) => (3 * self.period + gap) / 4,
            None => Duration::ZERO,
        };
        let board = self.replicas.board.lock();
        if let Some(why) =
            board.standings.iter().map(|it| it.unpaced.as_ref()).reduce(Option::and).flatten()
        {
            return Err(PauseError::Unavailable(why.clone()));
        }
        let is_busy = |standing: &Standing| standing.in_flight > 0 && standing.unpaced.is_none();
        let step =
            self.period / board.standings.iter().filter(|it| is_busy(it)).count().max(1) as u32;
        let mut next = Duration::ZERO;
        for (lag, standing) in self.lags.iter_mut().zip(&board.standings) {
            *lag = next;
            next += if is_busy(standing) { step } else { Duration::ZERO };
        }
        drop(board);
        self.set(true);
        Ok(())
    }

    fn resume(&mut self) -> Result<(), PauseError> {
        self.set(false);
        Ok(())
    }

    fn held_by_trainer(&self) -> bool {
        self.replicas.are_held_by_trainer()
    }

    fn hold_if_silent(&mut self, hold: Option<SilentHold>) {
        for (orders, _) in &self.members {
            let _ = orders.send(Order::HoldIfSilent(hold));
        }
    }
}

impl Drop for Chorus {
    fn drop(&mut self) {
        // Closing its channel makes a member resume at once.
        let threads: Vec<_> = self.members.drain(..).map(|(_, thread)| thread).collect();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Proof {
    /// The loop has asked for none, as in shadow mode.
    Unasked,
    DueAt(Instant),
    Given,
    /// Until the replica has been down, after which it may be another engine.
    Refused,
}

struct Member {
    replicas: Arc<Replicas>,
    place: usize,
    lever: Box<dyn Pausable>,
    proof: Proof,
    backoff: Duration,
    /// A pause of ours is, or may be, in force.
    is_holding: bool,
    was_down: bool,
}

impl Member {
    fn new(replicas: Arc<Replicas>, place: usize, lever: Box<dyn Pausable>) -> Self {
        let (proof, backoff) = (Proof::Unasked, FIRST_BACKOFF);
        Self { replicas, place, lever, proof, backoff, is_holding: false, was_down: false }
    }

    fn run(mut self, orders: &Receiver<Order>) {
        let (mut coming, mut is_wanted) = (VecDeque::<(Instant, bool)>::new(), false);
        loop {
            let next = coming.front().map(|(at, _)| at.saturating_duration_since(Instant::now()));
            let mut order = orders.recv_timeout(next.unwrap_or(GLANCE).min(GLANCE));
            let mut hold = None;
            // A member that has fallen behind skips to the latest order that is due.
            loop {
                match order {
                    Ok(Order::Set { at, is_paused }) => coming.push_back((at, is_paused)),
                    Ok(Order::HoldIfSilent(latest)) => hold = Some(latest),
                    Ok(Order::Prove(outcome)) => drop(outcome.send((self.place, self.prove()))),
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                order = orders.recv_timeout(Duration::ZERO);
            }
            while let Some(&(_, is_paused)) = coming.front().filter(|it| it.0 <= Instant::now()) {
                is_wanted = is_paused;
                coming.pop_front();
            }
            self.set_paused(is_wanted && self.proof == Proof::Given);
            // While our calls do not get through, we stay silent, and the watchdog steps in.
            if let Some(hold) = hold.filter(|hold| is_wanted || !self.is_holding || hold.is_none())
            {
                let is_ours = self.proof == Proof::Given && !self.lever.held_by_trainer();
                self.lever.hold_if_silent(hold.filter(|_| is_ours));
            }
            self.keep_proven();
        }
    }

    fn set_paused(&mut self, is_paused: bool) {
        if is_paused == self.is_holding {
            return;
        }
        let outcome = if is_paused { self.lever.pause() } else { self.lever.resume() };
        // A call that failed may still have acted.
        self.is_holding = match &outcome {
            Ok(()) => is_paused,
            Err(error) => *error != PauseError::HeldByTrainer,
        };
        let (now_s, is_paused) =
            (self.replicas.now_s(), self.is_holding && is_paused == outcome.is_ok());
        self.with_standing(|standing| standing.set_paused(now_s, is_paused));
        match outcome {
            Ok(()) if is_paused => self.backoff = FIRST_BACKOFF,
            Ok(()) | Err(PauseError::HeldByTrainer) => {}
            Err(error) => self.note(&error),
        }
    }

    fn keep_proven(&mut self) {
        let is_down = self.with_standing(|standing| standing.is_unreachable);
        let has_gone_down = !std::mem::replace(&mut self.was_down, is_down) && is_down;
        if self.proof == Proof::Unasked || self.is_holding {
            self.was_down &= !has_gone_down;
            return;
        }
        let is_shadow = self.replicas.is_shadow.load(Relaxed);
        if has_gone_down && !is_shadow {
            // So that the lever sees for itself whether its engine is gone.
            self.lever.hold_if_silent(None);
            let _ = self.lever.prove();
        }
        if is_down {
            (self.proof, self.backoff) = (Proof::DueAt(Instant::now()), FIRST_BACKOFF);
        }
        let is_due = !is_shadow && matches!(self.proof, Proof::DueAt(at) if at <= Instant::now());
        // Set while it is down, so that no request slips in between its return and its proof.
        self.with_standing(|standing| standing.is_proving = is_due);
        if is_due && !is_down {
            let _ = self.prove();
        }
    }

    fn prove(&mut self) -> Result<f64, PauseError> {
        // A proof can be long, and the watchdog would take that for silence.
        self.lever.hold_if_silent(None);
        let down = self.with_standing(|standing| {
            standing.is_proving = true;
            standing.down.clone().filter(|_| standing.is_unreachable)
        });
        let outcome = match down {
            Some(why) => {
                Err(PauseError::Unavailable(format!("{why}; pacing starts when it is up")))
            }
            None => self.lever.prove(),
        };
        match &outcome {
            Ok(_) => {
                self.proof = Proof::Given;
                self.with_standing(|standing| standing.unpaced = None);
            }
            Err(error) => self.note(error),
        }
        self.with_standing(|standing| standing.is_proving = false);
        outcome
    }

    fn note(&mut self, error: &PauseError) {
        self.proof = match error {
            PauseError::Refused(_) => Proof::Refused,
            _ => Proof::DueAt(Instant::now() + self.backoff),
        };
        self.backoff = (2 * self.backoff).min(LONGEST_BACKOFF);
        if *error != PauseError::HeldByTrainer {
            self.with_standing(|standing| standing.unpaced = Some(error.to_string()));
        }
    }

    fn with_standing<T>(&self, action: impl FnOnce(&mut Standing) -> T) -> T {
        action(&mut self.replicas.board.lock().standings[self.place])
    }
}

/// Also after a panic. What is still paused after this is the watchdog's to resume.
impl Drop for Member {
    fn drop(&mut self) {
        self.with_standing(|standing| standing.is_proving = false);
        let began = Instant::now();
        while self.is_holding && began.elapsed() < LAST_RESUME_PATIENCE {
            self.set_paused(false);
            std::thread::sleep(if self.is_holding { GLANCE } else { Duration::ZERO });
        }
    }
}
