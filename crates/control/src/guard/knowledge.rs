//! All that the guard learns from readings, and the room that it finds in the coming windows.

use super::exploration::Exploration;
use super::forecast::Forecast;
use super::margin::{Conditions, Margin};
use super::proven::Proven;
use super::ramp::Ramp;
use super::relief::{RELIEF_WINDOW_S, Relief};
use super::room::{Past, Room};
use super::traffic::Traffic;
use crate::meter::{Basis, PowerSpan};
use crate::model::PowerModel;
use crate::pacing::Pacing;
use crate::policy::Proposal;
use crate::{Config, EnergyHistory, GoalStanding, Input, Load, Memory, Reason, Signals};

/// What the guard was doing while the latest reading was taken.
#[derive(Debug, Clone, Copy)]
pub(super) struct Conduct {
    /// The duty really in force.
    pub duty: f64,
    pub reason: Reason,
    /// The guard's own commands were applied, so the outcome is theirs.
    pub in_charge: bool,
    pub at_floor: bool,
    pub capped: bool,
}

#[derive(Debug)]
pub(super) struct Knowledge {
    pub config: Config,
    pub model: PowerModel,
    pub traffic: Traffic,
    pub proven: Proven,
    pub load: Load,
    pub has_queue: bool,
    pub pacing: Option<Pacing>,
    margins: Vec<Margin>,
    ramp: Option<Ramp>,
    ceiling_w: Option<f64>,
    reliefs: Vec<Relief>,
    signals: Signals,
    only_admission: bool,
    exploration: Exploration,
    /// One for each budget, then one for each other ceiling on power.
    rooms: Vec<Room>,
    pub latest_w: f64,
    ripple_j: f64,
    /// How far the model has lately moved for one and the same batch.
    shift_w: f64,
}

fn first_margins(config: &Config) -> Vec<Margin> {
    let margins = config.budgets.iter().map(|budget| Margin::new(*budget, config.max_violations));
    margins.map(|margin| margin.with_reserve(config.first_reserve_s)).collect()
}

impl Knowledge {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            model: PowerModel::new(config.lowest_budget_w(), config.longest_window_s()),
            traffic: Traffic::default(),
            proven: Proven::default(),
            load: Load::default(),
            has_queue: false,
            pacing: None,
            margins: first_margins(config),
            ramp: config.ramp_w_per_s.map(Ramp::new),
            ceiling_w: None,
            reliefs: Relief::all(&config.goals),
            signals: Signals::default(),
            only_admission: true,
            exploration: Exploration::default(),
            rooms: Vec::new(),
            latest_w: 0.0,
            ripple_j: 0.0,
            shift_w: 0.0,
        }
    }

    pub(super) fn reconfigure(&mut self, config: &Config) {
        self.proven.rescale(config.lowest_budget_w() / self.config.lowest_budget_w());
        if config.ramp_w_per_s != self.config.ramp_w_per_s {
            self.ramp = config.ramp_w_per_s.map(Ramp::new);
        }
        self.config.clone_from(config);
        self.model.keep_errors_for(config.longest_window_s());
        for (margin, budget) in self.margins.iter_mut().zip(&config.budgets) {
            margin.set_budget(*budget);
        }
    }

    /// The margin of the budget with the lowest aim.
    pub(super) fn margin_w(&self) -> f64 {
        self.margins
            .iter()
            .min_by(|a, b| a.aim_w().total_cmp(&b.aim_w()))
            .map_or(0.0, Margin::margin_w)
    }

    /// Whether a budget's trailing mean is above it, as far as the last look ahead could tell.
    pub(super) fn is_over(&self) -> bool {
        self.rooms.iter().zip(&self.config.budgets).any(|(room, budget)| room.mean_w > budget.watts)
    }

    /// What was fitted while pauses were taken to save power is wrong if they did not.
    pub(super) fn forget_model(&mut self) {
        let Self { config, .. } = self;
        self.model = PowerModel::new(config.lowest_budget_w(), config.longest_window_s());
    }

    /// The largest batch whose power has lately been read.
    pub(super) fn known_sequences(&self) -> f64 {
        self.exploration.known()
    }

    pub(super) fn goal_standings(&self) -> impl Iterator<Item = GoalStanding> {
        self.reliefs.iter().map(Relief::standing)
    }

    pub(super) fn remember(&self, memory: &mut Memory) {
        self.model.remember(memory);
        memory.known_sequences = self.exploration.known();
        let correction = |margin: &Margin| (margin.budget().window_s, margin.correction());
        memory.corrections = self.margins.iter().map(correction).collect();
    }

    pub(super) fn recall(&mut self, memory: &Memory) {
        self.model.recall(memory);
        self.exploration.recall(memory.known_sequences);
        for (margin, &(window_s, correction)) in self.margins.iter_mut().zip(&memory.corrections) {
            if window_s == margin.budget().window_s {
                margin.recall(correction);
            }
        }
    }

    pub(super) fn watch(&mut self, now_s: f64, elapsed_s: f64, input: &Input) {
        if self.pacing.is_some() && input.pacing.is_none() {
            self.proven.lose_pacing();
            self.margins = first_margins(&self.config);
        }
        (self.load, self.has_queue, self.pacing) =
            (input.load.unwrap_or_default(), input.load.is_some(), input.pacing);
        self.signals = input.signals;
        self.ceiling_w = input.ceiling_w.filter(|watts| watts.is_finite() && *watts > 0.0);
        self.only_admission = input.pacing.is_none() && input.cap.is_none();
        self.model.tick(now_s, input);
        self.traffic.tick(&self.load, elapsed_s);
    }

    /// Learns from `span`, the newest part of `history`.
    pub(super) fn learn(&mut self, history: &EnergyHistory, span: &PowerSpan, conduct: Conduct) {
        let elapsed_s = span.end_s - span.start_s;
        let sequences = f64::from(self.load.in_flight.max(1));
        let before_w = self.model.decode_w(sequences);
        self.model.learn(history, elapsed_s, span.averaged_over_s);
        let stay_s = (1.0 / self.traffic.drain_per_s()).clamp(1.0, 20.0);
        self.shift_w =
            (-elapsed_s / stay_s).exp() * self.shift_w + self.model.decode_w(sequences) - before_w;
        self.latest_w = history.recent_w(0.3).unwrap_or(span.mean_w);
        let exploring = conduct.reason == Reason::Exploring && self.pacing.is_none();
        self.exploration.learn(self.model.seen_sequences(), exploring, elapsed_s);
        if let Some((ramp, mean_w)) = self.ramp.as_mut().zip(history.recent_w(Ramp::WINDOW_S)) {
            ramp.tick(mean_w, elapsed_s, conduct.reason == Reason::Ramp);
        }
        let mean_w = history.recent_w(RELIEF_WINDOW_S).unwrap_or(span.mean_w);
        for relief in &mut self.reliefs {
            relief.tick(&self.signals, mean_w, self.config.lowest_budget_w(), elapsed_s);
        }
        let conditions = self.conditions(span, conduct);
        let mut violated = false;
        for margin in &mut self.margins {
            margin.keep_reserve(history, conditions, elapsed_s);
            let budget = margin.budget();
            let Some(mean_w) = history.recent_w(budget.window_s) else { continue };
            violated |= mean_w > budget.watts;
            // What follows from a step into the unknown is not the margin's fault.
            if self.exploration.since_step_s() > budget.window_s.min(10.0) + 1.0 {
                margin.learn(mean_w, self.model.errors(), conditions, elapsed_s);
            }
        }
        if violated {
            self.proven.doubt();
        } else if self.load.in_flight > 0 || !self.has_queue {
            let setting = Proposal { limit: f64::from(self.load.in_flight), duty: conduct.duty };
            let needed_s = (2.0 * self.config.shortest_window_s()).clamp(2.0, 10.0);
            self.proven.credit(setting, conditions.limiting, elapsed_s, needed_s);
        }
    }

    fn conditions(&mut self, span: &PowerSpan, conduct: Conduct) -> Conditions {
        const RIPPLE_MEMORY_S: f64 = 2.0;
        let swing_w =
            (self.model.decode_w(f64::from(self.load.in_flight)) - self.model.paused_w()).max(0.0);
        let ripple_j = swing_w
            * conduct.duty
            * (1.0 - conduct.duty)
            * self.pacing.map_or(0.0, |pacing| pacing.period_s);
        self.ripple_j +=
            ((span.end_s - span.start_s) / RIPPLE_MEMORY_S).min(1.0) * (ripple_j - self.ripple_j);
        Conditions {
            capped: conduct.capped,
            paced: self.pacing.is_some(),
            glimpsed: span.basis == Basis::Readings,
            ripple_j: self.ripple_j,
            limiting: conduct.in_charge && conduct.reason.is_power(),
            could_do_less: conduct.in_charge && !conduct.at_floor,
        }
    }

    pub(super) fn look_ahead(&mut self, now_s: f64, history: &EnergyHistory) {
        let (unseen_s, unseen_w) = self.model.unseen(history.end_s().unwrap_or(now_s), now_s);
        // In shadow mode the real past is not the one that our commands would have made.
        let past = (!self.config.shadow).then_some(Past { history, unseen_s, unseen_w });
        let tick_s = self.config.tick_s;
        self.rooms.clear();
        for margin in &self.margins {
            self.rooms.push(Room::new(
                past,
                margin.aim_w(),
                margin.margin_w(),
                margin.budget().window_s,
                tick_s,
            ));
        }
        if let Some(ceiling_w) = self.ceiling_w {
            // With the budgets' own margin, so that their means stay under their aims.
            let margin_w = self.margin_w() * ceiling_w / self.config.lowest_budget_w();
            self.rooms.push(Room::new(
                past,
                ceiling_w - margin_w,
                margin_w,
                Ramp::WINDOW_S,
                tick_s,
            ));
        }
        if let Some(ceiling_w) = self.ramp.as_ref().and_then(Ramp::ceiling_w) {
            let room = Room::new(past, ceiling_w, 0.0, 0.5 * Ramp::WINDOW_S, tick_s);
            self.rooms.push(room.for_reason(Reason::Ramp));
        }
        for relief in &self.reliefs {
            let room = |ceiling_w| Room::new(past, ceiling_w, 0.0, RELIEF_WINDOW_S, tick_s);
            self.rooms.extend(
                relief
                    .ceiling_w(self.only_admission)
                    .map(|watts| room(watts).for_reason(relief.reason)),
            );
        }
    }

    pub(super) fn forecast(&self) -> Forecast<'_> {
        Forecast {
            model: &self.model,
            rooms: &self.rooms,
            tick_s: self.config.tick_s,
            duty: if self.pacing.is_some() { self.config.min_duty } else { 1.0 },
            commitment_s: (2.0 / self.traffic.drain_per_s()).clamp(5.0, 600.0),
        }
    }

    /// Sequences stay for longer than a dip in power lasts, so none is admitted on the strength of one.
    pub(super) fn passing_dip_w(&self) -> f64 {
        if self.pacing.is_some() {
            0.0
        } else {
            (-self.shift_w).clamp(0.0, 0.1 * self.config.lowest_budget_w())
        }
    }

    /// In shadow mode no prefill is held back, so a limit means something only with it taken off.
    pub(super) fn unspaced_prefill_w(&self, history: &EnergyHistory) -> f64 {
        let mean_w = history.recent_w(4.0).filter(|_| self.config.shadow && self.pacing.is_none());
        mean_w.map_or(0.0, |mean_w| {
            (mean_w - self.model.decode_w(f64::from(self.load.in_flight))).max(0.0)
        })
    }

    pub(super) fn exploration_ceiling(&self, level_w: f64) -> u32 {
        // A young model lags behind the readings, so they count too, unless pacing holds them level.
        let read_w = if self.pacing.is_some() { 0.0 } else { self.latest_w };
        let known_w = self.forecast().decode_w(self.exploration.known()).max(read_w);
        self.exploration.ceiling(self.model.lowest_w(), known_w, level_w)
    }
}
