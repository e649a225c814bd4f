//! Warnings: each names a rule that shaped the figures, or something that they cannot show.

use wattgate_logs::{Clock, DeviceTrace, Source, Trace};
use wattgate_report::format::{duration, energy, percent, power};

use crate::counter::Verdict;
use crate::windows::ALL_CHECKED;
use crate::{Analysis, DeviceStats, Headroom, Options, Tariff};

const MOST_NAMED: usize = 4;
const STUCK_SAMPLES: u64 = 100;

pub(crate) fn list(
    analysis: &Analysis,
    trace: &Trace,
    options: &Options,
    partial_peak_w: f64,
) -> Vec<String> {
    // Another meter's devices are judged with that meter.
    let own = |(_, device): &(&DeviceStats, &DeviceTrace)| device.info.counts_toward_total;
    let devices = analysis.devices.iter().zip(&trace.devices).filter(own);
    let devices = &devices.map(|(stats, _)| stats.clone()).collect::<Vec<_>>();
    let mut warnings = Vec::new();
    warnings.extend(over_nameplate(analysis));
    warnings.extend(gaps(devices));
    warnings.extend(coverage(analysis, partial_peak_w));
    warnings.extend(counters(devices, analysis.run.is_none(), lacks_clock(trace)));
    if let Some(names) = named(devices.iter().filter(|stats| !stats.in_total)) {
        warnings.push(format!("Left out of the total for having only one reading: {names}."));
    }
    let stuck = devices.iter().filter(|one| one.samples >= STUCK_SAMPLES && one.min_w == one.max_w);
    if let Some(names) = named(stuck) {
        warnings.push(format!("The reading never changes on {names}; the sensor may be stuck."));
    }
    for stats in &analysis.budgets {
        let budget = stats.budget();
        let Some(checked_share) = stats.checked_share else {
            warnings.push(format!(
                "{budget} cannot be checked: no stretch of readings is longer than its window."
            ));
            continue;
        };
        if let Some(resolution_s) = analysis.resolution_s.filter(|_| !stats.resolved) {
            warnings.push(format!(
                "The window of {budget} is finer than the {} that the log resolves, so shorter violations are not seen.",
                duration(resolution_s)
            ));
        }
        if checked_share < ALL_CHECKED {
            warnings.push(format!(
                "Because of gaps, {budget} could be checked for only {}, or {} of the time. A shorter window needs less unbroken time.",
                duration(stats.checked_s),
                percent(checked_share)
            ));
        }
    }
    let lacks_energy = devices.iter().filter(|one| {
        let bridged_s = match one.counter {
            Verdict::Sound { across_gaps_s, .. } => across_gaps_s,
            _ => 0.0,
        };
        one.gap_s - bridged_s > (1.0 - ALL_CHECKED) * one.covered_s
    });
    if analysis.energy_per_token_j.is_some() && lacks_energy.count() > 0 {
        warnings.push(
            "Tokens were counted through the gaps and energy was not, so energy per token is too low."
                .to_owned(),
        );
    }
    if analysis.energy_j.is_none() && options.tariff != Tariff::default() {
        warnings.push("There is no energy figure, so there is no cost or CO2.".to_owned());
    }
    let highest_w = devices.iter().filter(|one| one.in_total).map(|one| one.max_w);
    let count = highest_w.clone().count();
    if let Some(given_w) = options.nameplate_w
        && count > 1
        && highest_w.sum::<f64>() <= 1.1 * given_w
    {
        warnings.push(format!(
            "--nameplate is taken for each device, making {} in all; if {} is the total, divide it by {count}.",
            power(given_w * count as f64),
            power(given_w)
        ));
    }
    warnings
}

/// Whether the nameplate is plainly not that of what was logged.
pub(crate) fn doubts_nameplate(analysis: &Analysis) -> bool {
    over_nameplate(analysis).is_some()
}

fn over_nameplate(analysis: &Analysis) -> Option<String> {
    let ratio = |device: &DeviceStats| Some(device.max_w / device.nameplate_w?);
    let is_all_over = analysis.headroom.as_ref().is_some_and(Headroom::is_far_over);
    let counted = analysis.counted().filter(|one| is_all_over || one.outdraws_nameplate());
    let (worst, ratio) =
        counted.filter_map(|one| Some((one, ratio(one)?))).max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(format!(
        "Device {} drew up to {}, which is {} of its {} nameplate. Either it is overloaded, or the reading is the sum of several devices or is in another unit. The headroom means nothing until --nameplate gives the rating of all that one reading covers, or --power-unit its unit.",
        worst.id,
        power(worst.max_w),
        percent(ratio),
        power(worst.nameplate_w?)
    ))
}

/// Such as `devices 0, 1, 2, 3 and 4 more`.
pub(crate) fn named<'a>(devices: impl Iterator<Item = &'a DeviceStats>) -> Option<String> {
    let ids: Vec<&str> = devices.map(|device| device.id.as_str()).collect();
    match ids.len() {
        0 => None,
        1 => Some(format!("device {}", ids[0])),
        count if count <= MOST_NAMED => Some(format!("devices {}", ids.join(", "))),
        count => Some(format!(
            "devices {} and {} more",
            ids[..MOST_NAMED].join(", "),
            count - MOST_NAMED
        )),
    }
}

fn gaps(devices: &[DeviceStats]) -> Option<String> {
    let gapped = || devices.iter().filter(|device| device.gaps > 0);
    let worst = gapped().max_by(|a, b| a.gap_s.total_cmp(&b.gap_s))?;
    Some(format!(
        "Gaps (more than five median intervals without a reading) are not bridged, and integrated energy leaves them out: {} on {}. Device {} loses {}; the longest gap is {}.",
        gapped().map(|device| device.gaps).sum::<u64>(),
        named(gapped())?,
        worst.id,
        duration(worst.gap_s),
        duration(gapped().map(|device| device.longest_gap_s).fold(0.0, f64::max)),
    ))
}

fn coverage(analysis: &Analysis, partial_peak_w: f64) -> Option<String> {
    let duration_s = analysis.duration_s?;
    let Some(peak_w) = analysis.peak_w else {
        return Some(
            "The devices never have readings at the same time, so there is no total power. Energy is still their sum. If the files are separate runs, use `wattgate compare`; if their clocks differ, give them in one zone."
                .to_owned(),
        );
    };
    let longest_s = analysis.counted().map(|device| device.covered_s).fold(0.0, f64::max);
    let lost_s = longest_s - analysis.covered_s;
    let hides_peak = partial_peak_w > 1.001 * peak_w;
    if !hides_peak && lost_s <= (0.02 * duration_s).max(2.0 * analysis.resolution_s?) {
        return None;
    }
    let mut warning = format!(
        "Every device has readings for {} of the time only. Mean, peak and windows cover that part, because a missing reading is not zero; energy covers all readings.",
        percent(analysis.covered_s / duration_s)
    );
    if hides_peak {
        let partial = power(partial_peak_w);
        warning += &format!(" Outside it the others alone drew {partial}, more than the peak.");
    }
    Some(warning)
}

/// Whether a log has no time column, so that `--interval` may have timed it.
fn lacks_clock(trace: &Trace) -> bool {
    let is_untimed = |source: &Source| source.columns.iter().all(|column| column.role != "time");
    matches!(trace.clock, Clock::Relative) && trace.sources.iter().any(is_untimed)
}

/// A run's own spans come from the counter, so only of a log is any difference news.
fn counters(devices: &[DeviceStats], is_log: bool, lacks_clock: bool) -> Vec<String> {
    let (mut unreliable, mut corrected, mut patched, mut bridged) =
        (vec![], vec![], vec![], vec![]);
    for device in devices {
        match device.counter {
            Verdict::Unjudged => {}
            Verdict::Unreliable { counted_j } => unreliable.push((device, counted_j)),
            Verdict::Sound { correction_j, across_gaps_s, faulty_s, .. } => {
                let differs =
                    correction_j.abs() > if is_log { 1e-6 } else { 0.01 } * device.integral_j;
                corrected.extend(differs.then_some((device, device.energy_j.unwrap_or(0.0))));
                patched.extend((faulty_s > 0.0).then_some((device, faulty_s)));
                bridged.extend((across_gaps_s > 0.0).then_some((device, across_gaps_s)));
            }
        }
    }
    let tell = |group: Vec<(&DeviceStats, f64)>, say: &dyn Fn(&str, f64, f64) -> String| {
        let names = named(group.iter().map(|(device, _)| *device))?;
        let integral_j = group.iter().map(|(device, _)| device.integral_j).sum();
        Some(say(&names, group.iter().map(|(_, amount)| amount).sum(), integral_j))
    };
    let warnings = [
        tell(unreliable, &|names, counted_j, integral_j| {
            let (counted, integral) = (energy(counted_j), energy(integral_j));
            let cause = if lacks_clock && counted_j > 0.0 {
                " If --interval gave the times, a wrong interval is the likelier cause, and then the integral is wrong too."
            } else {
                ""
            };
            format!(
                "The energy counter of {names} is unreliable: it rose by {counted} while power integrates to {integral}. Energy is the integral.{cause}"
            )
        }),
        tell(corrected, &|names, counted_j, integral_j| {
            format!(
                "Energy of {names} is the rise of the energy counter ({}), which sees what readings miss. That is {} {} than the integral of power.",
                energy(counted_j),
                percent((counted_j / integral_j - 1.0).abs()),
                if counted_j < integral_j { "less" } else { "more" }
            )
        }),
        tell(patched, &|names, faulty_s, _| {
            let time = duration(faulty_s);
            format!(
                "The energy counter of {names} fell, froze or jumped for {time} in all; the integral of power stands in there."
            )
        }),
        tell(bridged, &|names, gap_s, _| {
            let time = duration(gap_s);
            format!(
                "The energy counter of {names} ran on through {time} of gaps, so energy includes them."
            )
        }),
    ];
    warnings.into_iter().flatten().collect()
}
