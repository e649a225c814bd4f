//! A vLLM server that generates for the job, paused through its routes as the gate would.
//!
//! It is touched only while the job waits for its completions. Weight updates come between such
//! waits, so they never meet a pause of ours.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::Context;
use parking_lot::Mutex;
use wattgate_gate::{Engine, GateConfig, engine_pauser};
use wattgate_host::{Claim, Journal};
use wattgate_live::{Pausable, PauseError, SilentHold};

struct Hold {
    pausable: Box<dyn Pausable>,
    is_paused: bool,
    _claim: Claim,
}

impl Hold {
    fn resume(&mut self) -> Result<(), PauseError> {
        if self.is_paused {
            self.pausable.resume()?;
            self.is_paused = false;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Server {
    hold: Mutex<Option<Hold>>,
    is_generating: AtomicBool,
    can_pause: AtomicBool,
    /// Where to connect when generation next begins, and whom to tell the delay.
    due: Mutex<Option<(String, Sender<f64>)>>,
}

impl Server {
    /// Proves that a pause keeps work, and gives the seconds that one takes. It must be idle.
    pub fn connect(&self, url: &str) -> f64 {
        self.prove(url).unwrap_or_else(|error| {
            tracing::warn!(
                "the vLLM server cannot be paused, so its requests are limited instead: {error:#}"
            );
            0.0
        })
    }

    /// In a running job it is idle, and gets no weights, only just before a generation.
    pub fn connect_later(&self, url: String) -> Receiver<f64> {
        let (tell, delay_s) = mpsc::channel();
        *self.due.lock() = Some((url, tell));
        delay_s
    }

    fn prove(&self, url: &str) -> anyhow::Result<f64> {
        let config = GateConfig::new(url.parse()?);
        let claim = Claim::take(&config.upstream.identity());
        let claim = claim.context("another wattgate is pacing it")?;
        let key = wattgate::embed::engine_api_key();
        let mut pausable = engine_pauser(config, Engine::Vllm, key.as_deref(), &Journal::start()?)?;
        let delay_s = pausable.prove()?;
        *self.hold.lock() = Some(Hold { pausable, is_paused: false, _claim: claim });
        self.can_pause.store(true, SeqCst);
        Ok(delay_s)
    }

    pub fn disconnect(&self) {
        self.set_generating(false);
        self.can_pause.store(false, SeqCst);
        self.hold.lock().take();
    }

    pub fn can_pause(&self) -> bool {
        self.can_pause.load(SeqCst)
    }

    pub fn is_generating(&self) -> bool {
        self.is_generating.load(SeqCst)
    }

    pub fn set_generating(&self, is_generating: bool) {
        let due = self.due.lock().take_if(|_| is_generating && !self.is_generating());
        if let Some((url, tell)) = due {
            let _ = tell.send(self.connect(&url));
        }
        let mut hold = self.hold.lock();
        self.is_generating.store(is_generating, SeqCst);
        if let Some(hold) = hold.as_mut().filter(|_| !is_generating) {
            // If it fails, the pacer tries again and raises the alarm.
            let _ = hold.resume();
            hold.pausable.hold_if_silent(None);
        }
    }

    pub fn hold_if_silent(&self, wanted: Option<SilentHold>) {
        if let Some(hold) = self.hold.lock().as_mut() {
            hold.pausable
                .hold_if_silent(wanted.filter(|_| self.is_generating() && self.can_pause()));
        }
    }

    /// False if the server has no work of ours. One failure ends its pacing, but not the trainer's.
    pub fn pause(&self) -> bool {
        let mut hold = self.hold.lock();
        let Some(hold) = hold.as_mut().filter(|_| self.is_generating() && self.can_pause()) else {
            return false;
        };
        // A call that fails may still have acted.
        hold.is_paused = true;
        if let Err(error) = hold.pausable.pause() {
            self.can_pause.store(false, SeqCst);
            tracing::warn!(
                "the vLLM server can no longer be paused, so its requests are limited instead: {error}"
            );
        }
        true
    }

    pub fn resume(&self) -> Result<(), PauseError> {
        self.hold.lock().as_mut().map_or(Ok(()), Hold::resume)
    }
}
