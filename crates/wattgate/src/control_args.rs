//! The flags that set up the controller, shared by every command that runs one.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use wattgate_control::policy::{self, Policy, PolicySpec, Weights, ppo};
use wattgate_control::units::{parse_ramp, parse_share, parse_temperature};
use wattgate_control::{Config, Controller, Goals, LatencyTarget, Objective, ScopedBudget};

use crate::{explain, online};

const LARGEST_POLICY_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Control")]
pub struct ControlArgs {
    /// Power budget for the sum of the devices, such as 1200W@30s (the window defaults to 1s), or for another meter, such as node:6kW@30s; repeat for several
    #[arg(long = "budget", value_name = "[SCOPE:]POWER[@WINDOW]")]
    pub budgets: Vec<ScopedBudget>,
    /// What proposes the limit and the duty: auto, ppo, ppo:FILE, threshold, hysteresis, random, static:N or off
    #[arg(long, value_name = "POLICY", default_value_t)]
    pub policy: PolicySpec,
    /// Share of the time that a budget may be passed
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = parse_share)]
    pub max_violations: f64,
    /// How fast power may rise, such as 100W/s
    #[arg(long, value_name = "RATE", value_parser = parse_ramp)]
    pub ramp: Option<f64>,
    /// The concurrency limit never goes below this many sequences
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub min_concurrency: u32,
    /// The concurrency limit never goes above this many sequences
    #[arg(long, value_name = "N", default_value_t = 16_384)]
    pub max_concurrency: u32,
    /// Pacing always lets the workload run for this share of the time
    #[arg(long, value_name = "SHARE", default_value = "10%", value_parser = parse_share)]
    pub min_duty: f64,
    /// Decide and record, but hold nothing back
    #[arg(long)]
    pub shadow: bool,
    /// Take the guard away, for experiments: the policy alone then answers for the budget
    #[arg(long)]
    pub unguarded: bool,
    /// Seed for everything random
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Let --policy ppo go on learning behind the guard, and keep in FILE each policy that proves better
    #[arg(long, value_name = "FILE", conflicts_with_all = ["unguarded", "shadow"])]
    pub learn: Option<PathBuf>,
    #[command(flatten)]
    pub goals: GoalArgs,
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Goals, within the budgets")]
pub struct GoalArgs {
    /// What to get the most of: tokens, or tokens-per-joule, which also lowers a --cap for as long as that pays
    #[arg(long, default_value = "tokens")]
    objective: Objective,
    /// Time to first token of interactive requests, such as 2s@p99; batch work gives way to hold it
    #[arg(long, value_name = "DURATION[@pN]")]
    first_token: Option<LatencyTarget>,
    /// Their time per token, such as 50ms@p95
    #[arg(long, value_name = "DURATION[@pN]")]
    per_token: Option<LatencyTarget>,
    /// Lower power to keep the hottest GPU under this, such as 80C
    #[arg(long, value_name = "TEMPERATURE", value_parser = parse_temperature)]
    max_temperature: Option<f64>,
    /// Lower power to keep the share of time in which a GPU's memory is busy under this
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    max_memory_activity: Option<f64>,
    /// Put group size, temperature and top-k back while the job reports less quality than this
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    min_quality: Option<f64>,
}

impl GoalArgs {
    pub fn goals(&self) -> Goals {
        Goals {
            objective: self.objective,
            max_temperature_c: self.max_temperature,
            max_memory_activity: self.max_memory_activity,
            min_quality: self.min_quality,
            first_token: self.first_token,
            per_token: self.per_token,
        }
    }
}

impl ControlArgs {
    pub fn config(&self, tick_s: f64) -> Config {
        Config {
            budgets: self.budgets.iter().map(|given| given.budget).collect(),
            budget_scopes: self.budgets.iter().map(|given| given.scope).collect(),
            max_violations: self.max_violations,
            ramp_w_per_s: self.ramp,
            min_concurrency: self.min_concurrency,
            max_concurrency: self.max_concurrency,
            min_duty: self.min_duty,
            guarded: !self.unguarded,
            shadow: self.shadow,
            tick_s,
            goals: self.goals.goals(),
            ..Config::new(Vec::new())
        }
    }

    pub fn policy(&self) -> anyhow::Result<Box<dyn Policy>> {
        self.policy_with(|weights, out| {
            online::learner(weights, self.goals.objective, self.seed, out)
        })
    }

    /// As [`controller`](Self::controller), but it writes nothing and starts no thread.
    pub fn rehearse(&self, tick_s: f64) -> anyhow::Result<Controller> {
        let policy =
            self.policy_with(|_, out| explain::check_output(out, &[]).map(|()| policy::auto()))?;
        Ok(Controller::new(self.config(tick_s), policy)?)
    }

    fn policy_with(
        &self,
        learner: impl FnOnce(Weights, &Path) -> anyhow::Result<Box<dyn Policy>>,
    ) -> anyhow::Result<Box<dyn Policy>> {
        let weights = match &self.policy {
            PolicySpec::Ppo(Some(file)) => Some(read_weights(file)?),
            _ => None,
        };
        let cannot_use = || format!("cannot use --policy {}", self.policy);
        let Some(out) = &self.learn else {
            return policy::build(&self.policy, weights.as_deref(), self.seed)
                .with_context(cannot_use);
        };
        ensure!(
            matches!(self.policy, PolicySpec::Ppo(_)),
            "--learn needs --policy ppo or ppo:FILE"
        );
        let weights =
            Weights::load(weights.as_deref().unwrap_or(ppo::SHIPPED)).with_context(cannot_use)?;
        learner(weights, out)
    }

    pub fn controller(&self, tick_s: f64) -> anyhow::Result<Controller> {
        Ok(Controller::new(self.config(tick_s), self.policy()?)?)
    }
}

fn read_weights(file: &Path) -> anyhow::Result<Vec<u8>> {
    wattgate_text::read_bytes(file, LARGEST_POLICY_BYTES)
        .with_context(|| format!("cannot read the policy {}", file.display()))
}
