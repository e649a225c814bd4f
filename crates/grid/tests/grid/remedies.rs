use wattgate_grid::Verdict::{Fail, Pass, Unobservable};
use wattgate_grid::{Outcome, Profile, Rule, Terms, compare_remedies};

use crate::{assert_near, sampled, square};

/// From 40 to 100 MW and back every 4 s.
fn training() -> Profile {
    sampled(10.0, 120.0, |t_s| 70e6 + square(60e6, 0.25, t_s))
}

fn compare(profile: &Profile, rules: &[Rule], terms: Terms) -> impl Fn(&str) -> Outcome + use<> {
    let outcomes = compare_remedies(profile, rules, &terms, &|_| {}).unwrap();
    move |name| outcomes.iter().find(|outcome| outcome.name == name).unwrap().clone()
}

fn swing(text: &str) -> [Rule; 1] {
    [Rule::swing(text).unwrap()]
}

#[test]
fn each_remedy_is_sized_to_what_arithmetic_gives() {
    let option = compare(&training(), &swing("20MW@5s"), Terms::default());
    assert_eq!((option("none").verdict, option("none").cost_per_year), (Fail, 0.0));
    // A floor of 80 MW burns 40 MW for half of the time, beside a job of 70 MW.
    let floor = option("gpu_smoothing");
    assert_near(Some(floor.energy_overhead), 20.0 / 70.0, 0.01, "floor");
    assert_eq!((floor.verdict, floor.slowdown), (Pass, 0.0));
    assert_near(Some(floor.cost_per_year), 20e3 * 8760.0 * 0.08, 0.01, "its cost");
    // Storage takes in about 25 MW for half of the time, and loses 5% of that.
    let storage = option("rack_storage");
    assert!((0.008..0.013).contains(&storage.energy_overhead), "{}", storage.energy_overhead);
    assert_near(storage.checks[0].value, 20e6, 0.03, "no larger than it needs to be");
    let combined = option("gpu_smoothing+rack_storage");
    assert!(combined.verdict == Pass && combined.energy_overhead < floor.energy_overhead);
    assert!(combined.storage_power_w < storage.storage_power_w);
    let stagger = option("stagger");
    assert_eq!((stagger.verdict, stagger.energy_overhead, stagger.applicable), (Pass, 0.0, false));
}

#[test]
fn a_floor_cannot_pass_its_ceiling_nor_filler_beat_its_lag() {
    let rules = swing("5MW@5s");
    let option = compare(&training(), &rules, Terms { filler_lag_s: 0.1, ..Terms::default() });
    assert_near(option("gpu_smoothing").checks[0].value, 10e6, 1e-6, "90% of the peak");
    assert_near(option("filler").checks[0].value, 60e6, 1e-6, "the whole drop");
    let terms = Terms { filler_lag_s: 0.0, nameplate_w: Some(110e6), ..Terms::default() };
    let option = compare(&training(), &rules, terms);
    assert_eq!([option("gpu_smoothing").verdict, option("filler").verdict], [Pass; 2]);
    assert_eq!(option("filler").slowdown, 0.02);
}

#[test]
fn ramps_around_a_job_cost_the_filler_energy_and_the_gpu_time() {
    let job =
        sampled(1.0, 3000.0, |t_s| if (1000.0..2000.0).contains(&t_s) { 100e6 } else { 10e6 });
    let terms = Terms { filler_lag_s: 0.0, floor_ceiling: 1.0, ..Terms::default() };
    let option = compare(&job, &Rule::ramps("18MW/min").unwrap(), terms);
    let (filler, gpu) = (option("filler"), option("gpu_smoothing"));
    assert_eq!([filler.verdict, gpu.verdict], [Pass; 2]);
    // Each ramp is a triangle of 90 MW by a little over five minutes.
    let triangle_j = 0.5 * 90e6 * 300.0 / 0.95;
    assert_near(Some(filler.wasted_j), 2.0 * triangle_j, 0.05, "before and after");
    assert_near(Some(gpu.wasted_j), triangle_j, 0.05, "after");
    assert_near(Some(gpu.slowdown), triangle_j / 90e9, 0.05, "held back");
}

#[test]
fn a_slow_ramp_cannot_pass_by_cutting_bursts_off() {
    let bursts = sampled(10.0, 300.0, |t_s| if t_s % 20.0 > 18.0 { 100e6 } else { 30e6 });
    let terms = Terms { stop_delay_s: Some(0.0), floor_ceiling: 0.3, ..Terms::default() };
    assert_eq!(compare(&bursts, &swing("10MW@5s"), terms)("gpu_smoothing").verdict, Fail);
}

#[test]
fn storage_that_is_too_small_fails_and_one_job_cannot_be_staggered() {
    let terms = Terms { most_storage_j: Some(1e6), jobs: Some(1), ..Terms::default() };
    let option = compare(&training(), &swing("20MW@5s"), terms);
    assert_eq!(
        (option("rack_storage").verdict, option("rack_storage").storage_capacity_j),
        (Fail, 1e6)
    );
    assert_eq!(option("stagger").verdict, Fail);
}

#[test]
fn no_remedy_passes_a_band_that_the_trace_cannot_see() {
    let rules = [Rule::band("0.1-55Hz:20MW").unwrap()];
    let profile = sampled(10.0, 40.0, |t_s| 70e6 + square(60e6, 0.25, t_s));
    let option = compare(&profile, &rules, Terms::default());
    assert_eq!([option("none").verdict, option("rack_storage").verdict], [Fail, Unobservable]);
}
