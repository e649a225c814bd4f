//! Any bytes as an OpenADR server's list of events, which must then be stored and followed.
#![no_main]

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use wattgate_demand::{Follower, Schedule};

wattgate_fuzz::with_odd_values!();

const NOW: Timestamp = Timestamp::constant(1_806_192_000, 0);
/// Its server is never asked.
const FILE: &str = r#"
format = 1
price.steps = [{ above = "150EUR/MWh", budget = "80%" }]
carbon.steps = [{ above = "400g/kWh", budget = "80%" }]
[openadr]
url = "http://127.0.0.1:1"
targets = ["site"]
levels = { 1 = "90%", 3 = "500W" }
alerts = { ALERT_GRID_EMERGENCY = "50%" }
"#;
static SCHEDULE: LazyLock<Schedule> =
    LazyLock::new(|| Schedule::parse(FILE, ".".as_ref(), NOW).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(listed) = serde_json::from_slice::<Vec<Value>>(bytes) else { return };
    let told = SCHEDULE.rehearse_events(&listed, NOW);
    if !wattgate_fuzz::goes_on_to_use() {
        return;
    }
    let stored = serde_json::to_string(&told).unwrap();
    let mut follower =
        Follower::start(serde_json::from_str(&stored).expect(&stored), None).unwrap();
    for minutes in [0, 1, 90] {
        let step = follower.step(NOW + SignedDuration::from_mins(minutes), 1000.0, Some(800.0));
        assert!(step.ceiling_w.is_none_or(|watts| (1.0..1000.0).contains(&watts)), "{step:?}");
    }
});
