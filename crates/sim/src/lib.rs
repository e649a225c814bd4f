//! A simulated LLM server, its traffic and its power sensor, for the real controller to run on.
//!
//! ```
//! use wattgate_control::policy::auto;
//! use wattgate_sim::{Scenario, Setup, simulate};
//!
//! let scenario = Scenario::built_in("chat-8b").expect("it ships");
//! let outcome = simulate(&scenario, &Setup::new(&scenario, 1), auto())?;
//! assert!(outcome.violation_share <= 0.01);
//! # Ok::<(), wattgate_sim::SetupError>(())
//! ```

mod baseline;
mod batch;
mod family;
mod gpu;
mod metered;
mod oracle;
pub mod scenario;
mod score;
mod sensor;
mod server;
mod service;
mod simulation;
mod traffic;
mod vitals;

pub use baseline::{at_fixed_limit, best_fixed_cap, best_fixed_limit, uncontrolled};
pub use family::{TrafficKind, random_scenario, random_training};
pub use gpu::capped_speed;
pub use metered::metered;
pub use oracle::oracle;
pub use scenario::Scenario;
pub use score::{Outcome, Score};
pub use sensor::GpuSensor;
pub use server::Server;
pub use simulation::{Setup, SetupError, Simulation, simulate, simulate_with};
pub use traffic::{Request, Traffic};
