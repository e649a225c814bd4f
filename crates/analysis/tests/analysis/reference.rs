//! Window statistics against a brute-force reference on a fine grid.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wattgate_analysis::Options;
use wattgate_control::Budget;
use wattgate_logs::{DeviceInfo, TraceBuilder};

use crate::{assert_near, with};

/// Readings fall on every fifth tick, so that the grid sees between them.
const TICK_S: f64 = 0.002;

/// Ticks and watts: a noisy load that steps between levels, with holes short and long.
fn readings(rng: &mut ChaCha8Rng, ticks: usize, gap_chance: f64) -> Vec<(usize, f64)> {
    let (usual, noise_w) = (rng.random_range(2..12), rng.random_range(0.1..60.0));
    let (mut tick, mut level_w, mut readings) = (5 * rng.random_range(0..20), 300.0, Vec::new());
    while tick < ticks {
        if rng.random_bool(0.01) {
            level_w = rng.random_range(70.0..640.0);
        }
        readings.push((tick, level_w + rng.random_range(-noise_w..noise_w)));
        let intervals = if rng.random_bool(gap_chance) { rng.random_range(2..12) } else { 1 };
        tick += 5 * (usual * intervals + rng.random_range(0..2));
    }
    readings
}

/// The power at the start and end of each tick; NaN where it is not known.
fn on_grid(readings: &[(usize, f64)], as_means: bool, ticks: usize) -> Vec<[f64; 2]> {
    let mut steps: Vec<usize> = readings.windows(2).map(|two| two[1].0 - two[0].0).collect();
    steps.sort_unstable();
    let median = (steps[steps.len() / 2] + steps[(steps.len() - 1) / 2]) as f64 / 2.0;
    let mut grid = vec![[f64::NAN; 2]; ticks];
    for two in readings.windows(2) {
        let [(from, from_w), (to, to_w)] = [two[0], two[1]];
        let length = (to - from) as f64;
        if as_means || length <= 5.0 * median {
            let from_w = if as_means { to_w } else { from_w };
            let at = |into: usize| from_w + (to_w - from_w) * into as f64 / length;
            for (into, tick) in grid[from..to].iter_mut().enumerate() {
                *tick = [at(into), at(into + 1)];
            }
        }
    }
    grid
}

#[derive(Debug, Default)]
struct Expected {
    peak_w: Option<f64>,
    whole_s: f64,
    above_s: f64,
    excess_j: f64,
    longest_s: f64,
}

fn brute_force(means_w: &[f64], Budget { watts, window_s }: Budget) -> Expected {
    let width = (window_s / TICK_S).round() as usize;
    let (mut sums, mut known, mut expected) = (vec![0.0], 0, Expected::default());
    let (mut previous, mut episode_s) = (None, 0.0);
    for (tick, mean_w) in means_w.iter().enumerate() {
        known = if mean_w.is_nan() { 0 } else { known + 1 };
        sums.push(sums[tick] + if mean_w.is_nan() { 0.0 } else { *mean_w });
        let trailing =
            (known >= width).then(|| (sums[tick + 1] - sums[tick + 1 - width]) / width as f64);
        expected.peak_w = expected.peak_w.into_iter().chain(trailing).reduce(f64::max);
        if let (Some(before), Some(after)) = (previous, trailing) {
            let [a, b]: [f64; 2] = [before - watts, after - watts];
            let above_s = TICK_S * (a.max(0.0) + b.max(0.0)) / (a.abs() + b.abs());
            expected.whole_s += TICK_S;
            expected.above_s += above_s;
            expected.excess_j += 0.5 * above_s * (a.max(0.0) + b.max(0.0));
            episode_s = above_s + if a > 0.0 { episode_s } else { 0.0 };
            expected.longest_s = expected.longest_s.max(episode_s);
        } else {
            episode_s = 0.0;
        }
        previous = trailing;
    }
    expected
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn window_statistics_equal_brute_force(
        seed: u64,
        devices in 1..5_u32,
        ticks in 2_000..170_000_usize,
        gap_chance in prop::sample::select(vec![0.0, 0.0002, 0.02]),
        watts in 150.0..500.0,
        window_ticks in 5..4_000_u32,
    ) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut trace = TraceBuilder::default();
        let (mut total, mut energy_j) = (vec![[0.0; 2]; ticks], 0.0);
        for index in 0..devices {
            let device = trace.add_device(DeviceInfo::named(index.to_string()));
            let (readings, as_means) = (readings(&mut rng, ticks, gap_chance), rng.random_bool(0.3));
            let mut from_s = readings[0].0 as f64 * TICK_S;
            for &(tick, watts) in &readings {
                let t_s = tick as f64 * TICK_S;
                trace.push_mean_power(device, if as_means { from_s } else { t_s }, t_s, watts);
                from_s = t_s;
            }
            for (sum, own) in total.iter_mut().zip(on_grid(&readings, as_means, ticks)) {
                *sum = [sum[0] + own[0], sum[1] + own[1]];
                energy_j += if own[0].is_nan() { 0.0 } else { 0.5 * (own[0] + own[1]) * TICK_S };
            }
        }
        let budget = Budget { watts: watts * f64::from(devices), window_s: f64::from(window_ticks) * TICK_S };
        let analysis = with(trace, Options { budgets: vec![budget], ..Options::default() });

        let means_w: Vec<f64> = total.iter().map(|[from_w, to_w]| 0.5 * (from_w + to_w)).collect();
        let known = || means_w.iter().filter(|watts| !watts.is_nan());
        assert_near(analysis.energy_j, energy_j, 1e-4);
        assert_near(analysis.mean_w, known().sum::<f64>() / known().count() as f64, 1e-6);
        assert_near(analysis.peak_w, total.iter().flatten().copied().fold(0.0, f64::max), 1e-6);

        let table = analysis.windows.iter().map(|w| (w.window_s, w.peak_w, w.violation_share, w.excess_j, w.longest_episode_s));
        let own = analysis.budgets.iter().map(|b| (b.window_s, b.peak_w, b.violation_share, b.excess_j, b.longest_episode_s));
        for (window_s, peak_w, share, excess_j, longest_s) in table.chain(own) {
            let expected = brute_force(&means_w, Budget { window_s, ..budget });
            prop_assert_eq!(peak_w.is_some(), expected.peak_w.is_some());
            if expected.whole_s > 0.0 {
                // The grid misses what a mean does within one tick.
                assert_near(peak_w, expected.peak_w.unwrap(), 0.02 / window_s);
                assert_near(share, expected.above_s / expected.whole_s, 2e-4);
                assert_near(excess_j, expected.excess_j, 0.01 + 2e-4 * expected.excess_j);
                assert_near(longest_s, expected.longest_s, TICK_S);
            }
        }
    }
}
