//! Hands an input to a loader, and makes new inputs.

use std::path::PathBuf;
use std::sync::LazyLock;

const ODD_NUMBERS: [&str; 20] = [
    "0",
    "1",
    "2",
    "7",
    "-1",
    "0.0",
    "-0.0",
    "0.5",
    "0.999999999",
    "1e-9",
    "1e-320",
    "1e9",
    "1e308",
    "-1e308",
    "nan",
    "inf",
    "null",
    "65536",
    "4294967295",
    "18446744073709551615",
];

/// Writes `bytes` for a reader that takes only files. Each name has one file for the whole run.
pub fn file_of(name: &str, bytes: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    let path = FOLDER.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

/// The text of a file of settings, as the binary decodes it.
pub fn text_of(bytes: &[u8]) -> Option<String> {
    wattgate_text::decode(bytes).ok()
}

/// A refusal must say something.
pub fn accepted<T, E: std::fmt::Display>(result: Result<T, E>) -> Option<T> {
    result.map_err(|error| assert!(!error.to_string().trim().is_empty())).ok()
}

/// A mutator for TOML and JSON, whose syntax most changes of bytes break. Half the time it swaps a
/// number for an odd one, and so reaches the checks behind the parser.
pub fn swap_a_number(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let is_start = |at: &usize| data[*at].is_ascii_digit() && b" :[,\"'@".contains(&data[at - 1]);
    let starts: Vec<usize> = (1..size).filter(is_start).collect();
    let seed = seed.wrapping_mul(2_654_435_761) as usize >> 4;
    if starts.is_empty() || seed & 1 == 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    }
    let odd = ODD_NUMBERS[seed / 2 % ODD_NUMBERS.len()].as_bytes();
    let start = starts[seed / 2 / ODD_NUMBERS.len() % starts.len()];
    let digits = data[start..size].iter().take_while(|byte| b"0123456789.e".contains(byte)).count();
    let new_size = size - digits + odd.len();
    if new_size > max_size {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    }
    data.copy_within(start + digits..size, start + odd.len());
    data[start..start + odd.len()].copy_from_slice(odd);
    new_size
}

/// Makes [`swap_a_number`] the target's mutator.
#[macro_export]
macro_rules! with_odd_numbers {
    () => {
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::swap_a_number(data, size, max_size, seed)
        });
    };
}
