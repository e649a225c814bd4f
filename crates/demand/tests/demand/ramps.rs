//! Ramps and reports, on a clock of the tests' own.

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wattgate_demand::{EventReport, EventState, Follower, Schedule};

use crate::parse;

fn second(count: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) + SignedDuration::from_secs(count)
}

/// Each event is a start, an end and watts. The ramps are 10 W/s in and 5 W/s out.
fn schedule(events: &[(i64, i64, u32)]) -> Schedule {
    let entry = |&(start, end, watts): &(i64, i64, u32)| {
        format!(
            "[[event]]\nstart = {}\nend = {}\nbudget = '{watts}W'\n",
            second(start),
            second(end)
        )
    };
    let events: String = events.iter().map(entry).collect();
    parse(&format!("ramp_in = '600W/min'\nramp_out = '0.5%/s'\nlead = '5s'\n{events}")).unwrap()
}

fn ceiling_w(follower: &mut Follower, at: i64, draw_w: Option<f64>) -> f64 {
    follower.step(second(at), 1000.0, draw_w).ceiling_w.unwrap_or(1000.0)
}

fn report_on(draw_w: impl Fn(i64, f64) -> Option<f64>) -> EventReport {
    let mut follower = Follower::start(schedule(&[(100, 200, 750)]), None).unwrap();
    (0..400).fold(1000.0, |last_w, at| ceiling_w(&mut follower, at, draw_w(at, last_w)));
    assert_eq!(follower.reports().len(), 1);
    follower.reports()[0].clone()
}

#[test]
fn a_limit_is_reached_before_it_is_due_and_left_slowly() {
    let mut follower = Follower::start(schedule(&[(100, 200, 750)]), None).unwrap();
    let ceilings: Vec<f64> = (0..260).map(|at| ceiling_w(&mut follower, at, Some(990.0))).collect();
    let expected = [1000.0, 900.0, 750.0, 750.0, 800.0, 1000.0];
    assert_eq!([70, 80, 95, 199, 209, 249].map(|at| ceilings[at]), expected);
}

#[test]
fn with_late_notice_the_ramp_sets_out_from_the_draw_and_keeps_its_slope() {
    let mut follower = Follower::start(schedule(&[(0, 200, 500)]), None).unwrap();
    let ceilings =
        [50, 51, 52].map(|at| ceiling_w(&mut follower, at, Some(900.0 - at as f64 * 2.0)));
    assert_eq!(ceilings, [800.0, 790.0, 780.0]);
    assert_eq!(follower.reports()[0].late_s, 50.0);
}

#[test]
fn a_jump_of_the_clock_does_not_make_the_ceiling_leap() {
    let mut follower = Follower::start(schedule(&[(0, 200, 500)]), None).unwrap();
    assert_eq!(
        [10, 5000, 4000, 4001].map(|at| ceiling_w(&mut follower, at, None)),
        [500.0, 525.0, 525.0, 530.0]
    );
}

#[test]
fn a_load_that_obeys_is_reported_as_on_time_and_without_rebound() {
    let report = report_on(|_, ceiling_w| Some(ceiling_w - 20.0));
    assert_eq!(
        (report.start, report.end, report.state),
        (second(100), Some(second(200)), EventState::Done)
    );
    assert_eq!(
        (report.before_w, report.asked_w, report.delivered_w),
        (Some(980.0), 750.0, Some(730.0))
    );
    assert_eq!([report.time_to_comply_s, report.over_share, report.rebound_w], [Some(0.0); 3]);
    assert!(report.to_string().ends_with("met from the start; no rebound"), "{report}");
}

#[test]
fn a_slow_load_that_rushes_back_is_reported_as_such() {
    let report = report_on(|at, _| Some(if (120..210).contains(&at) { 700.0 } else { 950.0 }));
    assert_eq!((report.time_to_comply_s, report.excess_j), (Some(20.0), Some(4000.0)));
    assert!((report.over_share.unwrap() - 0.2).abs() < 1e-9);
    assert!((report.delivered_w.unwrap() - 750.0).abs() < 1e-9);
    assert_eq!((report.rebound_w, report.peak_after_w), (Some(145.0), Some(950.0)));
}

#[test]
fn time_without_readings_is_never_passed_off_as_delivered() {
    let blind = report_on(|_, _| None);
    assert_eq!([blind.delivered_w, blind.time_to_comply_s, blind.rebound_w], [None; 3]);
    let half = report_on(|at, _| (at >= 150).then_some(700.0));
    assert!(half.to_string().contains("readings cover 50% of it"), "{half}");
}

#[test]
fn an_event_that_is_taken_out_is_cut_short_and_left_by_the_ramp() {
    let mut follower = Follower::start(schedule(&[(0, 200, 500)]), None).unwrap();
    ceiling_w(&mut follower, 10, None);
    let mut next = Follower::start(schedule(&[]), Some(follower.progress())).unwrap();
    assert_eq!(ceiling_w(&mut next, 11, None), 505.0);
    assert!(next.reports()[0].cut_short && next.reports()[0].end == Some(second(11)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_limit_is_met_within_the_ramps_whoever_takes_over(
        events in prop::collection::vec((110..400_i64, 1..100_i64, 1..1200_u32), 0..6),
        handover in 0..600_i64,
    ) {
        let events: Vec<_> = events.iter().map(|&(start, lasts, watts)| (start, start + lasts, watts)).collect();
        let start = |progress| Follower::start(schedule(&events), progress).unwrap();
        let (mut one, mut other, mut last_w) = (start(None), start(None), 1000.0);
        for at in 0..720 {
            if at == handover {
                let stored = serde_json::to_string(&other.progress()).unwrap();
                other = start(Some(serde_json::from_str(&stored).unwrap()));
            }
            let now_w = ceiling_w(&mut one, at, Some(0.9 * last_w));
            prop_assert_eq!(now_w, ceiling_w(&mut other, at, Some(0.9 * last_w)));
            prop_assert!((-10.001..=5.001).contains(&(now_w - last_w)));
            let mut due = events.iter().filter(|(start, end, _)| (start - 5..*end).contains(&at));
            prop_assert!(due.all(|(.., watts)| now_w <= f64::from(*watts)));
            last_w = now_w;
        }
        prop_assert_eq!(last_w, 1000.0);
        prop_assert_eq!(one.reports(), other.reports());
    }
}
