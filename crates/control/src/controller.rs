//! One step of control: observe, ask the policy, let the guard decide.

use crate::advice::PacingAdvice;
use crate::guard::Guard;
use crate::latency::LatencyKeeper;
use crate::meter::PowerSpan;
use crate::policy::{Observation, Policy, Proposal, Round, SamplingMoves};
use crate::rounds::{Rounds, Stretch};
use crate::{
    Allowance, Authority, Budget, Config, ConfigError, Decision, EnergyHistory, GoalStanding,
    Input, Latency, Ledger, Memory, Reason, Standing, State,
};

/// Readings are stale after this long, or five ticks if that is longer.
const STALE_AFTER_S: f64 = 1.0;
/// A sensor gets this long to give its first reading before it counts as stale.
const STARTING_S: f64 = 3.0;
/// After a fault, the policy must propose sense for this long before it is heard again.
const PROBATION_S: f64 = 5.0;
/// The floor must be over a budget, or under it again, for this long to change the state.
const FLOOR_VERDICT_S: f64 = 2.0;
const HISTORY_SLACK_S: f64 = 5.0;

pub struct Controller {
    config: Config,
    policy: Box<dyn Policy>,
    guard: Guard,
    history: EnergyHistory,
    ledgers: Vec<Ledger>,
    advice: PacingAdvice,
    started_s: Option<f64>,
    now_s: f64,
    /// The tick that last brought a reading.
    last_read_s: Option<f64>,
    policy_fault_s: f64,
    /// Rises while the floor is over a budget and falls while it is not.
    over_at_floor_s: f64,
    unattainable: bool,
    pinned: Option<Proposal>,
    latency: LatencyKeeper,
    rounds: Rounds,
}

impl Controller {
    pub fn new(config: Config, policy: Box<dyn Policy>) -> Result<Self, ConfigError> {
        config.check()?;
        let ledger = |budget: &Budget| {
            let mut ledger = Ledger::new(*budget, config.max_violations);
            ledger.set_shadow(config.shadow);
            ledger
        };
        Ok(Self {
            policy,
            guard: Guard::new(&config),
            history: EnergyHistory::new(config.longest_window_s() + HISTORY_SLACK_S),
            ledgers: config.budgets.iter().map(ledger).collect(),
            advice: PacingAdvice::default(),
            started_s: None,
            now_s: f64::NEG_INFINITY,
            last_read_s: None,
            policy_fault_s: f64::NEG_INFINITY,
            over_at_floor_s: 0.0,
            unattainable: false,
            pinned: None,
            latency: LatencyKeeper::new(&config.goals),
            rounds: Rounds::new(config.sampling, config.goals.min_quality),
            config,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Moves the budget at this place in the list. Its window, and all that was learnt, stay.
    pub fn set_budget_w(&mut self, index: usize, watts: f64) {
        if let Some(&budget) = self.config.budgets.get(index) {
            self.set_budget(index, Budget { watts, ..budget });
        }
    }

    /// Replaces the budget at this place, unless [`Config::check_budget`] refuses the new one.
    pub fn set_budget(&mut self, index: usize, budget: Budget) {
        let is_new = self.config.budgets.get(index).is_some_and(|old| *old != budget);
        if is_new && self.config.check_budget(budget).is_ok() {
            self.config.budgets[index] = budget;
            self.ledgers[index].set_budget(budget);
            self.history.keep_at_least(budget.window_s + HISTORY_SLACK_S);
            self.guard.reconfigure(&self.config);
        }
    }

    /// Puts the last setting that was proven safe in the policy's place. The guard may still go lower.
    pub fn set_pinned(&mut self, is_pinned: bool) {
        self.pinned = is_pinned.then(|| self.pinned.unwrap_or(self.guard.safe_setting()));
    }

    /// Others rely on the budget being held, so no lever is tried above it to see what it does.
    pub fn share_budget(&mut self) {
        self.guard.share_budget();
    }

    pub fn is_pinned(&self) -> bool {
        self.pinned.is_some()
    }

    pub fn set_shadow(&mut self, shadow: bool) {
        self.config.shadow = shadow;
        self.ledgers.iter_mut().for_each(|ledger| ledger.set_shadow(shadow));
        self.guard.reconfigure(&self.config);
    }

    /// Takes the bounds on concurrency and duty, the ramp and the latency targets from `wanted`.
    pub fn set_bounds(&mut self, wanted: &Config) -> Result<(), ConfigError> {
        let mut config = Config {
            min_concurrency: wanted.min_concurrency,
            max_concurrency: wanted.max_concurrency,
            min_duty: wanted.min_duty,
            ramp_w_per_s: wanted.ramp_w_per_s,
            ..self.config.clone()
        };
        config.goals.first_token = wanted.goals.first_token;
        config.goals.per_token = wanted.goals.per_token;
        config.check()?;
        if config.goals != self.config.goals {
            self.latency = LatencyKeeper::new(&config.goals);
        }
        self.config = config;
        self.guard.reconfigure(&self.config);
        Ok(())
    }

    /// Call when a request's first token comes, and when it ends.
    pub fn note_latency(&mut self, latency: Latency) {
        self.latency.note(&latency);
    }

    pub fn memory(&self) -> Memory {
        let sampling_offsets = self.rounds.offsets();
        let mut memory = Memory { format: Memory::FORMAT, sampling_offsets, ..Memory::default() };
        self.guard.remember(&mut memory);
        memory
    }

    /// For when load has come to move power in another way, as on fewer replicas.
    pub fn forget_power_model(&mut self) {
        self.guard.forget_model();
    }

    /// Takes up where the controller that gave `memory` left off.
    pub fn recall(&mut self, memory: &Memory) {
        if memory.is_current() {
            self.guard.recall(memory);
            self.rounds.set_offsets(memory.sampling_offsets);
        }
    }

    /// Call once a tick, with or without a new reading.
    pub fn step(&mut self, now_s: f64, input: &Input) -> Decision {
        let seen = self.observe(now_s, input);
        if let Some(round) = self.take_round() {
            let moves = self.policy.move_sampling(&round);
            self.move_sampling(moves);
        }
        let wish = self.policy.propose(&seen);
        self.decide(wish)
    }

    /// The first half of [`step`](Self::step), for a trainer that stands in for the policy.
    pub fn observe(&mut self, now_s: f64, input: &Input) -> Observation {
        let started_s = *self.started_s.get_or_insert(now_s);
        let elapsed_s = (now_s - self.now_s.max(started_s)).max(0.0);
        self.now_s = self.now_s.max(now_s);
        let whole_load = input.load.unwrap_or_default();
        let power_binds = self.history.recent_w(1.0) > Some(0.9 * self.config.lowest_budget_w());
        self.latency.tick(&whole_load, power_binds, elapsed_s);
        let input = &Input { load: input.load.map(|load| self.latency.admissible(load)), ..*input };
        self.guard.watch(self.now_s, elapsed_s, input);
        if let Some(span) = input.power.filter(|span| self.is_usable(span)) {
            self.take_power(&span, input);
        }
        if !self.is_blind() {
            self.guard.look_ahead(self.now_s, &self.history);
        }
        let seen = self.observation(input);
        let stretch = Stretch {
            elapsed_s,
            held_back: self.guard.last_reason().is_power(),
            budget_share: seen.latest_share,
            can_pace: seen.can_pace,
            quality: input.signals.quality,
        };
        self.rounds.tick(&whole_load, stretch);
        seen
    }

    /// For a trainer that stands in for the policy: the round of rollouts that has just ended.
    pub fn take_round(&mut self) -> Option<Round> {
        self.rounds.take_finished()
    }

    pub fn move_sampling(&mut self, moves: SamplingMoves) {
        if !self.config.shadow {
            self.rounds.turn(moves);
        }
    }

    /// The second half of [`step`](Self::step).
    pub fn decide(&mut self, wish: Proposal) -> Decision {
        if !wish.is_sound() {
            self.policy_fault_s = self.now_s;
        }
        let on_probation = self.now_s - self.policy_fault_s < PROBATION_S;
        let starting = self.last_read_s.is_none()
            && self.started_s.is_none_or(|at_s| self.now_s - at_s < STARTING_S);
        let blind = self.is_blind();
        let (command, reason) = if self.policy.is_off() {
            (self.guard.stand_aside(), Reason::Policy)
        } else if !self.config.guarded && !on_probation && self.pinned.is_none() {
            (self.guard.wave_through(wish), Reason::Policy)
        } else if starting {
            (self.guard.await_readings(), Reason::Exploring)
        } else if blind {
            (self.guard.fall_back(), Reason::StaleReadings)
        } else if let Some(pinned) = self.pinned {
            let (command, reason) = self.guard.check(pinned);
            (command, if reason.is_power() { reason } else { Reason::Pinned })
        } else if on_probation {
            (self.guard.check(self.guard.safe_setting()).0, Reason::PolicyFault)
        } else {
            self.guard.check(wish)
        };
        let state = match () {
            () if starting => State::Starting,
            () if blind => State::Stale,
            () if self.unattainable => State::Unattainable,
            () if on_probation => State::PolicyFault,
            () if self.ledgers.iter().all(Ledger::holding) => State::Holding,
            () => State::NotHolding,
        };
        let applied = Decision {
            command,
            allowance: Allowance {
                batch_sequences: self.latency.batch_limit(),
                ..command.allowance()
            },
            duty: command.duty(),
            cap_w: self.guard.cap_w().filter(|_| self.config.guarded),
            sampling: self.rounds.sampling(),
            reason,
            state,
            margin_w: self.guard.margin_w(),
        };
        if self.config.shadow || self.policy.is_off() {
            let sampling = self.config.sampling.usual();
            return Decision {
                allowance: Allowance::OPEN,
                duty: 1.0,
                cap_w: None,
                sampling,
                ..applied
            };
        }
        applied
    }

    /// How each goal has lately fared.
    pub fn goal_standings(&self) -> Vec<GoalStanding> {
        let others = self.guard.goal_standings().chain(self.rounds.standing());
        self.latency.standings().chain(others).collect()
    }

    /// Batch work starts only up to this many sequences in flight. `None` without a latency target.
    pub fn batch_limit(&self) -> Option<u32> {
        Some(self.latency.batch_limit()).filter(|limit| *limit < u32::MAX)
    }

    /// The levers that may be used, cheapest first.
    pub fn authority(&self) -> Vec<Authority> {
        self.guard.authority()
    }

    /// How each budget has fared, in the order given.
    pub fn standings(&self) -> Vec<Standing> {
        self.ledgers.iter().map(Ledger::standing).collect()
    }

    /// Estimated tokens with pacing over tokens now, when admission alone is costing much.
    pub fn pacing_gain(&self) -> Option<f64> {
        self.advice.gain(self.guard.model(), 0.97 * self.config.lowest_budget_w())
    }

    fn is_usable(&self, span: &PowerSpan) -> bool {
        let finite = (span.start_s + span.end_s + span.mean_w + span.averaged_over_s).is_finite();
        let new =
            span.end_s > self.history.end_s().map_or(span.start_s, |end_s| end_s.max(span.start_s));
        finite && new && span.mean_w >= 0.0 && span.averaged_over_s >= 0.0
    }

    fn is_blind(&self) -> bool {
        let stale_after_s = STALE_AFTER_S.max(5.0 * self.config.tick_s);
        self.last_read_s.is_none_or(|at_s| self.now_s - at_s > stale_after_s)
    }

    fn take_power(&mut self, span: &PowerSpan, input: &Input) {
        let elapsed_s = span.end_s - span.start_s;
        let in_charge =
            !self.config.shadow && self.config.guarded && !self.policy.is_off() && !self.is_blind();
        self.last_read_s = Some(self.now_s);
        self.history.push(span.start_s, span.end_s, span.mean_w);
        self.guard.learn(&self.history, span, in_charge);
        let load = input.load.unwrap_or_default();
        for ledger in &mut self.ledgers {
            let budget = ledger.budget();
            // Training phases and plain commands have nothing in flight, so power tells of them.
            let busy = load.in_flight > 0 || span.mean_w > 0.5 * budget.watts;
            ledger.enter(self.history.whole_window_w(budget.window_s), elapsed_s, busy);
        }
        let reason = self.guard.last_reason();
        // A trial begins at the floor, and changes nothing about whether that is low enough.
        let is_lowest = reason == Reason::Floor && (self.guard.has_drained() || !in_charge);
        let over = (is_lowest || reason == Reason::Probing && self.unattainable)
            && self.ledgers.iter().any(|ledger| ledger.episode_s() > 0.0);
        let change_s = if over { elapsed_s } else { -elapsed_s };
        self.over_at_floor_s = (self.over_at_floor_s + change_s).clamp(0.0, FLOOR_VERDICT_S);
        self.unattainable = self.over_at_floor_s >= FLOOR_VERDICT_S
            || self.unattainable && self.over_at_floor_s > 0.0;
        self.advice.tick(
            &load,
            span.mean_w,
            reason.is_power() && input.pacing.is_none() && input.cap.is_none(),
            elapsed_s,
        );
    }

    fn observation(&self, input: &Input) -> Observation {
        let share_over = |span_s: &dyn Fn(f64) -> f64| {
            let shares = self.config.budgets.iter().filter_map(|budget| {
                self.history.recent_w(span_s(budget.window_s)).map(|mean_w| mean_w / budget.watts)
            });
            shares.fold(0.0, f64::max)
        };
        let (last, ceilings) = (self.guard.last(), self.guard.ceilings());
        Observation {
            now_s: self.now_s,
            window_s: self.config.shortest_window_s(),
            window_share: share_over(&|window_s| window_s),
            latest_share: share_over(&|_| 0.3),
            slow_share: share_over(&|_| 4.0),
            load: input.load.unwrap_or_default(),
            can_pace: self.guard.can_pace(),
            guarded: self.config.guarded,
            limit: last.limit(),
            duty: last.duty(),
            safe_limit: ceilings.by_power.min(ceilings.by_exploration),
            safe_duty: ceilings.duty,
        }
    }
}
