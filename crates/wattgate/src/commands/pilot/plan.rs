//! `wattgate pilot plan`: fixes an operator pilot in advance.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use wattgate_control::Budget;
use wattgate_control::units::{QuantityError, format_duration, parse_duration, parse_share};
use wattgate_logs::{Sample, Series, Trace};
use wattgate_pilot::operator::{
    Blocks, GoRules, Plan, Prices, Proposal, Sizing, StageLengths, StopRules, noise_of_blocks,
};

use super::files;
use crate::explain::{self, TraceArgs};
use crate::output::Output;
use crate::quantities::parse_amount;
use crate::read_args::ReadArgs;

const ASSUMED_NOISE: f64 = 0.2;
const ASSUMED_STAFF_HOURS: f64 = 40.0;
const USUAL_BLOCK_S: f64 = 1800.0;
const MOST_BLOCKS: f64 = 1e7;
const ROLLBACK: [&str; 3] = [
    "If density was raised, take the added load off first.",
    "Restart the gate with --shadow, or point the clients back at the engine.",
    "If caps were steered, run `wattgate cap --restore`.",
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The budget that the gate is to hold, such as 1200W@30s; repeat for several
    #[arg(long = "budget", required = true, value_name = "POWER[@WINDOW]")]
    budgets: Vec<Budget>,
    /// Write the plan to this new TOML file, for `gate --pilot` and `pilot report`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    html: explain::HtmlArg,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    length: LengthArgs,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    prices: PriceArgs,
    #[command(flatten)]
    read: ReadArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Duration")]
struct LengthArgs {
    /// How sure a go must be
    #[arg(long, value_name = "SHARE", default_value = "95%", value_parser = share)]
    confidence: f64,
    /// The wanted chance of a proof, if control costs what is expected (the test's power)
    #[arg(long, value_name = "SHARE", default_value = "80%", value_parser = share)]
    chance: f64,
    /// The share of the throughput that control is expected to cost [default: a fifth of --max-loss]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    expected_loss: Option<f64>,
    /// A run or a log of the usual load, to take the noise from
    #[arg(long, value_name = "PATH")]
    from: Option<PathBuf>,
    /// How much throughput differs between neighbouring blocks, as a standard deviation [default: 20%]
    #[arg(long, value_name = "SHARE", value_parser = share, conflicts_with = "from")]
    noise: Option<f64>,
    /// The length of a block [default: 30min, or 30 budget windows if that is longer]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    block: Option<f64>,
    /// The start of each block that is left out [default: a tenth of the block, and at least a window]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    washout: Option<f64>,
    /// The length of the other stages, and the least of the control stage; a week takes in the weekly cycle
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_duration)]
    stage_length: f64,
    /// The load that the last stage adds under the same budget
    #[arg(long, value_name = "SHARE", default_value = "10%", value_parser = share)]
    density_rise: f64,
    /// Seed for the order of the blocks [default: by chance]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Rules")]
struct RuleArgs {
    /// For a go: the share of busy time that the budget may be passed
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = share)]
    max_violations: f64,
    /// For a go: the blocks in which it may be passed by over 10%, or for over three windows
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_breaches: u32,
    /// For a go: the share of the throughput that control may cost
    #[arg(long, value_name = "SHARE", default_value = "5%", value_parser = share)]
    max_loss: f64,
    /// For a go: what control may add to the mean wait in the queue [default: any]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_wait: Option<f64>,
    /// Stop when a block of control passes the budget for this share of its time [default: 5 times --max-violations]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    stop_violations: Option<f64>,
    /// Stop once control surely costs this share of the throughput [default: 4 times --max-loss]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    stop_loss: Option<f64>,
    /// Stop when the mean wait in a block of control is longer
    #[arg(long, value_name = "DURATION", default_value = "5min", value_parser = parse_duration)]
    stop_wait: f64,
    /// Stop when this share of the requests in a block of control fail
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = share)]
    stop_errors: f64,
    /// Stop when a block of control has been without readings for this long
    #[arg(long, value_name = "DURATION", default_value = "1min", value_parser = parse_duration)]
    stop_no_readings: f64,
    /// A step of your own for the rollback, after the usual ones; repeat for several
    #[arg(long, value_name = "TEXT")]
    rollback: Vec<String>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cost")]
struct PriceArgs {
    /// The GPUs in the pilot
    #[arg(long, value_name = "N", default_value_t = 8)]
    gpus: u32,
    /// What an hour of one GPU is worth, in your currency
    #[arg(long, value_name = "AMOUNT", value_parser = parse_amount)]
    gpu_hour_price: Option<f64>,
    /// People's time for setting up, watching and reviewing [default: an assumed 40]
    #[arg(long, value_name = "HOURS", value_parser = parse_amount)]
    staff_hours: Option<f64>,
    /// What an hour of that costs
    #[arg(long, value_name = "AMOUNT", value_parser = parse_amount)]
    staff_hour_price: Option<f64>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let inputs: Vec<PathBuf> = args.length.from.iter().cloned().collect();
    args.html.check_beside(args.out.as_deref(), &inputs)?;
    if let Some(out) = &args.out {
        ensure!(
            !out.is_file(),
            "{} would be overwritten, and a pilot may depend on it; choose another name",
            out.display()
        );
    }
    let mut warnings = Vec::new();
    let plan = args.plan(&mut warnings)?;
    plan.check()?;
    match &args.out {
        Some(out) => files::save(out, &plan.write()?)?,
        None => warnings.push("The plan was not saved; --out FILE saves it.".into()),
    }
    let file = args.out.as_ref().map(|out| out.display().to_string());
    let mut proposal = Proposal::new(plan, file, warnings);
    proposal.cost.staff_hours_assumed = args.prices.staff_hours.is_none();
    args.output.print(&proposal)?;
    args.html.write(|| proposal.report())?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn plan(&self, warnings: &mut Vec<String>) -> anyhow::Result<Plan> {
        let (length, rules, prices) = (&self.length, &self.rules, &self.prices);
        let window_s = self.budgets.iter().map(|budget| budget.window_s).fold(0.0, f64::max);
        let length_s = length.block.unwrap_or(USUAL_BLOCK_S.max(30.0 * window_s));
        let (noise, noise_source) = match (&length.from, length.noise) {
            (Some(path), _) => self.noise_in(path, length_s, warnings)?,
            (None, Some(noise)) => (noise, "as given".to_owned()),
            (None, None) => {
                warnings.push(
                    "The noise is assumed. Record the usual load, and plan again with --from."
                        .into(),
                );
                (ASSUMED_NOISE, "assumed".to_owned())
            }
        };
        let sizing = Sizing {
            confidence: length.confidence,
            chance: length.chance,
            expected_loss: length.expected_loss.unwrap_or(rules.max_loss / 5.0),
            noise,
            noise_source,
        };
        let stage_s = length.stage_length;
        let fill_stage = (stage_s / (2.0 * length_s)).ceil() as u32;
        Ok(Plan {
            rollback: ROLLBACK
                .map(String::from)
                .into_iter()
                .chain(rules.rollback.clone())
                .collect(),
            budgets: self.budgets.clone(),
            stages: StageLengths {
                measure_s: stage_s,
                shadow_s: stage_s,
                density_s: stage_s,
                density_rise: length.density_rise,
            },
            blocks: Blocks {
                length_s,
                washout_s: length.washout.unwrap_or((length_s / 10.0).max(window_s)),
                pairs: sizing.pairs_needed(rules.max_loss).max(fill_stage),
                seed: length.seed.unwrap_or_else(any_seed),
            },
            sizing,
            go: GoRules {
                max_violations: rules.max_violations,
                max_breaches: rules.max_breaches,
                max_throughput_loss: rules.max_loss,
                max_added_wait_s: rules.max_wait,
            },
            stop: StopRules {
                violation_share: rules
                    .stop_violations
                    .unwrap_or((5.0 * rules.max_violations).min(1.0)),
                throughput_loss: rules.stop_loss.unwrap_or((4.0 * rules.max_loss).min(1.0)),
                mean_wait_s: rules.stop_wait,
                error_share: rules.stop_errors,
                no_readings_s: rules.stop_no_readings,
            },
            prices: Prices {
                gpus: prices.gpus,
                gpu_hour: prices.gpu_hour_price,
                staff_hours: prices.staff_hours.unwrap_or(ASSUMED_STAFF_HOURS),
                staff_hour: prices.staff_hour_price,
            },
        })
    }

    fn noise_in(
        &self,
        path: &Path,
        block_s: f64,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<(f64, String)> {
        let (trace, _) = TraceArgs::reading(&self.read).load(&[path.to_owned()])?;
        let has_tokens = trace.tokens.last().is_some_and(|last| last.value > 0.0);
        let noise = noise_of_blocks(&amounts(&trace, has_tokens, block_s)).with_context(|| {
            let (path, block) = (path.display(), format_duration(block_s));
            format!(
                "{path} holds under 8 busy blocks of {block}; record for longer, or give --noise"
            )
        })?;
        trace.check()?;
        if !has_tokens {
            warnings.push("The noise is that of power, which varies less than throughput, so the pilot may be too short. A run of `gate --shadow` counts tokens.".into());
        }
        let what = if has_tokens { "tokens" } else { "power" };
        Ok((noise, format!("from the {what} in {}", path.display())))
    }
}

/// Without the stray last digit of 95 times 0.01, since people read the plan's file.
fn share(text: &str) -> Result<f64, QuantityError> {
    parse_share(text).map(|share| (share * 1e9).round() / 1e9)
}

pub(super) fn any_seed() -> u32 {
    RandomState::new().hash_one(0) as u32
}

/// The tokens made in each whole block, or else its mean power.
fn amounts(trace: &Trace, has_tokens: bool, block_s: f64) -> Vec<Option<f64>> {
    let end_s =
        trace.counted().filter_map(|one| one.power.last()).fold(0.0, |end, at| at.t_s.max(end));
    let count = (end_s / block_s).min(MOST_BLOCKS) as usize;
    // For each block: the number of samples, their sum, the first and the last.
    let blocks_of = |series: &Series| {
        let mut blocks: Vec<Option<(f64, f64, Sample, Sample)>> = vec![None; count];
        for sample in series {
            if let Some(block) = blocks.get_mut((sample.t_s / block_s) as usize) {
                let (samples, sum, first, _) = block.unwrap_or((0.0, 0.0, sample, sample));
                *block = Some((samples + 1.0, sum + sample.value, first, sample));
            }
        }
        blocks.into_iter()
    };
    if has_tokens {
        let rate = |(_, _, first, last): (f64, f64, Sample, Sample)| {
            (last.t_s > first.t_s).then(|| (last.value - first.value) / (last.t_s - first.t_s))
        };
        return blocks_of(&trace.tokens).map(|block| rate(block?)).collect();
    }
    trace.counted().fold(vec![Some(0.0); count], |totals, device| {
        let means = blocks_of(&device.power).map(|block| block.map(|(n, sum, ..)| sum / n));
        totals.into_iter().zip(means).map(|(total, mean)| Some(total? + mean?)).collect()
    })
}
