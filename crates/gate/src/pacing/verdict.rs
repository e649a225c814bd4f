//! What an engine's answers mean for pacing, each with its fix.

use http::StatusCode;
use wattgate_live::PauseError;

use super::Engine;
use crate::upstream::UpstreamError;

/// Where the `wattgate` command looks for the engine's key.
pub const API_KEY_VARIABLE: &str = "WATTGATE_ENGINE_API_KEY";

const OTHER_WAY: &str = "or pace its process with --pace pid:N";

impl From<UpstreamError> for PauseError {
    fn from(error: UpstreamError) -> Self {
        Self::Unavailable(format!("{error}; pacing starts when the engine answers"))
    }
}

pub(super) fn refused(finding: &str, fix: &str) -> PauseError {
    PauseError::Refused(format!("{finding}; {fix}, {OTHER_WAY}"))
}

pub(super) fn not_ready(call: &str, status: StatusCode) -> PauseError {
    PauseError::Unavailable(format!(
        "the engine answered {call} with {status}; it may still be loading"
    ))
}

/// Finds the answers that mean the same for every call.
pub(super) fn on_any(call: &str, status: StatusCode) -> Result<(), PauseError> {
    match status.as_u16() {
        401 | 403 => Err(refused(
            &format!("the engine answered {call} with {status}"),
            &format!("put its API key in {API_KEY_VARIABLE}"),
        )),
        408 | 429 | 500 | 502.. => Err(not_ready(call, status)),
        _ => Ok(()),
    }
}

pub(super) fn on_pause(engine: Engine, status: StatusCode) -> Result<(), PauseError> {
    on_any("a pause", status)?;
    match status.as_u16() {
        200..300 => Ok(()),
        404 | 405 | 501 => Err(refused(
            &format!("the upstream has no {engine} pause route"),
            engine.how_to_get_pause_route(),
        )),
        _ => Err(refused(
            &format!("{engine} answered a pause that keeps work with {status}"),
            &format!("upgrade {engine}"),
        )),
    }
}

/// Before the first proof this may be a pause from before the gate started. After it, it is
/// someone who goes around the gate, and whose next pause our resume could undo.
pub(super) fn paused_by_someone_else(is_proven: bool) -> PauseError {
    let finding = "the engine was found paused by someone else; send a trainer's calls through the gate, with --trainer-routes";
    if is_proven {
        PauseError::Refused(format!("{finding}, and restart the gate"))
    } else {
        PauseError::Unavailable(finding.to_owned())
    }
}
