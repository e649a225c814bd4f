//! This machine's sensors and processes.

mod child;
mod claim;
mod helper;
mod journal;
pub mod keeper;
mod pace;
mod procfs;
pub mod sensor;
mod wait;
mod watchdog;

pub use child::{ChildCommand, ChildStdout, SpawnError, defer_ending_signals};
pub use claim::Claim;
pub use helper::{Launcher, own_command, serve_as_helper};
pub use journal::{
    EngineCalls, Holder, Journal, JournalEntry, JournalError, Place, ResumeCall, ResumeEngine,
    private_folder, read_versioned, repair_abandoned, state_dir,
};
pub use pace::{PaceError, ProcessPauser, vet_command};
pub use watchdog::SilentHold;
