//! `wattgate fleet plan`: how many more GPUs fit.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use wattgate_control::Budget;
use wattgate_control::units::{parse_delay, parse_duration, parse_power, parse_share};
use wattgate_plan::{JobEntry, PlanFile, Request, Settings, plan};

use super::job::{self, Loader};
use super::prices::PriceArgs;
use crate::output::Output;
use crate::quantities::parse_pue;
use crate::read_args::ReadArgs;
use crate::{console, explain};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A TOML file with the power tree, and optionally jobs and settings; a flag overrides its setting
    #[arg(value_name = "FILE", required_unless_present = "jobs")]
    file: Option<PathBuf>,
    /// A log, a run's folder or a scenario; how many independent copies of it run; and how many GPUs it covers, if a reading is a sum; repeat for several
    #[arg(long = "job", value_name = "PATH[:COPIES[:GPUS]]", value_parser = job::parse)]
    jobs: Vec<JobEntry>,
    /// Rated power of each device, such as 700W [default: by its model or its logged limit]
    #[arg(long, value_name = "POWER", value_parser = parse_power)]
    nameplate: Option<f64>,
    /// The site's limit, such as 2MW@30s; repeat for several [default: the fleet's nameplate]
    #[arg(long = "budget", value_name = "POWER[@WINDOW]")]
    budgets: Vec<Budget>,
    /// Other load that comes with each GPU: its share of CPUs, fans and network
    #[arg(long, value_name = "POWER", value_parser = parse_power)]
    load_per_gpu: Option<f64>,
    /// Facility power over IT power, such as 1.3; the site's limit is then on facility power
    #[arg(long, value_name = "RATIO", value_parser = parse_pue, help_heading = "Cost and carbon")]
    pue: Option<f64>,
    /// Leave out each trace before this time, such as its start-up
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    from: Option<f64>,
    /// Leave out each trace after this time; a scenario is simulated until then [default: for an hour]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    to: Option<f64>,
    #[command(flatten)]
    html: explain::HtmlArg,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    method: MethodArgs,
    #[command(flatten)]
    prices: PriceArgs,
    #[command(flatten)]
    read: ReadArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Method")]
struct MethodArgs {
    /// Accepted chance that a limit is passed within one horizon [default: 1%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    risk: Option<f64>,
    /// The time that the risk is for [default: the longest trace, up to 4h of a fine one]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    horizon: Option<f64>,
    /// Random arrangements to replay [default: 1000, or more for a risk under 1%]
    #[arg(long, value_name = "N")]
    draws: Option<u32>,
    /// The grid of time [default: by the traces and the size of the fleet]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    step: Option<f64>,
    /// Seed for the draws and the scenarios [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The longest start delay that staggering may ask for [default: a trace's length]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_delay: Option<f64>,
    /// Throughput that control may cost a job that has no budget of its own [default: 5%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    max_slowdown: Option<f64>,
    /// What a paused GPU draws, as a share of its nameplate [default: 20%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    paused: Option<f64>,
    /// Leave out the arrangements with control
    #[arg(long)]
    no_control: bool,
}

impl MethodArgs {
    fn over(&self, file: &Settings) -> Settings {
        Settings {
            risk: self.risk.or(file.risk),
            horizon_s: self.horizon.or(file.horizon_s),
            step_s: self.step.or(file.step_s),
            draws: self.draws.or(file.draws),
            seed: self.seed.or(file.seed),
            max_slowdown: self.max_slowdown.or(file.max_slowdown),
            paused: self.paused.or(file.paused),
            max_delay_s: self.max_delay.or(file.max_delay_s),
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let file = args.file.as_deref().map(super::read_fleet_file).transpose()?;
    let PlanFile { nameplate_w, mut tree, jobs, settings, economics, .. } =
        file.unwrap_or_default();
    // Paths in the file are relative to it.
    let folder = args.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
    let in_file = jobs.iter().map(|entry| (entry, folder));
    let entries: Vec<_> =
        in_file.chain(args.jobs.iter().map(|entry| (entry, Path::new("")))).collect();
    ensure!(!entries.is_empty(), "the file has no [[job]]; add one, or give --job PATH[:COPIES]");
    let traces = entries.iter().map(|(entry, folder)| folder.join(&entry.path));
    let inputs = traces.chain(args.file.clone()).chain(args.prices.files(&economics, folder));
    args.html.check(&inputs.collect::<Vec<_>>())?;

    tree.pue = args.pue.unwrap_or(tree.pue);
    tree.load_per_gpu_w = args.load_per_gpu.unwrap_or(tree.load_per_gpu_w);
    args.budgets.iter().for_each(|budget| tree.limit_site(*budget));
    let (settings, mut warnings) = (args.method.over(&settings), Vec::new());
    let prices = args.prices.over(&economics, folder, &mut warnings)?;
    let loader = Loader {
        read: &args.read,
        settings: &settings,
        with_control: !args.method.no_control,
        single_gpus: !tree.gpu_limits.is_empty(),
    };
    let mut jobs = Vec::new();
    for &(entry, folder) in &entries {
        let entry = JobEntry {
            name: entry.name.clone().or(short_name(entry, &entries)),
            nameplate_w: entry.nameplate_w.or(args.nameplate).or(nameplate_w),
            from_s: entry.from_s.or(args.from),
            until_s: entry.until_s.or(args.to),
            ..entry.clone()
        };
        let job = loader.load(&entry, folder, &mut warnings);
        jobs.push(job.with_context(|| format!("cannot use the job {}", entry.path))?);
    }

    let request = Request { jobs, tree, with_control: loader.with_control, settings, prices };
    let mut plan = console::with_progress("replaying", |progress| plan(&request, progress))?;
    plan.warnings.append(&mut warnings);
    args.output.print(&plan)?;
    args.html.write(|| plan.report())?;
    Ok(ExitCode::SUCCESS)
}

/// The last part of a job's path, unless another job's path ends the same.
fn short_name(entry: &JobEntry, all: &[(&JobEntry, &Path)]) -> Option<String> {
    let own = Path::new(&entry.path).file_name()?;
    let alike = all.iter().filter(|(other, _)| Path::new(&other.path).file_name() == Some(own));
    (alike.count() == 1).then(|| own.to_string_lossy().into_owned())
}
