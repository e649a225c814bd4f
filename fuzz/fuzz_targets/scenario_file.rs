//! Any bytes as a scenario, which must then run for a few ticks.
#![no_main]

use wattgate_control::policy::auto;
use wattgate_fuzz::{accepted, goes_on_to_use, text_of};
use wattgate_sim::{Scenario, Setup, simulate};

wattgate_fuzz::with_odd_values!();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(scenario) = text_of(bytes).and_then(|text| accepted(Scenario::parse(&text))) else {
        return;
    };
    assert!(scenario.duration_s > 0.0 && scenario.gpu.idle_w <= scenario.gpu.limit_w);
    if !goes_on_to_use() {
        return;
    }
    let scenario = Scenario { duration_s: 0.2, ..scenario };
    let Some(outcome) = accepted(simulate(&scenario, &Setup::new(&scenario, 1), auto())) else {
        return;
    };
    assert!(outcome.energy_j.is_finite() && (0.0..=1.0).contains(&outcome.violation_share));
});
