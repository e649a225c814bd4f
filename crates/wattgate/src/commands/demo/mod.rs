//! `wattgate demo`: five ways to run one simulated server, side by side through the real gate.

mod result;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use indicatif::ProgressStyle;
use wattgate_control::policy::PolicySpec;
use wattgate_control::units::{format_duration, parse_delay, parse_duration};
use wattgate_control::{Budget, Config};
use wattgate_demo::{Findings, Showing, Trial};
use wattgate_sim::{Scenario, Setup, best_fixed_limit};

use self::result::Demo;
use super::gate::parse_address;
use crate::admin_args::TokenArgs;
use crate::output::Output;
use crate::{console, explain, scenario_arg};

/// The static safe limit is the best that never passes the budget in this long.
const SAFETY_TRIAL_S: f64 = 180.0;
const WARM_UP_SHARE: f64 = 0.2;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How long the arms run, all at once
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = parse_duration)]
    duration: f64,
    /// Folder for each arm's record and the report [default: a new temporary folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long, default_value = "chat-8b", help = scenario_arg::help())]
    scenario: String,
    /// Hold this budget, and not the scenario's own; repeat for several
    #[arg(long = "budget", value_name = "POWER[@WINDOW]")]
    budgets: Vec<Budget>,
    /// Leave this much of the start out of the comparison [default: a fifth of the duration]
    #[arg(long, value_name = "DURATION", value_parser = parse_delay, alias = "warmup")]
    warm_up: Option<f64>,
    /// Seed for the traffic and the server
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Where the pacing arm's live dashboard is served; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_address)]
    admin: SocketAddr,
    #[command(flatten)]
    token: TokenArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut scenario =
        Scenario { duration_s: args.duration, ..scenario_arg::load(&args.scenario)? };
    if !args.budgets.is_empty() {
        scenario.budgets = args.budgets;
    }
    let warm_up_s = args.warm_up.unwrap_or(WARM_UP_SHARE * args.duration);
    let setup = Setup { warm_up_s, ..Setup::new(&scenario, args.seed) };
    setup.config.check()?;
    let shortest_s = warm_up_s.max(setup.config.longest_window_s()) + 1.0;
    ensure!(
        args.duration >= shortest_s,
        "the demo needs a second more than its warm-up and its budget's window; give a --duration of at least {}",
        format_duration(shortest_s.max(2.0))
    );
    scenario.check()?;
    let (ready, address) = mpsc::channel();
    let showing = Showing { address: args.admin, token: args.token.read_for(args.admin)?, ready };
    let out = match args.out {
        Some(out) => explain::make_out_folder(&out).map(|()| out)?,
        None => tempfile::Builder::new()
            .prefix("wattgate-demo-")
            .tempdir()
            .context("cannot make a folder; name one with --out")?
            .keep(),
    };

    let trials = plan(&scenario, &setup, &out)?;
    tracing::info!(
        "running {} gates for {}, each in front of its own simulated server",
        trials.len(),
        format_duration(args.duration)
    );
    let findings = run_side_by_side(&scenario, &trials, showing, &address)?;
    let demo = Demo::new(args.scenario, &scenario, &setup, trials.into_iter().zip(findings), &out);
    explain::leave_report(&out, &demo.report());
    args.output.print(&demo)?;
    Ok(ExitCode::SUCCESS)
}

fn plan(
    scenario: &Scenario,
    setup: &Setup,
    out: &Path,
) -> anyhow::Result<Vec<(&'static str, Trial)>> {
    let no_violations =
        Setup { config: Config { max_violations: 0.0, ..setup.config.clone() }, ..setup.clone() };
    let longer =
        Scenario { duration_s: scenario.duration_s.max(SAFETY_TRIAL_S), ..scenario.clone() };
    // Where no fixed limit is good enough, the lowest stands in.
    let fixed = |best: Option<(u32, _)>| PolicySpec::Static(best.map_or(1, |(limit, _)| limit));
    let arms = [
        (result::UNCONTROLLED, PolicySpec::Off, false),
        (result::STATIC_SAFE, fixed(best_fixed_limit(&longer, &no_violations)?), false),
        (result::BEST_FIXED, fixed(best_fixed_limit(scenario, setup)?), false),
        (result::ADMISSION, PolicySpec::Auto, false),
        (result::PACING, PolicySpec::Auto, true),
    ];
    let trial = |(name, policy, pace): (&'static str, PolicySpec, bool)| {
        let config = Config { guarded: policy == PolicySpec::Auto, ..setup.config.clone() };
        let setup = Setup { config, pace, ..setup.clone() };
        (name, Trial { policy, setup, out: Some(out.join(name.replace(' ', "-"))) })
    };
    Ok(arms.map(trial).into())
}

/// The last trial is the one that is shown.
fn run_side_by_side(
    scenario: &Scenario,
    trials: &[(&str, Trial)],
    showing: Showing,
    address: &Receiver<SocketAddr>,
) -> anyhow::Result<Vec<Findings>> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} s")?;
    let bar = console::progress_bar(Some(scenario.duration_s.ceil() as u64)).with_style(style);
    let started = Instant::now();
    std::thread::scope(|scope| {
        let ((name, shown), others) = trials.split_last().context("the demo has no arms")?;
        let shown = (name, scope.spawn(|| shown.run(scenario, Some(showing))));
        let mut threads = Vec::new();
        // If it could not start, its error need not wait for the others.
        if let Ok(address) = address.recv() {
            tracing::info!("watch the {name} arm live at http://{address}/");
            for (name, trial) in others {
                threads.push((name, scope.spawn(|| trial.run(scenario, None))));
            }
        }
        threads.push(shown);
        while !threads.iter().all(|(_, thread)| thread.is_finished()) {
            bar.set_position(started.elapsed().as_secs());
            std::thread::sleep(Duration::from_millis(100));
        }
        bar.finish_and_clear();
        let findings = threads.into_iter().map(|(name, thread)| {
            let findings = thread.join().map_err(|_| anyhow!("it stopped unexpectedly"));
            findings
                .and_then(|findings| Ok(findings?))
                .with_context(|| format!("cannot run the {name} arm"))
        });
        findings.collect()
    })
}
