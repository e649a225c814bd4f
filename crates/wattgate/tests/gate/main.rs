//! `wattgate gate` as a process, with a fake GPU and mock engines.
#![allow(clippy::unwrap_used, clippy::panic)]

mod backstop;
mod batches;
mod demand;
#[path = "../fake_nvml/mod.rs"]
mod fake_nvml;
mod fitted;
mod load;
mod member;
#[path = "../../../gate/tests/mock/mod.rs"]
mod mock;
mod openadr;
mod pacing;
mod pooled;
mod process;
mod reloading;
mod replicas;
mod resuming;
mod sensor_faults;
mod serving;
mod steering;
mod sweeping;
mod vtn;
