//! What a plan assumes, what it warns of and what it leaves to engineering.

use std::mem::discriminant;

use wattgate_report::format::{duration, number, percent, power};

use crate::cycle::Cycle;
use crate::evidence::{Ranks, Shortfall};
use crate::profile::{highest, rolling_means};
use crate::study::Study;
use crate::timeline::{planning_window, window_for};
use crate::{Control, Job, Profile};

/// A mean over a second or more this far above the nameplate is not that of so few GPUs.
const BEYOND_NAMEPLATE: f64 = 1.25;
/// An idle end is worth naming once it is this share of a trace.
const NOTABLE_IDLE: f64 = 0.02;

/// Why a tree's two answers for one number of GPUs can differ.
pub(crate) const TWO_PLACEMENTS: &str = "Safe GPUs and the cost of enforcing place added GPUs differently. Safe GPUs go wherever the tree has room, empty racks included. The cost of enforcing grows each occupied unit in proportion and leaves empty ones empty, so it can show a limit passed by fewer GPUs than are safe when spread out.";

pub(crate) fn warnings(study: &Study<'_>, powers: &[Profile]) -> Vec<String> {
    let Study { request, windows, .. } = *study;
    let mut warnings = Vec::new();
    for ((job, power), cycle) in request.jobs.iter().zip(powers).zip(study.cycles) {
        warnings.extend(beyond_nameplate(job, cycle.windows[planning_window(windows)].peak_w));
        warnings.extend(shortfalls(study, job, power, cycle));
    }
    let (risk, draws) = (request.settings.risk(), request.settings.draws());
    if Ranks::among(draws as usize, risk).is_none() {
        warnings.push(format!(
            "A risk of {} takes at least {} draws, so with {draws} the random arrangement has no tail and no capacity.",
            percent(risk),
            number(Ranks::least_draws(risk))
        ));
    }
    let levels = request.tree.levels().iter().map(|level| (level.name.as_str(), &level.limits));
    for (name, limits) in levels.chain([(crate::tree::GPU_LEVEL, &request.tree.gpu_limits)]) {
        for limit in limits {
            let window = &windows[window_for(windows, limit.window_s)];
            if window.window_s < limit.window_s {
                warnings.push(format!(
                    "No whole window of the {name} limit {limit} fits in every trace, so it is held against the {} mean, which is stricter.",
                    duration(window.window_s)
                ));
            } else if !window.resolved {
                warnings.push(format!(
                    "The traces are too coarse to see the {name} limit {limit}, so it is held against every GPU at its nameplate."
                ));
            }
        }
    }
    warnings
}

fn beyond_nameplate(job: &Job, peak_w: f64) -> Option<String> {
    let each_w = peak_w / job.gpus_a_copy() as f64;
    (each_w > BEYOND_NAMEPLATE * job.nameplate_w).then(|| {
        format!(
            "{} draws up to {} a device, against a nameplate of {}. If its readings are sums of several GPUs, give their number as --job PATH:COPIES:GPUS, or as `gpus` in a file.",
            job.name,
            power(each_w),
            power(job.nameplate_w)
        )
    })
}

/// Names each way in which the job's trace falls short, and the windows that it does so for.
fn shortfalls(study: &Study<'_>, job: &Job, trace: &Profile, cycle: &Cycle) -> Vec<String> {
    let name = &job.name;
    if study.windows.last().is_some_and(|last| !last.resolved && last.window_s < trace.resolution_s)
    {
        return vec![format!(
            "{name} is read too seldom to resolve any window that fits in every trace."
        )];
    }
    let judged = study.windows.iter().zip(&cycle.windows);
    let failed: Vec<(f64, Shortfall)> = judged
        .filter_map(|(window, seen)| Some((window.window_s, seen.allowance.err()?)))
        .collect();
    let risk = percent(study.request.settings.risk());
    let claim = format!("{name} is too short to support a tail claim at {risk} risk");
    let length = duration(trace.duration_s());
    let explain = |alike: &[(f64, Shortfall)]| {
        let windows: Vec<String> = alike.iter().map(|(window_s, _)| duration(*window_s)).collect();
        Some(match alike[0].1 {
            Shortfall::Coarse => return None,
            Shortfall::Brief { needed_s } => format!(
                "{claim} for windows of {} or more: it has {length}, and needs {}{}.",
                windows[0],
                duration(needed_s),
                if trace.stretches.len() > 1 { " in whole windows between its gaps" } else { "" }
            ),
            Shortfall::Unsteady { mean_error } => format!(
                "{claim}: its power moves so slowly that {length} fix its mean only to {}, and 3% is needed. {}",
                percent(mean_error),
                idle_ends(trace).unwrap_or_else(|| "Record it for longer.".to_owned())
            ),
            Shortfall::RarePeak => format!(
                "{claim} over {}: its highest peaks come too seldom in {length} to tell how high they go.",
                windows.join(" or ")
            ),
        })
    };
    failed.chunk_by(|a, b| discriminant(&a.1) == discriminant(&b.1)).filter_map(explain).collect()
}

/// Start-up and shut-down are the usual reason why a trace is not steady.
fn idle_ends(trace: &Profile) -> Option<String> {
    let watts: Vec<f32> = trace.watts().collect();
    let steps = (watts.len() / 100).max(1);
    let means: Vec<f32> = rolling_means(&watts, steps).collect();
    let lowest_w = f64::from(means.iter().copied().fold(f32::MAX, f32::min));
    let busy_w = (lowest_w + highest(means.iter().copied())) / 2.0;
    let is_busy = |watts: &f32| f64::from(*watts) > busy_w;
    let (head, tail) = (means.iter().position(is_busy)?, means.iter().rev().position(is_busy)?);
    let [first, last] = [head, tail].map(|idle| duration((idle + steps) as f64 * trace.step_s));
    ((head + tail) as f64 > NOTABLE_IDLE * watts.len() as f64).then(|| {
        format!("It is busy only after its first {first} and before its last {last}; if that is start-up and shut-down, cut them off with --from and --to.")
    })
}

pub(crate) fn assumptions(study: &Study<'_>) -> Vec<String> {
    let Study { request, tree, timeline, .. } = *study;
    let settings = &request.settings;
    let any_job = |deferred: bool| {
        let of_kind = |job: &Job| matches!(job.control, Control::Deferred { .. }) == deferred;
        request.with_control && request.jobs.iter().any(of_kind)
    };
    let all = [
        (true, format!(
            "The risk, {}, is the chance that any limit is passed at least once in {}. Over many such stretches it will be passed, so something must still enforce it.",
            percent(settings.risk()),
            duration(timeline.horizon_s)
        )),
        (true, "Each job goes on as its trace does, round and round. Its GPUs move together and share its power evenly; jobs fill the tree in order.".to_owned()),
        (true, "Random: copies are independent. Jobs that share traffic, a data loader or a restart move together, and only the aligned figures cover that.".to_owned()),
        (true, "Staggered: the peak is that of the recordings. Its prediction keeps the delays only for jobs with a steady rhythm, and holds only while a scheduler keeps those in step.".to_owned()),
        (true, "A limit whose own window supports no tail claim is held against a shorter window's peak, which is stricter.".to_owned()),
        (true, "Added GPUs run the same jobs, and peak together with those already there. Staggered, they repeat today's copies and delays as whole sets, and any short of a set count as aligned.".to_owned()),
        (true, "Where GPUs must go, the same share of each job goes, and each GPU takes only its mean power off the peak.".to_owned()),
        (tree.levels().iter().skip(1).any(|level| !level.is_machine() && !level.limits.is_empty()), TWO_PLACEMENTS.to_owned()),
        (!request.tree.is_bounded(0), format!(
            "No limit bounds the site, so it is taken to be built for its GPUs' nameplate and no more ({}); --budget gives the real one.",
            tree.levels()[0].limits.last().map_or(String::new(), |limit| power(limit.watts))
        )),
        (study.layout.units[0].other_load_w == 0.0, "There is no load but the GPUs': no CPUs, fans or network (--load-per-gpu).".to_owned()),
        (tree.pue == 1.0, "PUE is 1: nothing is added for cooling or losses (--pue).".to_owned()),
        (tree.pue > 1.0, format!("The root carries {} times the IT power (PUE), at every moment.", tree.pue)),
        (tree.levels().iter().any(|level| level.usable_share < 1.0), "Limits must hold with the redundant feeds lost, and the other feeds share the load evenly.".to_owned()),
        (any_job(true), "Control of a recording is arithmetic, not a run: work above the job's budget is paced and finishes later, and the budget may be overshot by 10%.".to_owned()),
        (any_job(false), "Control of a scenario is the real controller, with pacing, on the simulator.".to_owned()),
        (true, format!(
            "The costs of pacing and of enforcement take a paused GPU to fall at once to {} of its nameplate (--paused). That has not been measured on a GPU.",
            percent(settings.paused())
        )),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text).collect()
}

pub(crate) fn to_validate() -> Vec<String> {
    [
        "The traces against a rack or PDU meter, with the non-GPU load at full fan speed.",
        "That they cover the hottest job, the busiest day, burn-in tests and a restart of everything at once.",
        "Surges shorter than the readings, against supplies, the UPS and breakers' instantaneous trip.",
        "Breakers and conductors by RMS current, phase balance, power factor, ambient derating and the electrical code. This plan compares mean watts.",
        "Failover: that the remaining feeds, the UPS and the generators take the load, and share it evenly.",
        "Cooling, floor space, weight and network for the added GPUs.",
        "A cap or load shedding that acts before a breaker does, and its behaviour when control fails.",
        "The utility's rules on ramps and swings: wattgate grid check PATH --scale N",
        "A trial at the new density, with stop rules fixed in advance: wattgate pilot plan",
    ]
    .map(str::to_owned)
    .to_vec()
}
