//! The power controller: budgets, policies and the guard.
//!
//! Nothing here sleeps, spawns or opens anything. Time comes in as an argument, in seconds on a
//! monotonic clock, so the simulator and the live loop run the same code.

mod admission;
mod budget;
mod config;
mod controller;
mod decision;
mod device;
mod guard;
pub mod meter;
pub mod pacing;
pub mod policy;
mod provenance;
pub mod units;

pub use admission::{AdmissionQueue, Allowance, Demand, Load, Ticket};
pub use budget::Budget;
pub use config::{Config, ConfigError};
pub use controller::Controller;
pub use decision::{Decision, Input, Reason, Standing, State};
pub use device::{Device, Scope};
pub use guard::Command;
pub use provenance::Provenance;
