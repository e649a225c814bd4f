//! The first seconds after a restart, on a machine that may have changed meanwhile.

use wattgate_control::policy::auto;
use wattgate_control::{Controller, Memory};
use wattgate_sim::{Scenario, Setup, random_scenario, simulate_with};

const SERVERS: u64 = 30;

/// Its first 15 s, with decoding that draws `heat` times the power.
fn restarted(scenario: &Scenario, heat: f64) -> Scenario {
    let mut later = Scenario { duration_s: 15.0, ..scenario.clone() };
    for watts in [&mut later.engine.step_w, &mut later.engine.sequence_w] {
        *watts = (heat * *watts).min(scenario.gpu.limit_w);
    }
    later
}

/// It prints the table of `bench/all restarts`.
#[test]
fn a_resumed_start_passes_the_budget_no_more_than_a_fresh_one() {
    println!(
        "| Lever | Power at the restart | Violation share: fresh | Resumed | If it jumped back \
         | Tokens, resumed over fresh |\n|---|---|---|---|---|---|"
    );
    for (lever, pace) in [("Admission", false), ("Pacing", true)] {
        // For each heat and each start: violation share, and the logarithm of tokens.
        let mut means = [1.0, 1.25].map(|heat| (heat, [(0.0, 0.0); 3]));
        for seed in 0..SERVERS {
            let scenario = Scenario { duration_s: 40.0, ..random_scenario(seed).unwrap() };
            let setup = Setup { pace, ..Setup::new(&scenario, 1) };
            let run = |scenario: &Scenario, seed, memory: &Memory| {
                let mut controller = Controller::new(setup.config.clone(), auto()).unwrap();
                controller.recall(memory);
                let setup = Setup { seed, warm_up_s: 0.0, ..setup.clone() };
                (simulate_with(scenario, &setup, &mut controller).unwrap(), controller.memory())
            };
            let learned = run(&scenario, 1, &Memory::default()).1;
            let starts = [Memory::default(), learned.clone().without_head_start(), learned];
            for (heat, means) in &mut means {
                for (mean, memory) in means.iter_mut().zip(&starts) {
                    let outcome = run(&restarted(&scenario, *heat), 2, memory).0;
                    mean.0 += outcome.violation_share / SERVERS as f64;
                    mean.1 += (outcome.tokens.max(1) as f64).ln() / SERVERS as f64;
                }
            }
        }
        for (heat, [fresh, resumed, with_head_start]) in means {
            let power = if heat > 1.0 { "Up to 25% higher" } else { "As before" };
            let shares =
                [fresh, resumed, with_head_start].map(|it| format!("{:.1}%", 100.0 * it.0));
            let tokens = (resumed.1 - fresh.1).exp();
            println!("| {lever} | {power} | {} | {tokens:.2} |", shares.join(" | "));
            assert!(resumed.0 <= 1.05 * fresh.0 + 0.003 && tokens > 0.85);
        }
    }
}
