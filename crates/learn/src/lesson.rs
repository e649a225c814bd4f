//! A scenario to learn from, and what its tokens are worth.

use wattgate_control::{Budget, Goals, Objective};
use wattgate_sim::{Scenario, Server, Setup, SetupError, Simulation, uncontrolled};

const LONGEST_EPISODE_S: f64 = 150.0;
/// A violation costs 1, and this much more for each share of the budget by which it passes.
const EXCESS_COST: f64 = 7.0;

/// A scenario, with how it runs uncontrolled, so that rewards mean the same on every server.
#[derive(Debug, Clone)]
pub struct Lesson {
    pub(crate) scenario: Scenario,
    pub(crate) goals: Goals,
    pub(crate) tokens_per_s: f64,
    pub(crate) tokens_per_j: f64,
}

/// A server's totals at one moment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Totals {
    pub at_s: f64,
    pub tokens: f64,
    pub energy_j: f64,
}

impl Totals {
    pub(crate) fn of(server: &Server) -> Self {
        let at_s = server.now_s();
        Self { at_s, tokens: server.tokens() as f64, energy_j: server.meter().energy_until_j(at_s) }
    }
}

/// The reward for tokens a second and tokens per joule, each as a share of its usual value.
pub(crate) fn reward(objective: Objective, throughput: f64, efficiency: f64) -> f64 {
    // A small batch gains few tokens from a step up, and without the root it would stay small.
    match objective {
        Objective::Tokens => throughput.sqrt() + 0.1 * efficiency,
        Objective::TokensPerJoule => efficiency.sqrt() + 0.1 * throughput,
    }
}

/// `excess` is the share by which the worst budget is passed.
pub(crate) fn cost(excess: f64) -> f64 {
    if excess > 0.0 { 1.0 + EXCESS_COST * excess.min(0.2) } else { 0.0 }
}

impl Lesson {
    pub fn new(mut scenario: Scenario, goals: Goals) -> Result<Self, SetupError> {
        scenario.duration_s = scenario.duration_s.min(LONGEST_EPISODE_S);
        let mut lesson = Self { scenario, goals, tokens_per_s: 0.0, tokens_per_j: 0.0 };
        let free = uncontrolled(&lesson.scenario, &lesson.setup(0))?;
        let tokens = free.tokens.max(1) as f64;
        (lesson.tokens_per_s, lesson.tokens_per_j) =
            (tokens / free.duration_s, tokens / free.energy_j);
        Ok(lesson)
    }

    pub(crate) fn setup(&self, seed: u64) -> Setup {
        let mut setup = Setup::new(&self.scenario, seed);
        setup.config.goals = self.goals;
        setup
    }

    /// By admission alone where the window is too short to pace.
    pub(crate) fn simulation(&self, setup: &Setup) -> Option<Simulation> {
        Simulation::new(&self.scenario, setup)
            .or_else(|_| Simulation::new(&self.scenario, &Setup { pace: false, ..setup.clone() }))
            .ok()
    }

    /// Throughput and efficiency between two moments, as shares of the uncontrolled ones.
    pub(crate) fn shares(&self, from: Totals, to: Totals) -> (f64, f64) {
        let tokens = to.tokens - from.tokens;
        (
            tokens / (to.at_s - from.at_s) / self.tokens_per_s,
            tokens / (to.energy_j - from.energy_j) / self.tokens_per_j,
        )
    }

    pub(crate) fn excess(&self, server: &Server) -> f64 {
        let excess = |budget: &Budget| {
            server.meter().recent_w(budget.window_s).unwrap_or(0.0) / budget.watts - 1.0
        };
        self.scenario.budgets.iter().map(excess).fold(0.0, f64::max)
    }
}
