//! One process's part in a session, as Python sees it. Whatever may wait lets go of the GIL.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use pyo3::prelude::*;
use serde_json::Value;
use tracing::subscriber::NoSubscriber;
use wattgate::embed::{self, LoopArgs};
use wattgate_control::Demand;
use wattgate_live::Spec;

use crate::crew::{Follower, Invitation, Joined, Muster};
use crate::leader::Leader;
use crate::post::{Moment, Post};
use crate::steward::Note;
use crate::{refusal, to_json};

const SETTLE_DEADLINE: Duration = Duration::from_secs(2);

fn seconds(patience_s: f64) -> Duration {
    Duration::try_from_secs_f64(patience_s).unwrap_or_default()
}

#[derive(Default)]
enum Role {
    Opened(Box<(LoopArgs, Spec)>, Option<Muster>),
    Leader(Box<Leader>),
    Follower(Follower),
    #[default]
    Ended,
}

#[pyclass(frozen, module = "wattgate._native")]
pub struct Rank {
    post: Arc<Post>,
    role: Mutex<Role>,
    process: u32,
}

impl Rank {
    fn take_role(&self) -> Role {
        std::mem::take(&mut self.role.lock())
    }

    fn as_leader<T>(&self, action: impl FnOnce(&Leader) -> T) -> Option<T> {
        match &*self.role.lock() {
            Role::Leader(leader) => Some(action(leader)),
            _ => None,
        }
    }

    /// Only the leader's word counts for the job.
    fn note(&self, note: Note) {
        self.as_leader(|leader| leader.note(note));
    }

    fn settle(&self) {
        let (settled, wait) = mpsc::sync_channel(0);
        self.note(Note::Settle(settled));
        let _ = wait.recv_timeout(SETTLE_DEADLINE);
    }
}

#[pymethods]
impl Rank {
    /// Reads the flags and opens the sensor.
    #[new]
    fn new(py: Python<'_>, flags: Vec<String>, quiet: bool) -> PyResult<Self> {
        let args: LoopArgs = embed::parse(&flags).map_err(refusal)?;
        embed::log_as_guest();
        let spec = py.detach(|| match quiet {
            true => tracing::subscriber::with_default(NoSubscriber::new(), || args.open()),
            false => args.open(),
        });
        let role = Role::Opened(Box::new((args, spec.map_err(refusal)?)), None);
        Ok(Self { post: Arc::default(), role: role.into(), process: std::process::id() })
    }

    /// The devices that this rank can read, as JSON.
    fn devices(&self) -> PyResult<String> {
        match &*self.role.lock() {
            Role::Opened(opened, _) => {
                to_json(&Vec::from_iter(opened.1.sensors.sensors.iter().map(|it| it.device())))
            }
            _ => to_json(&[(); 0]),
        }
    }

    /// Listens for the other ranks, and gives the port and the token that they must show.
    fn listen(&self, across_machines: bool) -> PyResult<(u16, String)> {
        let muster = Muster::open(across_machines)?;
        let invitation = (muster.port()?, muster.token.clone());
        if let Role::Opened(_, place) = &mut *self.role.lock() {
            *place = Some(muster);
        }
        Ok(invitation)
    }

    /// Waits for `others` ranks and `lent` devices of theirs, and starts the loop.
    fn lead(&self, py: Python<'_>, job: &str, others: usize, lent: usize) -> PyResult<()> {
        let lead = || {
            let Role::Opened(opened, muster) = self.take_role() else { bail!("it has started") };
            let (args, spec) = *opened;
            let job = serde_json::from_str(job).context("the bounds of a knob are not valid")?;
            let joined = match muster {
                Some(muster) => muster.gather(others, lent)?,
                None => Joined::default(),
            };
            let leader = Leader::start(&args, spec, job, Arc::clone(&self.post), joined)?;
            *self.role.lock() = Role::Leader(Box::new(leader));
            Ok(())
        };
        py.detach(lead).map_err(refusal)
    }

    fn follow(
        &self,
        py: Python<'_>,
        rank: usize,
        invitation: (Vec<String>, u16, String),
        ids: Vec<Option<String>>,
    ) -> PyResult<()> {
        let (hosts, port, token) = invitation;
        let follow = || {
            let Role::Opened(opened, _) = self.take_role() else { bail!("it has started") };
            let (post, invitation) = (Arc::clone(&self.post), Invitation { hosts, port, token });
            let follower = Follower::join(post, rank, &invitation, opened.1.sensors, ids)?;
            *self.role.lock() = Role::Follower(follower);
            Ok(())
        };
        py.detach(follow).map_err(refusal)
    }

    /// Gives the summary as JSON, and in words on the leader.
    fn finish(&self, py: Python<'_>, patience_s: f64) -> PyResult<(String, String)> {
        let (summary, words) = py.detach(|| match self.take_role() {
            Role::Leader(leader) => leader.finish(seconds(patience_s)),
            Role::Follower(follower) => (follower.finish(seconds(patience_s)), String::new()),
            _ => (Value::Null, String::new()),
        });
        self.post.stand_down();
        Ok((to_json(&summary)?, words))
    }

    /// Waits out a pause, and says whether a budget presses. It never raises.
    fn pace(&self, py: Python<'_>, site: u32) -> bool {
        let brake = &self.post.brake;
        brake.binds() && py.detach(|| catch_unwind(AssertUnwindSafe(|| brake.pass(site))).is_ok())
    }

    fn allow_interrupts(&self, allowed: bool) {
        self.post.brake.allow_interrupts(allowed);
    }

    fn await_interrupt(&self, py: Python<'_>) -> bool {
        py.detach(|| self.post.brake.await_interrupt())
    }

    /// Says whether the job waits for its vLLM server now, and gives whether that can be paused.
    fn set_generating(&self, py: Python<'_>, is_generating: bool) -> bool {
        let Some(server) = self.as_leader(|leader| Arc::clone(&leader.server)) else {
            return false;
        };
        py.detach(|| {
            server.set_generating(is_generating);
            if is_generating && !server.can_pause() {
                // The allowance in force counted on pacing.
                self.settle();
            }
            server.can_pause()
        })
    }

    fn enter(&self, waiter: u64, sequences: u32, prompt_tokens: u32) -> bool {
        self.post.line.enter(waiter, Demand { sequences, prompt_tokens })
    }

    fn leave(&self, waiter: u64) {
        self.post.line.leave(waiter);
    }

    fn take_admitted(&self, py: Python<'_>) -> Vec<u64> {
        py.detach(|| self.post.line.take_admitted())
    }

    fn count_tokens(&self, generated: u64) {
        self.post.line.count_tokens(generated);
    }

    fn mark(&self) -> Mark {
        Mark(self.post.tally.mark())
    }

    fn knobs(&self) -> PyResult<String> {
        to_json(&self.post.knobs())
    }

    fn status(&self) -> PyResult<String> {
        match self.as_leader(Leader::status) {
            Some(status) => to_json(&status),
            None => to_json(&self.post.status()),
        }
    }

    fn dir(&self) -> Option<OsString> {
        self.as_leader(|leader| leader.dir().map(OsString::from)).flatten()
    }

    fn admin_address(&self) -> Option<String> {
        self.as_leader(|leader| Some(leader.admin.as_ref()?.address().to_string())).flatten()
    }

    fn set_phase(&self, name: String) {
        self.post.brake.note_new_phase();
        self.note(Note::Phase(Instant::now(), name));
    }

    fn set_quality(&self, quality: f64) {
        self.note(Note::Quality(quality));
    }

    fn set_budget(&self, index: usize, budget: &str) -> PyResult<()> {
        self.as_leader(|leader| leader.set_budget(index, budget)).unwrap_or(Ok(())).map_err(refusal)
    }

    fn note_change(&self, name: String, value: &str) -> PyResult<()> {
        let value = serde_json::from_str(value).map_err(refusal)?;
        self.note(Note::Change(Instant::now(), name, value));
        Ok(())
    }

    fn note_fault(&self, message: String) {
        self.note(Note::Fault(message));
    }

    fn remember(&self) -> PyResult<String> {
        to_json(&self.as_leader(Leader::checkpoint).flatten())
    }

    fn recall(&self, py: Python<'_>, checkpoint: &str) -> PyResult<()> {
        self.note(Note::Recall(serde_json::from_str(checkpoint).map_err(refusal)?));
        py.detach(|| self.settle());
        Ok(())
    }
}

impl Drop for Rank {
    /// A forked child has none of the threads, and must not end its parent's run or undo its caps.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget((std::mem::take(self.role.get_mut()), Arc::clone(&self.post)));
        }
    }
}

/// A moment whose energy total is wanted.
#[pyclass(frozen, module = "wattgate._native")]
pub struct Mark(Arc<Moment>);

#[pymethods]
impl Mark {
    /// Joules until then, and the seconds of readings that they come from.
    fn total(&self, py: Python<'_>, patience_s: f64) -> Option<(f64, f64)> {
        py.detach(|| self.0.wait(seconds(patience_s)))
    }
}
