//! `wattgate compare`: runs side by side.

use std::path::{Component, PathBuf};
use std::process::ExitCode;
use std::slice;

use anyhow::ensure;
use wattgate_analysis::compare;

use crate::explain::{self, AnalysisArgs};
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Logs or runs' folders; the first is the baseline
    #[arg(required = true, num_args = 2.., value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    html: explain::HtmlArg,
    /// Tokens made in each run, in order, such as 120000,95000 [default: the runs' own counts]
    #[arg(long, value_name = "N,N", value_delimiter = ',')]
    tokens: Vec<u64>,
    /// Each run did the same whole job, so compare their time and energy
    #[arg(long, conflicts_with = "tokens")]
    same_work: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    analysis: AnalysisArgs,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (counts, runs) = (args.tokens.len(), args.paths.len());
    ensure!(
        counts == 0 || counts == runs,
        "--tokens has {counts} counts for {runs} runs; give one for each"
    );
    args.html.check(&args.paths)?;
    let mut runs = Vec::new();
    for (index, (path, name)) in args.paths.iter().zip(names(&args.paths)).enumerate() {
        let (trace, mut options) = args.analysis.load(slice::from_ref(path), None)?;
        options.tokens = args.tokens.get(index).copied().or(options.tokens);
        let analysis = explain::analyze(&trace, &options)?;
        runs.push((name, analysis));
    }
    let comparison = compare(runs, args.same_work);
    args.output.print(&comparison)?;
    args.html.write(|| comparison.report())?;
    Ok(ExitCode::SUCCESS)
}

/// The paths without the folders that they all start with.
fn names(paths: &[PathBuf]) -> Vec<String> {
    let parts: Vec<Vec<Component<'_>>> = paths.iter().map(|p| p.components().collect()).collect();
    let is_shared = |depth: &usize| {
        parts.iter().all(|own| depth + 1 < own.len() && own.get(*depth) == parts[0].get(*depth))
    };
    let shared = (0..).take_while(is_shared).count();
    parts
        .iter()
        .zip(paths)
        .map(|(own, path)| match path.to_str().filter(|text| text.contains("://")) {
            // A URL's query may hold a key.
            Some(url) => url.split('?').next().unwrap_or_default().to_owned(),
            None => own[shared..].iter().collect::<PathBuf>().display().to_string(),
        })
        .collect()
}
