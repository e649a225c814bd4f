//! Power caps, locked clocks and smoothing profiles, always put back.
//!
//! [`Firmware`] reads the GPUs behind a sensor. A [`Hold`] sets them, through a watchdog process
//! that journals each write and undoes it when its client ends, however that happens. [`Steering`]
//! moves the settings with the controller and the job's phase.
//!
//! ```
//! use wattgate_firmware::{Board, Firmware, FirmwareError, Setting};
//!
//! fn under_a_cap(gpus: &Firmware, job: impl FnOnce()) -> Result<(), FirmwareError> {
//!     let hold = gpus.hold()?;
//!     hold.apply(&Setting::cap(560.0))?;
//!     job();
//!     hold.release().map(drop)
//! }
//!
//! let board = Board { cap_range_w: Some(200.0..=700.0), ..Board::default() };
//! assert!(board.check(&Setting::cap(560.0)).is_ok());
//! assert!(board.check(&Setting::cap(150.0)).is_err());
//! ```

mod custody;
mod driver;
mod error;
mod firmware;
mod helper;
mod hold;
mod journal;
mod keeper;
mod link;
mod restore;
mod setting;
mod steer;
mod wire;

pub use error::FirmwareError;
pub use firmware::{Firmware, Options, restore_abandoned};
/// For the fuzzer.
#[doc(hidden)]
pub use helper::rehearse_limits;
pub use helper::serve_as_root_helper;
pub use hold::Hold;
pub use keeper::serve_as_keeper;
pub use setting::{Board, Lever, Outcome, Restored, Setting, Smoothing, Standing, parse_clock};
pub use steer::{Plan, Steering};
