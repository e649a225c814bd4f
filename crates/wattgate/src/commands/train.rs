//! `wattgate train`: learn a PPO policy on scenarios.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tempfile::NamedTempFile;
use wattgate_control::Provenance;
use wattgate_control::policy::ppo;
use wattgate_learn::{Lesson, train_policy};

use crate::output::Output;
use crate::scenario_arg;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "SCENARIO", help = scenario_arg::help() + "; or random:A..B for many")]
    scenarios: Vec<String>,
    /// Decisions to learn from, each half a simulated second; rounded up to whole rounds
    #[arg(long, value_name = "N", default_value_t = 300_000, value_parser = clap::value_parser!(u64).range(1..))]
    steps: u64,
    /// The same seed gives the same policy
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Where to save the policy, for --policy ppo:FILE
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, Serialize)]
struct Trained {
    steps: u64,
    steps_per_s: f64,
    /// Of the first round and the last, on simulated servers.
    first_reward: f32,
    last_reward: f32,
    provenance: Provenance,
    entropy: f32,
    approximate_kl: f32,
    clipped_share: f32,
    value_loss: f32,
    out: String,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cannot_save = || format!("cannot save the policy as {}", args.out.display());
    // Made first, so that a bad path fails before the training and not after it.
    let mut file = draft_beside(&args.out).with_context(cannot_save)?;
    let mut lessons = Vec::new();
    for name in &args.scenarios {
        for scenario in scenario_arg::load_many(name)? {
            ensure!(
                !scenario.budgets.is_empty(),
                "{name} has no budget to learn; add one, such as budgets = [\"550W@1s\"]"
            );
            lessons.push(Lesson::new(scenario).with_context(|| format!("cannot train on {name}"))?);
        }
    }

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, {eta} left, {msg}")?;
    let bar = ProgressBar::new(args.steps).with_style(style);
    let (started, mut first_reward, mut tenths_logged) = (Instant::now(), None, 0);
    let trained = train_policy(&lessons, args.steps, args.seed, |progress| {
        first_reward.get_or_insert(progress.mean_reward);
        bar.set_position(progress.steps);
        bar.set_message(format!("reward {:.2}", progress.mean_reward));
        let tenths = (10.0 * progress.steps as f64 / args.steps as f64) as u64;
        if bar.is_hidden() && tenths > std::mem::replace(&mut tenths_logged, tenths) {
            tracing::info!(
                "{} of {} steps, reward {:.2}",
                progress.steps,
                args.steps,
                progress.mean_reward
            );
        }
    });
    bar.finish_and_clear();
    let (network, progress) = trained.context("there is no scenario to train on")?;
    let steps_per_s = progress.steps as f64 / started.elapsed().as_secs_f64();

    let command = format!(
        "wattgate train {} --steps {} --seed {}",
        args.scenarios.join(" "),
        args.steps,
        args.seed
    );
    file.write_all(&ppo::save(&network, &command)?).with_context(cannot_save)?;
    file.persist(&args.out).with_context(cannot_save)?;
    args.output.print(&Trained {
        steps: progress.steps,
        steps_per_s,
        first_reward: first_reward.unwrap_or(progress.mean_reward),
        last_reward: progress.mean_reward,
        provenance: Provenance::Simulated,
        entropy: progress.entropy,
        approximate_kl: progress.approximate_kl,
        clipped_share: progress.clipped_share,
        value_loss: progress.value_loss,
        out: args.out.display().to_string(),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// A file that replaces `out` only once it is whole.
fn draft_beside(out: &Path) -> anyhow::Result<NamedTempFile> {
    use std::os::unix::fs::PermissionsExt;
    ensure!(
        !out.exists() || out.is_file(),
        "it is not a plain file; name one, such as policy.safetensors"
    );
    let folder =
        out.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    Ok(tempfile::Builder::new()
        .permissions(std::fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)?)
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
            "Reward per step went from {:.2} to {:.2} (simulated).",
            self.first_reward, self.last_reward
        )?;
        writeln!(f, "Use it with --policy ppo:{}", self.out)
    }
}
