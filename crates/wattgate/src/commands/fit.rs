//! `wattgate fit`: a scenario from runs or a sweep.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use wattgate_control::Budget;
use wattgate_fit::Evidence;
use wattgate_record::Record;
use wattgate_sweep::Sweep;

use crate::explain;
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A gate's --out folder, several of one server, a folder of them, or a sweep's folder
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The scenario file to write, for `simulate` and `train`
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The budget to put in it, such as 1200W@30s; repeat for several [default: the run's own]
    #[arg(long = "budget", value_name = "POWER[@WINDOW]")]
    budgets: Vec<Budget>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    explain::check_output(&args.out, &args.paths)?;
    let evidence = match &args.paths[..] {
        [only] if is_sweep(only) => Evidence::of_sweep(&Sweep::read(only)?)?,
        paths => {
            let runs: Vec<Vec<Record>> =
                paths.iter().map(|path| runs_in(path)).collect::<Result<_, _>>()?;
            Evidence::of_records(&runs.concat())?
        }
    };
    let fit = wattgate_fit::fit(&evidence, &args.budgets)?;
    explain::save(&args.out, fit.scenario.as_bytes())?;
    args.output.print(&fit)?;
    let out = args.out.display();
    tracing::info!("scenario: {out}; next: wattgate train {out} --out policy.safetensors");
    Ok(ExitCode::SUCCESS)
}

fn is_sweep(path: &Path) -> bool {
    path.join(Sweep::FILE).is_file()
        || path.is_file()
            && Record::dir_of_manifest(path).is_none()
            && path.extension().is_some_and(|end| end == "json")
}

/// The latest run in a folder, or else that of each folder in it.
fn runs_in(path: &Path) -> anyhow::Result<Vec<Record>> {
    let shown = path.display();
    path.metadata().with_context(|| format!("cannot read {shown}"))?;
    ensure!(
        !is_sweep(path),
        "{shown} is a sweep, which is fitted alone; name only it, or only runs"
    );
    let mut runs = explain::runs_at(path)?;
    if let [_, .., latest] = &runs[..] {
        let latest = latest.dir().display();
        tracing::warn!("{shown} holds {} runs; the latest, {latest}, is used", runs.len());
    }
    let mut runs = Vec::from_iter(runs.pop());
    if runs.is_empty() && path.is_dir() {
        let mut folders: Vec<PathBuf> =
            path.read_dir()?.flatten().map(|entry| entry.path()).collect();
        folders.sort();
        for folder in folders.iter().filter(|folder| folder.is_dir()) {
            runs.extend(explain::runs_at(folder)?.pop());
        }
    }
    ensure!(
        !runs.is_empty(),
        "there is nothing to fit: {shown} is neither a run nor a sweep. A fit needs the load beside the power, so name the --out folder of `wattgate gate` or `wattgate sweep`"
    );
    Ok(runs)
}
