//! `wattgate run`, its watchdog and job control, through the real binary.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod budget;
mod command;
mod crash;
mod stage;
mod terminal;
