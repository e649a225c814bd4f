//! A job from a log or a run record.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Parser;
use wattgate_analysis::{Segment, Segments};
use wattgate_plan::{Control, Job, JobEntry, Profile};
use wattgate_report::format::{duration, percent};

use super::job::Loader;
use crate::explain::{self, AnalysisArgs};

/// Each divides every longer step that a plan may choose.
const STEPS_S: [f64; 8] = [0.01, 0.05, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0];
const MOST_STEPS: f64 = (1 << 22) as f64;
/// A step is known when this much of it is.
const WHOLE: f64 = 0.999;

/// The flags of a job's `read`.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, name = "read")]
struct Reader {
    #[command(flatten)]
    args: AnalysisArgs,
}

/// Returns the job, and any warnings about its trace.
pub fn read(
    path: PathBuf,
    entry: &JobEntry,
    loader: &Loader<'_>,
) -> anyhow::Result<(Job, Vec<String>)> {
    let mut reader =
        Reader::try_parse_from(&entry.read).context("its `read` flags are wrong")?.args;
    if entry.read.is_empty() {
        reader.trace.read = loader.read.clone();
    }
    let (trace, options) = reader.load(&[path], None)?;
    let analysis = explain::analyze(&trace, &options)?;
    let counted = trace.devices.iter().zip(&analysis.devices).filter(|(_, stats)| stats.in_total);
    let (Some(resolution_s), Some(interval_s)) = (
        analysis.resolution_s,
        counted.clone().filter_map(|(_, stats)| stats.interval_s).reduce(f64::min),
    ) else {
        anyhow::bail!("it holds a single moment, and a plan needs power over time");
    };
    let devices = counted.clone().count() as u32;
    let gpus = entry.gpus.unwrap_or(devices);
    let rated_w = counted.clone().map(|(_, stats)| stats.nameplate_w).sum::<Option<f64>>();
    let nameplate_w = (entry.nameplate_w.or(rated_w.map(|watts| watts / f64::from(gpus))))
        .context("it does not say what its devices are rated for; add --nameplate, such as --nameplate 700W")?;

    // The total is known only from the last device's start to the first one's end.
    let series = counted.clone().map(|(device, _)| &device.power);
    let starts_s =
        series.clone().filter_map(|power| power.first()).map(|first| first.t_s - first.span_s);
    let start_s = starts_s.chain(entry.from_s).fold(f64::MIN, f64::max);
    let ends_s = series.filter_map(|power| power.last()).map(|last| last.t_s);
    let length_s = ends_s.chain(entry.until_s).fold(f64::MAX, f64::min) - start_s;
    let grid = Grid::over(start_s, length_s, interval_s);

    let mut total = vec![0.0; grid.steps];
    let mut hottest = (loader.single_gpus && gpus == devices).then(|| total.clone());
    for (device, stats) in counted {
        let means = grid.means(Segments::of(&device.power, stats.interval_s));
        total.iter_mut().zip(&means).for_each(|(sum, watts)| *sum += watts);
        hottest.iter_mut().flatten().zip(&means).for_each(|(most, watts)| *most = watts.max(*most));
    }
    trace.check()?;
    let profile = |watts: &[f32]| {
        let known = total.chunk_by(|a, b| a.is_nan() == b.is_nan()).scan(0, |at, run| {
            *at += run.len();
            Some((!run[0].is_nan()).then(|| watts[*at - run.len()..*at].to_vec()))
        });
        Profile {
            step_s: grid.step_s,
            interval_s,
            resolution_s,
            stretches: known.flatten().collect(),
        }
    };
    let power = profile(&total);
    ensure!(
        !power.stretches.is_empty(),
        "there is no time at which all its devices have readings; check --from, --to and --devices"
    );

    let mut warnings = trace.warnings.clone();
    if power.stretches.len() > 1 {
        let missing_s = length_s - power.duration_s();
        warnings.push(format!(
            "Gaps of {} in all ({} of it) are left out, and any peak in them is unseen.",
            duration(missing_s),
            percent(missing_s / length_s)
        ));
    }
    if !options.budgets.is_empty()
        && options.run.as_ref().is_some_and(|run| !run.shadow && run.command != "record")
    {
        warnings.push("It was recorded under a budget, so even the figures without control count on that budget being held.".to_owned());
    }
    let job = Job {
        hottest_gpu: hottest.map(|watts| profile(&watts)),
        provenance: analysis.provenance,
        control: Control::Deferred { budget_w: entry.budget.map(|budget| budget.watts) },
        ..Job::new("", power, gpus, nameplate_w)
    };
    Ok((job, warnings))
}

struct Grid {
    start_s: f64,
    step_s: f64,
    steps: usize,
}

impl Grid {
    /// Half the interval or finer, where memory allows.
    fn over(start_s: f64, length_s: f64, interval_s: f64) -> Self {
        let fine_s =
            STEPS_S.into_iter().rfind(|step_s| *step_s <= 0.525 * interval_s).unwrap_or(0.0);
        let fitting = STEPS_S.into_iter().find(|s| *s >= fine_s && length_s / s <= MOST_STEPS);
        let step_s = fitting.unwrap_or(length_s / MOST_STEPS);
        Self { start_s, step_s, steps: (length_s / step_s + 1.0 - WHOLE) as usize }
    }

    /// The mean over each step, or NaN where a gap touches it.
    fn means(&self, segments: impl Iterator<Item = Segment>) -> Vec<f32> {
        let mut sums = vec![(0.0, 0.0); self.steps];
        let edge_s = |step: usize| self.start_s + step as f64 * self.step_s;
        for segment in segments {
            let first = ((segment.start_s - self.start_s) / self.step_s) as usize;
            for step in (first..self.steps).take_while(|step| edge_s(*step) < segment.end_s) {
                let (from_s, until_s) =
                    (segment.start_s.max(edge_s(step)), segment.end_s.min(edge_s(step + 1)));
                if until_s > from_s {
                    sums[step].0 += segment.part(from_s, until_s).energy_j();
                    sums[step].1 += until_s - from_s;
                }
            }
        }
        let mean = |(energy_j, known_s): (f64, f64)| match known_s >= WHOLE * self.step_s {
            true => (energy_j / known_s).max(0.0) as f32,
            false => f32::NAN,
        };
        sums.into_iter().map(mean).collect()
    }
}
