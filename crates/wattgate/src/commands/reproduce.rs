//! `wattgate reproduce`: the paper's experiments on the simulator, beside its own figures.

use std::fmt;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use serde::Serialize;
use wattgate_paper::{Reproduction, experiments, reproduce};

use crate::explain;
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How many seeds to run each experiment on
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(2..=1000))]
    seeds: u64,
    /// Run only these experiments [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = PossibleValuesParser::new(experiments()))]
    only: Vec<String>,
    #[command(flatten)]
    html: explain::HtmlArg,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Shown(Reproduction);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.report().fmt(f)
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.html.check(&[])?;
    let is_wanted = |name: &str| args.only.is_empty() || args.only.iter().any(|one| one == name);
    let seeds: Vec<u64> = (1..=args.seeds).collect();
    let found = reproduce(is_wanted, &seeds, |name| tracing::info!("simulating {name}"))?;
    args.html.write(|| found.report())?;
    args.output.print(&Shown(found))?;
    Ok(ExitCode::SUCCESS)
}
