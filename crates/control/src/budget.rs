//! A power budget: watts, and the window that they are averaged over.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Scope;
use crate::units::{QuantityError, format_duration, format_power, parse_duration, parse_power};

/// The trailing mean of total power over `window_s` must stay at or under `watts`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub watts: f64,
    pub window_s: f64,
}

impl Budget {
    pub const DEFAULT_WINDOW_S: f64 = 1.0;
    /// A budget is not held once its trailing mean is this share above it.
    pub const WORST_OVERSHOOT: f64 = 0.10;

    /// A budget is not held once one stretch above it lasts longer than this.
    pub fn longest_episode_s(&self) -> f64 {
        (3.0 * self.window_s).max(3.0)
    }
}

impl FromStr for Budget {
    type Err = QuantityError;

    /// Reads `POWER[@WINDOW]`, such as `1200W@30s`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (power, window_s) = match text.split_once('@') {
            Some((power, window)) => (power, parse_duration(window)?),
            None => (text, Self::DEFAULT_WINDOW_S),
        };
        Ok(Self { watts: parse_power(power)?, window_s })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", format_power(self.watts), format_duration(self.window_s))
    }
}

/// `[SCOPE:]POWER[@WINDOW]`, such as `node:6kW@30s`. Without a scope it covers the main total.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ScopedBudget {
    pub scope: Option<Scope>,
    pub budget: Budget,
}

impl FromStr for ScopedBudget {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.split_once(':') {
            Some((scope, budget)) => Self { scope: Some(scope.parse()?), budget: budget.parse()? },
            None => Self { scope: None, budget: text.parse()? },
        })
    }
}

impl fmt::Display for ScopedBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scope {
            Some(scope) => write!(f, "{scope}:{}", self.budget),
            None => write!(f, "{}", self.budget),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn window_defaults_to_one_second() {
        assert_eq!("1.2kW".parse(), Ok(Budget { watts: 1200.0, window_s: 1.0 }));
        assert_eq!("1200W@30s".parse::<Budget>().unwrap().to_string(), "1200W@30s");
        assert!("1200W@".parse::<Budget>().is_err());
    }
}
