//! The first rank: it runs the job's one live loop.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use wattgate::embed::LoopArgs;
use wattgate_control::units::parse_power;
use wattgate_control::{Budget, SamplingBounds};
use wattgate_gate::AdminListener;
use wattgate_host::sensor::Sensor;
use wattgate_live::{
    Monitor, Pausable, PauseError, Session, SilentHold, Spec, Status, Steer, Workload,
};

use crate::crew::{Crew, Joined};
use crate::engine::Server;
use crate::post::Post;
use crate::steward::{Checkpoint, Note, Steward};

/// A pause that no thread has taken by now is counted as taken: the job is waiting for something.
const LONGEST_WAIT_FOR_PARKING: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(10);
/// A job that paces does so from its start, and must not run its first tick unpaced.
const PROOF_PATIENCE_S: f64 = 1.0;

/// What the job adds to the flags.
#[derive(Debug, Deserialize)]
pub struct Job {
    sampling: SamplingBounds,
    vllm_url: Option<String>,
    paces: bool,
    quiet: bool,
    /// For the record's manifest.
    settings: serde_json::Map<String, Value>,
}

pub struct Leader {
    /// With what its companions hold, such as the caps to put back.
    session: Option<(Session, Box<dyn Send>)>,
    monitor: Monitor,
    crew: Arc<Crew>,
    pub server: Arc<Server>,
    pub admin: Option<AdminListener>,
    notes: Sender<Note>,
    checkpoint: Arc<Mutex<Option<Checkpoint>>>,
}

impl Leader {
    pub fn start(
        args: &LoopArgs,
        mut spec: Spec,
        job: Job,
        post: Arc<Post>,
        joined: Joined,
    ) -> anyhow::Result<Self> {
        let crew = Arc::new(Crew::new(post, joined.wires)?);
        for sensor in joined.devices {
            spec.manifest.devices.push(sensor.device());
            spec.sensors.sensors.push(Box::new(sensor));
        }
        Self::start_loop(args, &crew, job, spec).inspect_err(|_| crew.end(Value::Null))
    }

    fn start_loop(
        args: &LoopArgs,
        crew: &Arc<Crew>,
        job: Job,
        mut spec: Spec,
    ) -> anyhow::Result<Self> {
        let mut admin = args.admin.map(AdminListener::bind).transpose()?;
        if let Some(admin) = &admin {
            admin.attach(&mut spec, args.token.read_for(admin.address())?)?;
        }
        let server = Arc::new(Server::default());
        spec.control = args.control(&spec, job.sampling)?;
        if let Some(control) = &mut spec.control {
            let url = job.vllm_url.as_deref().filter(|_| args.holds_back());
            let delay_s = url.map_or(0.0, |url| server.connect(url));
            let unproven_url = job.vllm_url.clone().filter(|_| url.is_none());
            let (crew, server) = (Arc::clone(crew), Arc::clone(&server));
            control.workload = Some(Arc::clone(&crew) as _);
            control.pausable =
                Some(Box::new(Lever { crew, server, unproven_url, delay_s, pauses: 0 }));
        }
        spec.quiet = job.quiet;
        spec.manifest.set("ranks", crew.ranks());
        job.settings.into_iter().for_each(|(name, value)| spec.manifest.set(&name, value));

        let (notes, heard) = mpsc::channel();
        let steward = Steward::new(Arc::clone(crew), Arc::clone(&server), heard);
        let checkpoint = steward.checkpoint();
        // First, so that the others find the phase in the status.
        spec.companions.insert(0, Box::new(steward));
        let companions = args.attach_companions(&mut spec)?;
        let session = Session::start(spec).inspect_err(|_| crew.begin_to_end())?;
        let monitor = session.monitor();
        if job.paces {
            crew.post.brake.binds();
            monitor.wait_for_proof(PROOF_PATIENCE_S);
        }
        if let Some(admin) = &mut admin {
            let crew = Arc::clone(crew);
            admin.serve(monitor.clone(), move |monitor| status(monitor, &crew));
        }
        let crew = Arc::clone(crew);
        let session = Some((session, companions));
        Ok(Self { session, monitor, crew, server, admin, notes, checkpoint })
    }

    pub fn status(&self) -> Status {
        status(&self.monitor, &self.crew)
    }

    /// Without a window, the budget keeps its own.
    pub fn set_budget(&self, place: usize, text: &str) -> anyhow::Result<()> {
        let window_s = self.monitor.status().budgets.get(place).map(|now| now.window_s);
        let window_s = window_s.context("the session has no budget at that index")?;
        let budget = match text.contains('@') {
            true => text.parse()?,
            false => Budget { watts: parse_power(text)?, window_s },
        };
        Ok(self.monitor.steer(Steer::Budget { place, budget }, "python")?)
    }

    pub fn dir(&self) -> Option<&Path> {
        self.session.as_ref()?.0.dir()
    }

    pub fn note(&self, note: Note) {
        // If the steward has failed, the loop has raised the alarm.
        let _ = self.notes.send(note);
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoint.lock().clone()
    }

    /// Waits up to `patience` for the other ranks. Gives the summary, and the same in words.
    pub fn finish(mut self, patience: Duration) -> (Value, String) {
        self.crew.wait_until(patience, |heard| heard.still_working == 0);
        self.stop().unwrap_or_default()
    }

    fn stop(&mut self) -> Option<(Value, String)> {
        let (session, companions) = self.session.take()?;
        self.crew.begin_to_end();
        let summary = session.stop();
        drop(companions);
        self.server.disconnect();
        let value = serde_json::to_value(&summary).unwrap_or_default();
        self.crew.end(value.clone());
        Some((value, summary.to_string()))
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The loop's status is up to a tick old, so the load is asked for directly.
fn status(monitor: &Monitor, crew: &Crew) -> Status {
    let (mut status, load) = (monitor.status(), crew.load());
    (status.in_flight, status.queued, status.tokens) = (load.in_flight, load.queued, load.tokens);
    status
}

/// Every rank's brake and the job's server, as one thing to pause.
struct Lever {
    crew: Arc<Crew>,
    server: Arc<Server>,
    /// A session that began in shadow has not touched its server yet.
    unproven_url: Option<String>,
    delay_s: f64,
    pauses: u64,
}

impl Pausable for Lever {
    /// A job that only uses the limiter never gets past this, and so is held by admission.
    fn prove(&mut self) -> Result<f64, PauseError> {
        if let Some(url) = self.unproven_url.take() {
            let delay_s = self.server.connect_later(url);
            while !self.crew.wait_until(GLANCE, |heard| heard.is_ending) {
                if let Ok(delay_s) = delay_s.try_recv() {
                    self.delay_s = delay_s;
                    break;
                }
            }
        }
        let long = Duration::from_secs(3600);
        while !self.crew.wait_until(long, |heard| heard.paces || heard.is_ending) {}
        Ok(self.delay_s)
    }

    /// Returns once some thread waits, so that the metronome counts only real pauses.
    fn pause(&mut self) -> Result<(), PauseError> {
        self.pauses += 1;
        let (number, asked) = (self.pauses, Instant::now());
        self.crew.pause(number);
        while !self.server.pause()
            && !self.crew.wait_until(GLANCE, |heard| heard.parked >= number || heard.is_ending)
            && asked.elapsed() < LONGEST_WAIT_FOR_PARKING
        {}
        Ok(())
    }

    fn resume(&mut self) -> Result<(), PauseError> {
        self.crew.resume();
        self.server.resume()
    }

    /// A frozen trainer stops by itself, but its server would run on.
    fn hold_if_silent(&mut self, hold: Option<SilentHold>) {
        self.server.hold_if_silent(hold);
    }
}
