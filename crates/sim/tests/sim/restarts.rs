//! The first seconds after a restart, on a machine that may have changed.

use wattgate_control::policy::auto;
use wattgate_control::{Controller, Memory};
use wattgate_sim::{Scenario, Setup, random_scenario, simulate_with};

fn changed(scenario: &Scenario, heat: f64) -> Scenario {
    let mut hotter = Scenario { duration_s: 15.0, ..scenario.clone() };
    hotter.engine.step_w = (heat * hotter.engine.step_w).min(hotter.gpu.limit_w);
    hotter.engine.sequence_w = (heat * hotter.engine.sequence_w).min(hotter.gpu.limit_w);
    hotter
}

#[test]
#[ignore = "prints a table"]
fn head_starts() {
    for pace in [false, true] {
        let mut table = [[(0.0, 0.0, 0, 0); 6]; 3];
        for seed in 0..30 {
            let scenario = Scenario { duration_s: 40.0, ..random_scenario(seed).unwrap() };
            let setup = Setup { pace, ..Setup::new(&scenario, 1) };
            let fresh = || Controller::new(setup.config.clone(), auto()).unwrap();
            let mut first = fresh();
            simulate_with(&scenario, &setup, &mut first).unwrap();
            let setup = Setup { seed: 2, warm_up_s: 0.0, ..setup.clone() };
            for (row, heat) in table.iter_mut().zip([1.0, 1.1, 1.25]) {
                let mut cold_tokens = 1.0;
                for (cell, share) in row.iter_mut().zip([-1.0, 1.0, 0.25, 0.1, 0.0, -2.0]) {
                    let mut one = fresh();
                    if share != -1.0 {
                        let mut value = toml::Value::try_from(first.memory()).unwrap();
                        let known = value["known_sequences"].as_float().unwrap();
                        value["known_sequences"] = (known * f64::max(share, 0.0)).into();
                        if share == -2.0 {
                            value["terms"] = toml::Value::Array(Vec::new());
                        }
                        one.recall(&value.try_into::<Memory>().unwrap());
                    }
                    let run = simulate_with(&changed(&scenario, heat), &setup, &mut one).unwrap();
                    if share == -1.0 {
                        cold_tokens = run.tokens.max(1) as f64;
                    }
                    cell.0 += (run.tokens.max(1) as f64 / cold_tokens).ln() / 30.0;
                    cell.1 += run.violation_share / 30.0;
                    cell.2 += i32::from(!run.held);
                    cell.3 += i32::from(run.budgets.iter().any(|it| it.peak_w > 1.05 * it.watts));
                }
            }
        }
        println!("pace {pace}: cold, 1, .25, .1, 0, margin only");
        table.iter().for_each(|row| println!("{row:.3?}"));
    }
}
