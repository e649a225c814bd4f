//! Holding a budget by concurrency and pacing, as a task to learn on the real controller.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wattgate_control::Controller;
use wattgate_control::policy::ppo::{CHOICES, DECISION_S, Dials};
use wattgate_control::policy::{Observation, auto};
use wattgate_sim::Simulation;

use crate::lesson::{Totals, cost, reward};
use crate::{Environment, Lesson, Step};

/// An episode starts at a random limit, and the batch takes about this long to drain from it.
const UNJUDGED_S: f64 = 20.0;

pub(crate) struct LeverTask<'a> {
    lessons: &'a [Lesson],
    rng: ChaCha8Rng,
    lesson: &'a Lesson,
    simulation: Simulation,
    controller: Controller,
    dials: Dials,
    seen: Observation,
}

impl<'a> LeverTask<'a> {
    /// Half the episodes have pacing and half have no guard, so that the policy learns to hold a
    /// budget by itself with either lever. `None` without a lesson.
    pub(crate) fn new(lessons: &'a [Lesson], seed: u64) -> Option<Self> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let lesson = lessons.choose(&mut rng)?;
        let mut setup = lesson.setup(rng.random());
        (setup.pace, setup.config.guarded) = rng.random();
        let mut simulation = lesson.simulation(&setup)?;
        // The trainer proposes in its place, so this policy is never asked.
        let mut controller = Controller::new(setup.config, auto()).ok()?;
        let (now_s, input) = simulation.tick();
        let seen = controller.observe(now_s, &input);
        // Starting anywhere shows the policy large batches before it has learned to fear them.
        let dials = Dials::at_limit(f64::from(lesson.scenario.engine.slots).powf(rng.random()));
        Some(Self { lessons, rng, lesson, simulation, controller, dials, seen })
    }
}

impl Environment for LeverTask<'_> {
    fn choices(&self) -> Vec<usize> {
        CHOICES.to_vec()
    }

    fn features(&self, into: &mut Vec<f32>) {
        into.extend(self.dials.features(&self.seen));
    }

    fn step(&mut self, choices: &[usize]) -> Step {
        self.dials.turn(&self.seen, choices);
        let start = Totals::of(self.simulation.server());
        let ticks = (DECISION_S / self.controller.config().tick_s).round().max(1.0);
        let (mut mean_cost, mut violation) = (0.0, 0.0);
        for _ in 0..ticks as u32 {
            self.simulation.apply(&self.controller.decide(self.dials.proposal()));
            let (now_s, input) = self.simulation.tick();
            self.simulation.tell_latencies(&mut self.controller);
            self.seen = self.controller.observe(now_s, &input);
            let excess = self.lesson.excess(self.simulation.server());
            mean_cost += cost(excess) / ticks;
            violation += f64::from(excess > 0.0) / ticks;
        }
        let (throughput, efficiency) =
            self.lesson.shares(start, Totals::of(self.simulation.server()));
        let could_do_less = self.seen.can_pace || self.seen.load.in_flight > 2;
        Step {
            reward: reward(self.lesson.goals.objective, throughput, efficiency) as f32,
            cost: mean_cost as f32,
            violation: (could_do_less && start.at_s > UNJUDGED_S).then_some(violation as f32),
        }
    }

    fn is_over(&self) -> bool {
        self.simulation.server().now_s() >= self.lesson.scenario.duration_s
    }

    fn restart(&mut self) {
        if let Some(next) = Self::new(self.lessons, self.rng.random()) {
            *self = next;
        }
    }
}
