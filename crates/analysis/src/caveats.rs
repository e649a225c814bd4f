//! Warnings: each names a rule that shaped the figures, or something that they cannot show.

use wattgate_logs::Trace;
use wattgate_report::format::{duration, energy, percent, power};

use crate::counter::Verdict;
use crate::windows::is_mostly_checked;
use crate::{Analysis, DeviceStats, Options, Tariff};

const MOST_NAMED: usize = 4;
const STUCK_SAMPLES: u64 = 100;

pub(crate) fn list(
    analysis: &Analysis,
    trace: &Trace,
    options: &Options,
    partial_peak_w: f64,
) -> Vec<String> {
    let devices = &analysis.devices;
    let mut warnings = Vec::new();
    warnings.extend(gaps(devices));
    warnings.extend(coverage(analysis, partial_peak_w));
    warnings.extend(counters(devices));
    let seen_once = (devices.iter().zip(&trace.devices))
        .filter(|(stats, device)| device.info.counts_toward_total && !stats.in_total);
    if let Some(names) = named(seen_once.map(|(stats, _)| stats)) {
        warnings.push(format!("Left out of the total for having only one reading: {names}."));
    }
    let stuck = devices.iter().filter(|one| one.samples >= STUCK_SAMPLES && one.min_w == one.max_w);
    if let Some(names) = named(stuck) {
        warnings.push(format!("The reading never changes on {names}; the sensor may be stuck."));
    }
    for stats in &analysis.budgets {
        let budget = stats.budget();
        match analysis.resolution_s {
            Some(resolution_s) if stats.holding.is_some() && !stats.resolved => {
                warnings.push(format!(
                    "The window of {budget} is finer than the {} that the log resolves, so shorter violations are not seen.",
                    duration(resolution_s)
                ));
            }
            _ if stats.holding.is_some() => {
                if !is_mostly_checked(stats.checked_s, stats.window_s, analysis.duration_s) {
                    let checked = duration(stats.checked_s);
                    warnings.push(format!(
                        "Because of gaps, {budget} could be checked for only {checked}."
                    ));
                }
            }
            _ => warnings.push(format!(
                "{budget} cannot be checked: no stretch of readings is longer than its window."
            )),
        }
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
    let counted = analysis.devices.iter().filter(|device| device.in_total);
    let longest_s = counted.map(|device| device.covered_s).fold(0.0, f64::max);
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

fn counters(devices: &[DeviceStats]) -> Vec<String> {
    let (mut unreliable, mut corrected, mut patched, mut bridged) =
        (vec![], vec![], vec![], vec![]);
    for device in devices {
        match device.counter {
            Verdict::Unjudged => {}
            Verdict::Unreliable { counted_j } => unreliable.push((device, counted_j)),
            Verdict::Sound { correction_j, across_gaps_s, faulty_s, .. } => {
                let differs = correction_j.abs() > 0.01 * device.integral_j;
                corrected.extend(differs.then_some((device, device.energy_j.unwrap_or(0.0))));
                patched.extend((faulty_s > 0.0).then_some((device, faulty_s)));
                bridged.extend((across_gaps_s > 0.0).then_some((device, across_gaps_s)));
            }
        }
    }
    let tell = |group: Vec<(&DeviceStats, f64)>, say: &dyn Fn(&str, f64, &str) -> String| {
        let names = named(group.iter().map(|(device, _)| *device))?;
        let integral = energy(group.iter().map(|(device, _)| device.integral_j).sum());
        Some(say(&names, group.iter().map(|(_, amount)| amount).sum(), &integral))
    };
    let warnings = [
        tell(unreliable, &|names, counted_j, integral| {
            let counted = energy(counted_j);
            format!(
                "The energy counter of {names} is unreliable: it rose by {counted} while power integrates to {integral}. Energy is the integral."
            )
        }),
        tell(corrected, &|names, counted_j, integral| {
            let counted = energy(counted_j);
            format!(
                "Energy of {names} comes from the energy counter ({counted}), which sees what readings miss; they integrate to {integral}."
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
