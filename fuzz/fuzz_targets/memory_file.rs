//! Any bytes as the file of what was learned. A controller must then run on what it holds.
#![no_main]

use std::sync::LazyLock;

use serde::Deserialize;
use wattgate_control::policy::auto;
use wattgate_control::{Controller, Memory};
use wattgate_fuzz::{accepted, file_of, goes_on_to_use};
use wattgate_sim::{Scenario, Setup, simulate_with};

wattgate_fuzz::with_odd_values!();

static SCENARIO: LazyLock<Scenario> =
    LazyLock::new(|| Scenario { duration_s: 0.5, ..Scenario::built_in("chat-8b").unwrap() });

/// As in a checkpoint of the Python package, where no checksum stands in the way.
#[derive(Deserialize)]
struct Unchecked {
    memory: Memory,
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if !goes_on_to_use() {
        accepted(wattgate::rehearse_memory(&file_of("memory.json", bytes)));
    } else if let Ok(Unchecked { memory }) = serde_json::from_slice(bytes) {
        let setup = Setup { pace: true, ..Setup::new(&SCENARIO, 1) };
        let mut controller = Controller::new(setup.config.clone(), auto()).unwrap();
        controller.recall(&memory);
        assert!(simulate_with(&SCENARIO, &setup, &mut controller).unwrap().energy_j.is_finite());
        let kept = serde_json::to_string(&controller.memory()).unwrap();
        assert!(serde_json::from_str::<Memory>(&kept).is_ok(), "{kept}");
    }
});
