//! A scenario: a server, its sensor and its traffic, as written in TOML.

use serde::{Deserialize, Deserializer};
use thiserror::Error;
use wattgate_control::Budget;

const FORMAT: u32 = 1;

macro_rules! built_in {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../scenarios/", $name, ".toml")))),*] };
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
    "arrivals-8b"
);

#[derive(Debug, Clone, PartialEq, Error)]
pub enum ScenarioError {
    #[error("{0}")]
    Unreadable(String),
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

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrafficSpec {
    pub arrivals: Arrivals,
    /// Each lasts its time, and then the next takes over, round and round.
    pub mixes: Vec<Mix>,
    /// No request is sent during these.
    #[serde(default)]
    pub quiet: Vec<Stretch>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Arrivals {
    /// Each client sends its next request when the last is answered.
    Clients { clients: u32 },
    /// `burstiness` is the gaps' standard deviation over their mean: 1 is Poisson.
    Random { requests_per_s: f64, burstiness: f64 },
    /// A wave of requests, then an update once all are answered: on these GPUs at `update_w`, or
    /// elsewhere if that is not given.
    Rollouts { requests: u32, update_s: f64, update_w: Option<f64> },
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mix {
    #[serde(default = "usual_mix_s")]
    pub lasts_s: f64,
    pub prompt: Lengths,
    pub output: Lengths,
}

fn usual_mix_s() -> f64 {
    60.0
}

/// Log-normal token counts: `spread` is the standard deviation of their logarithm.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lengths {
    pub median: f64,
    pub spread: f64,
    pub most: u32,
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
            format: u32,
        }
        let unreadable = |error: toml::de::Error| {
            ScenarioError::Unreadable(error.to_string().trim_end().to_owned())
        };
        let Version { format } = toml::from_str(text).map_err(unreadable)?;
        if format > FORMAT {
            return Err(ScenarioError::Newer(format));
        }
        let scenario: Self = toml::from_str(text).map_err(unreadable)?;
        scenario.check()?;
        Ok(scenario)
    }

    /// The ranges keep every simulation finite, and quick for its length.
    pub fn check(&self) -> Result<(), ScenarioError> {
        let Self { gpu, engine, drift, pause, sensor, traffic, .. } = self;
        let mut ranges = vec![
            ("duration_s", self.duration_s, 1.0, 90.0 * 86_400.0),
            ("gpu.count", gpu.count.into(), 1.0, 128.0),
            ("gpu.idle_w", gpu.idle_w, 1.0, 1e4),
            ("gpu.limit_w", gpu.limit_w, gpu.idle_w + 1.0, 1e5),
            ("engine.slots", engine.slots.into(), 1.0, 65_536.0),
            ("engine.step_s", engine.step_s, 1e-4, 10.0),
            ("engine.step_w", engine.step_w, gpu.idle_w, 1e5),
            ("engine.sequence_s", engine.sequence_s, 0.0, 10.0),
            ("engine.sequence_w", engine.sequence_w, gpu.idle_w, 1e5),
            ("engine.context_token_s", engine.context_token_s, 0.0, 1e-2),
            ("engine.prefill_tokens_per_s", engine.prefill_tokens_per_s, 1.0, 1e8),
            ("engine.prefill_w", engine.prefill_w, gpu.idle_w, 1e5),
            ("engine.prefill_chunk_tokens", engine.prefill_chunk_tokens.into(), 1.0, 1e7),
            ("drift.swing", drift.swing, 0.0, 0.5),
            ("drift.swing_period_s", drift.swing_period_s, 0.1, 1e8),
            ("drift.wander", drift.wander, 0.0, 0.2),
            ("drift.wander_memory_s", drift.wander_memory_s, 1e-3, 1e8),
            ("pause.above_idle_w", pause.above_idle_w, 0.0, 1e4),
            ("pause.delay_s", pause.delay_s, 0.0, 10.0),
            ("pause.resume_s", pause.resume_s, 0.0, 10.0),
            ("sensor.refresh_s", sensor.refresh_s, 1e-3, 60.0),
            ("sensor.averaged_over_s", sensor.averaged_over_s, 1e-3, 60.0),
            ("sensor.lag_s", sensor.lag_s, 0.0, 60.0),
            ("sensor.noise", sensor.noise, 0.0, 0.5),
            ("the number of sensor.outages", sensor.outages.len() as f64, 0.0, 1e3),
            ("the number of traffic.quiet", traffic.quiet.len() as f64, 0.0, 1e3),
            ("the number of traffic.mixes", traffic.mixes.len() as f64, 1.0, 1e3),
        ];
        match traffic.arrivals {
            Arrivals::Clients { clients } => {
                ranges.push(("traffic.arrivals.clients", clients.into(), 1.0, 1e5))
            }
            Arrivals::Random { requests_per_s, burstiness } => ranges.extend([
                ("traffic.arrivals.requests_per_s", requests_per_s, 1e-4, 1e4),
                ("traffic.arrivals.burstiness", burstiness, 0.01, 20.0),
            ]),
            Arrivals::Rollouts { requests, update_s, update_w } => ranges.extend([
                ("traffic.arrivals.requests", requests.into(), 1.0, 1e5),
                ("traffic.arrivals.update_s", update_s, 0.0, 1e5),
                ("traffic.arrivals.update_w", update_w.unwrap_or(gpu.idle_w), gpu.idle_w, 1e5),
            ]),
        }
        for mix in &traffic.mixes {
            ranges.push(("a mix's lasts_s", mix.lasts_s, 0.1, 1e8));
            for lengths in [mix.prompt, mix.output] {
                ranges.push(("a length's median", lengths.median, 1.0, 1e7));
                ranges.push(("a length's spread", lengths.spread, 0.0, 5.0));
                ranges.push(("a length's most", lengths.most.into(), 1.0, 1e7));
            }
        }
        for stretch in sensor.outages.iter().chain(&traffic.quiet) {
            ranges.push(("from_s", stretch.from_s, 0.0, 1e8));
            ranges.push(("until_s", stretch.until_s, stretch.from_s, 1e8));
        }
        match ranges.into_iter().find(|(_, value, least, most)| !(*least..=*most).contains(value)) {
            Some((key, value, least, most)) => {
                Err(ScenarioError::OutOfRange { key, value, least, most })
            }
            None => Ok(()),
        }
    }
}
