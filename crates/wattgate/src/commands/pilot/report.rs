//! `wattgate pilot report`: go or no-go, from the records.

use std::path::PathBuf;
use std::process::ExitCode;
use std::slice;

use wattgate_pilot::operator::{Answer, decide};

use super::records;
use crate::explain;
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file from `wattgate pilot plan`
    plan: PathBuf,
    /// The folders that the stages were given as --out, of one gate or several
    #[arg(required = true, value_name = "DIR")]
    records: Vec<PathBuf>,
    #[command(flatten)]
    html: explain::HtmlArg,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.html.check(slice::from_ref(&args.plan))?;
    let plan = records::read_plan(&args.plan)?;
    let history = records::history(&plan, &args.records)?;
    let verdict = decide(plan, history);
    args.output.print(&verdict)?;
    args.html.write(|| verdict.report())?;
    Ok(if verdict.decision == Answer::Go { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
