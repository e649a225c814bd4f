//! The one live loop: sample, decide, apply, record. `gate`, `run` and `record` all run it.
//!
//! Each device is polled on its own thread, a tick thread steps the controller, and a pacer thread
//! pauses the workload. None of them waits for another, for the disk or for the log.
//!
//! ```
//! use wattgate_control::{Device, Provenance, Scope};
//! use wattgate_host::sensor::{Sample, Sensor, SensorError, SensorSet};
//! use wattgate_live::{Session, Spec};
//!
//! struct Steady;
//!
//! impl Sensor for Steady {
//!     fn device(&self) -> Device {
//!         let (id, name) = ("steady".into(), "a steady load".into());
//!         Device { id, name, scope: Scope::Board, provenance: Provenance::Simulated, limit_w: None }
//!     }
//!
//!     fn read(&mut self) -> Result<Sample, SensorError> {
//!         Ok(Sample { power_w: Some(250.0), ..Sample::default() })
//!     }
//! }
//!
//! let sensors = SensorSet::new("example", vec![Box::new(Steady)]);
//! let summary = Session::start(Spec::new("example", sensors, 0.1))?.stop();
//! assert_eq!(summary.mean_w.map(f64::round), Some(250.0));
//! # Ok::<(), wattgate_live::StartError>(())
//! ```

mod alarms;
mod budgets;
mod clock;
mod companion;
mod conditions;
mod correction;
mod gauges;
mod herald;
mod ledger;
mod monitor;
mod other_meter;
mod pacer;
mod poller;
mod process;
mod refresh;
mod remote;
mod schedule;
mod scopes;
mod session;
mod spec;
mod status;
mod steering;
mod summary;
mod survey;
mod tick;
mod vitals;
mod workload;

pub use budgets::Granted;
pub use companion::{Companion, Turn};
pub use monitor::Monitor;
pub use other_meter::MeterStatus;
pub use pacer::PacingState;
pub use remote::{BeforeEnforcing, Steer, SteerError};
pub use session::{Session, StartError};
pub use spec::{Control, Spec};
pub use status::{Alarm, More, Status};
pub use summary::Summary;
pub use survey::{DeviceSurvey, survey};
pub use wattgate_host::SilentHold;
pub use workload::{Pausable, PauseError, Workload};
