//! The simulated server: runs steps on its GPUs through time, and keeps its own true meter.

use std::collections::VecDeque;

use wattgate_control::EnergyHistory;

use crate::Scenario;
use crate::batch::{Batch, StepWork};
use crate::gpu::Gpus;
use crate::scenario::{EngineSpec, PauseSpec};
use crate::traffic::Request;

/// An update runs in slices this long, so that drift and the cap act within it.
const UPDATE_SLICE_S: f64 = 0.02;
/// An assumption: an update is bound by compute more than by memory.
const UPDATE_MEMORY_SHARE: f64 = 0.4;

#[derive(Debug, Clone, Copy)]
struct Running {
    left_s: f64,
    total_w: f64,
    generates: bool,
}

/// Work that is no generation: a trainer's update, or a span of a replayed log.
#[derive(Debug, Clone, Copy)]
struct Update {
    left_s: f64,
    work_w: f64,
    tokens_per_s: f64,
}

#[derive(Debug, Clone)]
pub struct Server {
    engine: EngineSpec,
    pause: PauseSpec,
    batch: Batch,
    gpus: Gpus,
    meter: EnergyHistory,
    now_s: f64,
    running: Option<Running>,
    updates: VecDeque<Update>,
    replayed_tokens: f64,
    started: Vec<u64>,
    memory_s: f64,
    pause_from_s: Option<f64>,
    owed_resume_s: f64,
    paused_s: f64,
}

impl Server {
    /// The true meter remembers the last `metered_s`, and always enough for the sensor.
    pub fn new(scenario: &Scenario, seed: u64, metered_s: f64) -> Self {
        let sensor = &scenario.sensor;
        Self {
            engine: scenario.engine.clone(),
            pause: scenario.pause.clone(),
            batch: Batch::new(&scenario.engine),
            gpus: Gpus::new(scenario.gpu.clone(), scenario.drift.clone(), seed),
            meter: EnergyHistory::new(
                metered_s.max(sensor.lag_s + sensor.averaged_over_s + sensor.refresh_s) + 1.0,
            ),
            now_s: 0.0,
            running: None,
            updates: VecDeque::new(),
            replayed_tokens: 0.0,
            started: Vec::new(),
            memory_s: 0.0,
            pause_from_s: None,
            owed_resume_s: 0.0,
            paused_s: 0.0,
        }
    }

    pub fn submit(&mut self, id: u64, request: Request) {
        self.batch.submit(id, request);
    }

    pub fn cancel(&mut self, id: u64) {
        self.batch.cancel(id);
    }

    /// Tokens so far of a request that has not finished.
    pub fn generated(&self, id: u64) -> u32 {
        self.batch.generated(id)
    }

    /// All tokens generated so far.
    pub fn tokens(&self) -> u64 {
        self.batch.tokens() + self.replayed_tokens as u64
    }

    /// The true total power.
    pub fn meter(&self) -> &EnergyHistory {
        &self.meter
    }

    pub fn now_s(&self) -> f64 {
        self.now_s
    }

    pub(crate) fn paused_s(&self) -> f64 {
        self.paused_s
    }

    pub(crate) fn start_update(&mut self, work_s: f64, work_w: f64) {
        if work_s > 0.0 {
            self.updates.push_back(Update { left_s: work_s, work_w, tokens_per_s: 0.0 });
        }
    }

    pub(crate) fn queue_work(&mut self, left_s: f64, total_w: f64, tokens_per_s: f64) {
        self.updates.push_back(Update { left_s, work_w: self.gpus.work_w(total_w), tokens_per_s });
    }

    pub(crate) fn queued_work_s(&self) -> f64 {
        self.updates.iter().map(|update| update.left_s).sum()
    }

    /// Sets the firmware caps so that they add up to `total_w`.
    pub fn set_cap(&mut self, total_w: f64) {
        self.gpus.set_cap(total_w);
    }

    /// The requests that got their first token during the last [`advance`](Self::advance).
    pub(crate) fn started(&self) -> &[u64] {
        &self.started
    }

    /// All the time spent reading weights and context.
    pub(crate) fn memory_s(&self) -> f64 {
        self.memory_s
    }

    pub(crate) fn has_prefill(&self) -> bool {
        self.batch.has_prefill()
    }

    /// A copy that runs unpaused and without noise, to look `span_s` ahead with.
    pub(crate) fn foresee(&self, span_s: f64, trusts_dips: bool) -> Self {
        let mut copy = Self { pause_from_s: None, ..self.clone() };
        copy.gpus.freeze_drift(self.now_s, span_s, trusts_dips);
        copy
    }

    pub fn is_updating(&self) -> bool {
        !self.updates.is_empty()
    }

    pub fn set_paused(&mut self, paused: bool) {
        let from_s = self.pause_from_s.unwrap_or(self.now_s + self.pause.delay_s);
        self.pause_from_s = paused.then_some(from_s);
    }

    /// Whether a pause has taken effect.
    pub fn is_paused(&self) -> bool {
        self.pause_from_s.is_some_and(|from_s| self.now_s >= from_s)
            && !(self.pause.at_step_end && self.running.is_some())
    }

    /// Whether a pause has been asked for and has yet to take effect.
    pub fn is_pausing(&self) -> bool {
        self.pause_from_s.is_some() && !self.is_paused()
    }

    /// Runs until `until_s`, adding the ids of requests that end to `finished`.
    pub fn advance(&mut self, until_s: f64, finished: &mut Vec<u64>) {
        self.started.clear();
        while self.now_s < until_s {
            if self.is_paused() {
                self.paused_s += until_s - self.now_s;
                self.owed_resume_s = self.pause.resume_s;
                return self.draw(until_s, self.gpus.resting_w(self.pause.above_idle_w));
            }
            let pause_s =
                self.pause_from_s.filter(|from_s| *from_s > self.now_s).unwrap_or(f64::INFINITY);
            let stop_s = until_s.min(pause_s);
            let Some(mut running) = self.running.take().or_else(|| self.start_work()) else {
                self.draw(stop_s, self.gpus.resting_w(0.0));
                continue;
            };
            let end_s = self.now_s + running.left_s + std::mem::take(&mut self.owed_resume_s);
            self.draw(end_s.min(stop_s), running.total_w);
            running.left_s = end_s - self.now_s;
            if running.left_s > 0.0 {
                self.running = Some(running);
            } else if running.generates {
                self.batch.finish_step(&mut self.started, finished);
            }
        }
    }

    fn draw(&mut self, until_s: f64, total_w: f64) {
        self.meter.push(self.now_s, until_s, total_w);
        self.now_s = until_s;
    }

    fn start_work(&mut self) -> Option<Running> {
        let generates = !self.is_updating();
        let (work_s, work_w) = match self.updates.front_mut() {
            None => {
                let work = self.batch.start_step()?;
                let context_s = work.context_tokens as f64 * self.engine.context_token_s;
                self.memory_s += self.engine.step_s + context_s;
                self.step_cost(work)
            }
            Some(update) => {
                let work = (update.left_s.min(UPDATE_SLICE_S), update.work_w);
                update.left_s -= work.0;
                self.replayed_tokens += work.0 * update.tokens_per_s;
                self.memory_s += UPDATE_MEMORY_SHARE * work.0;
                self.updates.pop_front_if(|update| update.left_s < 1e-6);
                work
            }
        };
        let (left_s, total_w) = self.gpus.work(self.now_s, work_s, work_w);
        Some(Running { left_s, total_w, generates })
    }

    fn step_cost(&self, work: StepWork) -> (f64, f64) {
        let engine = &self.engine;
        let decode_s = work.sequences as f64 * engine.sequence_s
            + work.context_tokens as f64 * engine.context_token_s;
        let prefill_s = f64::from(work.prefill_tokens) / engine.prefill_tokens_per_s;
        let step_s = engine.step_s + decode_s + prefill_s;
        (
            step_s,
            (engine.step_s * engine.step_w
                + decode_s * engine.sequence_w
                + prefill_s * engine.prefill_w)
                / step_s,
        )
    }
}
