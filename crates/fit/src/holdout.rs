//! Replays the held-out load on the simulator, and compares its power and tokens with those seen.

use std::collections::VecDeque;

use serde::Serialize;
use wattgate_sim::{Request, Scenario, Server};
use wattgate_stats::mean;

use crate::evidence::{Evidence, Outcome, Pairs, Stretch, Tick, blocks, length_s};

/// Errors are mean absolute differences over spans of a few seconds, as shares of the mean.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Holdout {
    /// The number of spans: parts of a run, or a sweep's trials.
    pub spans: usize,
    pub power_error: f64,
    pub throughput_error: f64,
    /// The errors of guessing the mean of the fitted time throughout. Where the scenario does no
    /// better, the held-out load was too steady to test it.
    pub constant_power_error: f64,
    pub constant_throughput_error: f64,
}

pub(crate) fn test(scenario: &Scenario, evidence: &Evidence) -> Holdout {
    // The record shows when a pause held, and nobody can foresee the drift.
    let mut scenario = scenario.clone();
    (scenario.drift.swing, scenario.drift.wander) = (0.0, 0.0);
    (scenario.pause.delay_s, scenario.pause.resume_s) = (0.0, 0.0);
    let (watts, rates) = evidence.pair_up(&evidence.held_out, |stretch| replay(&scenario, stretch));
    let fitted = || blocks(&evidence.fitting);
    let usual_w = mean(fitted().filter_map(|block| block.mean_w));
    let usual_rate = fitted().map(|block| block.tokens).sum::<f64>() / length_s(&evidence.fitting);
    Holdout {
        spans: watts.len(),
        power_error: error(&watts, None),
        throughput_error: error(&rates, None),
        constant_power_error: error(&watts, usual_w),
        constant_throughput_error: error(&rates, Some(usual_rate)),
    }
}

fn error(pairs: &Pairs, constant: Option<f64>) -> f64 {
    let missed: f64 =
        pairs.iter().map(|(seen, made)| (constant.unwrap_or(*made) - seen).abs()).sum();
    missed / pairs.iter().map(|(seen, _)| seen).sum::<f64>().max(1e-9)
}

/// Holds as many sequences in flight as were seen. Each runs until it is the oldest and one ends.
struct Replay {
    server: Server,
    running: VecDeque<u64>,
    requests: u64,
}

impl Replay {
    fn admit(&mut self, sequences: u32, prompt_tokens: f64) {
        let each = (prompt_tokens / f64::from(sequences.max(1))).round() as u32;
        for _ in 0..sequences {
            self.requests += 1;
            self.running.push_back(self.requests);
            self.server
                .submit(self.requests, Request { prompt_tokens: each, output_tokens: u32::MAX });
        }
    }

    fn run(&mut self, tick: &Tick) {
        let half_s = 0.5 * (tick.length_s - tick.paused_s);
        self.advance(half_s);
        self.admit(tick.admitted, tick.prompt_tokens);
        let ended = self.running.len().saturating_sub(tick.in_flight as usize);
        self.running.drain(..ended).for_each(|id| self.server.cancel(id));
        self.admit(tick.in_flight.saturating_sub(self.running.len() as u32), 0.0);
        self.advance(half_s);
        self.server.set_paused(true);
        self.advance(tick.paused_s);
        self.server.set_paused(false);
    }

    fn advance(&mut self, seconds: f64) {
        self.server.advance(self.server.now_s() + seconds, &mut Vec::new());
    }

    fn totals(&self) -> (f64, u64) {
        (self.server.meter().energy_until_j(self.server.now_s()), self.server.tokens())
    }
}

fn replay(scenario: &Scenario, stretch: &Stretch) -> Vec<Outcome> {
    let mut replay =
        Replay { server: Server::new(scenario, 0, 1.0), running: VecDeque::new(), requests: 0 };
    replay.admit(stretch.in_flight, 0.0);
    let outcomes = stretch.blocks.iter().map(|block| {
        let before = replay.totals();
        block.ticks.iter().for_each(|tick| replay.run(tick));
        let (energy_j, tokens) = replay.totals();
        let mean_w = (energy_j - before.0) / block.length_s() / f64::from(scenario.gpu.count);
        Outcome { mean_w, tokens: (tokens - before.1) as f64 }
    });
    outcomes.collect()
}
