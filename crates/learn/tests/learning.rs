//! Training must make a policy better, not merely run.
#![cfg(test)]

use wattgate_control::policy::{PolicySpec, build, ppo};
use wattgate_learn::{Environment, Lesson, train, train_policy};
use wattgate_sim::{Outcome, Scenario, Setup, best_fixed_limit, simulate};

/// A corridor that pays only at its far end, and tempts with a small sure reward for staying put.
#[derive(Default)]
struct Corridor {
    place: usize,
    steps: u32,
}

impl Corridor {
    const LENGTH: usize = 4;
}

impl Environment for Corridor {
    fn choices(&self) -> Vec<usize> {
        vec![2]
    }

    fn features(&self) -> Vec<f32> {
        (0..Self::LENGTH).map(|place| f32::from(place == self.place)).collect()
    }

    fn step(&mut self, choices: &[usize]) -> f32 {
        self.steps += 1;
        if choices[0] == 0 {
            self.place = 0;
            return 0.1;
        }
        self.place = (self.place + 1) % Self::LENGTH;
        if self.place == 0 { 4.0 } else { 0.0 }
    }

    fn restart_if_over(&mut self) -> bool {
        let over = self.steps == 50;
        if over {
            *self = Self::default();
        }
        over
    }
}

#[test]
fn it_gives_up_a_small_reward_now_for_a_large_one_later() {
    let (network, progress) = train::<Corridor, 4>(Default::default(), 12_000, 3, |_| {});
    for place in 0..Corridor::LENGTH {
        let logits = network.forward(&Corridor { place, steps: 0 }.features());
        assert!(logits[1] > logits[0] + 1.0, "{place}: {logits:?}");
    }
    assert!(progress.mean_reward > 0.85, "{progress:?}");
}

#[test]
fn it_learns_to_hold_a_budget_without_the_guard() {
    let scenario = Scenario::built_in("chat-8b").unwrap();
    let lessons = [Lesson::new(scenario.clone()).unwrap()];
    let paced_and_unguarded = |spec: PolicySpec, weights: Option<&[u8]>| -> Outcome {
        let mut setup = Setup { pace: true, warm_up_s: 30.0, ..Setup::new(&scenario, 99) };
        setup.config.guarded = false;
        simulate(&scenario, &setup, build(&spec, weights, 0).unwrap()).unwrap()
    };
    let mut rewards = Vec::new();
    let (network, _) =
        train_policy(&lessons, 80_000, 1, |progress| rewards.push(progress.mean_reward)).unwrap();
    let learned =
        paced_and_unguarded(PolicySpec::Ppo(None), Some(&ppo::save(&network, "").unwrap()));
    let random = paced_and_unguarded(PolicySpec::Random, None);

    assert!(rewards[rewards.len() - 1] > rewards[0] + 0.3, "{rewards:?}");
    assert!(
        learned.violation_share < 0.05 && random.violation_share > 0.15,
        "{learned:?} {random:?}"
    );
    let setup = Setup { warm_up_s: 30.0, ..Setup::new(&scenario, 99) };
    let (_, fixed) = best_fixed_limit(&scenario, &setup).unwrap().unwrap();
    assert!(learned.tokens > fixed.tokens, "{learned:?} {fixed:?}");
}

#[test]
fn the_same_seed_trains_the_same_policy() {
    let lessons = [Lesson::new(Scenario::built_in("rollout-8b").unwrap()).unwrap()];
    let trained = |seed| train_policy(&lessons, 2000, seed, |_| {}).unwrap().0;
    assert_eq!(trained(5), trained(5));
    assert_ne!(trained(5), trained(6));
}
