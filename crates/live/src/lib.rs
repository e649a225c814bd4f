//! The one live loop: sample, decide, apply, record. `gate`, `run` and `record` all run it.

mod process;
mod status;
mod workload;

pub use status::{Alarm, Status};
pub use workload::{Pausable, PauseError, Workload};
