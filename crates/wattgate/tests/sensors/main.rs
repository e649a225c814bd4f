//! `record` and `doctor`, through the real binary and a fake NVML library.
#![allow(clippy::unwrap_used, clippy::panic)]

mod cpu;
mod doctor;
#[path = "../fake_nvml/mod.rs"]
mod fake_nvml;
mod lifecycle;
mod nvml;
mod recording;
