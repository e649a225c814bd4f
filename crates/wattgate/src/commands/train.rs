//! `wattgate train`: learn a PPO policy on scenarios.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, ensure};
use indicatif::ProgressStyle;
use rayon::prelude::*;
use serde::Serialize;
use wattgate_control::Provenance;
use wattgate_control::policy::{Weights, ppo};
use wattgate_control::units::parse_share;
use wattgate_learn::{Course, Lesson, Progress, train_levers, train_sampling};
use wattgate_report::format;

use crate::control_args::GoalArgs;
use crate::online::save_policy;
use crate::output::Output;
use crate::{explain, scenario_arg};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "SCENARIO", help = scenario_arg::help() + "; or random:A..B or training:A..B for many")]
    scenarios: Vec<String>,
    /// Decisions to learn from, each half a simulated second; rounded up to whole rounds
    #[arg(long, value_name = "N", default_value_t = 300_000, value_parser = clap::value_parser!(u64).range(1..))]
    steps: u64,
    /// Also learn group size, temperature and top-k, from this many rounds of rollouts [default: keep the shipped network for them]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    sampling_rounds: Option<u64>,
    /// The constraint to train under: violations cost more for as long as their share is above it
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = parse_share)]
    max_violations: f64,
    /// The same seed gives the same policy
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Where to save the policy, for --policy ppo:FILE
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    goals: GoalArgs,
}

#[derive(Debug, Serialize)]
struct Trained {
    steps: u64,
    steps_per_s: f64,
    /// Of the first round and the last, on simulated servers.
    first_reward: f32,
    last_reward: f32,
    /// In the last rounds, while choices were still drawn at random.
    violation_share: f32,
    violation_price: f32,
    sampling_rounds: u64,
    provenance: Provenance,
    entropy: f32,
    approximate_kl: f32,
    clipped_share: f32,
    value_loss: f32,
    out: String,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // A bad path fails before the training and not after it.
    if let Some(folder) = args.out.parent() {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot save the policy as {}", args.out.display()))?;
    }
    let inputs: Vec<PathBuf> = args.scenarios.iter().map(PathBuf::from).collect();
    explain::check_output(&args.out, &inputs)?;
    let lessons = lessons(&args)?;

    let sampling = args.sampling_rounds.map(|rounds| {
        with_bar(rounds, "rounds", |report| train_sampling(&lessons, rounds, args.seed, report))?
            .context(
                "--sampling-rounds needs a scenario of rollouts with an update, such as grpo-8b",
            )
    });
    let sampling = sampling.transpose()?;
    let course =
        Course { max_violations: args.max_violations as f32, ..Course::new(args.steps, args.seed) };
    let (started, mut first_reward) = (Instant::now(), None);
    let trained = with_bar(args.steps, "steps", |report| {
        train_levers(&lessons, &course, |progress| {
            first_reward.get_or_insert(progress.mean_reward);
            report(progress);
        })
    })?;
    let (levers, progress) = trained.context("there is no scenario to train on")?;
    let steps_per_s = progress.steps as f64 / started.elapsed().as_secs_f64();

    let sampling_rounds = sampling.as_ref().map_or(0, |(_, progress)| progress.steps);
    let sampling = sampling.map(|(network, _)| network).or(Weights::load(ppo::SHIPPED)?.sampling);
    save_policy(&args.out, &Weights { levers, sampling }, &command(&args))?;
    args.output.print(&Trained {
        steps: progress.steps,
        steps_per_s,
        first_reward: first_reward.unwrap_or(progress.mean_reward),
        last_reward: progress.mean_reward,
        violation_share: progress.violation_share,
        violation_price: progress.violation_price,
        sampling_rounds,
        provenance: Provenance::Simulated,
        entropy: progress.entropy,
        approximate_kl: progress.approximate_kl,
        clipped_share: progress.clipped_share,
        value_loss: progress.value_loss,
        out: args.out.display().to_string(),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn lessons(args: &Args) -> anyhow::Result<Vec<Lesson>> {
    let mut lessons = Vec::new();
    for name in &args.scenarios {
        let loaded = scenario_arg::load_many(name)?.into_par_iter().map(|scenario| {
            ensure!(
                !scenario.budgets.is_empty(),
                "{name} has no budget to learn; add one, such as budgets = [\"550W@1s\"]"
            );
            Lesson::new(scenario, args.goals.goals())
                .with_context(|| format!("cannot train on {name}"))
        });
        lessons.extend(loaded.collect::<anyhow::Result<Vec<_>>>()?);
    }
    Ok(lessons)
}

/// What the file says of how it was made. The place that it is saved in is no part of that.
fn command(args: &Args) -> String {
    let (scenarios, steps, seed) = (args.scenarios.join(" "), args.steps, args.seed);
    let mut command = format!("wattgate train {scenarios} --steps {steps} --seed {seed}");
    command += &format!(" --max-violations {}%", 100.0 * args.max_violations);
    command.extend(args.sampling_rounds.map(|rounds| format!(" --sampling-rounds {rounds}")));
    if args.goals.goals() != Default::default() {
        command += &format!("; goals {}", serde_json::json!(args.goals.goals()));
    }
    command
}

/// Shows a bar, or where there is no terminal logs each tenth.
fn with_bar<T>(
    total: u64,
    unit: &str,
    work: impl FnOnce(&mut dyn FnMut(&Progress)) -> T,
) -> anyhow::Result<T> {
    let template = format!("{{wide_bar}} {{pos}}/{{len}} {unit}, {{eta}} left, {{msg}}");
    let bar = crate::console::progress_bar(Some(total))
        .with_style(ProgressStyle::with_template(&template)?);
    let mut tenths_logged = 0;
    let result = work(&mut |progress| {
        bar.set_position(progress.steps);
        bar.set_message(format!("reward {:.2}", progress.mean_reward));
        let tenths = (10.0 * progress.steps as f64 / total as f64) as u64;
        if bar.is_hidden() && tenths > std::mem::replace(&mut tenths_logged, tenths) {
            tracing::info!(
                "{} of {total} {unit}, reward {:.2}",
                progress.steps.min(total),
                progress.mean_reward
            );
        }
    });
    bar.finish_and_clear();
    Ok(result)
}

impl fmt::Display for Trained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Trained for {} steps, {:.0} a second (measured).",
            self.steps, self.steps_per_s
        )?;
        writeln!(
            f,
            "Reward per step went from {:.2} to {:.2}, with {} violations at the end, half of it unguarded (simulated).",
            self.first_reward,
            self.last_reward,
            format::percent(self.violation_share.into())
        )?;
        writeln!(f, "Use it with --policy ppo:{}", self.out)
    }
}
