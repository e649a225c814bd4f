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
mod goals;
mod guard;
mod history;
mod knobs;
mod latency;
mod ledger;
mod memory;
pub mod meter;
mod model;
mod moving;
pub mod pacing;
pub mod policy;
mod provenance;
mod rounds;
mod scope;
pub mod units;

pub use admission::{AdmissionQueue, Allowance, BatchLoad, Demand, Load, Ticket};
pub use budget::{Budget, ScopedBudget};
pub use config::{Config, ConfigError};
pub use controller::Controller;
pub use decision::{Decision, Input, Reason, Standing, State};
pub use device::Device;
pub use goals::{GoalStanding, Goals, Latency, LatencyTarget, Objective, Priority, Signals};
pub use guard::{Command, DUTY_STEP, LIMIT_STEP};
pub use history::EnergyHistory;
pub use knobs::{Authority, Bounds, CapRange, Knob, Sampling, SamplingBounds};
pub use ledger::Ledger;
pub use memory::Memory;
pub use moving::MovingLimit;
pub use provenance::Provenance;
pub use scope::Scope;
