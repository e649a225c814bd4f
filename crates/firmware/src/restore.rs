//! Puts devices back, each on its own thread, so that one that hangs does not strand the others.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wattgate_host::wait;

use crate::custody::Custody;
use crate::error::{FirmwareError, Result};
use crate::{Outcome, Restored, journal};

const RETRY_EVERY: Duration = Duration::from_millis(200);
const KEEP_TRYING: Duration = Duration::from_secs(2);
/// Covers waking the driver, and waiting for a watchdog that is still at work.
pub(crate) const ABANDONED_DEADLINE: Duration = Duration::from_secs(25);

#[derive(Default)]
struct Progress {
    report: Vec<Restored>,
    is_done: bool,
}

#[derive(Default)]
pub(crate) struct Restoring(Vec<(String, Arc<Mutex<Progress>>)>);

impl Restoring {
    pub fn start(
        devices: impl Iterator<Item = (String, Arc<Mutex<Option<Custody>>>)>,
        keep_trying: Duration,
    ) -> Self {
        let mut restoring = Self::default();
        for (id, custody) in devices {
            restoring.add(id, keep_trying, move || Ok(custody.lock().take()));
        }
        restoring
    }

    fn add(
        &mut self,
        id: String,
        keep_trying: Duration,
        take: impl Fn() -> Result<Option<Custody>> + Clone + Send + 'static,
    ) {
        let progress = Arc::new(Mutex::new(Progress::default()));
        self.0.push((id.clone(), progress.clone()));
        let work = move || {
            match take() {
                Ok(custody) => {
                    custody.into_iter().for_each(|it| persist(it, keep_trying, &progress))
                }
                Err(error) => progress.lock().report.push(unrestored(&id, &error)),
            }
            progress.lock().is_done = true;
        };
        if std::thread::Builder::new().spawn(work.clone()).is_err() {
            work();
        }
    }

    pub fn report_by(&self, deadline: Instant) -> Vec<Restored> {
        let patience = deadline.saturating_duration_since(Instant::now());
        wait::until(patience, || self.0.iter().all(|(_, progress)| progress.lock().is_done));
        let report = |(id, progress): &(String, Arc<Mutex<Progress>>)| {
            let progress = progress.lock();
            let hangs = !progress.is_done && progress.report.is_empty();
            let silence =
                FirmwareError::unanswered().reworded(|why| format!("cannot restore {id}: {why}"));
            if hangs { vec![unrestored(id, &silence)] } else { progress.report.clone() }
        };
        self.0.iter().flat_map(report).collect()
    }
}

fn persist(mut custody: Custody, keep_trying: Duration, progress: &Mutex<Progress>) {
    let began = Instant::now();
    loop {
        let attempt = custody.restore();
        let is_over = verdict(&attempt).is_ok() || began.elapsed() + RETRY_EVERY >= keep_trying;
        let mut progress = progress.lock();
        progress.report.retain(|earlier| earlier.outcome != Outcome::Failed);
        progress.report.extend(attempt);
        drop(progress);
        if is_over {
            return;
        }
        std::thread::sleep(RETRY_EVERY);
    }
}

pub(crate) fn unrestored(id: &str, error: &FirmwareError) -> Restored {
    let is_taken = matches!(error, FirmwareError::Taken(_));
    let outcome = if is_taken { Outcome::InUse } else { Outcome::Failed };
    Restored { id: id.into(), lever: None, outcome, message: error.to_string() }
}

/// An error if anything failed.
pub(crate) fn verdict(report: &[Restored]) -> Result<()> {
    let failed = report.iter().filter(|restored| restored.outcome == Outcome::Failed);
    let messages: Vec<&str> = failed.map(|restored| restored.message.as_str()).collect();
    if messages.is_empty() {
        return Ok(());
    }
    Err(FirmwareError::Unrestored(format!(
        "{}. The journal keeps what was there: run `wattgate cap --restore` once that is mended",
        messages.join("; ")
    )))
}

pub(crate) fn abandoned(state_dir: &Path) -> Result<Vec<Restored>> {
    let (mut restoring, mut unreadable) = (Restoring::default(), Vec::new());
    for device in journal::devices(state_dir)? {
        match device {
            Ok(device) => {
                let (id, state_dir) = (device.id.clone(), state_dir.to_owned());
                restoring
                    .add(id, KEEP_TRYING, move || Custody::take(&state_dir, &device).map(Some));
            }
            Err(error) => unreadable.push(unrestored("", &error)),
        }
    }
    Ok([restoring.report_by(Instant::now() + ABANDONED_DEADLINE), unreadable].concat())
}
