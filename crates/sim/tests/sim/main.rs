//! The simulator's mechanics, and the controller's behaviour on it.
#![cfg(test)]

mod calibration;
mod faults;
mod goals;
mod holding;
mod levers;
mod mechanics;
mod restarts;

use wattgate_control::policy::Policy;
use wattgate_control::{Controller, Decision, Input};
use wattgate_sim::{Outcome, Scenario, Setup, Simulation};

fn built_in(name: &str) -> Scenario {
    Scenario::built_in(name).unwrap()
}

/// Judged from 30 s on.
fn settled(scenario: &Scenario, pace: bool, seed: u64) -> Setup {
    Setup { pace, warm_up_s: 30.0, ..Setup::new(scenario, seed) }
}

struct Moment {
    at_s: f64,
    /// The true mean over the last second.
    mean_w: f64,
    tokens: u64,
    decision: Decision,
}

struct Watched {
    moments: Vec<Moment>,
    outcome: Outcome,
    controller: Controller,
}

impl Watched {
    fn between(&self, from_s: f64, until_s: f64) -> impl Iterator<Item = &Moment> {
        assert!(self.moments.iter().any(|moment| (from_s..until_s).contains(&moment.at_s)));
        self.moments.iter().filter(move |moment| (from_s..until_s).contains(&moment.at_s))
    }

    fn tokens_per_s(&self, from_s: f64, until_s: f64) -> f64 {
        let tokens: Vec<u64> = self.between(from_s, until_s).map(|moment| moment.tokens).collect();
        (tokens[tokens.len() - 1] - tokens[0]) as f64 / (until_s - from_s)
    }
}

/// Runs a scenario and keeps every tick. `meddle` may change each input on its way.
fn watch(
    scenario: &Scenario,
    setup: &Setup,
    policy: Box<dyn Policy>,
    meddle: impl Fn(f64, &mut Input),
) -> Watched {
    let mut controller = Controller::new(setup.config.clone(), policy).unwrap();
    let mut simulation = Simulation::new(scenario, setup).unwrap();
    let mut moments = Vec::new();
    while simulation.server().now_s() < scenario.duration_s {
        let (at_s, mut input) = simulation.tick();
        meddle(at_s, &mut input);
        simulation.tell_latencies(&mut controller);
        let mut decision = controller.step(at_s, &input);
        if input.load.is_none() {
            decision.allowance = wattgate_control::Allowance::OPEN;
        }
        simulation.apply(&decision);
        let server = simulation.server();
        moments.push(Moment {
            at_s,
            mean_w: server.meter().recent_w(1.0).unwrap(),
            tokens: server.tokens(),
            decision,
        });
    }
    Watched { moments, outcome: simulation.outcome(), controller }
}
