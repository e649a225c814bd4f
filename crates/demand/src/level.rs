//! How low a budget is to go, and how fast.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use wattgate_control::units::{format_power, parse_per, parse_power, parse_share};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Level {
    Watts(f64),
    /// Of the usual budget.
    Share(f64),
}

impl Level {
    pub(crate) fn watts(self, budget_w: f64) -> f64 {
        match self {
            Self::Watts(watts) => watts,
            Self::Share(share) => share * budget_w,
        }
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let share = parse_share(text).ok().filter(|share| *share > 0.0 && text.contains('%'));
        share.map(Self::Share).or(parse_power(text).ok().map(Self::Watts)).ok_or_else(|| {
            format!(
                "`{text}` is neither a power such as 900W, with no window, nor a share of the usual budget above 0% and up to 100%"
            )
        })
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Watts(watts) => f.write_str(&format_power(*watts)),
            Self::Share(share) => write!(f, "{}%", (share * 1e5).round() / 1e3),
        }
    }
}

/// A level for each second.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Slope(pub(crate) Level);

impl Slope {
    pub(crate) fn w_per_s(self, budget_w: f64) -> f64 {
        self.0.watts(budget_w)
    }
}

impl FromStr for Slope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (level, per) = text.split_once('/')?;
            let span_s = parse_per(per)?;
            Some(Self(match level.parse().ok()? {
                Level::Watts(watts) => Level::Watts(watts / span_s),
                Level::Share(share) => Level::Share(share / span_s),
            }))
        };
        read().ok_or_else(|| format!("`{text}` is not a ramp such as 100W/s, 10MW/min or 5%/s"))
    }
}
