use wattgate_control::policy::{auto, fixed_limit};
use wattgate_sim::scenario::{BUILT_IN, ScenarioError, Sharding};
use wattgate_sim::{
    Outcome, Request, Scenario, Server, Setup, random_scenario, simulate, uncontrolled,
};

use crate::{built_in, settled};

pub fn at_fixed_limit(scenario: &Scenario, limit: u32) -> Outcome {
    let mut setup = settled(scenario, false, 1);
    setup.config.guarded = false;
    simulate(scenario, &setup, fixed_limit(limit)).unwrap()
}

#[test]
fn a_seed_repeats_exactly_and_another_differs() {
    let scenario = random_scenario(5).unwrap();
    let run = |seed| {
        simulate(&scenario, &Setup { pace: true, ..Setup::new(&scenario, seed) }, auto()).unwrap()
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn every_built_in_budget_binds() {
    // The paper's 7B job only grazes its cap.
    for (name, _) in BUILT_IN.iter().filter(|(name, _)| *name != "paper-7b") {
        let scenario = built_in(name);
        assert!(!uncontrolled(&scenario, &Setup::new(&scenario, 1)).unwrap().held, "{name}");
    }
}

#[test]
fn a_pause_delays_a_request_and_loses_none_of_it() {
    let scenario = built_in("chat-8b");
    let (mut server, mut finished) = (Server::new(&scenario, 1, 10.0), Vec::new());
    server.submit(7, Request { prompt_tokens: 3000, output_tokens: 100 });
    server.advance(0.4, &mut finished);
    let meter = server.meter();
    assert!(
        meter.mean_w(0.0, 0.09).unwrap() > 1.4 * meter.mean_w(0.2, 0.4).unwrap(),
        "prefill is the spike"
    );
    server.set_paused(true);
    server.advance(0.5, &mut finished);
    let generated = server.generated(7);
    server.advance(5.0, &mut finished);
    assert_eq!(
        (server.generated(7), server.meter().recent_w(4.0).unwrap().round()),
        (generated, 150.0)
    );
    server.set_paused(false);
    server.advance(6.0, &mut finished);
    assert_eq!((finished, server.tokens()), (vec![7], 100));
}

#[test]
fn a_cap_holds_power_and_costs_less_than_it_saves() {
    let mut scenario = built_in("chat-8b");
    let free = at_fixed_limit(&scenario, 256);
    scenario.gpu.limit_w = 500.0;
    let capped = at_fixed_limit(&scenario, 256);
    assert!((capped.mean_w - 500.0).abs() < 1.0);
    assert!((0.8..0.93).contains(&(capped.tokens as f64 / free.tokens as f64)));
}

#[test]
fn sharding_by_layers_weakens_the_lever() {
    let mut scenario = built_in("chat-70b");
    let swing = |scenario: &Scenario| {
        1.0 - at_fixed_limit(scenario, 8).mean_w / at_fixed_limit(scenario, 256).mean_w
    };
    let tensor = swing(&scenario);
    scenario.gpu.sharding = Sharding::Layers;
    assert!(swing(&scenario) < 0.75 * tensor);
}

#[test]
fn a_faulty_scenario_names_its_fault() {
    let error = |from, to| Scenario::parse(&BUILT_IN[0].1.replace(from, to)).unwrap_err();
    assert!(error("idle_w", "idel_w").to_string().contains("unknown field `idel_w`"));
    assert!(error("count = 1", "count = 0").to_string().contains("gpu.count is 0"));
    assert!(error("limit_w = 700", "limit_w = nan").to_string().contains("gpu.limit_w is NaN"));
    assert!(error("W@1s", "@1s").to_string().contains("such as 560W"));
    assert_eq!(error("format = 1", "format = 2\nnew = 1"), ScenarioError::Newer(2));
    assert_eq!(error("format = 1", "format = 0"), ScenarioError::NoFormat);
    assert_eq!(Scenario::parse(""), Err(ScenarioError::NoFormat));
    let cut = Scenario::parse(BUILT_IN[0].1.split("[engine]").next().unwrap()).unwrap_err();
    assert!(cut.to_string().contains("`engine`; add it, or restore the file"), "{cut}");
}
