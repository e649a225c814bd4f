//! Why a setting was not made, or not undone.

use serde::{Deserialize, Serialize};
use thiserror::Error;

/// Each message names the device, the cause and, where there is one, the remedy.
#[derive(Debug, Clone, PartialEq, Eq, Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FirmwareError {
    /// The device has no such setting.
    #[error("{0}")]
    Unsupported(String),
    /// Outside the device's range or the administrator's limits, or on a shared board.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NoPermission(String),
    /// Another wattgate holds the device.
    #[error("{0}")]
    Taken(String),
    /// Someone else has changed the setting, and it is left as they made it.
    #[error("{0}")]
    Changed(String),
    /// What was there before is not back. The journal keeps it.
    #[error("{0}")]
    Unrestored(String),
    #[error("{0}")]
    Failed(String),
}

pub(crate) type Result<T> = std::result::Result<T, FirmwareError>;

impl FirmwareError {
    /// The same kind of error, in other words.
    pub(crate) fn reworded(mut self, words: impl FnOnce(&str) -> String) -> Self {
        let (Self::Unsupported(text)
        | Self::Refused(text)
        | Self::NoPermission(text)
        | Self::Taken(text)
        | Self::Changed(text)
        | Self::Unrestored(text)
        | Self::Failed(text)) = &mut self;
        *text = words(text);
        self
    }

    pub(crate) fn no_thread(cause: std::io::Error) -> Self {
        Self::Failed(format!("cannot start a thread: {cause}"))
    }

    pub(crate) fn unanswered() -> Self {
        Self::Failed("the driver does not answer; see whether its own tool hangs too".into())
    }

    pub(crate) fn shared_board(id: &str) -> Self {
        Self::Refused(format!(
            "{id} is a MIG board: caps and clocks cover the whole board, which other jobs may share; pass --allow-mig to set it anyway"
        ))
    }

    /// `needs` is what root would not lack.
    pub(crate) fn no_permission(needs: &str) -> Self {
        Self::NoPermission(format!(
            "no permission: it needs {needs}. Run wattgate with that, or have an administrator start the helper, `wattgate cap --serve LIMITS.toml` (see docs/caps.md)"
        ))
    }
}
