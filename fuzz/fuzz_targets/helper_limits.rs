//! Any bytes as the root helper's limits, which must never widen what a board allows.
#![no_main]

use wattgate_firmware::{Board, rehearse_limits};

wattgate_fuzz::with_odd_values!();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (caps_w, clocks_mhz) = (200.0..=700.0, 345..=1980);
    let board = Board {
        cap_w: Some(600.0),
        cap_range_w: Some(caps_w.clone()),
        clock_range_mhz: Some(clocks_mhz.clone()),
        ..Board::default()
    };
    for left in wattgate_fuzz::accepted(rehearse_limits(bytes, &board)).unwrap_or_default() {
        let mut ends_w = left.cap_range_w.iter().flat_map(|it| [it.start(), it.end()]);
        assert!(ends_w.all(|watts| caps_w.contains(watts)));
        let mut ends_mhz = left.clock_range_mhz.iter().flat_map(|it| [it.start(), it.end()]);
        assert!(ends_mhz.all(|mhz| clocks_mhz.contains(mhz)));
    }
});
