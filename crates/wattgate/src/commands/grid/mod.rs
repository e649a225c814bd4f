//! `wattgate grid`: a trace against a utility's rules, and the remedies.

mod site;
mod terms;

use std::path::PathBuf;
use std::process::ExitCode;

use wattgate_grid::{Findings, Remedies, Verdict, compare_remedies};

use self::site::{Site, SiteArgs};
use self::terms::TermsArgs;
use crate::{console, explain};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Test a trace, scaled to a site, against limits on ramps, swings and oscillations
    #[command(after_help = "Examples:
  wattgate grid check power.csv --site 100MW --rules ercot
  wattgate grid check power.csv --scale 12500 --ramp 10MW/min --band 0.1-5Hz:10MW")]
    Check(Box<CheckArgs>),
    /// Size and compare the remedies: filler work, GPU power smoothing, storage and staggering
    #[command(after_help = "Examples:
  wattgate grid smooth power.csv --site 100MW --rules ercot --html remedies.html")]
    Smooth(Box<SmoothArgs>),
}

#[derive(Debug, clap::Args)]
struct CheckArgs {
    /// Write the spectrum, in peak-to-peak watts, to this CSV file
    #[arg(long, value_name = "FILE")]
    spectrum: Option<PathBuf>,
    #[command(flatten)]
    site: SiteArgs,
}

#[derive(Debug, clap::Args)]
struct SmoothArgs {
    #[command(flatten)]
    site: SiteArgs,
    #[command(flatten)]
    terms: TermsArgs,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    match &args.command {
        Command::Check(args) => check(args),
        Command::Smooth(args) => smooth(args),
    }
}

fn check(args: &CheckArgs) -> anyhow::Result<ExitCode> {
    let Site { profile, rules, basis, .. } = args.site.load(None, args.spectrum.as_deref())?;
    let findings = Findings::new(profile, &rules, basis);
    args.site.output.print(&findings)?;
    args.site.html.write(|| findings.report())?;
    if let Some(path) = &args.spectrum {
        explain::save(path, findings.spectrum_csv().as_bytes())?;
    }
    Ok(status(findings.verdict, args.site.strict))
}

fn smooth(args: &SmoothArgs) -> anyhow::Result<ExitCode> {
    let Site { profile, rules, basis, nameplate_w } = args.site.load(args.terms.nameplate, None)?;
    let terms = args.terms.terms(nameplate_w);
    let options = console::with_progress("sizing", |progress| {
        compare_remedies(&profile, rules.rules(), &terms, progress)
    })?;
    let remedies = Remedies::new(&profile, &rules, terms, options, basis);
    args.site.output.print(&remedies)?;
    args.site.html.write(|| remedies.report())?;
    let verdict = match (remedies.cheapest, remedies.cheapest_not_failing) {
        (Some(_), _) => Verdict::Pass,
        (None, Some(_)) => Verdict::Unobservable,
        (None, None) => Verdict::Fail,
    };
    Ok(status(verdict, args.site.strict))
}

fn status(verdict: Verdict, strict: bool) -> ExitCode {
    let is_no = verdict == Verdict::Fail || strict && verdict != Verdict::Pass;
    if is_no { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
