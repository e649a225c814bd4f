//! Turns run records or a sweep into a scenario for the simulator, and tests it on held-out time.
//!
//! A smooth model of the engine is fitted to the first three quarters of the load. The simulator
//! itself then replays the last quarter, so the error is that of the scenario as it is written.
//!
//! ```
//! use wattgate_fit::Evidence;
//! use wattgate_sim::Scenario;
//! use wattgate_sweep::{Knob, Options, Simulated, sweep};
//!
//! let server = Scenario::built_in("chat-8b").expect("it ships");
//! let options = Options { knobs: vec![Knob::Concurrency], ..Options::new(600.0) };
//! let swept = sweep(&mut Simulated::new("chat-8b", &server, 1), &options, |_| {})?;
//! let fit = wattgate_fit::fit(&Evidence::of_sweep(&swept)?, &[])?;
//! assert!(fit.holdout_error < 0.1);
//! assert_eq!(Scenario::parse(&fit.scenario)?.gpu.count, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod engine;
mod evidence;
mod holdout;
mod least_squares;
mod model;
mod record;
mod result;
mod scenario;
mod step;
mod sweep;
mod traffic;

pub use evidence::{Evidence, FitError};
pub use holdout::Holdout;
pub use result::{Fit, Parameter, fit};
