//! The flags that say what an arm must show to be kept.

use wattgate_control::units::{QuantityError, parse_duration, parse_share};
use wattgate_pilot::cap::Rules;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Verdict")]
pub struct RuleArgs {
    /// How much longer than the baseline the work may take
    #[arg(long, value_name = "SHARE", default_value = "10%", value_parser = parse_rise)]
    max_slowdown: f64,
    /// The least saving of energy that is worth keeping
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = parse_share)]
    min_saving: f64,
    /// How far p95 and p99 latency may rise [default: as --max-slowdown]
    #[arg(long, value_name = "SHARE", value_parser = parse_rise)]
    max_latency_rise: Option<f64>,
    /// Every run must finish within this time
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    deadline: Option<f64>,
    /// How much the work is known to vary from run to run (a standard deviation); gives an arm with a single run its intervals
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    noise: Option<f64>,
}

impl RuleArgs {
    pub fn rules(&self) -> Rules {
        Rules {
            min_saving: self.min_saving,
            max_slowdown: self.max_slowdown,
            max_latency_rise: self.max_latency_rise.unwrap_or(self.max_slowdown),
            deadline_s: self.deadline,
            noise: self.noise,
        }
    }
}

/// A share, which may be over 100%.
fn parse_rise(text: &str) -> Result<f64, QuantityError> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
    match percent.filter(|percent| (100.0..=1e6).contains(percent)) {
        Some(percent) => Ok(percent / 100.0),
        None => parse_share(text),
    }
}
