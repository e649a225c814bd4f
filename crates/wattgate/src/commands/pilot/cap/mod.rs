//! `wattgate pilot cap`: does this cap save energy on a finished job, and still meet its target?

mod args;
mod command;
mod dry_run;
mod folder;
mod halt;
mod hardware;
mod measure;
mod requests;
mod runner;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use wattgate_firmware::Board;
use wattgate_pilot::cap::{Arm, Evidence, Outcome, Profile, Search, Setup, Workload, judge};
use wattgate_pilot::sha256;
use wattgate_record::Manifest;

pub use self::args::Args;
use self::dry_run::DryRun;
use self::folder::{Design, Folder, Progress};
use self::halt::{Endings, Halt};
use self::hardware::{Hardware, raised_caps, sets_something};
pub(super) use self::measure::outer_metric;
use self::requests::Mix;
use self::runner::Runner;
use super::{files, plan, workload};
use crate::{console, explain};

const PROFILE: &str = "profile.json";

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    pilot(args).or_else(|error| {
        let halt = error.downcast::<Halt>()?;
        console::fail(&halt);
        Ok(halt.status.into())
    })
}

/// What a pilot has gathered in `dir`, finished or not.
pub(super) fn evidence_in(dir: &Path) -> anyhow::Result<Evidence> {
    Ok(folder::read(dir).context("a folder alone must be one that `pilot cap` wrote")?.evidence)
}

fn pilot(args: &Args) -> anyhow::Result<ExitCode> {
    let (arms, cpu_target) = (args.arms()?, args.requests.cpu_target()?);
    let mix = Mix::connect(args)?;
    if mix.is_none() {
        command::check(args)?;
    }
    let spec = args.sensor.open("pilot", cpu_target)?;
    let will_set = args.search || arms.iter().any(sets_something);
    let mut hardware = Hardware::new(args.firmware.open(&spec), &arms, will_set)?;
    // Each run opens the sensors anew, and some meters allow few logins.
    let manifest = spec.manifest.clone();
    drop(spec);
    let folder = (!args.dry_run).then(|| Folder::take(&args.out)).transpose()?;
    if will_set && !args.dry_run {
        hardware.take()?;
    }
    let search = args.search.then(|| search_among(args, hardware.boards())).transpose()?;
    let raised = raised_caps(&arms, hardware.boards());
    raised.iter().for_each(|warning| tracing::warn!("{warning}"));
    let mut fresh = begin(args, arms, &manifest, hardware.boards(), mix.as_ref());
    fresh.evidence.warnings.extend(raised);
    let mut progress = fresh.or_resumed(&args.out, args.seed)?;
    let Some(folder) = folder else {
        args.output.print(&DryRun::new(args, &progress))?;
        return Ok(ExitCode::SUCCESS);
    };

    let endings = Endings::catch()?;
    let ran = Runner {
        args,
        mix: mix.as_ref(),
        cpu_target,
        folder: &folder,
        hardware: &hardware,
        endings: &endings,
        progress: &mut progress,
        is_warm: false,
    }
    .run(search);
    let released = hardware.release().inspect_err(|error| tracing::error!("{error}"));
    if released.is_err() {
        progress.evidence.rollback.get_or_insert_default().proven = false;
    }
    let is_back = progress.evidence.rollback.as_ref().is_none_or(|rollback| rollback.proven);
    match ran {
        Err(error) if is_back => return Err(error),
        // A rollback that failed is itself the result.
        Err(error) => tracing::error!("{error:#}"),
        Ok(()) => {}
    }
    folder.save(&progress)?;
    conclude(args, progress)?;
    Ok(if is_back { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn begin(
    args: &Args,
    arms: Vec<Arm>,
    manifest: &Manifest,
    boards: &[Board],
    mix: Option<&Mix>,
) -> Progress {
    let name = args.workload.as_deref();
    let workload = mix.map(|mix| mix.workload(name)).unwrap_or_else(|| {
        let of_arm = |arm| workload::of_command(name, &command::words(args, arm));
        let add = |mut all: Workload, one: Workload| {
            all.files.extend(one.files);
            all
        };
        runner::warmed(&arms).map(of_arm).reduce(add).unwrap_or_default()
    });
    let work = format!("{} {:?}", workload.command_sha256, args.vary);
    let setup = workload::setup(manifest, workload);
    let one_arm = (arms.len() == 2 && !args.search).then(|| {
        "Only one arm was tried, so a better one may lie on either side of it.".to_owned()
    });
    Progress {
        evidence: Evidence {
            arms: arms.clone(),
            randomised: true,
            versions: versions(manifest, &setup, mix),
            warnings: one_arm.into_iter().collect(),
            ..Evidence::default()
        },
        design: Design {
            arms,
            work_sha256: sha256(work.as_bytes()),
            search: args.search,
            request_deadline_s: args.request_deadline_s,
            limits_w: boards.iter().map(|board| board.cap_w).collect(),
        },
        setup,
        seed: args.seed.unwrap_or_else(plan::any_seed),
        search_baseline: None,
        usual_s: None,
        last_run_at: None,
    }
}

fn versions(manifest: &Manifest, setup: &Setup, mix: Option<&Mix>) -> BTreeMap<String, String> {
    let kernel = nix::sys::utsname::uname().map(|name| name.release().display().to_string());
    let parts = [
        ("wattgate", Some(manifest.wattgate_version.clone())),
        ("kernel", kernel.ok()),
        ("driver", setup.driver_version.clone()),
        ("devices", Some(setup.models())),
        ("sensor", Some(manifest.sensor.clone())),
        ("model", mix.map(|mix| mix.model().to_owned())),
        ("workload", setup.workload.name.clone()),
    ];
    let files = setup
        .workload
        .files
        .iter()
        .map(|(name, print)| (format!("SHA-256 of {name}"), print.clone()));
    let known = parts.into_iter().filter_map(|(name, version)| Some((name.to_owned(), version?)));
    known.chain(files).collect()
}

/// From the lowest limit in force down to what every device allows.
fn search_among(args: &Args, boards: &[Board]) -> anyhow::Result<Search> {
    let (mut least_w, mut most_w) = (args.lowest_cap.unwrap_or(0.0), f64::MAX);
    for board in boards {
        let range = board
            .cap_range_w
            .as_ref()
            .ok_or_else(|| Halt::refused(format!("{} offers no power cap", board.id)))?;
        let limit_w = board.enforced_cap_w.or(board.cap_w).unwrap_or(f64::MAX).min(*range.end());
        (least_w, most_w) = (least_w.max(*range.start()), most_w.min(limit_w));
    }
    // A driver that does not tell its lowest cap must not be searched down to nothing.
    let least_w =
        if args.lowest_cap.is_some() { least_w } else { least_w.max(0.25 * most_w) }.ceil();
    ensure!(
        least_w + 2.0 <= most_w,
        "there is no room to search between {least_w} W and {most_w} W"
    );
    Ok(Search { least_w, most_w, max_slowdown: args.rules.rules().max_slowdown })
}

/// Judges, and leaves the report and any profile.
fn conclude(args: &Args, mut progress: Progress) -> anyhow::Result<()> {
    let mut outcome = judge(std::mem::take(&mut progress.evidence), &args.rules.rules());
    let path = args.out.join(PROFILE);
    match profile(args, &outcome, progress) {
        Some(profile) => {
            files::save(&path, &profile.write()?)?;
            outcome.profile = Some(path.display().to_string());
        }
        // More runs or stricter rules have overturned an earlier verdict.
        None if files::read(&path, Profile::read).is_ok() => std::fs::remove_file(&path)?,
        None => {}
    }
    explain::leave_report(&args.out, &outcome.report());
    files::save(&args.out.join("result.json"), &serde_json::to_string_pretty(&outcome)?)?;
    args.output.print(&outcome)
}

fn profile(args: &Args, outcome: &Outcome, progress: Progress) -> Option<Profile> {
    let mut setup = progress.setup;
    let words = command::words(args, &outcome.best_arm()?.summary.arm);
    if !words.is_empty() {
        let named = workload::named_files(&words);
        setup.workload.files.retain(|name, _| named.contains_key(name));
        setup.workload.command_sha256 = workload::command_sha256(&words);
    }
    Profile::new(outcome, setup, progress.last_run_at?, args.valid_s)
}
