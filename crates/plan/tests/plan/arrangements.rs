use wattgate_plan::{Control, Job, Prices, Profile, Request};

use crate::*;

#[test]
fn aligned_adds_the_peaks_of_jobs_of_any_length_and_rate() {
    let late_peak =
        (0..3000).map(|tenth| if (2500..2530).contains(&tenth) { 650.0 } else { 300.0 });
    let fine = Job { copies: 2, ..Job::new("fine", Profile::even(0.1, late_peak), 1, 700.0) };
    let plan = plan("", vec![job(3, square(5, 700)), fine]);
    assert_near(peak_w(&plan, "aligned", 1.0), 3.0 * 600.0 + 2.0 * 650.0, 0.1);
    assert_near(peak_w(&plan, "aligned", 10.0), 3.0 * 400.0 + 2.0 * 405.0, 0.1);
    assert_eq!((plan.gpus, plan.nameplate_w), (5, 3500.0));
}

#[test]
fn staggering_flattens_a_rhythm_even_when_the_trace_stops_in_mid_cycle() {
    let plan = plan("", vec![job(4, square(5, 613))]);
    assert_near(peak_w(&plan, "staggered", 1.0), 1200.0, 0.1);
    let mut delays_s = outcome(&plan, "staggered").offsets[0].delays_s.clone();
    delays_s.sort_by(f64::total_cmp);
    assert_eq!(delays_s, [0.0, 5.0, 10.0, 15.0]);
    assert_eq!(plan.jobs[0].period_s, Some(20.0));
    let safe = |name| outcome(&plan, name).capacity.as_ref().unwrap().safe_gpus;
    assert!(safe("staggered") >= 2 * safe("aligned"));
}

#[test]
fn the_delays_given_for_unlike_jobs_yield_the_peak_that_is_claimed() {
    let highs_s = [4, 6, 10];
    let plan = plan("", highs_s.map(|high_s| job(1, square(high_s, 600))).to_vec());
    let offsets = &outcome(&plan, "staggered").offsets;
    let at = |second: usize| -> f32 {
        let delayed = |(high_s, offsets): (&u32, &wattgate_plan::Delays)| {
            square(*high_s, 600).nth(second - offsets.delays_s[0] as usize).unwrap()
        };
        highs_s.iter().zip(offsets).map(delayed).sum()
    };
    assert!((100..140).all(|second| at(second) == 1000.0), "{offsets:?}");
    assert_near(peak_w(&plan, "staggered", 1.0), 1000.0, 0.1);
}

#[test]
fn no_delay_is_longer_than_was_allowed() {
    let plan =
        plan("plan.max_delay = '6s'", vec![job(7, square(5, 600)), job(2, wandering(1, 9.0, 600))]);
    let offsets = &outcome(&plan, "staggered").offsets;
    assert!(
        offsets.iter().flat_map(|job| &job.delays_s).all(|delay_s| *delay_s <= 6.0),
        "{offsets:?}"
    );
}

#[test]
fn delays_fitted_to_noise_earn_no_capacity() {
    let plan = plan("", vec![job(40, wandering(2, 5.0, 1200))]);
    assert!(peak_w(&plan, "staggered", 1.0) < peak_w(&plan, "random", 1.0));
    let staggered = outcome(&plan, "staggered").capacity.as_ref().unwrap();
    assert_eq!(staggered.safe_gpus, capacity(&plan).safe_gpus);
}

#[test]
fn random_violations_follow_the_binomial_law() {
    let site = "plan.draws = 4000\ntree.level = [{ name = 'site', limits = '1900W' }]";
    let plan = plan(site, vec![job(4, square(10, 600))]);
    let share = |name| outcome(&plan, name).window(1.0).unwrap().violation_share.unwrap();
    assert_near(share("random"), 5.0 / 16.0, 0.01);
    assert_near(share("aligned"), 0.5, 0.001);
    assert_eq!(share("staggered"), 0.0);
    // Half the time 2,400 W is paced to 1,900 W, where four paused GPUs draw 560 W.
    let extra_time = 0.5 * 500.0 / 1340.0;
    assert_near(outcome(&plan, "aligned").enforcement_cost, extra_time / (1.0 + extra_time), 1e-3);
    assert!(!capacity(&plan).holds && plan.finding.contains("no GPUs can be added"));
}

#[test]
fn ranks_of_one_job_are_never_averaged_away() {
    let ranks = plan("", vec![Job { scale: 400, ..job(1, square(10, 600)) }]);
    let copies = plan("", vec![job(400, square(10, 600))]);
    for name in ["aligned", "random", "staggered"] {
        assert_near(peak_w(&ranks, name, 1.0), 400.0 * 600.0, 1.0);
    }
    assert!(peak_w(&copies, "random", 1.0) < 400.0 * 450.0);
}

#[test]
fn control_of_a_recording_defers_work_at_the_stated_price() {
    let budgeted =
        Job { control: Control::Deferred { budget_w: Some(370.0) }, ..job(1, square(10, 900)) };
    let plan = plan("", vec![budgeted, job(1, square(10, 900))]);
    // Paused at 140 W, the 600 W half runs half the time, so 20 s become 30.
    assert_near(plan.jobs[0].control_cost.unwrap(), 1.0 / 3.0, 1e-6);
    assert_near(plan.jobs[1].control_cost.unwrap(), 0.05, 1e-4);
    let held =
        plan.arrangement("aligned").unwrap().with_control.as_ref().unwrap().window(1.0).unwrap();
    assert_near(held.peak_w, 370.0 + plan.jobs[1].budget_w.unwrap(), 0.1);
    assert!(held.tail.unwrap().predicted_w >= held.peak_w + 37.0);
}

#[test]
fn a_seed_gives_the_same_plan_on_any_number_of_threads() {
    let on = |threads, file| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            format!("{:?}", plan(file, vec![job(9, wandering(3, 5.0, 400))]).arrangements)
        })
    };
    assert_eq!(on(1, ""), on(3, ""));
    assert_ne!(on(1, ""), on(1, "plan.seed = 1"));
}

#[test]
fn oversubscription_avoids_build_out_and_saves_no_energy() {
    let prices = Prices {
        price_per_kwh: Some(0.1),
        co2_kg_per_kwh: Some(0.25),
        demand_per_kw_month: Some(10.0),
        build_per_kw: Some(1000.0),
        currency: None,
    };
    let request = Request { prices, ..request("tree.pue = 1.2", vec![job(100, flat(500.0))]) };
    let economics = wattgate_plan::plan(&request, &|_| {}).unwrap().economics;
    let [today, safe, held] = &economics.cases[..] else { panic!("{economics:?}") };
    assert_near(today.energy_cost.unwrap(), 60.0 * 8760.0 * 0.1, 0.01);
    assert_near(today.co2_kg.unwrap(), 60.0 * 8760.0 * 0.25, 0.01);
    assert_near(today.demand_cost.unwrap(), 60.0 * 10.0 * 12.0, 0.01);
    assert_eq!(safe.gpus, 140);
    assert_near(safe.energy_j / today.energy_j, 1.4, 1e-9);
    assert_near(safe.energy_per_work_change, 0.0, 1e-9);
    assert_near(safe.avoided_build_out_cost.unwrap(), 40.0 * 0.7 * 1.2 * 1000.0, 0.01);
    assert!(held.energy_per_work_change > 0.0);
    let sensor = economics.sensitivity.iter().find(|row| row.figure == "gpus").unwrap();
    assert_eq!((sensor.lower, sensor.higher), (147.0, 133.0));
}

#[test]
fn staggered_capacity_holds_for_whole_copies() {
    // Two copies take turns, at 800 W. One alone peaks at 600 W, three at 1,400 W, four at 1,600 W.
    for (limit_w, safe_gpus) in [(500, 0), (700, 1), (1350, 2), (1500, 3), (1700, 4), (2150, 4)] {
        let site = format!("tree.level = [{{ name = 'site', limits = '{limit_w}W@1s' }}]");
        let plan = plan(&site, vec![job(2, square(10, 800))]);
        let capacity = outcome(&plan, "staggered").capacity.as_ref().unwrap();
        assert_eq!(capacity.safe_gpus, safe_gpus, "under {limit_w} W");
    }
}

#[test]
fn the_gpus_left_in_an_overloaded_fleet_hold_when_planned_again() {
    for (copies, limit_w) in [(12, 2500), (60, 9000), (60, 20_000), (400, 60_000), (400, 125_000)] {
        let site = format!("tree.level = [{{ name = 'site', limits = '{limit_w}W@1s' }}]");
        let of = |copies| plan(&site, vec![job(copies, square(5, 800))]);
        let overloaded = of(copies);
        let safe = capacity(&overloaded).safe_gpus as u32;
        assert!(!capacity(&overloaded).holds && capacity(&of(safe)).holds, "{safe} of {copies}");
        assert!(overloaded.finding.contains(&format!("{safe} would be safe")));
        // Nor does it give much away.
        assert!(!capacity(&of(safe + safe / 3 + 1)).holds, "{safe} of {copies}");
    }
}
