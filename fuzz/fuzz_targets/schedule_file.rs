//! Any bytes as a schedule, which must then be stored, previewed and followed.
#![no_main]

use jiff::{SignedDuration, Timestamp};
use wattgate_demand::{Follower, Schedule};
use wattgate_fuzz::{accepted, goes_on_to_use, text_of};

wattgate_fuzz::with_odd_values!();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // With that key, however it is spelled, it would open files.
    let is_closed = |text: &str| !text.contains("file") && !text.contains('\\');
    let Some(text) = text_of(bytes).filter(|text| is_closed(text)) else { return };
    let start = Timestamp::constant(1_806_192_000, 0);
    let Some(schedule) = accepted(Schedule::parse(&text, ".".as_ref(), start)) else { return };
    // Following it would call its server.
    if !goes_on_to_use() || text.contains("openadr") {
        return;
    }
    let hour = |count: i64| start + SignedDuration::from_hours(count);
    schedule.preview(start..hour(6), Some(1000.0), false).unwrap();
    let stored = serde_json::from_slice(&serde_json::to_vec(&schedule).unwrap()).unwrap();
    let mut follower = Follower::start(stored, None).unwrap();
    for count in 0..6 {
        let step = follower.step(hour(count), 1000.0, Some(800.0));
        assert!(step.ceiling_w.is_none_or(|watts| (1.0..1000.0).contains(&watts)), "{step:?}");
    }
});
