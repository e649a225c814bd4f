//! One device that draws 400 W running and 100 W paused, with faults to order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use wattgate_control::policy::{self, Policy, PolicySpec};
use wattgate_control::{Allowance, Config, Controller, Device, Load, Provenance, Scope};
use wattgate_host::sensor::{Sample, Sensor, SensorError, SensorSet};
use wattgate_live::{Control, Monitor, Pausable, PauseError, Spec, Workload};

pub const PAUSED_W: f64 = 100.0;
const RUNNING_W: f64 = 400.0;

#[derive(Default)]
pub struct State {
    pub paused_at: Option<Instant>,
    pub held_by_trainer: bool,
    /// How long work goes on after a pause.
    pub runs_on: Duration,
    /// How long a call to pause takes.
    pub pause_takes: Duration,
    pub proof: Option<Result<f64, PauseError>>,
    pub resume_error: Option<PauseError>,
    pub pause_panics: bool,
    pub read_error: Option<SensorError>,
    pub read_hangs: bool,
    pub load_hangs: bool,
    pub proofs: u32,
    pub pauses: u32,
    pub reads: u32,
    pub allowances: Vec<Allowance>,
    pub energy_j: f64,
    counted_until: Option<Instant>,
}

#[derive(Clone, Default)]
pub struct Machine(Arc<Mutex<State>>);

impl Machine {
    /// The state, with its energy brought up to now.
    pub fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock();
        let now = Instant::now();
        let since = state.counted_until.replace(now).unwrap_or(now);
        let ran_until = match state.paused_at {
            _ if state.held_by_trainer => since,
            Some(paused_at) => (paused_at + state.runs_on).clamp(since, now),
            None => now,
        };
        state.energy_j += RUNNING_W * (ran_until - since).as_secs_f64()
            + PAUSED_W * (now - ran_until).as_secs_f64();
        state
    }

    pub fn is_paused(&self) -> bool {
        self.state().paused_at.is_some()
    }

    pub fn measured(&self) -> Spec {
        Spec::new("test", SensorSet::new("pretend", vec![Box::new(self.clone())]), 0.1)
    }

    pub fn paced(&self, budget: &str) -> Spec {
        self.controlled(
            Config::new(vec![budget.parse().unwrap()]),
            PolicySpec::Auto,
            policy::auto(),
        )
    }

    pub fn controlled(&self, config: Config, name: PolicySpec, policy: Box<dyn Policy>) -> Spec {
        let mut control = Control::new(Controller::new(config, policy).unwrap(), name);
        control.pausable = Some(Box::new(self.clone()));
        let mut spec = self.measured();
        spec.control = Some(control);
        spec
    }

    fn hang_while(&self, hangs: fn(&State) -> bool) {
        while hangs(&self.state()) {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Sensor for Machine {
    fn device(&self) -> Device {
        let (id, name) = ("pretend".into(), "a pretend device".into());
        Device { id, name, scope: Scope::Board, provenance: Provenance::Simulated, limit_w: None }
    }

    fn read(&mut self) -> Result<Sample, SensorError> {
        self.state().reads += 1;
        self.hang_while(|state| state.read_hangs);
        let state = self.state();
        let sample = Sample { counter_j: Some(state.energy_j), ..Sample::default() };
        state.read_error.clone().map_or(Ok(sample), Err)
    }
}

impl Pausable for Machine {
    fn prove(&mut self) -> Result<f64, PauseError> {
        self.state().proofs += 1;
        self.state().proof.clone().unwrap_or(Ok(0.001))
    }

    fn pause(&mut self) -> Result<(), PauseError> {
        let takes = self.state().pause_takes;
        std::thread::sleep(takes);
        let mut state = self.state();
        if state.held_by_trainer {
            return Err(PauseError::HeldByTrainer);
        }
        state.pauses += 1;
        state.paused_at = Some(Instant::now());
        assert!(!state.pause_panics, "a fault that the test asked for");
        Ok(())
    }

    fn resume(&mut self) -> Result<(), PauseError> {
        let mut state = self.state();
        state.resume_error.clone().map_or(Ok(()), Err)?;
        state.paused_at = None;
        Ok(())
    }

    fn held_by_trainer(&self) -> bool {
        self.state().held_by_trainer
    }
}

impl Workload for Machine {
    fn load(&self) -> Load {
        self.hang_while(|state| state.load_hangs);
        Load { in_flight: 1, tokens: 7, ..Load::default() }
    }

    fn allow(&self, allowance: Allowance) {
        self.state().allowances.push(allowance);
    }
}

#[track_caller]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Lets the loop run for `seconds` more.
#[track_caller]
pub fn run_for(monitor: &Monitor, seconds: f64) {
    let until_s = monitor.status().uptime_s + seconds;
    wait_until(|| monitor.status().uptime_s >= until_s);
}

pub fn alarm(monitor: &Monitor, name: &str) -> Option<String> {
    monitor.status().alarms.into_iter().find(|alarm| alarm.name == name).map(|alarm| alarm.message)
}
