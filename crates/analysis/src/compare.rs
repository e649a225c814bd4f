//! Runs side by side, each against the first, per unit of work where that is known.

use serde::Serialize;
use wattgate_control::Provenance;
use wattgate_report::format::{change, percent};

use crate::interval::{Estimate, Noise};
use crate::{Analysis, RunSummary};

/// A run is cut into at most this many terms for its intervals.
const MOST_TERMS: usize = 512;
/// Energy per unit of work is not compared when more of a run than this lacks readings.
const MOST_UNCOVERED: f64 = 0.05;

#[derive(Debug, Clone, Serialize)]
pub struct Comparison {
    pub finding: String,
    /// `token`, `run` or, when the work done is not known, `None`.
    pub unit_of_work: Option<&'static str>,
    /// The first is the baseline.
    pub runs: Vec<ComparedRun>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ComparedRun {
    pub name: String,
    #[serde(flatten)]
    pub analysis: Analysis,
    pub estimates: Estimates,
    /// Against the baseline, as fractions; `None` for the baseline itself.
    pub changes: Option<Changes>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Estimates {
    pub mean_w: Option<Estimate>,
    pub work_per_s: Option<Estimate>,
    pub energy_per_work_j: Option<Estimate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Changes {
    pub mean_power: Option<Estimate>,
    pub throughput: Option<Estimate>,
    pub energy_per_work: Option<Estimate>,
}

/// With `same_work`, each run is taken to be one whole run of the same job. Otherwise work is
/// tokens, if every run has a count.
pub fn compare(runs: Vec<(String, Analysis)>, same_work: bool) -> Comparison {
    let have_tokens = runs.iter().all(|(_, run)| run.tokens.is_some_and(|tokens| tokens > 0));
    let unit_of_work = if same_work { Some("run") } else { have_tokens.then_some("token") };
    let mut compared: Vec<ComparedRun> = Vec::new();
    for (name, analysis) in runs {
        let whole_job = is_whole_job(&analysis).then_some(1);
        let work = if same_work { whole_job } else { analysis.tokens.filter(|_| have_tokens) };
        let tokens = analysis.shape.tokens.as_deref().filter(|_| !same_work);
        let estimates = estimate(&analysis, work.map(|work| work as f64), tokens);
        let changes = compared.first().map(|baseline| {
            let of = |figure: fn(&Estimates) -> Option<Estimate>| {
                figure(&estimates)?.change_from(figure(&baseline.estimates)?)
            };
            Changes {
                mean_power: of(|run| run.mean_w),
                throughput: of(|run| run.work_per_s),
                energy_per_work: of(|run| run.energy_per_work_j),
            }
        });
        compared.push(ComparedRun { name, analysis, estimates, changes });
    }
    let (finding, warnings) = (finding(&compared, unit_of_work), warnings(&compared, unit_of_work));
    Comparison { finding, unit_of_work, runs: compared, warnings }
}

impl Comparison {
    /// The least certain origin of any run's figures.
    pub fn provenance(&self) -> Provenance {
        provenance(&self.runs)
    }
}

fn provenance(runs: &[ComparedRun]) -> Provenance {
    runs.iter().map(|run| run.analysis.provenance).max().unwrap_or(Provenance::Measured)
}

fn is_whole_job(analysis: &Analysis) -> bool {
    analysis.run.as_ref().is_none_or(RunSummary::is_whole_job)
}

/// What the CPU estimate of this name assumes, such as `10 W a core`.
pub fn assumed_rate(model: &str) -> Option<&str> {
    Some(model.strip_prefix("CPU time of ")?.rsplit_once(" at ")?.1)
}

fn rate_of(analysis: &Analysis) -> Option<&str> {
    assumed_rate(analysis.counted().next()?.model.as_ref()?)
}

fn is_covered(analysis: &Analysis) -> bool {
    analysis.duration_s.zip(analysis.resolution_s).is_some_and(|(duration_s, resolution_s)| {
        duration_s - analysis.covered_s <= (MOST_UNCOVERED * duration_s).max(2.0 * resolution_s)
    })
}

fn estimate(analysis: &Analysis, work: Option<f64>, tokens: Option<&[f64]>) -> Estimates {
    let overview = &analysis.shape.overview;
    let size = overview.slots.len().div_ceil(MOST_TERMS).max(1);
    let groups: Vec<_> = overview.grouped(size).collect();
    let drawn = groups.iter().map(|(.., slot)| (slot.energy_j, slot.covered_s));
    let power_noise = Noise::of_ratio(&drawn.filter(|term| term.1 > 0.0).collect::<Vec<_>>());
    // Work known only as a total says nothing of how steadily it was done.
    let (pace_noise, cost_noise) = tokens.map_or((None, power_noise), |tokens| {
        let made = tokens.chunks(size).map(|group| group.iter().sum::<f64>());
        let (pace, cost): (Vec<_>, Vec<_>) = (made.zip(&groups))
            .map(|(made, (start_s, end_s, slot))| ((made, end_s - start_s), (slot.energy_j, made)))
            .unzip();
        (Noise::of_ratio(&pace), Noise::of_ratio(&cost))
    });
    let energy_j = analysis.energy_j.filter(|_| is_covered(analysis));
    Estimates {
        mean_w: analysis.mean_w.map(|mean_w| Estimate::new(mean_w, power_noise)),
        work_per_s: (work.zip(analysis.duration_s))
            .map(|(work, duration_s)| Estimate::new(work / duration_s, pace_noise)),
        energy_per_work_j: (energy_j.zip(work))
            .map(|(energy_j, work)| Estimate::new(energy_j / work, cost_noise)),
    }
}

fn finding(runs: &[ComparedRun], unit_of_work: Option<&str>) -> String {
    let Some((baseline, others)) = runs.split_first() else { return String::new() };
    let clause = |run: &ComparedRun| {
        let changes = run.changes?;
        let per_work = format!("energy per {}", unit_of_work.unwrap_or_default());
        let parts = [
            changes.mean_power.map(|estimate| describe(estimate, "mean power")),
            changes.throughput.map(|estimate| describe(estimate, "throughput")),
            changes.energy_per_work.map(|estimate| describe(estimate, &per_work)),
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        (!parts.is_empty()).then(|| format!("{} has {}", run.name, parts.join(", ")))
    };
    let clauses: Vec<String> = others.iter().filter_map(clause).collect();
    if clauses.is_empty() {
        return "These runs have no figure in common to compare.".to_owned();
    }
    format!("Against {}, {} ({}).", baseline.name, clauses.join("; "), provenance(runs))
}

fn describe(estimate: Estimate, what: &str) -> String {
    if estimate.low.is_some() && !estimate.is_clear() {
        return format!("no clear change in {what} ({})", change(estimate.value));
    }
    let way = if estimate.value < 0.0 { "less" } else { "more" };
    let doubt = if estimate.low.is_none() { " (no interval)" } else { "" };
    format!("{} {way} {what}{doubt}", percent(estimate.value.abs()))
}

fn warnings(runs: &[ComparedRun], unit_of_work: Option<&str>) -> Vec<String> {
    let differ = |of: &dyn Fn(&Analysis) -> usize| {
        runs.windows(2).any(|two| of(&two[0].analysis) != of(&two[1].analysis))
    };
    let general = [
        (
            unit_of_work.is_none(),
            "The work done is not known for every run, so lower power here is no energy saving. Give --tokens N,N or, if each run did the same whole job, --same-work.",
        ),
        (
            differ(&|run| run.provenance as usize),
            "These runs mix measured, estimated or simulated power, so their differences are not measurements.",
        ),
        (
            runs.windows(2).any(|two| match (two[0].analysis.scope, two[1].analysis.scope) {
                (Some(one), Some(other)) => one != other,
                _ => false,
            }),
            "These runs' meters cover different things, such as boards in one and whole nodes in another.",
        ),
        (differ(&|run| run.counted().count()), "These runs cover different numbers of devices."),
        (
            runs.windows(2).any(|two| {
                let rates = rate_of(&two[0].analysis).zip(rate_of(&two[1].analysis));
                rates.is_some_and(|(one, other)| one != other)
            }),
            "These runs' power is estimated at different watts for a core, which may be all that differs.",
        ),
    ];
    let mut warnings: Vec<String> =
        general.iter().filter(|(applies, _)| *applies).map(|(_, text)| (*text).into()).collect();
    for ComparedRun { name, analysis, estimates, .. } in runs {
        if estimates.mean_w.is_some_and(|estimate| estimate.low.is_none()) {
            warnings
                .push(format!("{name}: Too short, or too slow in its changes, for an interval."));
        }
        if unit_of_work == Some("run") && !is_whole_job(analysis) {
            warnings
                .push(format!("{name}: It is not one whole job, so only its power is compared."));
        }
        if unit_of_work.is_some() && !is_covered(analysis) {
            warnings.push(format!(
                "{name}: Too much of it lacks readings to compare its energy per unit of work."
            ));
        }
        warnings.extend(analysis.warnings.iter().map(|warning| format!("{name}: {warning}")));
    }
    warnings
}
