//! This machine's sensors and processes.

mod child;
mod claim;
mod helper;
mod journal;
pub mod keeper;
mod pace;
mod procfs;
pub mod sensor;
mod state;
pub mod wait;
mod watchdog;

pub use child::{ChildCommand, ChildStdout, SpawnError, defer_ending_signals};
pub use claim::Claim;
pub use helper::{Launcher, serve_as_helper};
pub use journal::{
    EngineCalls, Holder, Journal, JournalEntry, JournalError, Place, ResumeCall, ResumeEngine,
    repair_abandoned,
};
pub use pace::{PaceError, ProcessPauser, vet_command};
pub use state::{lock_file, make_private, private_folder, read_versioned, replace_file, state_dir};
pub use watchdog::SilentHold;
