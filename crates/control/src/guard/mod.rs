//! The guard has the last word: it trims every proposal to what the budgets can take.

mod boost;
mod cap;
mod command;
mod exploration;
mod forecast;
mod interruption;
mod knowledge;
mod levers;
mod margin;
mod probe;
mod proven;
mod ramp;
mod relief;
mod reserve;
mod room;
mod thrift;
mod traffic;

use cap::CapLever;
pub use command::Command;
use interruption::Interruption;
use knowledge::{Conduct, Knowledge};
use probe::Probe;

use crate::meter::PowerSpan;
use crate::model::PowerModel;
use crate::policy::Proposal;
use crate::{Allowance, Config, EnergyHistory, GoalStanding, Input, Knob, Memory, Reason};

/// In one tick the limit at most doubles and gains this many more, and a policy at most halves it.
pub const LIMIT_STEP: u32 = 64;
/// In one tick the duty rises at most this much, and a policy lowers it at most this much.
pub const DUTY_STEP: f64 = 0.35;

/// Up to this window, a surge after an interruption ends before readings could correct it.
const SURGE_WINDOW_S: f64 = 2.0;

/// The most that the guard would allow this tick.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ceilings {
    pub by_power: u32,
    pub by_exploration: u32,
    pub duty: f64,
    /// What sets `by_power`.
    reason: Reason,
    /// The power to pace to, and what sets it.
    pacing_level: (f64, Reason),
    /// Up to this many sequences, no prompt waits for power.
    free_limit: u32,
    /// The model has no say in the duty.
    duty_is_fixed: bool,
}

#[derive(Debug)]
pub(crate) struct Guard {
    known: Knowledge,
    cap: CapLever,
    probe: Probe,
    interruption: Interruption,
    ceilings: Ceilings,
    last: Command,
    last_reason: Reason,
}

impl Guard {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            known: Knowledge::new(config),
            interruption: Interruption::default(),
            cap: CapLever::new(config),
            probe: Probe::default(),
            ceilings: Ceilings {
                by_power: 0,
                by_exploration: 0,
                duty: 0.0,
                reason: Reason::Budget,
                pacing_level: (0.0, Reason::Budget),
                free_limit: 0,
                duty_is_fixed: false,
            },
            last: Command::fixed(config.min_concurrency, 1.0),
            last_reason: Reason::Policy,
        }
    }

    pub(crate) fn reconfigure(&mut self, config: &Config) {
        self.known.reconfigure(config);
        self.cap.reconfigure(config);
    }

    pub(crate) fn last(&self) -> Command {
        self.last
    }

    pub(crate) fn last_reason(&self) -> Reason {
        self.last_reason
    }

    pub(crate) fn can_pace(&self) -> bool {
        self.known.pacing.is_some()
    }

    pub(crate) fn goal_standings(&self) -> impl Iterator<Item = GoalStanding> {
        self.known.goal_standings()
    }

    pub(crate) fn remember(&self, memory: &mut Memory) {
        self.known.remember(memory);
    }

    pub(crate) fn recall(&mut self, memory: &Memory) {
        self.known.recall(memory);
    }

    pub(crate) fn forget_model(&mut self) {
        self.known.forget_model();
    }

    pub(crate) fn model(&self) -> &PowerModel {
        &self.known.model
    }

    pub(crate) fn ceilings(&self) -> Ceilings {
        self.ceilings
    }

    pub(crate) fn margin_w(&self) -> f64 {
        self.known.margin_w()
    }

    /// Takes in what the workload did during the last tick.
    pub(crate) fn watch(&mut self, now_s: f64, elapsed_s: f64, input: &Input) {
        let pacing = input.pacing.filter(|_| !self.probe.is_inert(Knob::Pacing));
        if self.cap.range().is_some() && input.cap.is_none() {
            self.known.proven = Default::default();
        }
        self.cap.set_range(input.cap);
        self.known.watch(now_s, elapsed_s, &Input { pacing, ..*input });
        self.interruption.tick(input.paused_s, self.last.duty, elapsed_s);
    }

    /// Learns from `span`, the newest part of `history`. `in_charge` says that the guard's last
    /// commands were really applied.
    pub(crate) fn learn(&mut self, history: &EnergyHistory, span: &PowerSpan, in_charge: bool) {
        let at_floor = self.at_floor()
            && self.last.limit <= self.known.config.min_concurrency.max(self.probe.free_limit());
        // What a trial draws is not the margin's fault.
        let at_floor = at_floor || self.last_reason == Reason::Probing;
        let duty = if self.known.config.shadow { 1.0 } else { self.last.duty };
        self.known.learn(
            history,
            span,
            Conduct {
                duty,
                reason: self.last_reason,
                in_charge,
                at_floor,
                capped: self.cap.leads(),
            },
        );
        self.judge_levers(history, span, in_charge);
    }

    /// Works out this tick's ceilings from fresh readings.
    pub(crate) fn look_ahead(&mut self, now_s: f64, history: &EnergyHistory) {
        self.known.look_ahead(now_s, history);
        let forecast = self.known.forecast();
        let (level_w, reason) = forecast.admission_level();
        let pacing_level = forecast.pacing_level();
        self.ceilings = Ceilings {
            by_power: forecast.ceiling(
                level_w - self.known.unspaced_prefill_w(history) - self.known.passing_dip_w(),
                self.known.config.max_concurrency,
            ),
            by_exploration: self.known.exploration_ceiling(level_w),
            duty: forecast.duty_for(pacing_level.0, f64::from(self.known.load.in_flight), 0.0),
            reason,
            pacing_level,
            free_limit: 0,
            duty_is_fixed: false,
        };
        self.choose_levers();
    }

    /// The command for a sound proposal, while readings are fresh.
    pub(crate) fn check(&mut self, wish: Proposal) -> (Command, Reason) {
        let (limit, limit_reason) = self.limit(wish.limit as u32);
        let allowance = self.allowance(limit);
        let (duty, duty_reason) = self.duty(wish.duty, allowance);
        self.last = Command { limit, duty, allowance };
        let load = &self.known.load;
        let power_reason = self.ceilings.reason;
        self.last_reason = match load.next {
            _ if power_reason == Reason::Probing => Reason::Probing,
            _ if self.cap.binds(self.known.latest_w) => power_reason,
            _ if self.at_floor() && self.known.is_over() => Reason::Floor,
            _ if duty < 1.0 => duty_reason,
            Some(_) if allowance.sequences >= limit || load.in_flight >= limit => limit_reason,
            Some(_) if power_reason != Reason::Budget => power_reason,
            Some(_) => Reason::Prefill,
            None if load.in_flight > limit => limit_reason,
            None => Reason::Policy,
        };
        (self.last, self.last_reason)
    }

    fn limit(&self, wish: u32) -> (u32, Reason) {
        let (least, most) = (self.known.config.min_concurrency, self.known.config.max_concurrency);
        let step_up = self.last.limit.saturating_mul(2).saturating_add(LIMIT_STEP);
        let trims = [
            (least, most, Reason::Bound),
            (self.last.limit / 2, step_up, Reason::StepLimit),
            (0, self.ceilings.by_exploration.max(least), Reason::Exploring),
            (0, self.ceilings.by_power.max(least), self.ceilings.reason),
        ];
        trims.into_iter().fold((wish, Reason::Policy), |(limit, reason), (low, high, why)| {
            if (low..=high).contains(&limit) {
                (limit, reason)
            } else {
                (limit.clamp(low, high), why)
            }
        })
    }

    fn allowance(&self, limit: u32) -> Allowance {
        let Knowledge { config, load, traffic, .. } = &self.known;
        if limit <= self.ceilings.free_limit {
            return Allowance { sequences: limit, ..Allowance::OPEN };
        }
        let mut allowance =
            self.known.forecast().allowance(load, limit, traffic.prompt_tokens_per_sequence());
        allowance.sequences = allowance.sequences.min(self.paced_growth_ceiling(limit));
        if load.in_flight < config.min_concurrency && allowance.sequences <= config.min_concurrency
        {
            // The floor is served whatever it draws.
            let next_tokens = load.next.map_or(0, |next| u64::from(next.prompt_tokens));
            allowance = Allowance {
                sequences: config.min_concurrency,
                prompt_tokens: allowance.prompt_tokens.max(next_tokens),
                ..allowance
            };
        }
        allowance
    }

    /// An engine pauses only between steps, so a wave of prompts must not become one long step.
    /// Only growth is slowed: a request that replaces a finished one never waits for this.
    fn paced_growth_ceiling(&self, limit: u32) -> u32 {
        const SLOWEST_ASSUMED_TOKENS_PER_S: f64 = 6000.0;
        let Knowledge { config, load, traffic, model, .. } = &self.known;
        let decode_w = model.decode_w(f64::from(limit));
        if self.known.pacing.is_none()
            || decode_w + model.prefill_w(decode_w) <= config.lowest_budget_w()
        {
            return u32::MAX;
        }
        if self.interruption.is_under_way() {
            return load.in_flight;
        }
        let step_s = 0.03 * config.shortest_window_s().max(0.7);
        let step_tokens = step_s * model.prefill_tokens_per_s().max(SLOWEST_ASSUMED_TOKENS_PER_S);
        let tokens_each = match load.queued {
            0 => traffic.prompt_tokens_per_sequence(),
            queued => load.queued_prompt_tokens as f64 / queued as f64,
        };
        let more = ((step_tokens / tokens_each.max(1.0)) as u32)
            .max(load.next.map_or(1, |next| next.sequences));
        let turnover = (f64::from(load.in_flight) * traffic.drain_per_s() * config.tick_s) as u32;
        load.in_flight.saturating_add(more).saturating_add(turnover)
    }

    fn duty(&self, wish: f64, allowance: Allowance) -> (f64, Reason) {
        let Knowledge { config, load, .. } = &self.known;
        if self.known.pacing.is_none() {
            return (1.0, Reason::Policy);
        }
        // What is about to be admitted counts already: the readings would show it too late.
        let entering =
            u64::from(allowance.sequences.saturating_sub(load.in_flight)).min(load.queued) as f64;
        let prompt_tokens = load.queued_prompt_tokens as f64 * entering / load.queued.max(1) as f64;
        // Under a ramp limit, a first request between two ticks must not start at full power.
        let fewest = f64::from(config.ramp_w_per_s.is_some() && self.known.has_queue);
        let sequences = (f64::from(load.in_flight) + entering).max(fewest);
        let forecast = self.known.forecast();
        let (mut level_w, power_reason) = self.ceilings.pacing_level;
        if self.interruption.is_recent() && config.shortest_window_s() <= SURGE_WINDOW_S {
            level_w = level_w.min(config.lowest_budget_w() - self.margin_w());
        }
        let safe = if self.ceilings.duty_is_fixed {
            self.ceilings.duty
        } else {
            forecast.duty_for(level_w, sequences, prompt_tokens.min(allowance.prompt_tokens as f64))
        };
        let stepped = wish.clamp(self.last.duty - DUTY_STEP, self.last.duty + DUTY_STEP);
        let reason = match () {
            () if safe < stepped => power_reason,
            () if stepped < config.min_duty => Reason::Bound,
            () if stepped != wish => Reason::StepLimit,
            () => Reason::Policy,
        };
        (stepped.min(safe).clamp(config.min_duty, 1.0), reason)
    }

    /// Whether no lever can go any lower.
    fn at_floor(&self) -> bool {
        let Knowledge { config, has_queue, pacing, load, .. } = &self.known;
        let batch = self.last.limit.min(self.last.allowance.sequences.max(load.in_flight));
        !self.cap.leads()
            && (!has_queue || batch <= config.min_concurrency.max(self.probe.free_limit()))
            && (pacing.is_none() || self.last.duty <= config.min_duty)
    }

    /// The last setting proven safe, or the floor if none has been.
    pub(crate) fn safe_setting(&self) -> Proposal {
        self.known.proven.setting().unwrap_or(Proposal { limit: 0.0, duty: 0.0 })
    }

    /// The command while there are no readings to go by.
    pub(crate) fn fall_back(&mut self) -> Command {
        self.known.proven.doubt();
        self.probe.abandon();
        self.cap_at_the_budget();
        let safe = self.bounded(self.safe_setting());
        // The proof held with prefills spaced out, so they still come a few at a time.
        let Knowledge { config, load, traffic, .. } = &self.known;
        let turnover = f64::from(safe.limit) * traffic.drain_per_s() * config.tick_s;
        let usual_tokens = traffic.prompt_tokens_per_sequence() * (1.0 + 2.0 * turnover);
        let prompt_tokens =
            (usual_tokens as u64).max(load.next.map_or(0, |next| u64::from(next.prompt_tokens)));
        self.issue(
            Command {
                allowance: Allowance { sequences: safe.limit, prompt_tokens, ..Allowance::OPEN },
                ..safe
            },
            Reason::StaleReadings,
        )
    }

    /// The command before the first reading: the lowest limit, and no pauses.
    pub(crate) fn await_readings(&mut self) -> Command {
        self.cap_at_the_budget();
        self.issue(Command::fixed(self.known.config.min_concurrency, 1.0), Reason::Exploring)
    }

    /// The command with the guard taken away: only the hard bounds apply.
    pub(crate) fn wave_through(&mut self, wish: Proposal) -> Command {
        self.issue(self.bounded(wish), Reason::Policy)
    }

    /// The command that holds nothing back.
    pub(crate) fn stand_aside(&mut self) -> Command {
        self.issue(Command::OPEN, Reason::Policy)
    }

    fn issue(&mut self, command: Command, reason: Reason) -> Command {
        (self.last, self.last_reason) = (command, reason);
        command
    }

    fn bounded(&self, wish: Proposal) -> Command {
        let Knowledge { config, pacing, .. } = &self.known;
        let limit = (wish.limit as u32).clamp(config.min_concurrency, config.max_concurrency);
        Command::fixed(
            limit,
            if pacing.is_some() { wish.duty.clamp(config.min_duty, 1.0) } else { 1.0 },
        )
    }
}
