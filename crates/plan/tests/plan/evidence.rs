use wattgate_plan::{Job, Profile, Request};

use crate::*;

#[track_caller]
fn assert_no_claim(plan: &Plan, words: &str) {
    for arrangement in &plan.arrangements {
        for outcome in [&arrangement.outcome, arrangement.with_control.as_ref().unwrap()] {
            assert!(
                outcome.capacity.is_none() && outcome.windows.iter().all(|at| at.tail.is_none())
            );
        }
    }
    assert_warns(plan, words);
}

#[test]
fn a_short_trace_gets_a_warning_and_no_number() {
    assert_no_claim(&plan("", vec![job(8, square(10, 120))]), "it has 2 min, and needs 5 min");
    assert_no_claim(&plan("plan.risk = '0.1%'", vec![job(8, flat(400.0))]), "needs 16 min 40 s");
    assert_no_claim(&plan("plan.horizon = '30d'", vec![job(8, flat(400.0))]), "needs 1 d");
}

#[test]
fn a_trace_with_its_start_up_in_it_is_not_steady() {
    let watts = std::iter::repeat_n(90.0, 200).chain(flat(600.0));
    assert_no_claim(&plan("", vec![job(8, watts)]), "cut them off with --from");
}

#[test]
fn a_peak_seen_once_supports_no_claim() {
    let watts = (0..900).map(|second| if second == 400 { 690.0 } else { 200.0 });
    let plan = plan("", vec![job(8, watts)]);
    assert!(outcome(&plan, "random").capacity.is_none());
    assert_warns(&plan, "peaks come too seldom");
}

#[test]
fn too_few_draws_support_no_tail() {
    let plan = plan("plan.draws = 50", vec![job(8, wandering(0, 5.0, 600))]);
    assert!(
        outcome(&plan, "random").capacity.is_none() && outcome(&plan, "aligned").capacity.is_some()
    );
    assert_warns(&plan, "at least 299 draws");
}

#[test]
fn a_limit_finer_than_the_readings_is_held_against_the_nameplate() {
    let coarse =
        Job { copies: 10, ..Job::new("coarse", Profile::even(10.0, flat(350.0)), 1, 700.0) };
    let on = |limit| {
        plan(
            &format!("tree.level = [{{ name = 'site', limits = '{limit}' }}]"),
            vec![coarse.clone()],
        )
    };
    assert_eq!(capacity(&on("7kW@10s")).gpus_addable, 10);
    assert_eq!(capacity(&on("7kW@1s")).gpus_addable, 0);
    assert_warns(&on("7kW@1s"), "too coarse");
}

#[test]
fn a_limit_longer_than_the_trace_is_held_against_a_shorter_window() {
    let plan =
        plan("tree.level = [{ name = 'site', limits = '7kW@1h' }]", vec![job(10, flat(350.0))]);
    assert_eq!(capacity(&plan).gpus_addable, 10);
    assert_warns(&plan, "stricter");
}

#[test]
fn no_window_spans_a_gap_or_the_end_of_a_trace() {
    let stretch: Vec<f32> =
        (0..300).map(|at| if (5..295).contains(&at) { 200.0 } else { 600.0 }).collect();
    let power = Profile { stretches: vec![stretch.clone(), stretch], ..Profile::even(1.0, []) };
    let plan = plan("", vec![Job::new("gappy", power, 1, 700.0)]);
    for name in ["aligned", "random", "staggered"] {
        assert_near(peak_w(&plan, name, 10.0), 400.0, 0.01);
    }
}

/// Replays alone would be passed about half the time. It prints the table of `bench/all fleet-risk`.
#[test]
fn a_prediction_from_one_half_of_a_trace_covers_the_other_at_the_stated_risk() {
    const TRIALS: u64 = 60;
    println!("| Copies | Predictions | Misses | Without the allowances |\n|---|---|---|---|");
    for (copies, memory_s) in [(1, 3.0), (12, 20.0), (400, 20.0)] {
        let (mut claims, mut misses, mut unaided_misses) = (0, 0, 0);
        for seed in 0..TRIALS {
            let watts = wandering(seed, memory_s, 1200);
            let window = |half: &[f32], file| {
                let request = Request {
                    with_control: false,
                    ..request(file, vec![job(copies, half.to_vec())])
                };
                let plan = wattgate_plan::plan(&request, &|_| {}).unwrap();
                outcome(&plan, "random").window(1.0).unwrap().clone()
            };
            let first =
                window(&watts[..600], "plan = { risk = '5%', draws = 60, max_delay = '1s' }");
            let later_w =
                window(&watts[600..], "plan = { draws = 1, seed = 1, max_delay = '1s' }").peak_w;
            let Some(tail) = first.tail else { continue };
            claims += 1;
            misses += u64::from(later_w > tail.predicted_w);
            unaided_misses += u64::from(later_w > tail.high_w);
        }
        println!("| {copies} | {claims} | {misses} | {unaided_misses} |");
        assert!(claims >= TRIALS * 3 / 4, "{claims} claims for {copies}");
        // Sixty trials at 5% give over six misses 3% of the time.
        assert!(misses <= 6 && misses < unaided_misses, "{misses} of {claims} for {copies}");
    }
}
