//! The streaming reverse proxy, its admin routes, and pacing of engines over HTTP.
//!
//! The gate decides nothing. Bind it, give [`Gate::workload`] to the live loop to steer, and then
//! call [`Gate::serve`] with that loop's status.
//!
//! ```
//! use wattgate_control::Allowance;
//! use wattgate_gate::{Gate, GateConfig};
//!
//! let gate = Gate::bind(GateConfig::new("http://127.0.0.1:8000".parse()?))?;
//! gate.workload().allow(Allowance { sequences: 8, prompt_tokens: 4096, ..Allowance::OPEN });
//! assert!(gate.address().ip().is_loopback());
//! assert_eq!(gate.workload().load().in_flight, 0);
//! # Ok::<(), wattgate_gate::GateError>(())
//! ```

mod admin;
mod admission;
mod config;
mod engine_cap;
mod gate;
mod latency;
mod pacing;
mod priority;
mod proxy;
mod replicas;
mod route;
mod scan;
mod server;
mod socket;
mod split;
mod traffic;
mod upstream;
mod wire;

pub use admin::{AdminListener, AdminToken, Dashboard, TokenError};
pub use config::{GateConfig, GateError};
pub use engine_cap::EngineCap;
pub use gate::Gate;
pub use latency::{ClassLatency, Latencies};
pub use pacing::{API_KEY_VARIABLE, Engine, engine_pauser, pause_engine, resume_engine};
pub use priority::parse_priority;
pub use replicas::{Health, ReplicaStatus};
pub use split::Dialect;
pub use traffic::Traffic;
pub use upstream::UpstreamUrl;
