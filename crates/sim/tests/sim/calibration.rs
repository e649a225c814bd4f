//! The built-in servers against the measurements that they were fitted to, where those are at hand.
//! The tests print the tables of `bench/all calibration`.

use std::collections::HashMap;
use std::path::PathBuf;

use wattgate_control::policy::fixed_limit;
use wattgate_sim::Scenario;

use crate::mechanics::at_fixed_limit;
use crate::{built_in, settled, watch};

fn read_table(name: &str) -> Option<Vec<HashMap<String, String>>> {
    let beside = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data");
    let data = PathBuf::from(std::env::var_os("WATTGATE_DATA").unwrap_or(beside.into()));
    let path = data.join("calibration").join(name);
    let text =
        std::fs::read_to_string(path).inspect_err(|_| eprintln!("skipped: no {name}")).ok()?;
    let mut rows = text.lines().map(|line| line.split(',').map(str::to_owned));
    let header: Vec<String> = rows.next()?.collect();
    Some(rows.map(|cells| header.iter().cloned().zip(cells).collect()).collect())
}

#[test]
fn power_and_throughput_follow_the_measured_batch_sweeps() {
    let Some(rows) = read_table("mlenergy-v3-batch-sweep.csv") else { return };
    println!("| Batches of 8 to 256 | Largest error of power | Of throughput |\n|---|---|---|");
    for (name, model) in [
        ("chat-8b", "meta-llama/Llama-3.1-8B-Instruct"),
        ("shifting-14b", "Qwen/Qwen3-14B"),
        ("chat-32b", "Qwen/Qwen3-32B"),
        ("chat-70b", "meta-llama/Llama-3.1-70B-Instruct"),
    ] {
        let mut scenario = Scenario { duration_s: 330.0, ..built_in(name) };
        scenario.traffic.mixes.truncate(1);
        let wanted = ["lm-arena-chat", model, "H100", &scenario.gpu.count.to_string()];
        let runs = rows
            .iter()
            .filter(|row| ["task", "model", "gpu", "num_gpus"].map(|key| &row[key]) == wanted);
        let (mut compared, mut power_error, mut rate_error) = (0, 0_f64, 0_f64);
        for run in runs {
            let [batch, watts, rate] = ["max_batch", "avg_power_w", "output_tok_s"]
                .map(|key| run[key].parse::<f64>().unwrap());
            if batch <= 256.0 {
                let ours = at_fixed_limit(&scenario, batch as u32);
                let our_rate = ours.tokens as f64 / ours.duration_s;
                power_error = power_error.max((ours.mean_w / watts - 1.0).abs());
                rate_error = rate_error.max((our_rate / rate - 1.0).abs());
                compared += 1;
            }
        }
        println!("| `{name}` | {:.1}% | {:.1}% |", 100.0 * power_error, 100.0 * rate_error);
        assert!(compared == 8 && power_error < 0.06 && rate_error < 0.08, "{name}: {compared}");
    }
}

fn relative_deviation(values: &[f64]) -> f64 {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (values.iter().map(|value| (value / mean - 1.0).powi(2)).sum::<f64>() / values.len() as f64)
        .sqrt()
}

#[test]
fn the_one_second_mean_wanders_as_in_the_measured_traces() {
    println!("| Wander of the one-second mean | Simulated | Measured |\n|---|---|---|");
    for (name, trace, batch) in [
        ("chat-8b", "8b-1gpu", 8),
        ("chat-8b", "8b-1gpu", 64),
        ("chat-70b", "70b-4gpu", 8),
        ("chat-70b", "70b-4gpu", 32),
        ("chat-70b", "70b-4gpu", 128),
    ] {
        let Some(rows) = read_table(&format!("traces/infer-llama-3.1-{trace}-batch{batch}.csv"))
        else {
            return;
        };
        let watts: Vec<f64> =
            rows.iter().map(|row| row["power_total_W"].parse().unwrap()).collect();
        let steady = &watts[watts.len() / 5..watts.len() * 4 / 5];
        let measured = relative_deviation(
            &steady.windows(10).map(|window| window.iter().sum()).collect::<Vec<_>>(),
        );

        let scenario = built_in(name);
        let mut setup = settled(&scenario, false, 1);
        setup.config.guarded = false;
        let run = watch(&scenario, &setup, fixed_limit(batch), |_, _| {});
        let ours = relative_deviation(
            &run.between(30.0, 210.0).map(|moment| moment.mean_w).collect::<Vec<_>>(),
        );
        println!(
            "| `{name}`, batch of {batch} | {:.1}% | {:.1}% |",
            100.0 * ours,
            100.0 * measured
        );
        assert!((0.6..1.6).contains(&(ours / measured)));
    }
}
