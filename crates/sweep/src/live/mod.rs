//! A real server as the target: a thread for each request, and the live loop for power.

mod pacer;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Builder;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wattgate_control::Provenance;
use wattgate_control::meter::PowerSpan;
use wattgate_live::{Companion, Pausable, Session, Spec, Summary, Turn};

use self::pacer::Pacer;
pub(crate) use self::pacer::pacing_period_s;
use crate::client::{Ask, Client, ClientError, Prompt};
use crate::{Ending, Job, Knob, Outcome, Prompts, Setting, Subject, SweepError, Target};

/// Sets every device's power cap and clock. `None` puts back what was there.
pub trait Firmware {
    fn set(&mut self, cap_w: Option<f64>, clock_mhz: Option<u32>) -> Result<(), String>;
}

pub struct LiveSetup {
    /// What to call the model and its server.
    pub name: String,
    pub client: Client,
    /// The sensors, and where to keep their record.
    pub spec: Spec,
    /// Replayed in order, each to its natural end. Without them, prompts are made up.
    pub prompts: Option<Prompts>,
    pub pausable: Option<Box<dyn Pausable>>,
    pub firmware: Option<Box<dyn Firmware>>,
    /// Set it to end the sweep early.
    pub interrupted: Arc<AtomicBool>,
    /// The zero of the sweep's clock, so that setting up counts toward its duration.
    pub began: Instant,
    pub seed: u64,
}

pub struct Live {
    // The levers come first, so that they are let go first.
    pacer: Result<Pacer, String>,
    firmware: Option<Box<dyn Firmware>>,
    session: Session,
    subject: Subject,
    client: Arc<Client>,
    prompts: Option<Prompts>,
    interrupted: Arc<AtomicBool>,
    began: Instant,
    rng: ChaCha8Rng,
    /// Differs from run to run, or a second sweep would find its prompts in the server's cache.
    first_prompt: u64,
    power: Receiver<PowerSpan>,
    tokens: Arc<AtomicU64>,
    cancels: HashMap<u64, Arc<AtomicBool>>,
    endings: (Sender<Ending>, Receiver<Ending>),
}

impl Live {
    pub fn start(setup: LiveSetup) -> Result<Self, SweepError> {
        let LiveSetup { client, mut spec, began, seed, .. } = setup;
        let devices = &spec.manifest.devices;
        let provenance = devices.iter().map(|device| device.provenance).max();
        let subject = Subject {
            name: setup.name,
            sensor: spec.manifest.sensor.clone(),
            provenance: provenance.unwrap_or(Provenance::Estimated),
            devices: devices.len() as u32,
            limit_w: devices.first().and_then(|device| device.limit_w),
            slots: client.slots(),
            usual_tokens: None,
        };
        let first_prompt = spec.manifest.started_at.as_nanosecond() as u64;
        let (spans, power) = mpsc::channel();
        spec.companions.push(Box::new(Tap { began, offset_s: f64::INFINITY, spans }));
        let session = Session::start(spec)?;
        let pacer = match setup.pausable {
            Some(pausable) => Pacer::prove(pausable, seed),
            None => Err("it pauses the engine, so it is swept only with --pace".to_owned()),
        };
        Ok(Self {
            pacer,
            firmware: setup.firmware,
            session,
            subject,
            client: Arc::new(client),
            prompts: setup.prompts,
            interrupted: setup.interrupted,
            began,
            rng: ChaCha8Rng::seed_from_u64(seed),
            first_prompt,
            power,
            tokens: Arc::default(),
            cancels: HashMap::new(),
            endings: mpsc::channel(),
        })
    }

    /// Lets go of every lever, and completes the record.
    pub fn finish(self) -> Summary {
        drop((self.pacer, self.firmware));
        self.session.stop()
    }

    /// Lengths vary, or all requests would begin and end together.
    fn prompt_and_length(&mut self, Job { prompt, setting, .. }: Job) -> (Prompt, u32) {
        let typical = setting.completion_tokens;
        let length = match setting.pause_share {
            Some(_) => typical,
            None => self.rng.random_range(typical - typical / 3..=typical + typical / 3),
        };
        match &self.prompts {
            Some(prompts) => (prompts.nth(prompt - 1).clone(), length),
            None => {
                let seed = self.first_prompt.wrapping_add(prompt);
                (Prompt::made_up(seed, setting.prompt_tokens), length)
            }
        }
    }
}

impl Target for Live {
    fn subject(&self) -> Subject {
        self.subject.clone()
    }

    fn lacks(&self, knob: Knob) -> Option<String> {
        match knob {
            Knob::Pacing => self.pacer.as_ref().err().cloned(),
            Knob::Cap | Knob::Clock if self.firmware.is_none() => {
                Some("the devices' firmware was not opened".to_owned())
            }
            Knob::TopK if !self.client.takes_extras() => {
                Some("the server refuses requests that set it".to_owned())
            }
            _ => None,
        }
    }

    fn now_s(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    fn set_levers(&mut self, setting: &Setting) -> Result<(), String> {
        let paced = self.pacer.as_ref().map_or(Ok(()), |pacer| pacer.set(setting.duty));
        let firmware = self.firmware.as_mut();
        paced.and(firmware.map_or(Ok(()), |it| it.set(setting.cap_w, setting.clock_mhz)))
    }

    fn send(&mut self, job: Job) {
        let Job { id, setting, .. } = job;
        let (prompt, max_tokens) = self.prompt_and_length(job);
        let ignore_eos = self.prompts.is_none();
        let is_cancelled = Arc::clone(self.cancels.entry(id).or_default());
        let (client, tokens) = (Arc::clone(&self.client), Arc::clone(&self.tokens));
        let endings = self.endings.0.clone();
        let request = move || {
            let (temperature, top_k) = (Some(setting.temperature), setting.top_k);
            let ask = Ask { prompt: &prompt, max_tokens, ignore_eos, temperature, top_k };
            let completed = client.complete(&ask, |new| {
                tokens.fetch_add(new, Relaxed);
                !is_cancelled.load(Relaxed)
            });
            let outcome = match completed {
                Ok(it) => Outcome::Finished {
                    prompt_tokens: it.prompt_tokens,
                    completion_tokens: it.tokens,
                },
                Err(ClientError::Cancelled) => Outcome::Cancelled,
                Err(ClientError::Status { status: 429, .. }) => Outcome::Refused,
                Err(error) => Outcome::Failed(error.to_string()),
            };
            // Nobody listens once the sweep is over.
            let _ = endings.send(Ending { id, outcome });
        };
        if let Err(error) = Builder::new().name("request".into()).spawn(request) {
            let outcome = Outcome::Failed(format!("a thread could not be started: {error}"));
            let _ = self.endings.0.send(Ending { id, outcome });
        }
    }

    fn cancel(&mut self, id: u64) {
        self.cancels.get(&id).into_iter().for_each(|cancel| cancel.store(true, Relaxed));
    }

    fn wait(&mut self, until_s: f64, endings: &mut Vec<Ending>) {
        let left = Duration::from_secs_f64((until_s - self.now_s()).max(0.0));
        let first = self.endings.1.recv_timeout(left).ok();
        for ending in first.into_iter().chain(self.endings.1.try_iter()) {
            self.cancels.remove(&ending.id);
            endings.push(ending);
        }
    }

    fn tokens(&self) -> u64 {
        self.tokens.load(Relaxed)
    }

    fn take_power(&mut self) -> Vec<PowerSpan> {
        self.power.try_iter().collect()
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }
}

/// Passes each tick's total power on, in the sweep's time.
struct Tap {
    began: Instant,
    /// The sweep's clock less the loop's. A tick can only be late, so the least seen is the truest.
    offset_s: f64,
    spans: Sender<PowerSpan>,
}

impl Companion for Tap {
    fn before(&mut self, turn: &mut Turn) {
        self.offset_s = self.offset_s.min(self.began.elapsed().as_secs_f64() - turn.now_s);
        if let Some(span) = turn.input.power {
            let (start_s, end_s) = (span.start_s + self.offset_s, span.end_s + self.offset_s);
            let _ = self.spans.send(PowerSpan { start_s, end_s, ..span });
        }
    }
}
