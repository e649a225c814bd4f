//! The controller and the planner together, on two simulated replicas that share one budget.

use wattgate_control::meter::{Basis, PowerSpan};
use wattgate_control::policy::auto;
use wattgate_control::{Budget, Config, Controller, Input, Ledger};
use wattgate_sim::scenario::Arrivals;
use wattgate_sim::{Scenario, Server, Traffic};

use super::planner::Planner;
use crate::{Board, Setting};

const TICK_S: f64 = 0.1;
const LIMIT_W: f64 = 700.0;

struct Replica {
    server: Server,
    traffic: Traffic,
    requests: u64,
}

impl Replica {
    /// Waves of rollouts, with a wait for an update elsewhere that differs between replicas.
    fn new(update_s: f64, slots: u32, seed: u64) -> Self {
        let mut scenario = Scenario::built_in("rollout-8b").unwrap();
        scenario.engine.slots = slots;
        scenario.traffic.arrivals = Arrivals::Rollouts { requests: 384, update_s, update_w: None };
        let (server, traffic) =
            (Server::new(&scenario, seed, 40.0), Traffic::new(&scenario.traffic, seed));
        Self { server, traffic, requests: 0 }
    }

    fn run(&mut self, until_s: f64, cap_w: f64) {
        let mut finished = Vec::new();
        self.server.set_cap(cap_w);
        self.server.advance(until_s, &mut finished);
        self.traffic.answered(finished.len() as u32);
        for request in self.traffic.due(&mut self.server) {
            self.requests += 1;
            self.server.submit(self.requests, request);
        }
    }
}

/// Tokens and violation share over half an hour, under one fixed cap for both or else steered.
/// Readings lag by a tick, and so do caps. Tokens come in waves, so a shorter run cannot show a
/// gain of a few percent.
fn run(budget: Budget, slots: u32, fixed_w: Option<f64>) -> (f64, f64) {
    let mut replicas = [Replica::new(19.0, slots, 1), Replica::new(31.0, slots, 2)];
    let board =
        Board { cap_w: Some(LIMIT_W), cap_range_w: Some(200.0..=LIMIT_W), ..Board::default() };
    let mut planner = Planner::new(&[board.clone(), board], Setting::default());
    let mut controller = Controller::new(Config::new(vec![budget]), auto()).unwrap();
    let (mut ledger, mut caps_w) = (Ledger::new(budget, 0.01), [fixed_w.unwrap_or(LIMIT_W); 2]);
    for now_s in (1..=18_000).map(|tick| f64::from(tick) * TICK_S) {
        replicas.iter_mut().zip(caps_w).for_each(|(replica, cap_w)| replica.run(now_s, cap_w));
        let meters = replicas.each_ref().map(|replica| replica.server.meter());
        ledger.enter(
            meters.iter().map(|meter| meter.whole_window_w(budget.window_s)).sum(),
            TICK_S,
            true,
        );
        if fixed_w.is_some() {
            continue;
        }
        for (cap_w, setting) in caps_w.iter_mut().zip(planner.settings(Setting::default())) {
            *cap_w = setting.cap_w.unwrap_or(LIMIT_W);
        }
        let (start_s, end_s) = (now_s - 2.0 * TICK_S, now_s - TICK_S);
        let mean_w: Option<f64> = meters.iter().map(|meter| meter.mean_w(start_s, end_s)).sum();
        let span = |mean_w| PowerSpan {
            start_s,
            end_s,
            mean_w,
            averaged_over_s: 0.0,
            basis: Basis::Counter,
        };
        let input = Input { power: mean_w.map(span), cap: planner.range(), ..Input::default() };
        let peaks_w = meters.map(|meter| {
            let ends_s = (0..10).map(|back| end_s - f64::from(back) * TICK_S);
            ends_s.filter_map(|end_s| meter.mean_w(end_s - TICK_S, end_s)).reduce(f64::max)
        });
        planner.split(now_s, controller.step(now_s, &input).cap_w, &peaks_w);
    }
    let tokens: u64 = replicas.iter().map(|replica| replica.server.tokens()).sum();
    (tokens as f64, ledger.standing().violation_share)
}

/// The tokens of the best fixed pair of cap and concurrency within 1%, found in hindsight.
fn best_fixed_pair(budget: Budget) -> f64 {
    let best_at = |slots| {
        let (mut low_w, mut high_w, mut best) = (200.0, LIMIT_W, 0.0);
        for _ in 0..8 {
            let cap_w = 0.5 * (low_w + high_w);
            match run(budget, slots, Some(cap_w)) {
                (tokens, share) if share <= 0.01 => (low_w, best) = (cap_w, tokens),
                _ => high_w = cap_w,
            }
        }
        best
    };
    [256, 192, 128].map(best_at).into_iter().fold(0.0, f64::max)
}

/// It prints the table of `bench/all cap-uneven`.
#[test]
fn on_uneven_load_steered_caps_beat_the_best_fixed_pair() {
    println!("| Budget | Violations, % | Tokens / best fixed pair |\n|---|---|---|");
    let results = ["900W@1s", "800W@30s"].map(|budget| {
        let (tokens, share) = run(budget.parse().unwrap(), 256, None);
        let ratio = tokens / best_fixed_pair(budget.parse().unwrap());
        println!("| `{budget}` | {:.2} | {ratio:.3} |", 100.0 * share);
        (ratio, share)
    });
    assert!(results.iter().all(|(ratio, share)| *share <= 0.01 && *ratio > 1.02), "{results:?}");
}
