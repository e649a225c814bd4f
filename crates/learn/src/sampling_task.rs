//! Choosing group size, temperature and top-k round by round, while the guard holds the budget.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wattgate_control::policy::ppo::{SAMPLING_CHOICES, SAMPLING_MOVES, round_features};
use wattgate_control::policy::{Proposal, Round, auto};
use wattgate_control::{Controller, Objective};
use wattgate_sim::{Setup, Simulation};

use crate::lesson::Totals;
use crate::{Environment, Lesson, Step};

const ROUNDS_PER_EPISODE: u32 = 14;
/// A round that has not ended by then is cut off, as when rollouts follow on without a gap.
const LONGEST_ROUND_S: f64 = 600.0;

pub(crate) struct SamplingTask<'a> {
    lessons: &'a [&'a Lesson],
    rng: ChaCha8Rng,
    lesson: &'a Lesson,
    simulation: Simulation,
    controller: Controller,
    round: Option<Round>,
    rounds: u32,
    /// The worth of this episode's rounds at the job's own settings.
    usual_worth: f64,
}

impl<'a> SamplingTask<'a> {
    pub(crate) fn new(lessons: &'a [&'a Lesson], seed: u64) -> Option<Self> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let lesson = *lessons.choose(&mut rng)?;
        let mut setup = Setup { pace: true, marks_phases: true, ..lesson.setup(rng.random()) };
        setup.config.sampling = lesson.scenario.traffic.sampling.bounds();
        let simulation = lesson.simulation(&setup)?;
        let controller = Controller::new(setup.config, auto()).ok()?;
        let mut task = Self {
            lessons,
            rng,
            lesson,
            simulation,
            controller,
            round: None,
            rounds: 0,
            usual_worth: 1.0,
        };
        // The first round has no update before it, and a guard that is still exploring.
        task.play_round();
        task.usual_worth = (0.5 * (task.play_round() + task.play_round())).max(1e-3);
        Some(task)
    }

    /// Gives the round's tokens, weighted by their quality, for each second or joule.
    fn play_round(&mut self) -> f64 {
        let start = Totals::of(self.simulation.server());
        self.round = None;
        while self.round.is_none()
            && self.simulation.server().now_s() < start.at_s + LONGEST_ROUND_S
        {
            self.simulation.apply(&self.controller.decide(Proposal::EVERYTHING));
            let (now_s, input) = self.simulation.tick();
            self.controller.observe(now_s, &input);
            self.round = self.controller.take_round();
        }
        let (throughput, efficiency) =
            self.lesson.shares(start, Totals::of(self.simulation.server()));
        let worth =
            if self.lesson.goals.objective == Objective::Tokens { throughput } else { efficiency };
        worth * self.simulation.traffic().quality()
    }
}

impl Environment for SamplingTask<'_> {
    fn choices(&self) -> Vec<usize> {
        SAMPLING_CHOICES.to_vec()
    }

    fn features(&self, into: &mut Vec<f32>) {
        into.extend(self.round.as_ref().map(round_features).unwrap_or_default());
    }

    fn step(&mut self, choices: &[usize]) -> Step {
        self.controller.move_sampling(std::array::from_fn(|knob| SAMPLING_MOVES[choices[knob]]));
        self.rounds += 1;
        let gain = (self.play_round() / self.usual_worth).max(0.1).ln();
        Step { reward: gain as f32, ..Step::default() }
    }

    fn is_over(&self) -> bool {
        self.rounds >= ROUNDS_PER_EPISODE || self.round.is_none()
    }

    fn restart(&mut self) {
        if let Some(next) = Self::new(self.lessons, self.rng.random()) {
            *self = next;
        }
    }
}
