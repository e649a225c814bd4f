//! A scenario: a server, its sensor and its traffic, as written in TOML.

mod ranges;
mod traffic;

use serde::{Deserialize, Deserializer};
use thiserror::Error;
use wattgate_control::Budget;

pub use self::traffic::{Arrivals, BatchSpec, Lengths, Mix, Recorded, SamplingSpec, TrafficSpec};

const FORMAT: u32 = 1;

macro_rules! built_in {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../scenarios/", $name, ".toml")))),*] };
}

/// The name and text of each scenario that ships.
pub const BUILT_IN: &[(&str, &str)] = built_in!(
    "chat-8b",
    "chat-32b",
    "chat-70b",
    "shifting-14b",
    "rollout-8b",
    "grpo-8b",
    "burst-8b",
    "arrivals-8b",
    "priorities-8b",
    "paper-7b",
    "paper-72b"
);

#[derive(Debug, Clone, PartialEq, Error)]
pub enum ScenarioError {
    #[error("{0}")]
    Unreadable(String),
    #[error(
        "it lacks the line `format = {FORMAT}`, so it is empty, damaged or no scenario; `wattgate fit` writes one"
    )]
    NoFormat,
    #[error(
        "it has scenario format {0}, and this wattgate reads format {FORMAT}; upgrade wattgate"
    )]
    Newer(u32),
    #[error("{key} is {value}, but must be from {least} to {most}")]
    OutOfRange { key: &'static str, value: f64, least: f64, most: f64 },
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub format: u32,
    #[serde(default)]
    pub description: String,
    pub duration_s: f64,
    #[serde(default, deserialize_with = "budgets")]
    pub budgets: Vec<Budget>,
    pub gpu: GpuSpec,
    pub engine: EngineSpec,
    #[serde(default)]
    pub drift: DriftSpec,
    #[serde(default)]
    pub pause: PauseSpec,
    #[serde(default)]
    pub sensor: SensorSpec,
    pub traffic: TrafficSpec,
}

fn budgets<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Budget>, D::Error> {
    Vec::<String>::deserialize(deserializer)?
        .iter()
        .map(|text| text.parse().map_err(serde::de::Error::custom))
        .collect()
}

/// Every power in a scenario is for one GPU; only budgets cover them all.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuSpec {
    pub count: u32,
    pub idle_w: f64,
    /// The firmware cap.
    pub limit_w: f64,
    #[serde(default)]
    pub sharding: Sharding,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharding {
    /// Every GPU works on every step.
    #[default]
    Tensor,
    /// Each GPU holds some layers, so one works while the others idle.
    Layers,
}

/// A step reads the weights once, decodes each sequence and prefills a chunk of waiting prompts.
/// Each part takes its own time at its own power.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EngineSpec {
    pub slots: u32,
    pub step_s: f64,
    pub step_w: f64,
    pub sequence_s: f64,
    pub sequence_w: f64,
    /// Attention time for each token of context, at `sequence_w`.
    #[serde(default)]
    pub context_token_s: f64,
    pub prefill_tokens_per_s: f64,
    pub prefill_w: f64,
    #[serde(default = "usual_chunk")]
    pub prefill_chunk_tokens: u32,
}

fn usual_chunk() -> u32 {
    2048
}

/// Changes in power that no count of requests explains, as shares of the power above idle.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct DriftSpec {
    /// The amplitude of a slow swing, as of the room's temperature.
    pub swing: f64,
    pub swing_period_s: f64,
    /// The standard deviation of a random wander.
    pub wander: f64,
    pub wander_memory_s: f64,
}

impl Default for DriftSpec {
    fn default() -> Self {
        Self { swing: 0.015, swing_period_s: 300.0, wander: 0.01, wander_memory_s: 3.0 }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct PauseSpec {
    /// What a paused GPU draws above idle. No real GPU has confirmed the default.
    pub above_idle_w: f64,
    /// Work goes on for this long after a pause is asked for.
    pub delay_s: f64,
    /// Time at working power, with no progress, after each resume.
    pub resume_s: f64,
    /// The pause also waits for the step to end, as an engine's pause route does.
    pub at_step_end: bool,
}

impl Default for PauseSpec {
    fn default() -> Self {
        Self { above_idle_w: 30.0, delay_s: 0.004, resume_s: 0.001, at_step_end: false }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SensorSpec {
    pub refresh_s: f64,
    /// Each power reading is the mean over this long: a glimpse, or a slow average.
    pub averaged_over_s: f64,
    pub lag_s: f64,
    /// The standard deviation of a power reading, as a share of it.
    pub noise: f64,
    pub energy_counter: bool,
    pub outages: Vec<Stretch>,
}

impl Default for SensorSpec {
    fn default() -> Self {
        Self {
            refresh_s: 0.1,
            averaged_over_s: 0.025,
            lag_s: 0.03,
            noise: 0.01,
            energy_counter: true,
            outages: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stretch {
    pub from_s: f64,
    pub until_s: f64,
}

impl Stretch {
    pub(crate) fn any_holds(stretches: &[Self], at_s: f64) -> bool {
        stretches.iter().any(|stretch| (stretch.from_s..stretch.until_s).contains(&at_s))
    }
}

impl Scenario {
    pub fn built_in(name: &str) -> Option<Self> {
        BUILT_IN
            .iter()
            .find(|(known, _)| *known == name)
            .and_then(|(_, text)| Self::parse(text).ok())
    }

    pub fn parse(text: &str) -> Result<Self, ScenarioError> {
        #[derive(Deserialize)]
        struct Version {
            format: Option<u32>,
        }
        let unreadable = |error: toml::de::Error| {
            let is_missing = error.message().starts_with("missing field");
            let fix =
                if is_missing { "; add it, or restore the file if it is cut short" } else { "" };
            ScenarioError::Unreadable(error.to_string().trim_end().to_owned() + fix)
        };
        match toml::from_str::<Version>(text).map_err(unreadable)?.format {
            None | Some(0) => return Err(ScenarioError::NoFormat),
            Some(FORMAT) => {}
            Some(newer) => return Err(ScenarioError::Newer(newer)),
        }
        let scenario: Self = toml::from_str(text).map_err(unreadable)?;
        scenario.check()?;
        Ok(scenario)
    }
}
