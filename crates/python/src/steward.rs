//! Carries what the job says into the loop, and the loop's decisions out to the ranks.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wattgate_control::{Decision, Memory};
use wattgate_live::{Alarm, Companion, Turn, Workload};
use wattgate_record::EventKind;

use crate::crew::Crew;
use crate::engine::Server;
use crate::post::{Knobs, News, Span, Strain};

const REMEMBER_EVERY_S: f64 = 0.5;
const DUTY_MEMORY_S: f64 = 3.0;
/// Readings cannot tell a shorter phase from its neighbours.
const BRIEF_PHASE_S: f64 = 1.0;
/// The margin can absorb work that overruns a pause if the window is this many times as long.
const WINDOW_PER_OVERRUN: f64 = 8.0;

pub enum Note {
    Phase(Instant, String),
    Change(Instant, String, Value),
    Quality(f64),
    Fault(String),
    Recall(Box<Checkpoint>),
    /// Dropped once a decision has been made with every earlier note known.
    Settle(SyncSender<()>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The controller knows a phase by its place here.
    phases: Vec<String>,
    memory: Memory,
}

pub struct Steward {
    crew: Arc<Crew>,
    server: Arc<Server>,
    notes: Receiver<Note>,
    checkpoint: Arc<Mutex<Option<Checkpoint>>>,
    remember_at_s: f64,
    phases: Vec<String>,
    /// The phase's place, and when it began.
    phase: Option<(u8, f64)>,
    /// Whether each phase was brief last time.
    was_brief: [bool; 256],
    /// The phase whose power model is in use.
    modelled: u8,
    quality: Option<f64>,
    unsettled: Vec<SyncSender<()>>,
    usual_duty: f64,
    last_s: f64,
    /// The longest recent overrun, and when it came.
    overrun: (f64, f64),
    too_short: Option<Alarm>,
}

impl Steward {
    pub fn new(crew: Arc<Crew>, server: Arc<Server>, notes: Receiver<Note>) -> Self {
        Self {
            crew,
            server,
            notes,
            checkpoint: Arc::default(),
            remember_at_s: 0.0,
            phases: Vec::new(),
            phase: None,
            was_brief: [false; 256],
            modelled: 0,
            quality: None,
            unsettled: Vec::new(),
            usual_duty: 1.0,
            last_s: 0.0,
            overrun: (0.0, 0.0),
            too_short: None,
        }
    }

    pub fn checkpoint(&self) -> Arc<Mutex<Option<Checkpoint>>> {
        Arc::clone(&self.checkpoint)
    }

    fn take_note(&mut self, turn: &mut Turn, note: Note) {
        let now_s = turn.now_s;
        let time_s = |at: Instant| (now_s - at.elapsed().as_secs_f64()).max(self.last_s);
        match (note, turn.controller.as_deref_mut()) {
            (Note::Phase(at, name), _) => {
                self.last_s = time_s(at);
                turn.record_at(self.last_s, EventKind::Phase { name: name.clone() });
                turn.publish("phase", &name);
                if let Some((ended, began_s)) = self.phase {
                    self.was_brief[usize::from(ended)] = self.last_s - began_s < BRIEF_PHASE_S;
                }
                self.phase = Some((self.place_of(name), self.last_s));
            }
            (Note::Change(at, name, value), _) => {
                turn.record_at(time_s(at), EventKind::Change { name, value });
            }
            (Note::Quality(quality), _) => {
                self.quality = Some(quality);
                turn.publish("quality", quality);
            }
            // Python has warned of it, and a standing alarm would do so again and again.
            (Note::Fault(message), _) => {
                turn.publish("integration_fault", &message);
                turn.record(EventKind::Alarm { name: "integration_fault".into(), message });
            }
            (Note::Settle(settled), _) => self.unsettled.push(settled),
            (Note::Recall(checkpoint), Some(controller)) => {
                controller.recall(&checkpoint.memory);
                (self.phases, self.remember_at_s) = (checkpoint.phases, 0.0);
            }
            (Note::Recall(_), None) => {}
        }
    }

    fn place_of(&mut self, phase: String) -> u8 {
        let place = self.phases.iter().position(|known| *known == phase);
        let place = place.unwrap_or(self.phases.len());
        if place == self.phases.len() && place < usize::from(u8::MAX) {
            self.phases.push(phase);
        }
        place as u8
    }

    /// A brief phase shares the model of the one before it. One of its own would hardly be taught,
    /// and would set the duty for the work that follows.
    fn modelled_phase(&mut self, now_s: f64) -> u8 {
        if let Some((place, began_s)) = self.phase
            && (!self.was_brief[usize::from(place)] || now_s - began_s >= BRIEF_PHASE_S)
        {
            self.modelled = place;
        }
        self.modelled
    }

    /// Names the shortest window that can be held, if work that cannot be paused broke this one.
    fn judge_overruns(&mut self, turn: &mut Turn, window_s: f64) {
        let new_s = self.crew.take_overrun_s();
        if new_s >= self.overrun.0 || turn.now_s - self.overrun.1 > 2.0 * window_s {
            self.overrun = (new_s, turn.now_s);
        }
        let overrun_s = self.overrun.0;
        let needed_s = overrun_s * WINDOW_PER_OVERRUN.max(1.5 / self.usual_duty);
        let mut standings = turn.status().budgets.iter();
        let is_broken = standings.any(|it| {
            it.window_s < needed_s && !it.holding && it.mean_w.is_some_and(|now_w| now_w > it.watts)
        });
        let named_s = turn.status().more.get("shortest_window_s").and_then(Value::as_f64);
        if is_broken && named_s.is_none_or(|named_s| needed_s > named_s) {
            let shortest_s = needed_s.ceil();
            turn.publish("shortest_window_s", shortest_s);
            let message = format!(
                "the job does {overrun_s:.2} s of work at a stretch that cannot be paused, too long for a window of {window_s} s; the shortest window that can be held is {shortest_s} s"
            );
            self.too_short = Some(Alarm { name: "window_too_short", message });
        }
        if turn.status().budgets.iter().all(|standing| standing.holding) {
            self.too_short = None;
        }
        self.too_short.iter().for_each(|alarm| turn.raise(alarm.clone()));
    }
}

impl Companion for Steward {
    fn before(&mut self, turn: &mut Turn) {
        while let Ok(note) = self.notes.try_recv() {
            self.take_note(turn, note);
        }
        turn.input.phase = self.modelled_phase(turn.now_s);
        turn.input.signals.quality = self.quality;
        turn.input.paused_s += self.crew.post.brake.prepaid_s();
        let is_out_of_reach = self.server.is_generating() && !self.server.can_pause();
        if is_out_of_reach || !self.crew.wait_until(Default::default(), |heard| heard.paces) {
            turn.input.pacing = None;
        }
        if turn.controller.is_none() {
            turn.set_tokens(self.crew.load().tokens);
        }
    }

    fn after(&mut self, turn: &mut Turn, decision: Option<&Decision>) {
        let (mut knobs, mut strain) = (Knobs::default(), Strain::NONE);
        if let Some((decision, controller)) = decision.zip(turn.controller.as_deref()) {
            let config = controller.config();
            if !config.shadow {
                let limit = Some(decision.command.limit()).filter(|limit| *limit < u32::MAX);
                let (duty, cap_w, sampling) = (decision.duty, decision.cap_w, decision.sampling);
                knobs = Knobs { limit, duty, cap_w, sampling };
            }
            let weight = (config.tick_s / DUTY_MEMORY_S).min(1.0);
            self.usual_duty += weight * (decision.duty - self.usual_duty);
            let (window_s, tick_s) = (config.shortest_window_s(), config.tick_s);
            strain = Strain { duty: decision.duty, usual_duty: self.usual_duty, window_s, tick_s };
            if turn.now_s >= self.remember_at_s {
                self.remember_at_s = turn.now_s + REMEMBER_EVERY_S;
                let (phases, memory) = (self.phases.clone(), controller.memory());
                *self.checkpoint.lock() = Some(Checkpoint { phases, memory });
            }
            if turn.status().shadow {
                strain = Strain::NONE;
            }
            self.judge_overruns(turn, strain.window_s);
        } else {
            // Without a controller the last limit stays, as it does for the queue.
            knobs.limit = self.crew.post.knobs().limit;
        }
        let power = turn.input.power.map(|span| Span {
            ended_ago_s: turn.now_s - span.end_s,
            length_s: span.end_s - span.start_s,
            mean_w: span.mean_w,
        });
        let status = (self.crew.ranks() > 1).then(|| serde_json::to_value(turn.status()).ok());
        self.crew.tell(News { knobs, strain, power, status: status.flatten() });
        self.unsettled.clear();
    }
}

impl Drop for Steward {
    /// If this fails, the pacer and the queue still hold the budget. No stale knob may outlive it.
    fn drop(&mut self) {
        let knobs = Knobs { limit: self.crew.post.knobs().limit, ..Knobs::default() };
        let status = self.crew.post.status();
        self.crew.tell(News { knobs, strain: Strain::NONE, power: None, status });
    }
}
