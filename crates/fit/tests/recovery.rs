//! Servers whose parameters are known are recorded or swept, and then found again.
#![allow(clippy::unwrap_used)]

use std::path::Path;

use wattgate_control::policy::{self, PolicySpec};
use wattgate_control::{Controller, Device, Provenance, Scope};
use wattgate_fit::{Evidence, Fit, fit};
use wattgate_record::{DecisionRow, Manifest, Record, Recorder};
use wattgate_sim::scenario::Arrivals;
use wattgate_sim::{Scenario, Setup, Simulation, random_scenario, simulate};
use wattgate_sweep::{Options, Simulated, sweep};

fn built_in(name: &str) -> Scenario {
    Scenario::built_in(name).unwrap()
}

fn policy(name: &str) -> Box<dyn policy::Policy> {
    policy::build(&name.parse::<PolicySpec>().unwrap(), None, 1).unwrap()
}

/// A gate's record of `seconds` of a scenario, with each row passed through `edit`.
fn record(
    dir: &Path,
    server: &Scenario,
    (name, pace): (&str, bool),
    seconds: f64,
    mut edit: impl FnMut(&mut DecisionRow),
) -> Record {
    let device = |index| Device {
        id: format!("{index}"),
        name: "GPU".into(),
        scope: Scope::Board,
        provenance: Provenance::Simulated,
        limit_w: Some(server.gpu.limit_w),
    };
    let mut manifest =
        Manifest::new("gate", "simulated", 0.1, (0..server.gpu.count).map(device).collect());
    manifest.budgets.clone_from(&server.budgets);
    let recorder = Recorder::create(dir, &manifest).unwrap();
    let setup = Setup { pace, ..Setup::new(server, 1) };
    let mut controller = Controller::new(setup.config.clone(), policy(name)).unwrap();
    let mut simulation = Simulation::new(server, &setup).unwrap();
    while simulation.server().now_s() < seconds {
        let (now_s, input) = simulation.tick();
        let decision = controller.step(now_s, &input);
        simulation.apply(&decision);
        let mut row = DecisionRow::new(now_s, &input, &decision);
        edit(&mut row);
        recorder.decision(row);
    }
    assert_eq!(recorder.finish().dropped_rows, 0);
    Record::open(dir).unwrap()
}

fn try_fit(
    server: &Scenario,
    how: (&str, bool),
    seconds: f64,
    edit: impl FnMut(&mut DecisionRow),
) -> Result<Fit, String> {
    let dir = tempfile::tempdir().unwrap();
    let evidence = Evidence::of_records(&[record(dir.path(), server, how, seconds, edit)]);
    evidence.and_then(|evidence| fit(&evidence, &[])).map_err(|error| error.to_string())
}

fn fitted(server: &Scenario, how: (&str, bool)) -> (Fit, Scenario) {
    let fit = try_fit(server, how, 200.0, |_| {}).unwrap();
    let scenario = Scenario::parse(&fit.scenario).unwrap();
    (fit, scenario)
}

#[track_caller]
fn assert_within(share: f64, found: f64, known: f64, what: &str) {
    assert!((found / known - 1.0).abs() <= share, "{what}: {found} is not {known}");
}

/// Mean power and tokens with a fixed limit, or none, and no budget in the way.
fn behaviour(scenario: &Scenario, name: &str) -> [f64; 2] {
    let scenario =
        Scenario { duration_s: 120.0, budgets: vec!["1MW".parse().unwrap()], ..scenario.clone() };
    let outcome = simulate(&scenario, &Setup::new(&scenario, 7), policy(name)).unwrap();
    [outcome.mean_w, outcome.tokens as f64]
}

#[track_caller]
fn assert_behaves_alike(found: &Scenario, known: &Scenario, fit: &Fit) {
    for name in ["static:8", "static:64", "off"] {
        let ([found_w, found], [known_w, known]) = (behaviour(found, name), behaviour(known, name));
        // With no limit, the load can be several times any that the record saw.
        let leeway = if name == "off" { 0.1 } else { 0.06 };
        assert_within(leeway, found_w, known_w, &format!("{fit}\npower under {name}"));
        assert_within(0.12, found, known, &format!("{fit}\ntokens under {name}"));
    }
}

#[test]
fn a_training_loop_is_recovered_with_its_slots_waves_and_updates() {
    let known = built_in("grpo-8b");
    let (fit, mut found) = fitted(&known, ("off", false));
    assert!(fit.holdout_error < 0.05, "{fit}");
    assert!(fit.holdout.throughput_error < 0.2 * fit.holdout.constant_throughput_error, "{fit}");
    assert_eq!(found.engine.slots, 256, "{fit}");
    for unseen in ["gpu.idle_w", "traffic.mixes.output.most"] {
        assert!(fit.unpinned.contains(&unseen.to_owned()), "{fit}");
    }
    assert_within(0.1, found.engine.step_s, known.engine.step_s, "step_s");
    assert_within(0.1, found.engine.step_w, known.engine.step_w, "step_w");
    assert_within(0.15, found.engine.sequence_s, known.engine.sequence_s, "sequence_s");
    assert_within(0.1, found.engine.sequence_w, known.engine.sequence_w, "sequence_w");
    let is_the_loop = matches!(
        found.traffic.arrivals,
        Arrivals::Rollouts { requests: 384, update_s: 7.7..8.3, update_w: Some(640.0..680.0), .. }
    );
    assert!(is_the_loop, "{fit}");
    // The user writes in their max_tokens, as the fit asks.
    found
        .traffic
        .mixes
        .iter_mut()
        .for_each(|mix| mix.output.most = known.traffic.mixes[0].output.most);
    assert_behaves_alike(&found, &known, &fit);
}

#[test]
fn a_run_under_a_budget_predicts_limits_that_it_never_tried() {
    for known in [built_in("chat-8b"), built_in("chat-70b")] {
        let (fit, found) = fitted(&known, ("auto", false));
        assert!(fit.holdout_error < 0.05, "{fit}");
        assert_eq!((found.gpu.count, &found.budgets), (known.gpu.count, &known.budgets));
        assert_within(0.02, found.gpu.idle_w, known.gpu.idle_w, "idle_w");
        assert_eq!(found.traffic.arrivals, known.traffic.arrivals);
        assert_behaves_alike(&found, &known, &fit);
    }
}

#[test]
fn a_sweep_gives_the_server_back() {
    let known = built_in("chat-32b");
    let swept = sweep(&mut Simulated::new("it", &known, 1), &Options::new(1800.0), |_| {}).unwrap();
    let fit = fit(&Evidence::of_sweep(&swept).unwrap(), &known.budgets).unwrap();
    assert!(fit.holdout.power_error < 0.05, "{fit}");
    // Trials shorter than a request scatter in throughput, whatever the scenario.
    assert!(fit.holdout.throughput_error < 0.4 * fit.holdout.constant_throughput_error, "{fit}");
    for name in ["traffic.arrivals.clients", "drift.wander", "engine.sequence_s"] {
        assert!(fit.unpinned.contains(&name.to_owned()), "{name} in {fit}");
    }
    assert_behaves_alike(&Scenario::parse(&fit.scenario).unwrap(), &known, &fit);
}

#[test]
fn other_traffic_keeps_its_kind() {
    let (fit, found) = fitted(&built_in("arrivals-8b"), ("off", false));
    let rates = [found, built_in("arrivals-8b")].map(|scenario| match scenario.traffic.arrivals {
        Arrivals::Random { requests_per_s, .. } => requests_per_s,
        _ => f64::NAN,
    });
    assert_within(0.15, rates[0], rates[1], &fit.to_string());
    let (fit, found) = fitted(&built_in("shifting-14b"), ("off", false));
    let medians = || found.traffic.mixes.iter().map(|mix| mix.prompt.median);
    assert!(
        medians().fold(0.0, f64::max) > 4.0 * medians().fold(f64::MAX, f64::min),
        "{}",
        fit.scenario
    );
}

#[test]
fn what_a_record_never_varied_is_not_claimed() {
    let is_open = |fit: &Fit, name: &str| fit.unpinned.iter().any(|open| open == name);
    let mut known = built_in("chat-8b");
    (known.budgets, known.pause.above_idle_w) = (vec!["1MW".parse().unwrap()], 90.0);
    let (steady, _) = fitted(&known, ("static:32", false));
    for name in ["engine.sequence_s", "engine.slots", "pause.above_idle_w"] {
        assert!(is_open(&steady, name), "{name} in {steady}");
    }
    let mut known = Scenario { pause: known.pause, ..built_in("grpo-8b") };
    known.budgets = vec!["450W".parse().unwrap()];
    let (paced, _) = fitted(&known, ("auto", true));
    assert!(!is_open(&paced, "engine.sequence_s"), "{paced}");
    // This record has no trial pause, and pacing keeps its power flat.
    for name in ["pause.above_idle_w", "engine.step_w", "engine.sequence_w", "engine.prefill_w"] {
        assert!(is_open(&paced, name), "{name} in {paced}");
    }
}

#[test]
fn servers_of_many_kinds_fit_within_a_few_percent() {
    let mut errors: Vec<f64> = (0..8)
        .map(|seed| try_fit(&random_scenario(seed).unwrap(), ("auto", false), 90.0, |_| {}))
        .map(|fit| fit.unwrap().holdout_error)
        .collect();
    errors.sort_by(f64::total_cmp);
    assert!(errors[4] < 0.05 && errors[7] < 0.15, "{errors:?}");
}

#[test]
fn a_server_that_changes_in_the_held_out_time_shows_in_the_error() {
    let hotter = |row: &mut DecisionRow| {
        row.power_w = row.power_w.map(|w| if row.t_s > 76.0 { 1.5 * w } else { w })
    };
    let fit = try_fit(&built_in("chat-8b"), ("auto", false), 100.0, hotter).unwrap();
    assert!(fit.holdout.power_error > 0.25 && fit.warnings[0].contains("poorly"), "{fit}");
}

#[test]
fn a_record_with_nothing_to_fit_is_refused_with_the_reason() {
    let server = built_in("chat-8b");
    let refusal = |seconds, edit: fn(&mut DecisionRow)| {
        try_fit(&server, ("auto", false), seconds, edit).unwrap_err()
    };
    assert!(refusal(30.0, |row| row.in_flight = None).contains("no requests"));
    assert!(refusal(8.0, |_| {}).contains("a fit needs 15 s"));
    assert!(refusal(30.0, |row| row.power_w = None).contains("no power"));
    assert!(refusal(30.0, |row| row.tokens = Some(0)).contains("no tokens"));
}

#[test]
fn a_meter_over_far_more_than_a_gpu_is_refused() {
    let whole_row = |row: &mut DecisionRow| row.power_w = row.power_w.map(|watts| 1e4 * watts);
    let refusal = try_fit(&built_in("chat-8b"), ("auto", false), 30.0, whole_row).unwrap_err();
    assert!(refusal.contains("gpu.idle_w"), "{refusal}");
}
