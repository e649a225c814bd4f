//! The names that `--policy` takes.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use thiserror::Error;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum PolicySpec {
    #[default]
    Auto,
    /// The shipped policy, or the one in a file.
    Ppo(Option<PathBuf>),
    Threshold,
    Hysteresis,
    Random,
    Static(u32),
    Off,
}

#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error(
    "`{0}` is not a policy; use auto, ppo, ppo:FILE, threshold, hysteresis, random, off, or static:N with N at least 1"
)]
pub struct PolicySpecError(String);

impl FromStr for PolicySpec {
    type Err = PolicySpecError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let spec = match text.split_once(':') {
            Some(("ppo", file)) if !file.is_empty() => Some(Self::Ppo(Some(file.into()))),
            Some(("static", limit)) => limit.parse().ok().filter(|n| *n > 0).map(Self::Static),
            _ => [
                Self::Auto,
                Self::Ppo(None),
                Self::Threshold,
                Self::Hysteresis,
                Self::Random,
                Self::Off,
            ]
            .into_iter()
            .find(|spec| spec.to_string() == text),
        };
        spec.ok_or_else(|| PolicySpecError(text.to_owned()))
    }
}

impl fmt::Display for PolicySpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Ppo(None) => f.write_str("ppo"),
            Self::Ppo(Some(file)) => write!(f, "ppo:{}", file.display()),
            Self::Threshold => f.write_str("threshold"),
            Self::Hysteresis => f.write_str("hysteresis"),
            Self::Random => f.write_str("random"),
            Self::Static(limit) => write!(f, "static:{limit}"),
            Self::Off => f.write_str("off"),
        }
    }
}
