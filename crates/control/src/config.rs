//! What the user tells the controller.

use thiserror::Error;

use crate::units::format_duration;
use crate::{Budget, Goals, SamplingBounds, Scope};

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// All must hold.
    pub budgets: Vec<Budget>,
    /// The scope that the budget at each place names, if any. The live loop acts on it.
    pub budget_scopes: Vec<Option<Scope>>,
    /// The allowed violation share.
    pub max_violations: f64,
    /// How fast the one-second mean of power may rise.
    pub ramp_w_per_s: Option<f64>,
    /// Hard bounds on the concurrency limit, in sequences.
    pub min_concurrency: u32,
    pub max_concurrency: u32,
    /// Hard bound on pacing: the workload always runs for this share of the time.
    pub min_duty: f64,
    /// For a job that carries out its own pauses, and so lands them unevenly: the energy that each
    /// margin first keeps back for that, as seconds of the budget's power.
    pub first_reserve_s: Option<f64>,
    pub sampling: SamplingBounds,
    pub goals: Goals,
    /// False takes the guard away, for experiments. The hard bounds stay.
    pub guarded: bool,
    /// Decide, but hold nothing back.
    pub shadow: bool,
    /// The time between calls of [`Controller::step`](crate::Controller::step).
    pub tick_s: f64,
}

#[derive(Debug, Clone, PartialEq, Error)]
pub enum ConfigError {
    #[error("no budget was given; add one, such as --budget 1200W@30s")]
    NoBudget,
    #[error("at most {} budgets can be held at once", Config::MOST_BUDGETS)]
    TooManyBudgets,
    #[error("the window of {budget} is shorter than two readings; use at least {} or a shorter --interval", format_duration(*shortest_s))]
    WindowTooShort { budget: Budget, shortest_s: f64 },
    #[error("the window of {0} is too long to control; the longest is 24h")]
    WindowTooLong(Budget),
    #[error("{0}")]
    OutOfRange(&'static str),
}

impl Config {
    pub const MOST_BUDGETS: usize = 16;
    pub const LONGEST_WINDOW_S: f64 = 86_400.0;

    pub fn new(budgets: Vec<Budget>) -> Self {
        Self {
            budgets,
            budget_scopes: Vec::new(),
            max_violations: 0.01,
            ramp_w_per_s: None,
            min_concurrency: 1,
            max_concurrency: 16_384,
            min_duty: 0.1,
            first_reserve_s: None,
            sampling: SamplingBounds::default(),
            goals: Goals::default(),
            guarded: true,
            shadow: false,
            tick_s: 0.1,
        }
    }

    /// When the first tick after `now_s` is due. Ticks sway by a whole interval every second or
    /// two: requests start at ticks, and a sensor that glimpses at the same pace would otherwise
    /// see every prefill or none.
    pub fn next_tick_s(&self, now_s: f64) -> f64 {
        const SWAY_PER_TICK: f64 = 0.13;
        let due_s =
            |tick: f64| (tick + 1.0 - (tick * SWAY_PER_TICK % 2.0 - 1.0).abs()) * self.tick_s;
        let tick = (now_s / self.tick_s).floor().max(1.0);
        [tick - 1.0, tick, tick + 1.0]
            .map(due_s)
            .into_iter()
            .find(|due_s| *due_s > now_s)
            .unwrap_or(due_s(tick + 2.0))
    }

    pub fn shortest_window_s(&self) -> f64 {
        self.budgets.iter().map(|budget| budget.window_s).fold(f64::INFINITY, f64::min)
    }

    pub fn longest_window_s(&self) -> f64 {
        self.budgets.iter().map(|budget| budget.window_s).fold(0.0, f64::max)
    }

    pub fn lowest_budget_w(&self) -> f64 {
        self.budgets.iter().map(|budget| budget.watts).fold(f64::INFINITY, f64::min)
    }

    pub fn check(&self) -> Result<(), ConfigError> {
        let require = |holds: bool, rule| holds.then_some(()).ok_or(ConfigError::OutOfRange(rule));
        require(
            (0.01..=10.0).contains(&self.tick_s),
            "--interval must be from 10ms to 10s to control by",
        )?;
        require(
            (0.0..=1.0).contains(&self.max_violations),
            "--max-violations must be from 0% to 100%",
        )?;
        require((0.01..=1.0).contains(&self.min_duty), "--min-duty must be from 1% to 100%")?;
        require(self.ramp_w_per_s.is_none_or(|rate| rate > 0.0), "--ramp must be above zero")?;
        require(
            (1..=self.max_concurrency).contains(&self.min_concurrency),
            "--min-concurrency must be at least 1 and at most --max-concurrency",
        )?;
        let sampling = self.sampling.each();
        require(
            sampling.iter().flatten().all(|bounds| {
                0.0 < bounds.least
                    && (bounds.least..=bounds.most).contains(&bounds.usual)
                    && bounds.most.is_finite()
            }),
            "bounds on group size, temperature and top-k must be above zero, and hold the job's own setting",
        )?;
        require(
            self.sampling.group_size.is_none_or(|bounds| bounds.least >= 2),
            "a group needs at least 2 completions",
        )?;
        require(
            self.goals.max_temperature_c.is_none_or(|most_c| (30.0..=120.0).contains(&most_c)),
            "--max-temperature must be from 30C to 120C",
        )?;
        require(
            self.goals.max_memory_activity.is_none_or(|most| (0.05..=1.0).contains(&most)),
            "--max-memory-activity must be from 5% to 100%",
        )?;
        require(
            self.goals.min_quality.is_none_or(f64::is_finite),
            "--min-quality must be a number",
        )?;
        match self.budgets.len() {
            0 => return Err(ConfigError::NoBudget),
            count if count > Self::MOST_BUDGETS => return Err(ConfigError::TooManyBudgets),
            _ => {}
        }
        self.budgets.iter().try_for_each(|budget| self.check_budget(*budget))
    }

    /// Whether this budget can be held at this tick.
    pub fn check_budget(&self, budget: Budget) -> Result<(), ConfigError> {
        let shortest_s = 2.0 * self.tick_s;
        if !(budget.watts > 0.0 && budget.watts.is_finite()) {
            Err(ConfigError::OutOfRange("a budget must be above zero watts"))
        } else if budget.window_s.is_nan() || budget.window_s < shortest_s {
            Err(ConfigError::WindowTooShort { budget, shortest_s })
        } else if budget.window_s > Self::LONGEST_WINDOW_S {
            Err(ConfigError::WindowTooLong(budget))
        } else {
            Ok(())
        }
    }
}
