use std::f64::consts::{PI, TAU};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wattgate_control::meter::{Basis, PowerSpan};
use wattgate_control::{Controller, policy};
use wattgate_grid::{Backstop, Response, Rule, RuleSet, Tier};
use wattgate_sim::{Scenario, Setup, Simulation};

use crate::{assert_near, sine, square};

const TICK_S: f64 = 0.1;

/// A backstop on a meter that gives the mean power over each tick.
struct Site {
    backstop: Backstop,
    now_s: f64,
    /// When each tier was entered.
    changes: Vec<(f64, Tier)>,
}

impl Site {
    fn new(rules: &[Rule]) -> Self {
        let tiers = vec![Tier::Damp, Tier::Cap, Tier::Command];
        let backstop = Backstop::new(rules, TICK_S, Response { tiers, ..Response::default() });
        Self { backstop, now_s: 0.0, changes: Vec::new() }
    }

    fn band(text: &str) -> Self {
        Self::new(&[Rule::band(text).unwrap()])
    }

    fn tick(&mut self, mean_w: f64) {
        let (start_s, end_s, before) = (self.now_s, self.now_s + TICK_S, self.backstop.tier());
        let basis = Basis::Counter;
        self.backstop.push(&PowerSpan { start_s, end_s, mean_w, averaged_over_s: 0.0, basis });
        self.now_s = end_s;
        self.changes
            .extend(Some((end_s, self.backstop.tier())).filter(|(_, tier)| *tier != before));
    }

    /// `watts` is given the time since this call.
    fn run(&mut self, duration_s: f64, mut watts: impl FnMut(f64) -> f64) {
        for tick in 0..(duration_s / TICK_S).round() as u32 {
            let parts = (0..10).map(|part| (f64::from(10 * tick + part) + 0.5) * TICK_S / 10.0);
            self.tick(parts.map(&mut watts).sum::<f64>() / 10.0);
        }
    }

    fn tiers(&self) -> Vec<Tier> {
        self.changes.iter().map(|(_, tier)| *tier).collect()
    }
}

#[test]
fn an_oscillation_is_caught_within_five_cycles() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut slowest: f64 = 0.0;
    for hz in [0.1, 0.13, 0.37, 1.0, 1.42, 2.3, 3.1, 4.0] {
        for (size_w, wave) in [(11e6, sine as fn(_, _, _) -> _), (40e6, sine), (9e6, square)] {
            let mut site = Site::band("0.1-4Hz:10MW");
            site.run(100.0, |_| 80e6 + rng.random_range(-1e6..1e6));
            site.run(6.0 / hz, |t_s| 80e6 + rng.random_range(-1e6..1e6) + wave(size_w, hz, t_s));
            let cycles = site.changes.first().map(|(at_s, _)| (at_s - 100.0) * hz);
            assert!(
                cycles.is_some_and(|it| (0.0..=5.0).contains(&it)),
                "{size_w} at {hz}: {cycles:?}"
            );
            slowest = slowest.max(cycles.unwrap());
        }
    }
    println!("Each injected wave is caught within {slowest:.1} cycles.");
}

#[test]
fn a_tone_is_measured_and_one_under_the_limit_or_outside_the_band_is_let_be() {
    for hz in [0.2, 0.77, 2.0] {
        let mut site = Site::band("0.2-2Hz:10MW");
        site.run(60.0, |t_s| 80e6 + sine(9e6, hz, t_s));
        assert_near(site.backstop.worst().map(|rule| rule.value_w), 9e6, 0.03, "amplitude");
        assert_near(site.backstop.worst().unwrap().frequency_hz, hz, 0.04, "frequency");
        assert_eq!(site.tiers(), []);
    }
    let mut site = Site::band("0.2-2Hz:10MW");
    site.run(60.0, |t_s| 80e6 + square(6e6, 0.5, t_s));
    assert_near(site.backstop.worst().map(|rule| rule.value_w), 24e6 / PI, 0.03, "square");
    for hz in [0.02, 0.1, 0.15, 2.8, 4.0] {
        let mut site = Site::band("0.2-2Hz:10MW");
        site.run(200.0, |t_s| 80e6 + (t_s / 30.0).min(1.0) * sine(30e6, hz, t_s));
        assert_eq!(site.tiers(), [], "{hz}");
    }
}

#[test]
fn a_day_of_steady_load_raises_no_alarm() {
    let mut rules = RuleSet::example("lipa").unwrap();
    rules.merge(&RuleSet::example("ercot").unwrap()).unwrap();
    rules.merge(&RuleSet::example("aeso").unwrap()).unwrap();
    let (mut site, mut rng) = (Site::new(rules.rules()), ChaCha8Rng::seed_from_u64(2));
    let (mut wander_w, mut nearest): (f64, f64) = (0.0, 0.0);
    while site.now_s < 86_400.0 {
        // 100 MW with a daily swell of 20%, a wander of 0.6% and noise of 0.6%.
        wander_w = 0.99 * wander_w + rng.random_range(-0.15e6..0.15e6);
        let swell_w = 20e6 * (TAU * site.now_s / 86_400.0).sin();
        site.tick(100e6 + swell_w + wander_w + rng.random_range(-1e6..1e6));
        nearest = nearest.max(site.backstop.worst().unwrap().share());
    }
    println!("The day raises no alarm, and reaches {:.0}% of a limit.", 100.0 * nearest);
    assert_eq!(site.tiers(), []);
    site.run(5.0, |t_s| 100e6 + sine(12e6, 1.0, t_s));
    assert_eq!(site.tiers(), [Tier::Alert]);
}

/// A quarter of an hour of a busy simulated server, as its meter gives it to a gate.
fn server_w() -> Vec<f64> {
    let scenario = Scenario::built_in("chat-70b").unwrap();
    let setup = Setup::new(&scenario, 1);
    let mut controller = Controller::new(setup.config.clone(), policy::auto()).unwrap();
    let mut simulation = Simulation::new(&scenario, &setup).unwrap();
    let mut watts = Vec::new();
    while simulation.server().now_s() < 960.0 {
        let (now_s, input) = simulation.tick();
        if let Some(span) = input.power.filter(|_| now_s > 60.0) {
            watts.resize(((span.end_s - 60.0) / TICK_S).round() as usize, span.mean_w);
        }
        simulation.apply(&controller.step(now_s, &input));
    }
    watts
}

#[test]
fn a_site_of_independent_simulated_servers_raises_no_alarm() {
    let watts = server_w();
    let nearest = |servers: usize| {
        // A tenth of each server's 2.8 kW nameplate, as 10 MW is of 100.
        let mut site = Site::band("0.1-4Hz:280W");
        let shares = (0..watts.len()).map(|at| {
            let own = |server| watts[(at + server * watts.len() / servers) % watts.len()];
            site.tick((0..servers).map(own).sum::<f64>() / servers as f64);
            site.backstop.worst().unwrap().share()
        });
        shares.fold(0.0, f64::max)
    };
    let (alone, among_many) = (nearest(1), nearest(64));
    println!("The 64 servers reach {among_many:.2} times the limit, and one alone {alone:.2}.");
    assert!(among_many < 1.0 && among_many < 0.5 * alone);
}

#[test]
fn tiers_rise_one_at_a_time_and_fall_only_well_under_the_limit() {
    use Tier::*;
    let mut site = Site::band("0.5-2Hz:10MW");
    site.run(50.0, |t_s| 80e6 + sine(20e6, 1.0, t_s));
    assert_eq!(site.tiers(), [Alert, Damp, Cap, Command]);
    assert!(site.changes.windows(2).all(|pair| pair[1].0 - pair[0].0 > 9.8));
    site.run(200.0, |t_s| 80e6 + sine(9e6, 1.0, t_s));
    assert_eq!(site.backstop.tier(), Command);
    site.run(130.0, |t_s| 80e6 + sine(7e6, 1.0, t_s));
    assert_eq!(site.tiers()[4..], [Cap, Damp, Alert, Clear]);
    assert_eq!(site.backstop.ceiling_w(Tier::Damp), None);
}

#[test]
fn one_step_or_a_long_fall_only_alerts() {
    let mut site = Site::new(RuleSet::example("lipa").unwrap().rules());
    site.run(300.0, |t_s| if t_s < 50.0 { 20e6 } else { 100e6 });
    assert_eq!(site.tiers(), [Tier::Alert, Tier::Clear]);
    let mut site = Site::new(&Rule::ramps("1MW/5s").unwrap());
    site.run(100.0, |t_s| 100e6 - 0.5e6 * t_s);
    assert_eq!(site.tiers(), [Tier::Alert]);
}

#[test]
fn the_ceiling_damps_an_oscillation_and_each_relapse_holds_it_longer() {
    let mut site = Site::band("0.5-2Hz:10MW");
    let mut last_w = None;
    while site.now_s < 600.0 {
        let ceiling_w = site.backstop.ceiling_w(Tier::Damp);
        if let Some((now_w, last_w)) = ceiling_w.zip(std::mem::replace(&mut last_w, ceiling_w)) {
            assert!(f64::abs(now_w - last_w) <= 1.001e6, "it moves gently");
        }
        site.tick((80e6 + sine(30e6, 1.0, site.now_s)).min(ceiling_w.unwrap_or(f64::MAX)));
    }
    assert_eq!(site.tiers().into_iter().max(), Some(Tier::Damp));
    let spells = site.changes.windows(2).filter(|pair| pair[0].1 == Tier::Damp);
    let spells_s: Vec<f64> = spells.map(|pair| pair[1].0 - pair[0].0).collect();
    assert!(spells_s.len() >= 3, "{spells_s:?}");
    assert!(spells_s.windows(2).all(|pair| pair[1] > 1.5 * pair[0]), "{spells_s:?}");
}

#[test]
fn a_gap_or_a_bad_reading_is_no_oscillation_and_slow_readings_are_owned_up_to() {
    let mut site = Site::new(&["0.1-4Hz:1MW", "5-55Hz:1MW"].map(|text| Rule::band(text).unwrap()));
    site.run(60.0, |_| 20e6);
    site.tick(f64::NAN);
    site.now_s += 30.0;
    site.run(60.0, |_| 100e6);
    assert_eq!(site.tiers(), []);
    let observable: Vec<_> = site.backstop.observed().iter().map(|rule| rule.observable).collect();
    assert_eq!(observable, [true, false]);
}
