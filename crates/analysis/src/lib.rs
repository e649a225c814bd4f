//! Turns a power trace into an answer: energy, windows, budgets, headroom, phases and cost.
//!
//! Nothing here opens a file. A trace of any length takes one pass and bounded memory. An
//! [`Analysis`] serializes as JSON, displays as text and makes an HTML report.
//!
//! ```
//! use wattgate_analysis::{Options, analyze};
//! use wattgate_logs::{DeviceInfo, TraceBuilder};
//!
//! let mut trace = TraceBuilder::default();
//! let gpu = trace.add_device(DeviceInfo::named("0"));
//! for second in 0..=60 {
//!     trace.push_power(gpu, f64::from(second), 300.0);
//! }
//! let options = Options { budgets: vec!["250W@10s".parse()?], ..Options::default() };
//! let analysis = analyze(&trace.finish(), &options, &|_| {})?;
//! assert_eq!(analysis.energy_j, Some(18_000.0));
//! assert_eq!(analysis.budgets[0].violation_share, Some(1.0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod advice;
mod aligned;
mod analyze;
mod caveats;
mod compare;
mod cost;
mod counter;
mod device;
mod distribution;
mod event;
mod finding;
mod headroom;
mod interval;
mod joined;
mod meters;
mod moves;
mod nameplate;
mod pass;
mod phases;
mod present;
mod result;
mod rolling;
mod segment;
mod slots;
mod stragglers;
mod total;
mod windows;

pub use aligned::{aligned_total, sensor_average_s};
pub use analyze::{AnalysisError, Options};
pub use compare::{Changes, ComparedRun, Comparison, Estimates, assumed_rate, compare};
pub use cost::{Cost, Rate, RatePeriod, Tariff};
pub use device::{DeviceStats, EnergyBasis, Throttling};
pub use distribution::Percentiles;
pub use event::{EventReport, EventState};
pub use headroom::{Headroom, SuggestedBudget, TighterBudget};
pub use interval::Estimate;
pub use meters::analyze;
pub use moves::Moves;
pub use phases::Phase;
pub use result::{Analysis, Change, OtherMeter, RunSummary};
pub use segment::{Segment, Segments};
pub use stragglers::Straggler;
pub use windows::{BudgetStats, WindowStats};
