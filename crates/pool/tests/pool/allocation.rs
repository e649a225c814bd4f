//! Who gets the watts.

use wattgate_pool::{Meter, Overview, Spec, SpecError, Steward, Terms, Unseen};

use crate::calm::{Calm, STEP_S};
use crate::racks;

const HUNGRY_W: f64 = 1e6;

fn terms(unit: &str) -> Terms {
    Terms::new(unit, 100.0, Spec::LEASE_S)
}

fn pool_of(demands_w: &[f64]) -> Calm {
    let mut pool = Calm::new(Spec::flat(1000.0, 1.0));
    for &demand_w in demands_w {
        pool.join(terms("pool"), demand_w);
    }
    pool
}

#[test]
fn equals_share_alike_and_then_nothing_more_is_written() {
    let mut pool = pool_of(&[HUNGRY_W]);
    pool.run(30.0);
    pool.join(terms("pool"), HUNGRY_W);
    pool.run(30.0);
    let writes = pool.writes;
    pool.run(200.0);
    assert!(
        pool.grants_w().iter().all(|watts| (494.0..=506.0).contains(watts)),
        "{:?}",
        pool.grants_w()
    );
    assert_eq!(pool.writes, writes);
}

#[test]
fn an_idle_member_gives_its_watts_back_and_gets_them_again() {
    let mut pool = pool_of(&[HUNGRY_W, HUNGRY_W]);
    pool.run(20.0);
    pool.members[1].demand_w = 0.0;
    pool.run(20.0);
    assert!(pool.grants_w()[0] >= 890.0, "{:?}", pool.grants_w());
    pool.members[1].demand_w = HUNGRY_W;
    pool.run(10.0);
    assert!(pool.grants_w()[1] >= 490.0, "{:?}", pool.grants_w());
}

#[test]
fn priority_comes_before_tokens_per_watt_and_everyone_keeps_a_floor() {
    let mut pool = Calm::new(Spec::flat(1400.0, 1.0));
    pool.join(terms("pool"), HUNGRY_W).tokens_per_j = 2.0;
    pool.join(terms("pool"), HUNGRY_W).tokens_per_j = 5.0;
    pool.join(Terms { priority: 1, ..terms("pool") }, 400.0).tokens_per_j = 0.1;
    pool.run(40.0);
    let grants_w = pool.grants_w();
    assert!(grants_w[0] <= 101.0 && grants_w[1] >= 790.0 && grants_w[2] >= 400.0, "{grants_w:?}");
}

#[test]
fn what_a_full_rack_cannot_take_goes_to_the_others() {
    let mut pool = Calm::new(racks(1000.0, 2, 550.0));
    for unit in ["pool/rack-1", "pool/rack-1", "pool/rack-1", "pool/rack-1", "pool/rack-2"] {
        pool.join(terms(unit), HUNGRY_W).tokens_per_j = 0.0;
    }
    pool.run(30.0);
    let grants_w = pool.grants_w();
    assert!((545.0..=552.0).contains(&grants_w[..4].iter().sum::<f64>()), "{grants_w:?}");
    assert!(grants_w[4] >= 445.0, "{grants_w:?}");
}

#[test]
fn a_floor_that_does_not_fit_some_level_is_refused() {
    let mut pool = Calm::new(racks(1000.0, 2, 250.0));
    for _ in 0..3 {
        pool.join(terms("pool/rack-1"), 0.0);
    }
    pool.join(Terms { unmanaged_w: Some(300.0), ..terms("pool/rack-2") }, 0.0);
    pool.run(3.0);
    let is_in: Vec<bool> = pool.members.iter().map(|it| it.tenant.floor_w().is_some()).collect();
    assert_eq!(is_in, [true, true, false, false]);
    assert!(pool.seat(2).refusal.as_ref().unwrap().why.contains("`pool/rack-1` has 50 W"));
    assert!(pool.seat(3).refusal.as_ref().unwrap().why.contains("unmanaged maximum of 300 W"));
}

#[test]
fn a_silent_member_counts_whole_then_at_its_reserve_even_for_a_new_steward() {
    let mut pool = pool_of(&[HUNGRY_W, HUNGRY_W]);
    pool.join(Terms { unmanaged_w: Some(300.0), ..terms("pool") }, 0.0);
    pool.run(20.0);
    (pool.members[1].is_silent, pool.members[2].is_silent) = (true, true);
    pool.run(15.0);
    assert!(
        pool.seat(1).is_silent() && pool.seat(1).held_w >= 345.0 && pool.grants_w()[0] <= 355.0
    );
    assert_eq!(pool.members[1].limit_w, 100.0);
    pool.run(10.0);
    pool.steward = Steward::default();
    pool.run(2.0);
    assert_eq!(pool.grants_w(), [600.0, 100.0, 300.0]);
}

#[test]
fn a_working_member_whose_seat_was_lost_counts_even_if_it_does_not_fit() {
    let mut pool = pool_of(&[HUNGRY_W, HUNGRY_W, HUNGRY_W]);
    pool.run(20.0);
    pool.view.members.iter_mut().for_each(|entry| entry.seat = None);
    pool.view.spec = Spec::flat(250.0, 1.0);
    pool.run(20.0);
    assert_eq!(pool.grants_w(), [100.0; 3]);
    assert!(Overview::of(&pool.view, &Unseen::default()).overbooked().count() == 1);
}

#[test]
fn a_ceiling_is_met_but_takes_no_floor_away() {
    let mut pool = pool_of(&[HUNGRY_W, HUNGRY_W]);
    pool.run(20.0);
    pool.ceiling_w = Some(750.0);
    pool.run(3.0);
    assert!(pool.draw_w() <= 750.01, "{}", pool.draw_w());
    pool.ceiling_w = Some(50.0);
    pool.run(10.0);
    assert_eq!(pool.grants_w(), [100.0, 100.0]);
}

#[test]
fn the_pool_rises_no_faster_than_its_ramp() {
    let mut pool = pool_of(&[0.0, 0.0, 0.0]);
    pool.view.spec.ramp_w_per_s = Some(20.0);
    pool.run(60.0);
    pool.members.iter_mut().for_each(|member| member.demand_w = HUNGRY_W);
    pool.step();
    assert_eq!(pool.draw_w(), 300.0);
    for _ in 0..100 {
        let before_w = pool.draw_w();
        pool.step();
        assert!(pool.draw_w() - before_w <= 20.0 * STEP_S + 0.01);
    }
    assert!(pool.draw_w() >= 985.0, "{}", pool.draw_w());
}

#[test]
fn a_meter_that_shows_more_than_the_members_takes_that_from_them() {
    let mut pool = pool_of(&[HUNGRY_W, HUNGRY_W]);
    let mut meter_w = 0.0;
    for _ in 0..160 {
        pool.members[0].meter = Some(Meter { unit: "pool".into(), power_w: Some(meter_w) });
        meter_w = 1.1 * pool.draw_w() + 200.0;
        pool.step();
    }
    assert!((980.0..=1005.0).contains(&meter_w), "{meter_w}");
    pool.members[0].meter = Some(Meter { unit: "pool".into(), power_w: None });
    pool.run(60.0);
    assert!(pool.draw_w() <= 735.0, "a stale meter frees nothing");
}

#[test]
fn a_meter_counts_however_its_unit_is_written() {
    let mut pool = pool_of(&[HUNGRY_W, HUNGRY_W]);
    for _ in 0..160 {
        let power_w = Some(pool.draw_w() + 200.0);
        pool.members[0].meter = Some(Meter { unit: "/pool/".into(), power_w });
        pool.step();
    }
    assert!(pool.draw_w() <= 810.0, "{}", pool.draw_w());
}

#[test]
fn a_rise_that_a_slow_meter_has_yet_to_show_frees_no_watts() {
    let mut pool = pool_of(&[100.0, 100.0]);
    let mut rack_w = vec![400.0; 6];
    for step in 0..240 {
        if step == 160 {
            pool.members.iter_mut().for_each(|member| member.demand_w = HUNGRY_W);
        }
        let power_w = Some(rack_w[rack_w.len() - 6]);
        pool.members[0].meter = Some(Meter { unit: "pool".into(), power_w });
        pool.step();
        rack_w.push(pool.draw_w() + 200.0);
    }
    let peak_w = rack_w.iter().copied().fold(0.0, f64::max);
    assert!((980.0..=1001.0).contains(&peak_w), "{peak_w}");
}

#[test]
fn a_figure_from_before_a_raise_does_not_lose_a_member_its_share() {
    let mut pool = pool_of(&[HUNGRY_W, HUNGRY_W]);
    pool.ceiling_w = Some(400.0);
    pool.run(40.0);
    // One takes up the raise a little later, so the other is measured at it first.
    (pool.ceiling_w, pool.members[1].demand_w) = (None, 390.0);
    pool.run(6.0);
    pool.members[1].demand_w = HUNGRY_W;
    pool.run(40.0);
    assert!(pool.grants_w().iter().all(|watts| *watts > 480.0), "{:?}", pool.grants_w());
}

#[test]
fn members_that_pace_are_numbered_without_gaps() {
    let mut pool = pool_of(&[0.0; 4]);
    pool.members[1..].iter_mut().for_each(|member| member.is_pacing = true);
    pool.run(2.0);
    pool.members[1].is_pacing = false;
    pool.run(2.0);
    assert_eq!([0, 1, 2, 3].map(|member| pool.seat(member).slot), [None, None, Some(1), Some(0)]);
}

#[test]
fn a_member_must_name_a_unit_under_every_limit() {
    let spec = racks(1000.0, 12, 250.0);
    assert_eq!(spec.place("rack-12"), Ok("pool/rack-12".into()));
    assert_eq!(spec.place("/pool/rack-02/"), Ok("pool/rack-2".into()));
    assert!(matches!(spec.place(""), Err(SpecError::NotInnermost { .. })));
    for path in ["rack", "rack-0", "rack-13", "row-1", "rack-1/rack-1"] {
        assert!(matches!(spec.place(path), Err(SpecError::NoSuchUnit { .. })), "{path}");
    }
}
