//! `wattgate pilot judge`: the cap pilot's verdict on runs that were recorded elsewhere.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use wattgate_analysis::{Analysis, Throttling};
use wattgate_pilot::cap::{Arm, Evidence, Metric, Run, judge, read_table};
use wattgate_record::Record;

use super::rules::RuleArgs;
use super::{cap, files};
use crate::explain::{self, TraceArgs};
use crate::output::Output;
use crate::read_args::ReadArgs;

/// With more of a run's time in gaps, its energy would pass for a saving.
const LEAST_COVERAGE: f64 = 0.98;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A table of figures; the folder of a `pilot cap`; or ARM=PATH for each run, baseline first, where PATH is a run's folder or a log of one whole job
    #[arg(required = true, value_name = "TABLE|DIR|ARM=PATH")]
    inputs: Vec<OsString>,
    #[command(flatten)]
    html: explain::HtmlArg,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (evidence, paths) = match &args.inputs[..] {
        [one] if Path::new(one).is_dir() => (cap::evidence_in(one.as_ref())?, Vec::new()),
        [one] => (files::read(one.as_ref(), read_table)?, vec![one.into()]),
        runs => {
            let runs = runs.iter().map(|word| named(word)).collect::<anyhow::Result<Vec<_>>>()?;
            (recorded(&runs, &args.read)?, runs.into_iter().map(|(_, path)| path).collect())
        }
    };
    args.html.check(&paths)?;
    let outcome = judge(evidence, &args.rules.rules());
    args.output.print(&outcome)?;
    args.html.write(|| outcome.report())?;
    Ok(ExitCode::SUCCESS)
}

fn named(word: &OsStr) -> anyhow::Result<(String, PathBuf)> {
    let mut parts = word.as_bytes().splitn(2, |byte| *byte == b'=');
    let (name, path) = (parts.next().filter(|name| !name.is_empty()).zip(parts.next()))
        .with_context(|| format!("name the arm of {0}, as in 560W={0}", word.display()))?;
    Ok((String::from_utf8_lossy(name).into_owned(), OsStr::from_bytes(path).into()))
}

fn recorded(runs: &[(String, PathBuf)], read: &ReadArgs) -> anyhow::Result<Evidence> {
    let mut evidence = Evidence::default();
    evidence.warnings.push("Each record is taken to hold one whole job and no idle time.".into());
    let mut seen = Vec::new();
    for (name, path) in runs {
        let known = evidence.arms.iter().position(|arm| arm.name == *name);
        let arm = known.unwrap_or(evidence.arms.len());
        evidence.arms.extend(known.is_none().then(|| Arm::named(name)));
        // Each run in a folder that was given to --out several times is a repeat.
        let repeats = if path.is_dir() { Record::runs(path)? } else { Vec::new() };
        let mut sources: Vec<_> = repeats.iter().map(|dir| dir.join("manifest.json")).collect();
        sources.extend(repeats.is_empty().then(|| path.clone()));
        for source in sources {
            let identity = (arm, source.canonicalize().ok());
            ensure!(!seen.contains(&identity), "{} is given twice for {name}", path.display());
            seen.push(identity);
            add_run(&mut evidence, arm, &source, read)
                .with_context(|| format!("cannot judge {}", path.display()))?;
        }
    }
    ensure!(evidence.arms.len() > 1, "give runs of a baseline and of at least one other arm");
    Ok(evidence)
}

fn add_run(
    evidence: &mut Evidence,
    arm: usize,
    path: &Path,
    read: &ReadArgs,
) -> anyhow::Result<()> {
    let (trace, options) = TraceArgs::reading(read).load(&[path.to_owned()])?;
    let analysis = explain::analyze(&trace, &options)?;
    let record = Record::dir_of_manifest(path).map(Record::open).transpose()?;
    let source = record.as_ref().map_or(path, Record::dir).display().to_string();
    let mut run = Run::new(arm, None, analysis.provenance);
    run.set(Metric::TimeS, analysis.duration_s);
    run.set(Metric::EnergyJ, whole_energy_j(&analysis));
    run.set(Metric::PeakW, analysis.peak_w);
    run.set(Metric::Tokens, analysis.tokens.map(|tokens| tokens as f64));
    add_devices(&mut run, &analysis);
    run.failure = analysis.run.as_ref().and_then(|recorded| match recorded.exit_status {
        _ if !recorded.ended => Some("the record has no end".to_owned()),
        status => {
            status.filter(|status| *status != 0).map(|status| format!("exit status {status}"))
        }
    });
    for outer in analysis.other_meters.iter().map(|meter| &meter.analysis) {
        if let Some(metric) = cap::outer_metric(&run, outer.scope) {
            // A slow meter's readings stop short of the run's two ends.
            let mean_w = whole_energy_j(outer).and(outer.mean_w);
            run.set(metric, mean_w.zip(analysis.duration_s).map(|(watts, time_s)| watts * time_s));
        }
    }
    if let Some(driver) = record.as_ref().and_then(|it| it.manifest().driver_version.as_ref()) {
        let first = evidence.versions.entry("driver".into()).or_insert_with(|| driver.clone());
        if first != driver {
            evidence
                .warnings
                .push(format!("The runs had different drivers: {first} and {driver}."));
        }
    }
    evidence.warnings.extend(trace.warnings.iter().map(|warning| format!("{source}: {warning}")));
    evidence.runs.push(Run { source: Some(source), ..run });
    Ok(())
}

fn whole_energy_j(analysis: &Analysis) -> Option<f64> {
    analysis.energy_j.filter(|_| {
        analysis.duration_s.is_some_and(|all_s| analysis.covered_s >= LEAST_COVERAGE * all_s)
    })
}

/// Adds the reasons for throttling, as means over the devices, and the stragglers.
pub(super) fn add_devices(run: &mut Run, analysis: &Analysis) {
    let throttled: Vec<Throttling> =
        analysis.devices.iter().filter_map(|one| one.throttling).collect();
    let mean = |of: fn(&Throttling) -> f64| {
        throttled.iter().map(of).reduce(|a, b| a + b).map(|sum| sum / throttled.len() as f64)
    };
    run.set(Metric::PowerCapShare, mean(|shares| shares.power_cap_share));
    run.set(Metric::ThermalShare, mean(|shares| shares.thermal_share));
    run.set(Metric::HardwareShare, mean(|shares| shares.hardware_share));
    run.stragglers
        .extend(analysis.stragglers.iter().map(|one| (one.id.clone(), one.evidence.clone())));
}
