//! Any bytes as a utility's rules, which must then judge a short trace.
#![no_main]

use wattgate_fuzz::{accepted, goes_on_to_use, text_of};
use wattgate_grid::{Profile, RuleSet, judge};

wattgate_fuzz::with_odd_values!();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(set) = text_of(bytes).and_then(|text| accepted(RuleSet::from_toml(&text))) else {
        return;
    };
    if !goes_on_to_use() {
        return;
    }
    let points = (0..12).map(|step| (f64::from(step) / 2.0, f64::from(step % 5) * 1e6));
    for check in judge(&Profile::of_points(points).unwrap(), set.rules()) {
        assert!(check.limit.is_finite() && check.value.is_none_or(f64::is_finite), "{check:?}");
    }
});
