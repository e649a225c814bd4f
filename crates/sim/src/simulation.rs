//! Wires the real meter, queue, metronome and controller to the simulated server.

use std::collections::VecDeque;

use thiserror::Error;
use wattgate_control::meter::{Meter, STEP_TIMING_POLL_S};
use wattgate_control::pacing::{Beat, Metronome, Pacing, WindowTooShort, period_for};
use wattgate_control::policy::Policy;
use wattgate_control::{
    AdmissionQueue, Allowance, CapRange, Config, ConfigError, Controller, Decision, Demand, Input,
    Priority, Signals,
};

use crate::service::Service;
use crate::vitals::Vitals;
use crate::{GpuSensor, Outcome, Request, Scenario, Score, Server, Traffic};

/// An assumption: from deciding on a cap to the firmware keeping it.
const CAP_DELAY_S: f64 = 0.3;
/// Vendors allow caps down to about this share of a GPU's limit.
const LOWEST_CAP_SHARE: f64 = 0.3;

#[derive(Debug, Clone, PartialEq, Error)]
pub enum SetupError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Pacing(#[from] WindowTooShort),
}

/// How to run a scenario.
#[derive(Debug, Clone, PartialEq)]
pub struct Setup {
    pub config: Config,
    pub pace: bool,
    /// Whether the firmware cap may be moved.
    pub cap: bool,
    /// Whether the job says when it is updating, as one that runs wattgate within it does.
    pub marks_phases: bool,
    pub seed: u64,
    /// The outcome leaves out this much of the start.
    pub warm_up_s: f64,
}

impl Setup {
    /// The scenario's own budgets, by admission alone.
    pub fn new(scenario: &Scenario, seed: u64) -> Self {
        Self {
            config: Config::new(scenario.budgets.clone()),
            pace: false,
            cap: false,
            marks_phases: false,
            seed,
            warm_up_s: 0.0,
        }
    }
}

/// The range of the scenario's firmware caps, summed over its GPUs.
pub(crate) fn cap_range(scenario: &Scenario) -> CapRange {
    let (gpu, count) = (&scenario.gpu, f64::from(scenario.gpu.count));
    let least_w = (LOWEST_CAP_SHARE * gpu.limit_w).max(1.25 * gpu.idle_w).min(gpu.limit_w);
    CapRange { least_w: count * least_w, most_w: count * gpu.limit_w }
}

/// Everything but the controller, which the caller steps between [`tick`](Self::tick) and
/// [`apply`](Self::apply).
#[derive(Debug)]
pub struct Simulation {
    server: Server,
    traffic: Traffic,
    sensors: Vec<GpuSensor>,
    meter: Meter,
    queue: AdmissionQueue<(u64, Request)>,
    service: Service,
    vitals: Vitals,
    cap: Option<CapRange>,
    /// Caps on their way to the firmware, and when each arrives.
    coming_caps: VecDeque<(f64, f64)>,
    marks_phases: bool,
    score: Score,
    pacer: Option<(Pacing, Metronome)>,
    duty: f64,
    beat: Beat,
    awaiting_pause: bool,
    config: Config,
    polls: u32,
    requests: u64,
    finished: Vec<u64>,
}

impl Simulation {
    pub fn new(scenario: &Scenario, setup: &Setup) -> Result<Self, SetupError> {
        let Setup { config, seed, .. } = setup;
        config.check()?;
        let pacer = if setup.pace {
            let step_s = if scenario.pause.at_step_end { scenario.engine.step_s } else { 0.0 };
            let period_s = period_for(config.shortest_window_s(), scenario.pause.delay_s + step_s)?;
            // The controller is left to guess the paused power, which is the harder case.
            Some((Pacing { period_s, paused_w: None }, Metronome::new(period_s, *seed)))
        } else {
            None
        };
        let sensors = GpuSensor::all(scenario, *seed);
        Ok(Self {
            server: Server::new(scenario, *seed, config.longest_window_s()),
            traffic: Traffic::new(&scenario.traffic, *seed),
            meter: Meter::new(sensors.iter().map(GpuSensor::traits)),
            sensors,
            queue: AdmissionQueue::new(Allowance::CLOSED),
            score: Score::new(&config.budgets, config.max_violations, setup.warm_up_s),
            service: Service::new(config.goals, setup.warm_up_s),
            vitals: Vitals::new(scenario),
            cap: setup.cap.then(|| cap_range(scenario)),
            coming_caps: VecDeque::new(),
            marks_phases: setup.marks_phases,
            pacer,
            duty: 1.0,
            beat: Beat { paused: false, until_s: f64::INFINITY },
            awaiting_pause: false,
            config: config.clone(),
            polls: 0,
            requests: 0,
            finished: Vec::new(),
        })
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn outcome(&self) -> Outcome {
        Outcome { goals: self.service.standings(self.server.now_s()), ..self.score.outcome() }
    }

    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = &(u64, Request)> {
        self.queue.waiting()
    }

    /// Runs to the next tick, and lets `controller` decide there.
    pub fn step(&mut self, controller: &mut Controller) -> Decision {
        let (now_s, input) = self.tick();
        self.tell_latencies(controller);
        let decision = controller.step(now_s, &input);
        self.apply(&decision);
        decision
    }

    /// Passes on the latencies of the last [`tick`](Self::tick).
    pub fn tell_latencies(&mut self, controller: &mut Controller) {
        self.service.news.drain(..).for_each(|latency| controller.note_latency(latency));
    }

    /// Runs to the next tick, and returns its time and the controller's input.
    pub fn tick(&mut self) -> (f64, Input) {
        let tick_s = self.config.next_tick_s(self.server.now_s());
        self.service.news.clear();
        while self.server.now_s() < tick_s {
            let poll_s = f64::from(self.polls + 1) * STEP_TIMING_POLL_S;
            let until_s = tick_s.min(poll_s).min(self.beat.until_s);
            self.serve(until_s);
            if until_s == poll_s {
                self.poll();
            }
            if until_s == self.beat.until_s {
                self.keep_beat();
            }
        }
        self.vitals.tick(&self.server);
        let signals = Signals {
            temperature_c: Some(self.vitals.temperature_c),
            memory_activity: Some(self.vitals.memory_activity),
            quality: Some(self.traffic.quality()),
        };
        self.service.tick(tick_s, &signals);
        let input = Input {
            power: self.meter.take_total(),
            load: Some(self.queue.load()),
            pacing: self.pacer.as_ref().map(|(pacing, _)| *pacing),
            paused_s: self.server.paused_s(),
            cap: self.cap,
            phase: u8::from(self.marks_phases && self.server.is_updating()),
            signals,
            ceiling_w: None,
        };
        (tick_s, input)
    }

    pub fn apply(&mut self, decision: &Decision) {
        if let Some(range) = self.cap {
            let cap_w = decision.cap_w.unwrap_or(range.most_w);
            self.coming_caps.push_back((self.server.now_s() + CAP_DELAY_S, cap_w));
        }
        self.traffic.set_sampling(decision.sampling);
        self.set(decision.allowance, decision.duty);
    }

    /// Moves the two levers with no controller.
    pub fn set(&mut self, allowance: Allowance, duty: f64) {
        self.queue.allow(allowance);
        self.admit();
        self.duty = duty;
        self.keep_beat();
    }

    fn serve(&mut self, until_s: f64) {
        while let Some((_, cap_w)) = self.coming_caps.pop_front_if(|(at_s, _)| *at_s <= until_s) {
            self.server.set_cap(cap_w);
        }
        let tokens_before = self.server.tokens();
        self.server.advance(until_s, &mut self.finished);
        self.queue.count_tokens(self.server.tokens() - tokens_before);
        self.server.started().iter().for_each(|id| self.service.start(*id, until_s));
        for id in self.finished.drain(..) {
            let priority = self.service.finish(id, until_s);
            self.queue.release_as(priority, 1);
            match priority {
                Priority::Interactive => self.traffic.answered(1),
                Priority::Batch => self.traffic.batch_answered(),
            }
        }
        for request in self.traffic.due(&mut self.server) {
            self.arrive(Priority::Interactive, request);
        }
        for request in self.traffic.batch_due(until_s) {
            self.arrive(Priority::Batch, request);
        }
        self.admit();
    }

    fn arrive(&mut self, priority: Priority, request: Request) {
        self.requests += 1;
        self.service.arrive(self.requests, priority, request.output_tokens, self.server.now_s());
        let demand = Demand { sequences: 1, prompt_tokens: request.prompt_tokens };
        self.queue.push_as(priority, demand, (self.requests, request));
    }

    fn admit(&mut self) {
        while let Some((_, (id, request))) = self.queue.admit() {
            self.server.submit(id, request);
        }
    }

    fn poll(&mut self) {
        self.polls += 1;
        for (device, sensor) in self.sensors.iter_mut().enumerate() {
            if let Some(reading) = sensor.read(&self.server) {
                self.meter.push(device, reading);
            }
        }
        self.score
            .sample(&self.server, self.queue.load().in_flight > 0 || self.server.is_updating());
    }

    fn keep_beat(&mut self) {
        let Some((_, metronome)) = &mut self.pacer else { return };
        // A call to pause returns only once it has taken effect, so the metronome waits for that.
        let now_s = self.server.now_s();
        if !self.awaiting_pause {
            self.beat = metronome.beat(now_s, self.duty);
        } else if self.server.is_paused() {
            self.beat = metronome.took_effect(now_s);
        }
        self.server.set_paused(self.beat.paused);
        self.awaiting_pause = self.server.is_pausing();
        if self.awaiting_pause {
            self.beat.until_s = now_s + 0.002;
        }
    }
}

/// Runs `scenario` to its end under `policy`.
pub fn simulate(
    scenario: &Scenario,
    setup: &Setup,
    policy: Box<dyn Policy>,
) -> Result<Outcome, SetupError> {
    simulate_with(scenario, setup, &mut Controller::new(setup.config.clone(), policy)?)
}

/// Judges by the budgets of `setup`, whatever `controller` was told.
pub fn simulate_with(
    scenario: &Scenario,
    setup: &Setup,
    controller: &mut Controller,
) -> Result<Outcome, SetupError> {
    let mut simulation = Simulation::new(scenario, setup)?;
    while simulation.server().now_s() < scenario.duration_s - 1e-6 {
        simulation.step(controller);
    }
    Ok(simulation.outcome())
}
