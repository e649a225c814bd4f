//! The guard has the last word: it trims every proposal to what the budgets can take.

mod forecast;
mod margin;
mod proven;
mod ramp;
mod room;
mod traffic;

use forecast::Forecast;
use margin::Margin;
use proven::{Proven, Setting};
use ramp::Ramp;
use room::{Past, Room};
use traffic::Traffic;

use crate::meter::PowerSpan;
use crate::model::PowerModel;
use crate::policy::Proposal;
use crate::{Allowance, Config, EnergyHistory, Input, Load, Reason};

/// In one tick the limit at most doubles and gains this many more, and a policy at most halves it.
pub const LIMIT_STEP: u32 = 64;
/// In one tick the duty rises at most this much, and a policy lowers it at most this much.
pub const DUTY_STEP: f64 = 0.35;
/// Batch sizes count as known for about this long after they were last seen.
const EXPLORED_MEMORY_S: f64 = 120.0;

/// Knob settings that have passed the guard. Nothing else can make one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Command {
    limit: u32,
    duty: f64,
    allowance: Allowance,
}

impl Command {
    /// The concurrency limit, in sequences.
    pub fn limit(&self) -> u32 {
        self.limit
    }

    pub fn duty(&self) -> f64 {
        self.duty
    }

    pub fn allowance(&self) -> Allowance {
        self.allowance
    }

    fn fixed(limit: u32, duty: f64) -> Self {
        Self { limit, duty, allowance: Allowance { sequences: limit, ..Allowance::OPEN } }
    }
}

/// The most that the guard would allow this tick.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Ceilings {
    pub by_power: u32,
    pub by_exploration: u32,
    pub duty: f64,
    limit_set_by_ramp: bool,
}

#[derive(Debug)]
pub(crate) struct Guard {
    config: Config,
    model: PowerModel,
    margins: Vec<Margin>,
    ramp: Option<Ramp>,
    /// One for each budget, then one for the ramp.
    rooms: Vec<Room>,
    traffic: Traffic,
    proven: Proven,
    explored: f64,
    ceilings: Ceilings,
    /// Seconds of violation that heavy prompts may still cause.
    credit_s: f64,
    /// Above zero while a prompt that was let in over the aim is still being prefilled.
    excused_s: f64,
    load: Load,
    has_queue: bool,
    can_pace: bool,
    last: Command,
    last_reason: Reason,
}

impl Guard {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            model: PowerModel::new(config.lowest_budget_w()),
            margins: config
                .budgets
                .iter()
                .map(|budget| Margin::new(*budget, config.max_violations))
                .collect(),
            ramp: config.ramp_w_per_s.map(Ramp::new),
            rooms: Vec::new(),
            traffic: Traffic::default(),
            proven: Proven::default(),
            explored: 0.0,
            ceilings: Ceilings::default(),
            credit_s: 0.0,
            excused_s: f64::NEG_INFINITY,
            load: Load::default(),
            has_queue: false,
            can_pace: false,
            last: Command::fixed(config.min_concurrency, 1.0),
            last_reason: Reason::Policy,
        }
    }

    pub(crate) fn last(&self) -> Command {
        self.last
    }

    pub(crate) fn model(&self) -> &PowerModel {
        &self.model
    }

    pub(crate) fn ceilings(&self) -> Ceilings {
        self.ceilings
    }

    /// The margin under the budget with the fewest watts.
    pub(crate) fn margin_w(&self) -> f64 {
        self.margins
            .iter()
            .min_by(|a, b| a.aim_w().total_cmp(&b.aim_w()))
            .map_or(0.0, Margin::margin_w)
    }

    /// Whether no lever can go any lower.
    pub(crate) fn at_floor(&self) -> bool {
        (!self.has_queue || self.last.limit <= self.config.min_concurrency)
            && (!self.can_pace || self.last.duty <= self.config.min_duty)
    }

    /// Whether the last command held any work back.
    pub(crate) fn restraining(&self) -> bool {
        self.load.queued > 0 || self.last.duty < 1.0
    }

    /// Takes in what the workload did during the last tick.
    pub(crate) fn watch(&mut self, now_s: f64, elapsed_s: f64, input: &Input) {
        self.load = input.load.unwrap_or_default();
        self.has_queue = input.load.is_some();
        self.can_pace = input.pacing.is_some();
        self.model.tick(
            now_s,
            &self.load,
            input.paused_s,
            input.pacing.and_then(|pacing| pacing.paused_w),
        );
        self.traffic.tick(&self.load, elapsed_s);
        self.explored *= (-elapsed_s / EXPLORED_MEMORY_S).exp();
    }

    /// Learns from `span`, the newest part of `history`. `in_charge` says that the guard's last
    /// commands were really applied, so that the outcome is theirs.
    pub(crate) fn learn(&mut self, history: &EnergyHistory, span: &PowerSpan, in_charge: bool) {
        let elapsed_s = span.end_s - span.start_s;
        self.model.learn(history, elapsed_s, span.averaged_over_s);
        self.explored = self.explored.max(self.model.seen_sequences());
        let pressing = self.last_reason == Reason::Ramp;
        if let Some((ramp, mean_w)) = self.ramp.as_mut().zip(history.recent_w(Ramp::WINDOW_S)) {
            ramp.tick(mean_w, elapsed_s, pressing);
        }
        let limited_by_power = matches!(self.last_reason, Reason::Budget | Reason::Prefill);
        let could_do_less = in_charge && !self.at_floor();
        let response_s =
            if self.can_pace { 1.0 } else { 1.0 / self.traffic.drain_per_s().max(0.02) };
        self.excused_s -= elapsed_s;
        let mut violated = false;
        for (margin, budget) in self.margins.iter_mut().zip(&self.config.budgets) {
            let Some(mean_w) = history.recent_w(budget.window_s) else { continue };
            violated |= mean_w > budget.watts;
            let near =
                limited_by_power && mean_w > 0.85 * margin.aim_w() || mean_w > margin.aim_w();
            let excused = self.excused_s + budget.window_s > 0.0;
            if could_do_less
                && near
                && !excused
                && history.whole_window_w(budget.window_s).is_some()
            {
                margin.learn(mean_w, elapsed_s, response_s);
            }
        }
        let earned = if self.load.in_flight > 0 { 0.4 * self.config.max_violations } else { 0.0 };
        self.credit_s = (self.credit_s + elapsed_s * (earned - f64::from(violated)))
            .clamp(-2.0, self.config.shortest_window_s());
        if violated {
            self.proven.doubt();
        } else if self.load.in_flight > 0 || !self.has_queue {
            let duty = if self.config.shadow { 1.0 } else { self.last.duty };
            let setting = Setting { sequences: f64::from(self.load.in_flight), duty };
            let needed_s = (2.0 * self.config.shortest_window_s()).clamp(2.0, 10.0);
            self.proven.credit(setting, self.restraining(), elapsed_s, needed_s);
        }
    }

    /// Works out this tick's ceilings from fresh readings.
    pub(crate) fn look_ahead(&mut self, now_s: f64, history: &EnergyHistory) {
        let (unseen_s, unseen_w) = self.model.unseen(history.end_s().unwrap_or(now_s), now_s);
        let past = Past { history, unseen_s, unseen_w };
        let tick_s = self.config.tick_s;
        self.rooms.clear();
        for (margin, budget) in self.margins.iter().zip(&self.config.budgets) {
            self.rooms.push(Room::new(
                past,
                margin.aim_w(),
                margin.margin_w(),
                budget.window_s,
                tick_s,
            ));
        }
        if let Some(ceiling_w) = self.ramp.as_ref().and_then(Ramp::ceiling_w) {
            self.rooms.push(Room::new(past, ceiling_w, 0.0, 2.0 * tick_s, tick_s));
        }
        let forecast = self.forecast();
        let (level_w, room) = forecast.admission_level();
        let in_flight = f64::from(self.load.in_flight);
        self.ceilings = Ceilings {
            by_power: forecast.ceiling(level_w, self.config.max_concurrency),
            by_exploration: self.exploration_ceiling(&forecast, level_w),
            duty: forecast.duty_for(forecast.pacing_level().0, in_flight, 0.0),
            limit_set_by_ramp: self.is_ramp(room),
        };
    }

    fn is_ramp(&self, room: usize) -> bool {
        room >= self.margins.len()
    }

    fn forecast(&self) -> Forecast<'_> {
        let drain_per_s = self.traffic.drain_per_s();
        Forecast {
            model: &self.model,
            rooms: &self.rooms,
            tick_s: self.config.tick_s,
            duty: if self.can_pace { self.config.min_duty } else { 1.0 },
            commitment_s: (2.0 / drain_per_s).clamp(5.0, 600.0),
            drain_per_s,
        }
    }

    /// Power above idle grows no faster than the batch, so the headroom bounds a safe next step.
    fn exploration_ceiling(&self, forecast: &Forecast, level_w: f64) -> u32 {
        const LEAST_SEQUENCE_W: f64 = 25.0;
        let idle_w = self.model.lowest_w();
        // Before anything is known, a sequence is taken to add at most the idle power again.
        let cold = ((level_w - idle_w) / idle_w.max(LEAST_SEQUENCE_W)).max(2.0);
        let known_w = forecast.decode_w(self.explored.max(1.0));
        let headroom =
            (level_w - known_w).max(0.0) / (known_w - idle_w).max(0.05 * known_w).max(1e-9);
        let growth = 1.0 + (2.0 * headroom + 0.05).min(3.0);
        (self.explored * growth + 1.0).max(cold) as u32
    }

    /// The command for a sound proposal, while readings are fresh.
    pub(crate) fn check(&mut self, wish: Proposal) -> (Command, Reason) {
        let (least, most) = (self.config.min_concurrency, self.config.max_concurrency);
        let mut reason = Reason::Policy;
        let mut limit = wish.limit as u32;
        let mut trim = |limit: &mut u32, to: u32, why| {
            if *limit != to {
                (*limit, reason) = (to, why);
            }
        };
        let step_up = self.last.limit.saturating_mul(2).saturating_add(LIMIT_STEP);
        let by_power = if self.ceilings.limit_set_by_ramp { Reason::Ramp } else { Reason::Budget };
        for (low, high, why) in [
            (least, most, Reason::Bound),
            (self.last.limit / 2, step_up, Reason::StepLimit),
            (0, self.ceilings.by_exploration.max(least), Reason::Exploring),
            (0, self.ceilings.by_power.max(least), by_power),
        ] {
            let to = limit.clamp(low, high);
            trim(&mut limit, to, why);
        }
        let allowance = self.allowance(limit);
        match self.load.next {
            None => reason = Reason::Policy,
            Some(next)
                if self.load.in_flight.saturating_add(next.sequences) <= limit
                    && allowance.sequences < limit =>
            {
                reason =
                    if self.ceilings.limit_set_by_ramp { Reason::Ramp } else { Reason::Prefill };
            }
            Some(_) => {}
        }
        let (duty, duty_reason) = self.duty(wish.duty, allowance);
        self.last = Command { limit, duty, allowance };
        self.last_reason = duty_reason.unwrap_or(reason);
        if self.at_floor()
            && self
                .rooms
                .iter()
                .zip(&self.config.budgets)
                .any(|(room, budget)| room.mean_w > budget.watts)
        {
            self.last_reason = Reason::Floor;
        }
        (self.last, self.last_reason)
    }

    fn allowance(&mut self, limit: u32) -> Allowance {
        let forecast = self.forecast();
        let load = &self.load;
        let allowance = forecast.allowance(load, limit, self.traffic.prompt_tokens_per_sequence());
        let Some(next) = load.next else { return allowance };
        let with_next = load.in_flight.saturating_add(next.sequences);
        let prompt_tokens = u64::from(next.prompt_tokens);
        if with_next > limit
            || (with_next <= allowance.sequences && prompt_tokens <= allowance.prompt_tokens)
        {
            return allowance;
        }
        // A heavy prompt may fit only in an almost empty batch, and draining one costs dearly. The
        // violation share that is allowed is spent on letting such prompts in early.
        let tolerance_w = |room: &Room| room.margin_w + 0.03 * room.aim_w;
        let fits = |sequences, tolerance_w: &dyn Fn(&Room) -> f64| {
            forecast
                .prompt_room(sequences, tolerance_w)
                .is_some_and(|room| room >= prompt_tokens as f64)
        };
        let heavy = forecast.prompt_room(with_next, |_| 0.0).is_some()
            && !fits((f64::from(with_next) * 0.5).ceil() as u32, &|_| 0.0);
        let affordable = heavy
            && self.credit_s > 0.3 * self.config.shortest_window_s()
            && fits(with_next, &tolerance_w);
        if with_next <= self.config.min_concurrency || affordable {
            self.excused_s = 0.4 + prompt_tokens as f64 / self.model.prefill_tokens_per_s();
            return Allowance { sequences: with_next, prompt_tokens };
        }
        allowance
    }

    fn duty(&self, wish: f64, allowance: Allowance) -> (f64, Option<Reason>) {
        if !self.can_pace {
            return (1.0, None);
        }
        // What is about to be admitted counts already: the readings would show it too late.
        let entering = u64::from(allowance.sequences.saturating_sub(self.load.in_flight))
            .min(self.load.queued);
        let prompt_tokens = self.load.queued_prompt_tokens as f64 * entering as f64
            / self.load.queued.max(1) as f64;
        let mut sequences = f64::from(self.load.in_flight) + entering as f64;
        if self.ramp.is_some() && self.has_queue && sequences < 1.0 {
            // A first request between two ticks would otherwise start at full power.
            sequences = 1.0;
        }
        let forecast = self.forecast();
        let (level_w, room) = forecast.pacing_level();
        let safe = forecast.duty_for(
            level_w,
            sequences,
            prompt_tokens.min(allowance.prompt_tokens as f64),
        );
        let stepped = wish.clamp(self.last.duty - DUTY_STEP, self.last.duty + DUTY_STEP).min(1.0);
        let duty = stepped.min(safe).max(self.config.min_duty);
        let reason = match () {
            () if safe < stepped && self.is_ramp(room) => Reason::Ramp,
            () if safe < stepped => Reason::Budget,
            () if duty > stepped => Reason::Bound,
            () if stepped != wish => Reason::StepLimit,
            () => Reason::Policy,
        };
        (duty, (duty < 1.0).then_some(reason))
    }

    /// The last setting proven safe, or the floor if none has been.
    pub(crate) fn safe_setting(&self) -> Proposal {
        let floor = Setting { sequences: 0.0, duty: self.config.min_duty };
        let Setting { sequences, duty } = self.proven.setting().unwrap_or(floor);
        Proposal { limit: sequences.round(), duty }
    }

    /// The command while there are no readings to go by.
    pub(crate) fn fall_back(&mut self, reason: Reason) -> Command {
        self.proven.doubt();
        let safe = self.bounded(self.safe_setting());
        // The proof held with prefills spaced out, so they still come a few at a time.
        let usual = self.traffic.prompt_tokens_per_sequence();
        let turnover = f64::from(safe.limit) * self.traffic.drain_per_s() * self.config.tick_s;
        let next = self.load.next.map_or(0, |next| u64::from(next.prompt_tokens));
        let prompt_tokens = ((usual * (1.0 + turnover)) as u64).max(next);
        self.last =
            Command { allowance: Allowance { sequences: safe.limit, prompt_tokens }, ..safe };
        self.last_reason = reason;
        self.last
    }

    /// The command before the first reading: one request at a time, and no pauses.
    pub(crate) fn await_readings(&mut self) -> Command {
        self.last = Command::fixed(self.config.min_concurrency, 1.0);
        self.last
    }

    /// The command with the guard taken away: only the hard bounds apply.
    pub(crate) fn wave_through(&mut self, wish: Proposal) -> Command {
        self.last = self.bounded(wish);
        self.last
    }

    /// The command that holds nothing back.
    pub(crate) fn stand_aside(&mut self) -> Command {
        self.last = Command { limit: u32::MAX, duty: 1.0, allowance: Allowance::OPEN };
        self.last
    }

    fn bounded(&self, wish: Proposal) -> Command {
        let limit =
            (wish.limit as u32).clamp(self.config.min_concurrency, self.config.max_concurrency);
        Command::fixed(
            limit,
            if self.can_pace { wish.duty.clamp(self.config.min_duty, 1.0) } else { 1.0 },
        )
    }
}
