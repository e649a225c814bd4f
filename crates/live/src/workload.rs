//! The two levers, as the live loop sees them.

use thiserror::Error;
use wattgate_control::{Allowance, Load};
use wattgate_host::SilentHold;

/// A queue of requests whose admission the loop steers. Neither call may block for long.
pub trait Workload: Send + Sync {
    fn load(&self) -> Load;
    fn allow(&self, allowance: Allowance);
}

#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum PauseError {
    /// The workload's trainer has paused it. Nothing was changed; ask again later.
    #[error("the workload is paused by its trainer")]
    HeldByTrainer,
    /// Pacing cannot work now but may later, as while an engine loads its model.
    #[error("{0}")]
    Unavailable(String),
    /// Pacing would harm the workload, and stops for good.
    #[error("{0}")]
    Refused(String),
}

/// Something that can be paused and resumed. The loop calls it from a thread of its own, so calls
/// may block, though not for ever.
pub trait Pausable: Send {
    /// Proves that a pause keeps work, and returns the seconds that one takes to act. Called
    /// before the first pause, and again after [`PauseError::Unavailable`].
    fn prove(&mut self) -> Result<f64, PauseError>;
    fn pause(&mut self) -> Result<(), PauseError>;
    /// Undoes our own pause, and never anyone else's. Harmless when there is none.
    fn resume(&mut self) -> Result<(), PauseError>;
    /// Whether the trainer holds the workload paused now.
    fn held_by_trainer(&self) -> bool {
        false
    }
    /// Has the watchdog pace the workload if these calls, made several times a second, cease.
    /// Whatever wraps a `Pausable` must pass them on.
    fn hold_if_silent(&mut self, _hold: Option<SilentHold>) {}
}
