//! How a server's events are fetched and read.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use wattgate_demand::{Follower, Schedule};

use crate::mock::wait_until;
use crate::vtn::{MockVtn, event};

const DAY: &str = "2037-01-04T00:00:00Z";
const NOON: &str = "2037-01-04T12:00:00.000Z";
const LIMIT: &str = "IMPORT_CAPACITY_LIMIT";

fn with(mut event: Value, more: Value) -> Value {
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

/// The day's stretches in which 1 kW is lowered, as `HH:MM-HH:MM WATTS`, and then any problems.
fn day_of(vtn: &MockVtn, before: &str, within: &str) -> Vec<String> {
    let (folder, from) = (tempfile::tempdir().unwrap(), DAY.parse::<Timestamp>().unwrap());
    let schedule = Schedule::load(vtn.schedule_in(folder.path(), before, within)).unwrap();
    let preview =
        schedule.preview(from..from + SignedDuration::from_hours(24), Some(1000.0), true).unwrap();
    let lowered = preview.stretches.iter().filter(|stretch| stretch.cause == "event").map(|it| {
        format!("{}-{} {:.0}", it.start.strftime("%R"), it.end.strftime("%R"), it.budget_w.unwrap())
    });
    lowered.chain(preview.problems.clone()).collect()
}

fn day(events: Vec<Value>, within: &str) -> Vec<String> {
    day_of(&MockVtn::start(events), "", within)
}

#[test]
fn either_version_s_server_is_read_to_its_last_page_for_our_targets() {
    for is_older in [false, true] {
        let target =
            |name| if is_older { json!({"type": "GROUP", "values": [name]}) } else { json!(name) };
        let past = (0..70)
            .map(|n| event(&format!("old{n}"), "2020-01-01T00:00:00Z", "PT1H", "SIMPLE", &[1.0]));
        let vtn = MockVtn::start(past.collect());
        vtn.state().is_older = is_older;
        vtn.state().events.extend([
            event("all", NOON, "PT2H", LIMIT, &[0.9]),
            with(event("ours", NOON, "PT1H", LIMIT, &[0.7]), json!({"targets": [target("hall")]})),
            with(
                event("theirs", NOON, "PT3H", LIMIT, &[0.1]),
                json!({"targets": [target("mill")]}),
            ),
            with(event("other", NOON, "PT3H", LIMIT, &[0.1]), json!({"programID": "other"})),
        ]);
        let found = day_of(&vtn, "", "targets = ['hall']\nprogram = 'in-kw'");
        assert_eq!(found, ["12:00-13:00 700", "13:00-14:00 900"]);
        assert_eq!(vtn.state().tokens, 1);
    }
}

#[test]
fn a_higher_priority_overrides_and_among_equals_the_lowest_holds() {
    let events = vec![
        event("long", NOON, "PT5H", LIMIT, &[0.5]),
        with(
            event("relief", "2037-01-04T14:00:00+01:00", "PT2H", LIMIT, &[0.9]),
            json!({"priority": 3}),
        ),
        with(event("equal", "2037-01-04T14:00:00Z", "PT1H", LIMIT, &[0.8]), json!({"priority": 3})),
        with(event("unrelated", NOON, "PT5H", "SIMPLE", &[0.0]), json!({"priority": 0})),
    ];
    assert_eq!(
        day(events, ""),
        ["12:00-13:00 500", "13:00-14:00 900", "14:00-15:00 800", "15:00-17:00 500"]
    );
}

#[test]
fn intervals_follow_each_other_share_out_their_values_and_loop() {
    let mut uneven = event("e", NOON, "PT1H", LIMIT, &[0.9, 0.8, 0.7]);
    uneven["intervals"][1]["intervalPeriod"] =
        json!({"start": "0001-01-01", "duration": "P0Y0M0DT2H0M0S"});
    uneven["intervals"][1]["payloads"][0]["values"] = json!([0.8, 5]);
    uneven["intervals"][2]["intervalPeriod"] = json!({"start": "2037-01-04T20:00:00Z"});
    assert_eq!(day(vec![uneven], ""), ["12:00-13:00 900", "13:00-14:00 800", "20:00-21:00 700"]);

    let lasting = |start, whole| {
        vec![with(event("e", start, "PT6H", LIMIT, &[0.6, 2.0]), json!({"duration": whole}))]
    };
    assert_eq!(
        day(lasting("2020-01-01T03:00:00Z", "P9999Y"), ""),
        ["03:00-09:00 600", "15:00-21:00 600"]
    );
    assert_eq!(day(lasting(DAY, "PT13H"), ""), ["00:00-06:00 600", "12:00-13:00 600"]);
    assert_eq!(day(lasting(NOON, "PT2H"), ""), ["12:00-14:00 600"]);
}

#[test]
fn now_is_when_the_event_was_written_and_no_duration_cancels_it() {
    let now = |each| {
        let written = json!({"modificationDateTime": "2037-01-03T23:30:00Z"});
        vec![with(event("e", "0001-01-01T00:00:00Z", each, LIMIT, &[0.5]), written)]
    };
    assert_eq!(day(now("PT1H"), ""), ["00:00-00:30 500"]);
    assert_eq!(day(now("P9999Y"), ""), ["00:00-00:00 500"]);
    assert_eq!(day(now("PT0S"), ""), [""; 0]);
}

#[test]
fn a_randomized_start_stays_within_its_bounds_and_between_polls() {
    let found = ["a", "b", "c", "a"].map(|id| {
        let mut event = event(id, NOON, "PT2H", LIMIT, &[0.5]);
        event["intervalPeriod"]["randomizeStart"] = "PT30M".into();
        day(vec![event], "").remove(0)
    });
    assert!(
        found.iter().all(|it| ("11:30".."12:31").contains(&&it[..5]) && it[3..5] == it[9..11]),
        "{found:?}"
    );
    assert!(found[0] == found[3] && found.iter().any(|it| *it != found[0]), "{found:?}");
}

#[test]
fn payloads_become_levels_by_the_user_s_terms_or_else_an_alarm() {
    let one = |signal, values: &[f64]| vec![event("e", NOON, "PT1H", signal, values)];
    let levels = "levels = { 1 = '90%', 2 = '600W' }";
    assert_eq!(
        day(one("SIMPLE", &[1.0, 0.0, 3.0]), levels),
        ["12:00-13:00 900", "14:00-15:00 600"]
    );
    assert!(day(one("SIMPLE", &[2.0]), "")[0].contains("level 2 a budget under `levels`"));
    assert!(day(one("DISPATCH_SETPOINT", &[0.5]), "")[0].contains("names no unit"));
    assert_eq!(day(one("DISPATCH_SETPOINT", &[0.0005]), "units = 'MW'"), ["12:00-13:00 500"]);
    assert_eq!(day(one(LIMIT, &[10.0]), "other_load = '8kW'\nshare = '25%'"), ["12:00-13:00 500"]);
    assert_eq!(
        day(one("ALERT_GRID_EMERGENCY", &[0.0]), "alerts = { grid_emergency = '40%' }"),
        ["12:00-13:00 400"]
    );

    let steps = "[price]\nsteps = [{ above = '150EUR/MWh', budget = '70%' }]
        [carbon]\nsteps = [{ above = '400g/kWh', budget = '80%' }]";
    let rates = vec![
        event("p", NOON, "PT1H", "PRICE", &[0.1, 0.2]),
        event("c", NOON, "PT1H", "GHG", &[450.0]),
    ];
    assert_eq!(day_of(&MockVtn::start(rates), steps, ""), ["12:00-13:00 800", "13:00-14:00 700"]);
}

#[test]
fn known_events_outlast_an_outage_a_takeover_and_a_garbled_change_but_not_a_deletion() {
    let now = |kilowatts| event("e", "0001-01-01", "P9999Y", LIMIT, &[kilowatts]);
    let (vtn, folder) = (MockVtn::start(vec![now(0.5)]), tempfile::tempdir().unwrap());
    let path = vtn.schedule_in(folder.path(), "ramp_in = '100%/ms'\nramp_out = '100%/ms'", "");
    let start = |progress| Follower::start(Schedule::load(&path).unwrap(), progress).unwrap();
    let wait_for = |follower: &mut Follower, ceiling_w: Option<f64>, problem: Option<&str>| {
        wait_until(&format!("{ceiling_w:?} with {problem:?}"), || {
            let step = follower.step(Timestamp::now(), 1000.0, None);
            let told = step.problem.map(|told| problem.is_some_and(|words| told.contains(words)));
            step.ceiling_w == ceiling_w && told.unwrap_or(problem.is_none())
        });
    };
    let mut first = start(None);
    wait_for(&mut first, Some(500.0), None);
    vtn.state().is_down = true;
    let mut second = start(Some(first.progress()));
    drop(first);
    wait_for(&mut second, Some(500.0), Some("503"));
    vtn.state().is_down = false;
    vtn.state().events = vec![now(-1.0)];
    wait_for(&mut second, Some(500.0), Some("is no limit"));
    // The server forgets its token.
    vtn.state().tokens += 1;
    vtn.state().events = vec![now(0.25)];
    wait_for(&mut second, Some(250.0), None);
    vtn.state().events.clear();
    wait_for(&mut second, None, None);
    assert!(second.reports().len() == 1 && second.reports()[0].cut_short);
    assert!(!serde_json::to_string(&second.progress()).unwrap().contains("hush"));
}
