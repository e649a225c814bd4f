//! Holding a budget, as a task to learn: the real controller on a simulated server.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wattgate_control::policy::ppo::{CHOICES, DECISION_S, Dials};
use wattgate_control::policy::{Observation, auto};
use wattgate_control::{Budget, Controller};
use wattgate_sim::{Scenario, Setup, SetupError, Simulation, uncontrolled};

use crate::Environment;

const LONGEST_EPISODE_S: f64 = 150.0;
/// Tokens earn 1 at the uncontrolled rate; these weigh the rest against that.
const EFFICIENCY_REWARD: f64 = 0.1;
const VIOLATION_PENALTY: f64 = 3.0;
const EXCESS_PENALTY: f64 = 20.0;

/// A scenario, with how it runs uncontrolled, so that rewards mean the same on every server.
#[derive(Debug, Clone)]
pub struct Lesson {
    scenario: Scenario,
    tokens_per_s: f64,
    tokens_per_j: f64,
}

impl Lesson {
    pub fn new(mut scenario: Scenario) -> Result<Self, SetupError> {
        scenario.duration_s = scenario.duration_s.min(LONGEST_EPISODE_S);
        let free = uncontrolled(&scenario, &Setup::new(&scenario, 0))?;
        let tokens = free.tokens.max(1) as f64;
        Ok(Self {
            scenario,
            tokens_per_s: tokens / free.duration_s,
            tokens_per_j: tokens / free.energy_j,
        })
    }
}

struct Episode<'a> {
    lesson: &'a Lesson,
    simulation: Simulation,
    controller: Controller,
    dials: Dials,
    seen: Observation,
}

impl<'a> Episode<'a> {
    /// Half the episodes have pacing and half have no guard, so that the policy learns to hold a
    /// budget by itself with either lever.
    fn start(lesson: &'a Lesson, rng: &mut impl Rng) -> Result<Self, SetupError> {
        let mut setup = Setup::new(&lesson.scenario, rng.random());
        (setup.pace, setup.config.guarded) = rng.random();
        let mut simulation = Simulation::new(&lesson.scenario, &setup).or_else(|_| {
            Simulation::new(&lesson.scenario, &Setup { pace: false, ..setup.clone() })
        })?;
        // The trainer proposes in its place, so this policy is never asked.
        let mut controller = Controller::new(setup.config, auto())?;
        let (now_s, input) = simulation.tick();
        let seen = controller.observe(now_s, &input);
        // Starting anywhere shows the policy large batches before it has learned to fear them.
        let dials = Dials::at_limit(f64::from(lesson.scenario.engine.slots).powf(rng.random()));
        Ok(Self { lesson, simulation, controller, dials, seen })
    }

    fn totals(&self) -> (f64, f64, f64) {
        let server = self.simulation.server();
        (server.now_s(), server.tokens() as f64, server.meter().energy_until_j(server.now_s()))
    }

    fn penalty(&self) -> f64 {
        let meter = self.simulation.server().meter();
        let excess =
            |budget: &Budget| meter.recent_w(budget.window_s).unwrap_or(0.0) / budget.watts - 1.0;
        let worst = self.lesson.scenario.budgets.iter().map(excess).fold(0.0, f64::max);
        VIOLATION_PENALTY * f64::from(worst > 0.0) + EXCESS_PENALTY * worst.min(0.2)
    }
}

pub struct PowerTask<'a> {
    lessons: &'a [Lesson],
    rng: ChaCha8Rng,
    episode: Episode<'a>,
}

impl<'a> PowerTask<'a> {
    /// `None` without a lesson.
    pub fn new(lessons: &'a [Lesson], seed: u64) -> Option<Self> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let episode = Self::draw(lessons, &mut rng)?;
        Some(Self { lessons, rng, episode })
    }

    fn draw(lessons: &'a [Lesson], rng: &mut impl Rng) -> Option<Episode<'a>> {
        // A lesson has run once already, so it starts again.
        Episode::start(lessons.choose(rng)?, rng).ok()
    }
}

impl Environment for PowerTask<'_> {
    fn choices(&self) -> Vec<usize> {
        CHOICES.to_vec()
    }

    fn features(&self) -> Vec<f32> {
        self.episode.dials.features(&self.episode.seen).to_vec()
    }

    fn step(&mut self, choices: &[usize]) -> f32 {
        let episode = &mut self.episode;
        episode.dials.turn(&episode.seen, choices);
        let (start_s, start_tokens, start_j) = episode.totals();
        let ticks = (DECISION_S / episode.controller.config().tick_s).round().max(1.0);
        let mut penalty = 0.0;
        for _ in 0..ticks as u32 {
            episode.simulation.apply(&episode.controller.decide(episode.dials.proposal()));
            let (now_s, input) = episode.simulation.tick();
            episode.seen = episode.controller.observe(now_s, &input);
            penalty += episode.penalty() / ticks;
        }
        let (end_s, end_tokens, end_j) = episode.totals();
        let tokens = end_tokens - start_tokens;
        let throughput = tokens / (end_s - start_s) / episode.lesson.tokens_per_s;
        let efficiency = tokens / (end_j - start_j) / episode.lesson.tokens_per_j;
        // A small batch gains few tokens from a step up, and without the root it would stay small.
        (throughput.sqrt() + EFFICIENCY_REWARD * efficiency - penalty) as f32
    }

    fn restart_if_over(&mut self) -> bool {
        let over =
            self.episode.simulation.server().now_s() >= self.episode.lesson.scenario.duration_s;
        let next = over.then(|| Self::draw(self.lessons, &mut self.rng)).flatten();
        next.map(|episode| self.episode = episode).is_some()
    }
}
