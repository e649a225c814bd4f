//! `wattgate gate` as a process, with a fake GPU and mock engines.
#![allow(clippy::unwrap_used, clippy::panic)]

mod backstop;
mod batches;
#[path = "../fake_nvml/mod.rs"]
mod fake_nvml;
mod fitted;
mod load;
mod member;
#[path = "../../../gate/tests/mock/mod.rs"]
mod mock;
mod pacing;
mod pooled;
mod process;
mod reloading;
mod resuming;
mod sensor_faults;
mod serving;
mod sweeping;
