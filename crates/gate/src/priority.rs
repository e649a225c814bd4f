//! Which class a request belongs to.

use wattgate_control::Priority;

pub(crate) const HEADER: &str = "x-wattgate-priority";

#[derive(Debug)]
pub(crate) struct UnknownPriority;

/// Reads `interactive` or `batch`.
pub fn parse_priority(name: &str) -> Result<Priority, &'static str> {
    match name.trim() {
        name if name.eq_ignore_ascii_case("interactive") => Ok(Priority::Interactive),
        name if name.eq_ignore_ascii_case("batch") => Ok(Priority::Batch),
        _ => Err("expected interactive or batch"),
    }
}

pub(crate) fn from_header(value: Option<&[u8]>) -> Result<Option<Priority>, UnknownPriority> {
    let name = value.map(|value| str::from_utf8(value).unwrap_or_default());
    name.map(parse_priority).transpose().map_err(|_| UnknownPriority)
}

/// OpenAI's other tiers, `auto`, `default` and `scale`, say nothing of urgency.
pub(crate) fn from_service_tier(tier: &[u8]) -> Option<Priority> {
    match tier {
        b"priority" => Some(Priority::Interactive),
        b"flex" | b"batch" => Some(Priority::Batch),
        _ => None,
    }
}
