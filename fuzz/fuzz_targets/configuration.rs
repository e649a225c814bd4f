//! Any bytes as the file of `--config`, through every flag's own parser.
#![no_main]

use wattgate_fuzz::{accepted, file_of, text_of};

wattgate_fuzz::with_odd_values!();

/// Any other value of these two keys might be looked up as a host's name.
fn looks_nothing_up(line: &str) -> bool {
    ["listen = \"127.0.0.1:8080\"", "admin = \"9090\""].contains(&line)
        || !["listen", "admin", "\\"].iter().any(|word| line.contains(word))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if text_of(bytes).is_none_or(|text| text.lines().all(looks_nothing_up)) {
        accepted(wattgate::rehearse_tables(&file_of("wattgate.toml", bytes)));
    }
});
