//! Keeps what `--learn` finds, away from the tick.

use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use wattgate_control::Objective;
use wattgate_control::policy::{Policy, Weights};
use wattgate_learn::{Online, Verdict};

use crate::explain;

pub fn save_policy(out: &Path, weights: &Weights, trained_by: &str) -> anyhow::Result<()> {
    explain::save(out, &weights.save(trained_by)?)
}

/// A thread that writes and logs. `None` tells it of a rollback.
struct Keeper {
    sender: Option<Sender<Option<Weights>>>,
    thread: Option<JoinHandle<()>>,
}

impl Keeper {
    fn tell(&self, weights: Option<Weights>) {
        self.sender.as_ref().map(|sender| sender.send(weights));
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.sender = None;
        self.thread.take().map(JoinHandle::join);
    }
}

pub fn learner(
    weights: Weights,
    objective: Objective,
    seed: u64,
    out: &Path,
) -> anyhow::Result<Box<dyn Policy>> {
    explain::check_output(out, &[])?;
    if !out.exists() {
        // So that the next run can always start from this file.
        save_policy(out, &weights, "--learn")?;
    }
    let (out, (sender, news)) = (out.to_owned(), mpsc::channel::<Option<Weights>>());
    let thread = std::thread::Builder::new().name("learn".into()).spawn(move || {
        for weights in news {
            match weights.map(|weights| save_policy(&out, &weights, "--learn")) {
                None => tracing::info!("the policy being learned did worse, and was rolled back"),
                Some(Ok(())) => {
                    tracing::info!("a better policy is in use, and in {}", out.display())
                }
                Some(Err(error)) => tracing::warn!("a better policy is in use, but: {error:#}"),
            }
        }
    })?;
    let keeper = Keeper { sender: Some(sender), thread: Some(thread) };
    Ok(Box::new(Online::new(weights, objective, seed, move |verdict| match verdict {
        Verdict::Promoted(weights) => keeper.tell(Some(weights.clone())),
        Verdict::RolledBack => keeper.tell(None),
        Verdict::Undecided => {}
    })))
}
