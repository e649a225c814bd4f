//! Any bytes as the file of `--config`, through every flag's own parser.
#![no_main]

use wattgate_fuzz::{accepted, file_of};

wattgate_fuzz::with_odd_numbers!();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    accepted(wattgate::rehearse_tables(&file_of("wattgate.toml", bytes)));
});
