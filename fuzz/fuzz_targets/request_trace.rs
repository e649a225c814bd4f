//! Any bytes as the requests that a scenario replays.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let file = wattgate_fuzz::file_of("requests.csv", text);
    let Ok(requests) = wattgate_logs::requests::read(&file) else { return };
    assert!(requests.iter().all(|request| request.at_s.is_finite() && request.at_s >= 0.0));
    assert!(requests.iter().map(|request| request.at_s).is_sorted());
});
