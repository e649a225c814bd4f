//! Devices that this process may set, until it gives them back or dies.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{FirmwareError, Result};
use crate::link::{Link, Route};
use crate::wire::{Lease, Silence};
use crate::{Board, Restored, Setting, Standing, restore};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A lock acts within milliseconds, so one that is not seen in this many looks is in doubt.
const LOOKS_TO_CONFIRM: u32 = 8;

/// What was there before comes back when this is released or dropped, or the process dies.
#[derive(Debug)]
pub struct Hold {
    boards: Vec<Board>,
    shared: Arc<Shared>,
    /// Dropping it ends the thread that keeps watch.
    _watch: mpsc::Sender<()>,
    pid: u32,
}

#[derive(Debug)]
struct Shared {
    link: Mutex<Link>,
    latest: Mutex<Result<Vec<Standing>>>,
}

impl Shared {
    fn look(&self) -> Result<Vec<Standing>> {
        let mut link = self.link.lock();
        if !link.is_released {
            let standings = link.exchange(None);
            *self.latest.lock() = standings;
        }
        self.latest.lock().clone()
    }

    /// Notices others' changes, and replaces a watchdog that has died.
    fn watch(&self, hold: &mpsc::Receiver<()>) {
        let (mut doubts, mut problem) = (0, None);
        while hold.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
            let looked = self.look();
            let doubted = looked.iter().flatten().find(|standing| standing.is_clock_unconfirmed);
            doubts = if doubted.is_some() { doubts + 1 } else { 0 };
            if let (Some(Standing { id, .. }), LOOKS_TO_CONFIRM) = (doubted, doubts) {
                tracing::warn!(
                    "the driver accepted the clock lock of {id}, but it has not been seen to hold"
                );
            }
            if let (Err(error), None) = (&looked, &problem) {
                tracing::warn!("the firmware settings may not be in force: {error}");
            }
            problem = looked.err();
        }
    }
}

impl Hold {
    pub(crate) fn take(route: Route, lease: Lease) -> Result<Self> {
        let (link, reply) = Link::open(route, lease)?;
        for left in &reply.restored {
            tracing::warn!("after an earlier wattgate's crash: {}", left.message);
        }
        let shared = Arc::new(Shared { link: link.into(), latest: Ok(reply.standings).into() });
        let (watch, hold) = mpsc::channel();
        let watched = shared.clone();
        std::thread::Builder::new()
            .name("hold".into())
            .spawn(move || watched.watch(&hold))
            .map_err(FirmwareError::no_thread)?;
        Ok(Self { boards: reply.boards, shared, _watch: watch, pid: std::process::id() })
    }

    /// The settings that will come back, and the ranges within the administrator's limits.
    pub fn boards(&self) -> &[Board] {
        &self.boards
    }

    /// Sets every device, or none. [`Setting::default`] puts back what was there and keeps the hold.
    /// It is an error to ask for a lever that someone else has changed.
    pub fn apply(&self, setting: &Setting) -> Result<Vec<Standing>> {
        setting.check_not_ceded(&self.look()?)?;
        let earlier = self.shared.link.lock().wanted.clone();
        let standings = self.steer(&vec![*setting; self.boards.len()])?;
        setting.check_not_ceded(&standings).inspect_err(|_| drop(self.steer(&earlier)))?;
        Ok(standings)
    }

    /// One setting for each device, all or nothing, passing over what someone else has changed.
    pub(crate) fn steer(&self, settings: &[Setting]) -> Result<Vec<Standing>> {
        if settings.len() != self.boards.len() {
            return Err(FirmwareError::Failed("there must be one setting for each device".into()));
        }
        // JSON would turn it into "none".
        if settings.iter().any(|setting| setting.cap_w.is_some_and(|watts| !watts.is_finite())) {
            return Err(FirmwareError::Refused("the cap is not a number".into()));
        }
        let mut link = self.shared.link.lock();
        let standings = link.exchange(Some(settings))?;
        *self.shared.latest.lock() = Ok(standings.clone());
        Ok(standings)
    }

    pub(crate) fn hold_if_silent(&self, silence: Silence) -> Result<()> {
        self.shared.link.lock().hold_if_silent(silence)
    }

    /// Reads the devices now.
    pub fn look(&self) -> Result<Vec<Standing>> {
        self.shared.look()
    }

    /// As they were last read, a moment ago.
    pub(crate) fn latest(&self) -> Result<Vec<Standing>> {
        self.shared.latest.lock().clone()
    }

    /// Puts back what was there and reads it back. It is an error if anything stays changed.
    pub fn release(self) -> Result<Vec<Restored>> {
        let report = self.give_back();
        restore::verdict(&report).map(|()| report)
    }

    pub(crate) fn give_back(&self) -> Vec<Restored> {
        self.shared.link.lock().release()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // A forked worker has a copy, and no say.
        if self.pid == std::process::id()
            && let Err(error) = restore::verdict(&self.give_back())
        {
            tracing::error!("{error}");
        }
    }
}
