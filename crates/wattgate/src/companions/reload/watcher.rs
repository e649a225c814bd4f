//! Reads the file and writes the log, away from the tick.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::Loaded;
use crate::config::Configured;
use crate::scenario_arg::read_text;

const GLANCE: Duration = Duration::from_millis(100);
/// A file is taken once it has read the same twice, this far apart, so not while it is written.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub enum Note {
    News(String),
    Warning(String),
}

pub struct Watcher {
    pub configured: Configured,
    pub watches: bool,
    pub hung_up: Arc<AtomicBool>,
    pub loads: Sender<Loaded>,
}

impl Watcher {
    /// Returns when the loop has ended.
    pub fn serve(self, notes: &Receiver<Note>) {
        let mut taken = Some(self.configured.text.clone());
        let (mut seen, mut looked) = (taken.clone(), Instant::now());
        loop {
            match notes.recv_timeout(GLANCE) {
                Ok(Note::News(text)) => tracing::info!("{text}"),
                Ok(Note::Warning(text)) => tracing::warn!("{text}"),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let mut is_due = self.hung_up.swap(false, Ordering::SeqCst);
            if self.watches && looked.elapsed() >= LOOK_EVERY {
                let before = std::mem::replace(&mut seen, self.text());
                is_due |= seen == before && seen != taken;
                looked = Instant::now();
            }
            if is_due {
                taken = self.text();
                let _ = self.loads.send(self.load().map_err(|error| format!("{error:#}")));
            }
        }
    }

    fn text(&self) -> Option<String> {
        let path = self.configured.path();
        path.is_file().then(|| read_text(path).ok())?
    }

    fn load(&self) -> anyhow::Result<(crate::commands::Command, Configured)> {
        let path = self.configured.path();
        ensure!(path.is_file(), "{} is gone, or is not a plain file", path.display());
        let (cli, configured) = self.configured.again()?;
        cli.command.check()?;
        Ok((cli.command, configured))
    }
}
