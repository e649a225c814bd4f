//! The power controller: budgets, policies and the guard.
//!
//! Nothing here sleeps, spawns or opens anything. Time comes in as an argument, in seconds on a
//! monotonic clock, so the simulator and the live loop run the same code.

mod admission;
mod advice;
mod budget;
mod config;
mod controller;
mod decision;
mod device;
mod guard;
mod history;
mod ledger;
pub mod meter;
mod model;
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
pub use guard::{Command, DUTY_STEP, LIMIT_STEP};
pub use history::EnergyHistory;
pub use ledger::Ledger;
pub use provenance::Provenance;
