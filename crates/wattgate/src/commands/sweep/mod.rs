//! `wattgate sweep`: measures how much each knob moves power, on a server or a scenario.

mod args;
mod live;

use std::path::Path;
use std::process::ExitCode;

use anyhow::ensure;
use wattgate_sweep::{Options, Simulated, Sweep, Target};

pub use self::args::Args;
use crate::{console, explain, scenario_arg};

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let options = args.options();
    options.check()?;
    args.html.check(args.load.prompts.as_slice())?;
    let (result, dir) = match (&args.scenario, &args.upstream) {
        (Some(name), _) => {
            let scenario = scenario_arg::load(name)?;
            args.out.as_deref().map(make_folder).transpose()?;
            let mut target = Simulated::new(name, &scenario, options.seed);
            (carry_out(&mut target, &options)?, args.out.clone())
        }
        (None, upstream) => live::run(args, upstream.as_deref().unwrap_or_default(), &options)?,
    };
    // The figures are printed whatever becomes of the files.
    let printed = args.output.print(&result);
    if let Some(dir) = dir {
        let json = serde_json::to_string_pretty(&result)? + "\n";
        explain::save(&dir.join(Sweep::FILE), json.as_bytes())?;
        explain::leave_report(&dir, &result.report());
    }
    args.html.write(|| result.report())?;
    printed?;
    Ok(if result.complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn carry_out(target: &mut dyn Target, options: &Options) -> anyhow::Result<Sweep> {
    Ok(console::with_progress("sweeping", |done| wattgate_sweep::sweep(target, options, done))?)
}

/// A simulation must not replace what may have been measured.
fn make_folder(dir: &Path) -> anyhow::Result<()> {
    explain::make_out_folder(dir)?;
    let is_taken = [Sweep::FILE, "report.html"].iter().any(|name| dir.join(name).exists());
    ensure!(!is_taken, "{} holds results already; choose another --out", dir.display());
    Ok(())
}
