//! Any bytes as a cap pilot's progress, or as the saved analysis that `--baseline` names.
#![no_main]

use wattgate_fuzz::{accepted, file_of};

wattgate_fuzz::with_odd_values!();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = file_of("pilot.json", bytes);
    if bytes.starts_with(b"{\"format\"") {
        accepted(wattgate::rehearse_progress(file.parent().unwrap()));
    } else if let Some(cost_j) = accepted(wattgate::rehearse_baseline(&file)).flatten() {
        assert!(!cost_j.is_nan());
    }
});
