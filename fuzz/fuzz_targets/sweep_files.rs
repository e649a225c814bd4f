//! Any bytes as a sweep's result, which is then shown and made ready to fit, and as its prompts.
#![no_main]

use wattgate_fuzz::{accepted, file_of, goes_on_to_use};
use wattgate_sweep::{Prompts, Sweep};

wattgate_fuzz::with_odd_values!();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = file_of(["input.json", "input.jsonl", "input.txt"][bytes.len() % 3], bytes);
    if let Some(sweep) = accepted(Sweep::read(&file)) {
        if goes_on_to_use() {
            assert!(!sweep.report().to_string().is_empty());
            accepted(wattgate_fit::Evidence::of_sweep(&sweep));
        }
    } else if let Some(prompts) = accepted(Prompts::read(&file)) {
        prompts.nth(u64::MAX);
    }
});
