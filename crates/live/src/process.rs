//! A process tree as a pacing lever.

use wattgate_host::{PaceError, ProcessPauser};

use crate::{Pausable, PauseError, SilentHold};

impl From<PaceError> for PauseError {
    fn from(error: PaceError) -> Self {
        let kind = if error.is_passing() { Self::Unavailable } else { Self::Refused };
        kind(error.to_string())
    }
}

impl Pausable for ProcessPauser {
    fn prove(&mut self) -> Result<f64, PauseError> {
        Ok(self.measure_stop_s()?)
    }

    fn pause(&mut self) -> Result<(), PauseError> {
        Ok(ProcessPauser::pause(self)?)
    }

    fn resume(&mut self) -> Result<(), PauseError> {
        Ok(ProcessPauser::resume(self)?)
    }

    fn hold_if_silent(&mut self, hold: Option<SilentHold>) {
        ProcessPauser::hold_if_silent(self, hold);
    }
}
