//! The fuzz targets of the file loaders, on their seeds and a few damaged copies of each. This
//! stands in for libFuzzer, so that the targets are built and run with every change.

use std::fs;
use std::path::Path;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

#[macro_export]
macro_rules! fuzz_target {
    (|$bytes:ident: &[u8]| $body:block) => {
        pub fn run($bytes: &[u8]) $body
    };
}

#[macro_export]
macro_rules! fuzz_mutator {
    ($mutator:expr) => {};
}

/// Changes one byte, or now and then cuts the end off.
pub fn fuzzer_mutate(data: &mut [u8], size: usize, _max_size: usize) -> usize {
    let seed = data[..size].iter().fold(0, |sum: u64, byte| sum.rotate_left(5) ^ u64::from(*byte));
    // The byte past the end is drawn anew for each copy.
    let mut random = ChaCha8Rng::seed_from_u64(seed ^ (u64::from(data[size]) << 32));
    let at = random.random_range(0..size.max(1));
    data[at] = if random.random() { data[random.random_range(0..=at)] } else { random.random() };
    if random.random_ratio(1, 10) { at } else { size }
}

fn survives_damage(target: &str, copies: usize, run: fn(&[u8])) {
    let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/seeds").join(target);
    for seed in fs::read_dir(seeds).unwrap() {
        let whole = fs::read(seed.unwrap().path()).unwrap();
        run(&whole);
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..copies {
            let (mut data, mut size) = ([&whole[..], &[0; 65]].concat(), whole.len());
            for _ in 0..random.random_range(1..=2) {
                data[size] = random.random();
                size = crate::mutate_values(&mut data, size, whole.len() + 64, random.random());
            }
            let is_sound = std::panic::catch_unwind(|| run(&data[..size])).is_ok();
            assert!(is_sound, "{target} failed on:\n{}", String::from_utf8_lossy(&data[..size]));
        }
    }
}

macro_rules! targets {
    ($($name:ident: $copies:literal),*) => {
        #[allow(unused_attributes, reason = "each is a crate of its own under libFuzzer")]
        #[path = "../../../../fuzz/fuzz_targets"]
        mod targets {
            $(pub mod $name;)*
        }
        $(#[test]
        fn $name() {
            survives_damage(stringify!($name), $copies, targets::$name::run);
        })*
    };
}

// The damaged copies of each seed: fewer where a run is slow.
targets! {
    any_bytes: 20, configuration: 2, fleet_file: 30, grid_rules: 100, helper_limits: 100,
    memory_file: 30, odd_series: 6, openadr_events: 50, pilot_files: 100, policy_file: 300,
    rate_file: 50, request_trace: 50, run_record: 100, saved_results: 50, scenario_file: 40,
    schedule_file: 30, sweep_files: 60
}
