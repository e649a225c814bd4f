//! Runs the real gate, live loop and controller in front of a simulated server, over loopback and
//! in real time. Only the GPU is make-believe.
//!
//! ```
//! use wattgate_control::policy::PolicySpec;
//! use wattgate_demo::Trial;
//! use wattgate_sim::{Scenario, Setup};
//!
//! let scenario = Scenario { duration_s: 3.0, ..Scenario::built_in("chat-8b").expect("it ships") };
//! let trial = Trial { policy: PolicySpec::Auto, setup: Setup::new(&scenario, 1), out: None };
//! assert!(trial.run(&scenario, None)?.outcome.energy_j > 0.0);
//! # Ok::<(), wattgate_demo::TrialError>(())
//! ```

mod client;
mod plant;
mod routes;
mod sensor;
mod stalls;
mod trial;

pub use trial::{Findings, Replies, Showing, TracePoint, Trial, TrialError};
