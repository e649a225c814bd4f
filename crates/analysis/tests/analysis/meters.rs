//! Meters of several scopes, and budgets that move.

use wattgate_analysis::Options;
use wattgate_control::Scope;
use wattgate_logs::{DeviceInfo, TraceBuilder};

use crate::{add, assert_near, assert_says, single, with};

#[test]
fn each_scope_has_its_own_total_and_its_own_budgets() {
    let mut trace = TraceBuilder::default();
    for (id, scope, watts, duration_s) in [
        ("a", Scope::Board, 300.0, 60.0),
        ("b", Scope::Board, 300.0, 60.0),
        ("bmc", Scope::Node, 1000.0, 70.0),
        ("pdu", Scope::Rack, 9000.0, 60.0),
    ] {
        let (counts_toward_total, scope) = (scope == Scope::Board, Some(scope));
        let info = DeviceInfo { scope, counts_toward_total, ..DeviceInfo::named(id) };
        add(&mut trace, info, (1.0, duration_s), |_| Some(watts));
    }
    let budgets = [(Scope::Board, "700W"), (Scope::Node, "900W"), (Scope::Module, "1W")];
    let scoped_budgets = budgets.map(|(scope, budget)| (scope, budget.parse().unwrap())).to_vec();
    let analysis = with(trace, Options { scoped_budgets, ..Options::default() });
    assert_eq!((analysis.mean_w, analysis.duration_s), (Some(600.0), Some(60.0)));
    assert_eq!(analysis.budgets[0].holding, Some(true));
    let others = analysis.other_meters.iter().map(|one| (one.name.as_str(), one.analysis.mean_w));
    assert_eq!(others.collect::<Vec<_>>(), [("node", Some(1000.0)), ("rack", Some(9000.0))]);
    let start = "The budget of node:900W@1s did not hold: over 1 min 10 s the node drew 1 kW";
    assert!(analysis.finding.starts_with(start), "{}", analysis.finding);
    assert_says(&analysis.warnings, "module:1W@1s cannot be checked");
}

#[test]
fn a_cut_has_a_window_and_the_time_to_drain_before_it_counts() {
    let judge = |lowered_at_s: f64| {
        let options = Options {
            budgets: vec!["500W@10s".parse().unwrap()],
            budget_moves: vec![vec![(50.0, 700.0), (lowered_at_s, 400.0)].into()],
            ..Options::default()
        };
        let load = |t_s: f64| match t_s {
            ..50.05 => 480.0,
            ..99.95 => 680.0,
            _ => 380.0,
        };
        with(single((0.1, 200.0), load), options).budgets.remove(0)
    };
    let followed = judge(80.0);
    assert_eq!((followed.holding, followed.violation_share), (Some(true), Some(0.0)));
    // The cut counts from 95 s, and the mean is 400 W again at 109.3 s.
    let ignored = judge(55.0);
    assert_near(ignored.longest_episode_s, 14.3, 0.15);
    assert_near(ignored.overshoot, 0.7, 1e-6);
}

#[test]
fn a_budget_that_moves_every_second_gets_the_verdict_of_the_live_loop() {
    let load = |t_s: f64| 500.0 + 60.0 * (t_s / 7.0).sin();
    let grant = |second: u32| 545.0 + 40.0 * (f64::from(second) / 23.0).sin();
    let budget = "545W@2s".parse().unwrap();
    let moves: Vec<_> = (1..3000).map(|second| (f64::from(second), grant(second))).collect();
    let options =
        Options { budgets: vec![budget], budget_moves: vec![moves.into()], ..Options::default() };
    let judged = with(single((0.1, 3000.0), load), options).budgets.remove(0);

    let mut live = wattgate_control::Ledger::new(budget, 0.01);
    for tick in 20..=30_000_u32 {
        let t_s = f64::from(tick) / 10.0;
        let mean_w = 500.0 + 210.0 * (((t_s - 2.0) / 7.0).cos() - (t_s / 7.0).cos());
        live.enter(Some(mean_w), 0.1, true);
        live.set_budget_w(grant(tick / 10));
    }
    let live = live.standing();
    assert!(live.violation_share > 0.05);
    assert!((judged.violation_share.unwrap() / live.violation_share - 1.0).abs() < 0.02);
    assert!((judged.excess_j.unwrap() / live.excess_j - 1.0).abs() < 0.02);
    assert!(judged.change_count == 2999 && judged.changes.len() <= 2000);
}
