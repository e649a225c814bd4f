//! PPO training.
