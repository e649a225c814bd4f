//! How often luck alone gets an arm kept, and whether the search finds the best cap.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use wattgate_control::Provenance;
use wattgate_pilot::cap::{Arm, Evidence, Metric, Probe, Rules, Run, Search, judge, schedule};

/// How a machine's energy for one job wanders from run to run, as a logarithm.
#[derive(Debug, Clone, Copy)]
enum World {
    Normal,
    Skewed,
    Outliers,
    SteadyDrift,
    WarmingUp,
    Wandering,
    Cycling,
}

const WORLDS: [(World, &str); 7] = [
    (World::Normal, "Normal noise of 2%"),
    (World::Skewed, "Log-normal noise"),
    (World::Outliers, "15% of runs take 35% more"),
    (World::SteadyDrift, "A drift of 2% a run"),
    (World::WarmingUp, "Warming up, from 22% more"),
    (World::Wandering, "Correlated noise (0.8 a run)"),
    (World::Cycling, "A cycle of 3 to 40 runs"),
];

impl World {
    fn course(self, runs: usize, rng: &mut ChaCha8Rng) -> Vec<f64> {
        let (phase, period) = (rng.random_range(0.0..6.3), rng.random_range(3.0..40.0));
        let mut level = 0.0;
        let at = |run: usize| {
            let (run, noise): (f64, f64) = (run as f64, rng.sample(StandardNormal));
            match self {
                Self::Normal => 0.02 * noise,
                Self::Skewed => 0.02 * noise.exp(),
                Self::Outliers => 0.01 * noise + if rng.random_bool(0.15) { 0.3 } else { 0.0 },
                Self::SteadyDrift => 0.02 * run + 0.001 * noise,
                Self::WarmingUp => 0.2 * (-run / 3.0).exp() + 0.002 * noise.exp(),
                Self::Wandering => {
                    level = 0.8 * level + 0.02 * noise;
                    level
                }
                Self::Cycling => 0.03 * (phase + 6.3 * run / period).sin() + 0.01 * noise,
            }
        };
        (0..runs).map(at).collect()
    }
}

/// The share of pilots that keep any arm. Time is steady and any saving will do, so that the
/// test of the energy stands alone.
fn kept_share(world: World, arms: usize, repeats: u32, saving: f64, trials: u32) -> f64 {
    let keeps = |trial: &u32| {
        let mut rng = ChaCha8Rng::seed_from_u64(u64::from(*trial) << 16 | u64::from(repeats));
        let blocks = schedule(arms + 1, repeats, rng.random());
        let order =
            blocks.iter().zip(1..).flat_map(|(arms, at)| arms.iter().map(move |a| (*a, at)));
        let course = world.course(blocks.concat().len(), &mut rng);
        let runs = order.zip(course).map(|((arm, block), noise)| {
            let mut run = Run::new(arm, Some(block), Provenance::Simulated);
            let energy_j = noise.exp() * if arm == 1 { 1.0 - saving } else { 1.0 };
            run.figures.extend([(Metric::EnergyJ, energy_j)]);
            run
        });
        let arms = vec![Arm::default(); arms + 1];
        let evidence = Evidence { arms, runs: runs.collect(), ..Evidence::default() };
        judge(evidence, &Rules { min_saving: 0.0, ..Rules::default() }).best.is_some()
    };
    (0..trials).filter(keeps).count() as f64 / f64::from(trials)
}

fn percents(shares: [f64; 4]) -> String {
    shares.map(|share| format!("{:.2}%", 100.0 * share)).join(" | ")
}

/// This test and the next print the tables of `bench/all pilot-chance`.
#[test]
fn arms_that_are_the_same_are_kept_in_at_most_five_percent_of_pilots() {
    let trials = std::env::var("PILOT_TRIALS").map_or(400, |text| text.parse().unwrap());
    let designs = [(2, 2), (2, 3), (5, 3), (3, 6)];
    let headings = designs.map(|(arms, repeats)| format!("{arms} arms, {repeats} repeats"));
    println!("| Energy from run to run | {} |\n|---|---|---|---|---|", headings.join(" | "));
    for (world, name) in WORLDS {
        let shares = designs.map(|(arms, repeats)| kept_share(world, arms, repeats, 0.0, trials));
        println!("| {name} | {} |", percents(shares));
        assert!(shares.iter().all(|share| *share <= 0.05), "{world:?}: {shares:?}");
    }
}

#[test]
fn a_true_saving_is_kept_in_most_pilots() {
    let shares = [2, 3, 4, 6].map(|repeats| kept_share(World::Normal, 2, repeats, 0.133, 400));
    println!("| A true saving of 13.3% | 2 repeats | 3 | 4 | 6 |\n|---|---|---|---|---|");
    println!("| Kept, of 400 pilots with two arms and 2% noise | {} |", percents(shares));
    assert!(shares.is_sorted() && shares[2] > 0.95, "{shares:?}");
}

#[test]
fn every_block_holds_every_arm_and_more_repeats_keep_the_earlier_blocks() {
    let blocks = schedule(4, 9, 7);
    assert_eq!(blocks[..5], schedule(4, 5, 7));
    assert_ne!(blocks, schedule(4, 9, 8));
    for mut block in blocks {
        block.sort_unstable();
        assert_eq!(block, [0, 1, 2, 3]);
    }
}

/// A job that draws 650 W when it may, and slows with the square of the power that it lacks.
fn searched(max_slowdown: f64) -> (Vec<f64>, usize) {
    let search = Search { least_w: 200.0, most_w: 700.0, max_slowdown };
    let mut probes = Vec::new();
    while let Some(cap_w) = search.next_w(&probes) {
        let share = (cap_w / 650.0).min(1.0);
        let time = 1.0 + 4.0 * (1.0 - share).powi(2);
        probes.push(Probe {
            cap_w,
            energy_change: Some(share * time - 1.0),
            time_change: Some(time - 1.0),
        });
        assert!(probes.len() <= Search::MOST_PROBES);
    }
    (search.finalists_w(&probes), probes.len())
}

#[test]
fn the_search_ends_near_the_lowest_cap_that_is_quick_enough() {
    // 80% of the allowed 10% is used up at 558 W.
    let (finalists_w, probes) = searched(0.1);
    assert!((558.0..572.0).contains(&finalists_w[0]), "{finalists_w:?}");
    assert!(finalists_w[1] > finalists_w[0] && probes <= 6);
}

#[test]
fn a_search_in_which_every_cap_fails_still_ends_with_two_gentle_arms() {
    let search = Search { least_w: 200.0, most_w: 700.0, max_slowdown: 0.1 };
    let mut probes = Vec::new();
    while let Some(cap_w) = search.next_w(&probes) {
        probes.push(Probe { cap_w, energy_change: None, time_change: None });
    }
    assert_eq!(search.finalists_w(&probes), [694.0, 688.0]);
}
