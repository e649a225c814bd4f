//! The real controller, queue and balance in front of four simulated H100s.

use std::collections::HashMap;

use wattgate_control::meter::{Basis, PowerSpan};
use wattgate_control::pacing::Pacing;
use wattgate_control::policy::auto;
use wattgate_control::{AdmissionQueue, Allowance, Config, Controller, Demand, Input, Ledger};
use wattgate_sim::scenario::Arrivals;
use wattgate_sim::{Scenario, Server, Traffic};

use super::balance::{Balance, Sight};
use super::board::{Board, Wish};

const STEP_S: f64 = 0.01;
const STEPS_PER_TICK: u32 = 10;
const STEPS_PER_PERIOD: u32 = 12;
const STEPS: u32 = 60_000;

#[derive(Clone, Copy)]
struct Case {
    budget: &'static str,
    clients: u32,
    paces: bool,
    /// How many times slower two of the four are, at the same power.
    slower: f64,
}

/// Tokens a second and the violation share. Without `balances`, each request goes to the least loaded.
fn run(case: Case, balances: bool) -> (f64, f64) {
    let mut scenario = Scenario::built_in("chat-8b").unwrap();
    scenario.traffic.arrivals = Arrivals::Clients { clients: case.clients };
    let mut servers = [case.slower, 1.0, case.slower, 1.0].map(|slower| {
        let mut scenario = scenario.clone();
        scenario.engine.step_s *= slower;
        scenario.engine.sequence_s *= slower;
        Server::new(&scenario, 1, 40.0)
    });
    let config = Config::new(vec![case.budget.parse().unwrap()]);
    let (budget, mut traffic) = (config.budgets[0], Traffic::new(&scenario.traffic, 1));
    let mut controller = Controller::new(config.clone(), auto()).unwrap();
    let (mut board, mut balance) = (Board::new(4), Balance::new(4, true));
    let (mut queue, mut running) = (AdmissionQueue::new(Allowance::CLOSED), HashMap::new());
    let (mut ledger, mut duty, mut paused_s, mut sent) = (Ledger::new(budget, 0.01), 1.0, 0.0, 0);
    let mut leads = [0.0, 0.25, 0.5, 0.75].map(|part| part * f64::from(STEPS_PER_PERIOD));
    for step in 1..=STEPS {
        let now_s = f64::from(step) * STEP_S;
        for (place, server) in servers.iter_mut().enumerate() {
            let mut finished = Vec::new();
            server.advance(now_s, &mut finished);
            traffic.answered(finished.len() as u32);
            for id in finished {
                let (began, tokens) = running.remove(&id).unwrap();
                board.standings[place].finish(now_s, began, 1, tokens);
                queue.release(1);
                queue.count_tokens(tokens);
            }
            paused_s += STEP_S * f64::from(server.is_paused()) / 4.0;
            leads[place] += f64::from(!server.is_paused()) - duty;
            if (step + 3 * place as u32).is_multiple_of(STEPS_PER_PERIOD) || leads[place] > 0.0 {
                let is_paused = duty < 1.0 && leads[place] > 0.0;
                server.set_paused(is_paused);
                board.standings[place].set_paused(now_s, is_paused);
            }
        }
        for request in traffic.due(&mut servers[0]) {
            queue.push(Demand { sequences: 1, prompt_tokens: request.prompt_tokens }, request);
        }
        let meters = servers.each_ref().map(Server::meter);
        ledger.enter(
            meters.iter().map(|it| it.whole_window_w(budget.window_s)).sum(),
            STEP_S,
            true,
        );
        if step.is_multiple_of(STEPS_PER_TICK) {
            let start_s = now_s - f64::from(STEPS_PER_TICK) * STEP_S;
            let powers_w = meters.map(|meter| meter.mean_w(start_s, now_s));
            let total_w: Option<f64> = powers_w.into_iter().sum();
            let span = |mean_w| PowerSpan {
                start_s,
                end_s: now_s,
                mean_w,
                averaged_over_s: 0.0,
                basis: Basis::Counter,
            };
            let pacing = Pacing { period_s: f64::from(STEPS_PER_PERIOD) * STEP_S, paused_w: None };
            let input = Input {
                power: total_w.map(span),
                load: Some(queue.load()),
                pacing: case.paces.then_some(pacing),
                paused_s,
                ..Input::default()
            };
            let decision = controller.step(now_s, &input);
            queue.allow(decision.allowance);
            duty = decision.duty;
            if balances {
                let (powers_w, input, config, decision) = (&powers_w, &input, &config, &decision);
                balance
                    .step(&mut board, &Sight { now_s, powers_w, total_w, input, config, decision });
                if balance.take_misled(&board, input) {
                    controller.forget_power_model();
                }
            }
        }
        while let Some((_, request)) = queue.admit() {
            let place = board.choose(Wish::Any, &[], |_| false).unwrap();
            sent += 1;
            running.insert(
                sent,
                (board.standings[place].begin(now_s, 1), request.output_tokens.into()),
            );
            servers[place].submit(sent, request);
        }
    }
    let tokens: u64 = servers.iter().map(Server::tokens).sum();
    (tokens as f64 / (f64::from(STEPS) * STEP_S), ledger.standing().violation_share)
}

/// With `--nocapture` it prints the table in the docs.
#[test]
fn balancing_by_power_makes_more_tokens_than_spreading() {
    println!(
        "| Budget | Clients | Paced | Replicas | Tokens/s | Violations | Spread evenly: tokens/s | Violations |"
    );
    println!("{}|", "|---".repeat(8));
    let even = Case { budget: "1700W@5s", clients: 256, paces: false, slower: 1.0 };
    let cases = [
        (Case { budget: "3000W@5s", ..even }, 0.99),
        (Case { budget: "2200W@30s", ..even }, 1.2),
        (even, 10.0),
        (Case { budget: "1200W@1s", paces: true, ..even }, 1.1),
        (Case { paces: true, clients: 1024, ..even }, 0.97),
        (Case { paces: true, clients: 1024, slower: 2.0, ..even }, 1.03),
    ];
    let are_met = cases.map(|(case, least_gain)| {
        let ((balanced, share), (spread, spread_share)) = (run(case, true), run(case, false));
        println!(
            "| {} | {} | {} | {} | {balanced:.0} | {:.2}% | {spread:.0} | {:.2}% |",
            case.budget,
            case.clients,
            if case.paces { "yes" } else { "no" },
            if case.slower > 1.0 { "two half as fast" } else { "equal" },
            100.0 * share,
            100.0 * spread_share
        );
        balanced >= least_gain * spread && share <= 0.01
    });
    assert_eq!(are_met, [true; 6]);
}
