//! Any bytes as a pool's values in etcd and a member's remembered seat, each as `KEY=JSON` on a
//! line. A steward then holds some rounds, and follows the schedule.
#![no_main]
#![allow(dead_code, reason = "the fleet's private modules are taken in whole")]

#[path = "../../crates/fleet/src/records.rs"]
mod records;
#[path = "../../crates/fleet/src/member/remembered.rs"]
mod remembered;

use jiff::{SignedDuration, Timestamp};
use records::{Book, Digest, Notes, Settings};
use remembered::Remembered;
use serde::de::DeserializeOwned;
use wattgate_demand::{Follower, Schedule};
use wattgate_fleet::Address;
use wattgate_pool::{Entry, Overview, Seat, Steward, Tenant, View};

wattgate_fuzz::with_odd_values!();

fn values<T: DeserializeOwned>(bytes: &[u8], key: &str) -> Vec<T> {
    let lines = bytes.split(|byte| *byte == b'\n');
    let values = lines.filter_map(|line| line.strip_prefix(key.as_bytes()));
    values.filter_map(|json| wattgate_fuzz::accepted(serde_json::from_slice(json))).collect()
}

fn hold_rounds(mut view: View, notes: &Notes) {
    let mut steward = Steward::default();
    steward.unseen = notes.unseen.clone();
    for now_s in [0.0, 0.5, 60.0] {
        for change in steward.round(now_s, &view, None).changes {
            // A seat that cannot be read would stop every later round.
            let stored = serde_json::to_string(&change.seat).unwrap();
            let entry = view.members.iter_mut().find(|it| it.name == change.name).unwrap();
            entry.seat = Some(serde_json::from_str(&stored).expect(&stored));
        }
    }
    Digest::of(Overview::of(&view, &steward.unseen), notes.events());
}

fn follow(schedule: Schedule, notes: &Notes) {
    // With either of these it would call a server, or watch a file.
    let stored = serde_json::to_string(&schedule).unwrap();
    if stored.contains("\"server\":{") || stored.contains("\"source\":{") {
        return;
    }
    let Ok(mut follower) = Follower::start(schedule, notes.progress.clone()) else { return };
    for minutes in [0, 1, 90] {
        let now = Timestamp::constant(1_806_192_000, 0) + SignedDuration::from_mins(minutes);
        let step = follower.step(now, 1000.0, Some(800.0));
        assert!(step.ceiling_w.is_none_or(|watts| (1.0..1000.0).contains(&watts)), "{step:?}");
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let settings = values::<Settings>(bytes, "settings=").pop();
    let spec = settings.map(|it| it.spec).filter(|spec| spec.check().is_ok());
    let notes: Notes = values(bytes, "notes=").pop().unwrap_or_default();
    let (reports, seats) = (values(bytes, "report="), values::<Seat>(bytes, "seat="));
    let (schedules, earlier) = (values(bytes, "schedule="), values::<Remembered>(bytes, "file="));
    assert!(values::<Book>(bytes, "book=").iter().all(|book| book.patience_s().is_finite()));
    values::<Digest>(bytes, "digest=");
    if !wattgate_fuzz::goes_on_to_use() {
        return;
    }
    schedules.into_iter().for_each(|schedule| follow(schedule, &notes));
    for Remembered { instance, terms, .. } in earlier {
        let mut tenant = Tenant::new(instance, terms.clone());
        tenant.assume_floor();
        tenant.hear(0.0, &terms, seats.first());
        assert!(tenant.tick(0.1, Some(500.0)).is_finite());
    }
    let entry = |(at, report): (usize, _)| Entry {
        name: at.to_string(),
        report,
        reported_at: 5,
        seat: seats.get(at).cloned(),
    };
    if let Some(spec) = spec {
        let members = reports.into_iter().enumerate().map(entry).collect();
        hold_rounds(View { revision: 9, spec, members }, &notes);
    }
});
