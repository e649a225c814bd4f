//! Any bytes as a trained policy, which must then take its features and give its choices.
#![no_main]

use wattgate_control::policy::Weights;
use wattgate_control::policy::ppo::{CHOICES, FEATURES, ROUND_FEATURES, SAMPLING_CHOICES};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(weights) = wattgate_fuzz::accepted(Weights::load(bytes)) else { return };
    assert_eq!(weights.levers.forward(&[0.5; FEATURES]).len(), CHOICES.iter().sum::<usize>());
    if let Some(network) = &weights.sampling {
        assert_eq!(
            network.forward(&[0.5; ROUND_FEATURES]).len(),
            SAMPLING_CHOICES.iter().sum::<usize>()
        );
    }
});
