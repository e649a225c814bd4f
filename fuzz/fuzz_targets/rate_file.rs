//! Any bytes as a file of prices or carbon intensities.
#![no_main]

use wattgate_logs::rates::{self, RateKind, RateOptions};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let file = wattgate_fuzz::file_of("rates.csv", text);
    let options = RateOptions {
        kind: if text.len() & 1 == 0 { RateKind::Price } else { RateKind::Carbon },
        column: None,
        unit: (text.len() & 2 == 0).then(|| "EUR kg/MWh".into()),
        timezone: (text.len() & 4 == 0).then(wattgate_fuzz::logs::zone).flatten(),
        date_order: None,
    };
    let Ok(series) = rates::read(&file, &options) else { return };
    assert!(series.periods.iter().all(|(start, end, rate)| start < end && rate.is_finite()));
    assert!(series.periods.windows(2).all(|two| two[0].1 <= two[1].0));
});
