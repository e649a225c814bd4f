//! Runs side by side.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wattgate_analysis::{Analysis, compare};

use crate::{assert_near, assert_says, single, under};

fn run(seed: u64, watts: f64, duration_s: u32, tokens_per_s: Option<f64>) -> (String, Analysis) {
    let (mut rng, mut drift_w) = (ChaCha8Rng::seed_from_u64(seed), 0.0);
    let mut trace = single((1.0, f64::from(duration_s)), |_| {
        drift_w = 0.8 * drift_w + rng.random_range(-20.0..20.0);
        watts + drift_w
    });
    for (t_s, rate) in (0..=duration_s).map(f64::from).zip(tokens_per_s.iter().cycle()) {
        trace.push_tokens(t_s, rate * t_s);
    }
    (format!("run{seed}"), under(trace, &[]))
}

#[test]
fn less_power_for_even_fewer_tokens_is_reported_as_more_energy() {
    let runs = vec![run(1, 700.0, 600, Some(1000.0)), run(2, 560.0, 600, Some(700.0))];
    let comparison = compare(runs, false);
    let change = comparison.runs[1].changes.unwrap().energy_per_work.unwrap();
    assert!((change.low.unwrap()..change.high.unwrap()).contains(&(0.8 / 0.7 - 1.0)));
    assert!(comparison.finding.contains("more energy per token"), "{}", comparison.finding);
}

#[test]
fn noise_is_no_clear_change() {
    let comparison = compare(vec![run(1, 700.0, 600, None), run(2, 700.0, 600, None)], false);
    assert!(comparison.finding.contains("no clear change"), "{}", comparison.finding);
}

#[test]
fn no_saving_is_claimed_when_the_work_is_unknown() {
    let comparison = compare(vec![run(1, 700.0, 600, None), run(2, 560.0, 600, Some(9.0))], false);
    assert_eq!(comparison.runs[1].changes.unwrap().energy_per_work, None);
    assert_says(&comparison.warnings, "no energy saving");
}

#[test]
fn the_same_job_is_compared_by_its_whole_energy() {
    let comparison = compare(vec![run(1, 700.0, 6000, None), run(2, 560.0, 6500, None)], true);
    let changes = comparison.runs[1].changes.unwrap();
    assert_near(changes.energy_per_work.unwrap().value, -0.133, 0.005);
    assert_near(changes.throughput.unwrap().value, 6.0 / 6.5 - 1.0, 1e-9);
}
