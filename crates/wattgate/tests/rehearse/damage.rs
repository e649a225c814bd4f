//! The fuzz targets of the file loaders, on their seeds and a few damaged copies of each. This
//! stands in for libFuzzer, so that the targets are built and run with every change.

use std::fs;
use std::path::Path;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const COPIES: usize = 120;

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

fn survives_damage(target: &str, run: fn(&[u8])) {
    let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/seeds").join(target);
    for seed in fs::read_dir(seeds).unwrap() {
        let whole = fs::read(seed.unwrap().path()).unwrap();
        run(&whole);
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..COPIES {
            let (mut data, mut size) = ([&whole[..], &[0; 65]].concat(), whole.len());
            for _ in 0..random.random_range(1..=2) {
                data[size] = random.random();
                size = crate::swap_a_number(&mut data, size, whole.len() + 64, random.random());
            }
            let is_sound = std::panic::catch_unwind(|| run(&data[..size])).is_ok();
            assert!(is_sound, "{target} failed on:\n{}", String::from_utf8_lossy(&data[..size]));
        }
    }
}

macro_rules! targets {
    ($($name:ident),*) => {
        #[allow(unused_attributes, reason = "each is a crate of its own under libFuzzer")]
        #[path = "../../../../fuzz/fuzz_targets"]
        mod targets {
            $(pub mod $name;)*
        }
        $(#[test]
        fn $name() {
            survives_damage(stringify!($name), targets::$name::run);
        })*
    };
}

targets!(
    any_bytes,
    configuration,
    fleet_file,
    grid_rules,
    odd_series,
    pilot_files,
    policy_file,
    rate_file,
    request_trace,
    run_record,
    scenario_file,
    schedule_file,
    sweep_files
);
