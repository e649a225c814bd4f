//! The result in a sentence. It claims no more than was seen: whatever limits a figure stands
//! beside it.

use wattgate_control::Provenance;
use wattgate_report::format::{duration, energy, percent, power};

use crate::caveats::doubts_nameplate;
use crate::headroom::planning_peak;
use crate::windows::ALL_CHECKED;
use crate::{Analysis, BudgetStats, OtherMeter};

pub(crate) fn finding(analysis: &Analysis) -> String {
    let (subject, their) = match analysis.counted().count() {
        0 => return "There are no power readings, so there is nothing to report.".to_owned(),
        1 => ("the device".to_owned(), "its"),
        count => (format!("the {count} devices"), "their"),
    };
    let drew = drew(analysis);
    let Some((mean_w, peak_w)) = analysis.mean_w.zip(analysis.peak_w) else {
        let used = energy(analysis.energy_j.unwrap_or(0.0));
        return format!("Between them {subject} {drew} {used}, but were never logged together.");
    };
    let of_nameplate = analysis.headroom.as_ref().map_or(String::new(), |headroom| {
        let (share, nameplate) = (percent(headroom.peak_share), power(headroom.nameplate_w));
        let doubt = if doubts_nameplate(analysis) { "; see the warning about that" } else { "" };
        format!(", {share} of {their} {nameplate} nameplate{doubt}")
    });
    let mean = power(mean_w);
    let Some(time) = time(analysis) else {
        return format!("At the moment of this snapshot {subject} {drew} {mean}{of_nameplate}.");
    };
    let peak = match planning_peak(&analysis.windows) {
        Some((window_s, peak_w)) => format!("{} over any {}", power(peak_w), duration(window_s)),
        None => power(peak_w),
    };
    let load =
        format!("{time} {subject} {drew} {mean} on average and at most {peak}{of_nameplate}.");
    // The worst news leads: a broken budget, then one that could not be confirmed.
    let rank = |stats: &BudgetStats| match stats.holding {
        Some(false) => 0,
        None => 1,
        Some(true) if caveat(stats).is_some() => 2,
        Some(true) => 3,
    };
    let Some((meter, stats)) = analysis.all_budgets().min_by_key(|(_, stats)| rank(stats)) else {
        return format!("Over {load}");
    };
    let name = budget_name(meter, stats);
    let verdict = match (stats.holding, stats.checked_share, analysis.all_budgets().count()) {
        (Some(false), ..) => format!("The budget of {name} did not hold"),
        (None, None, _) => {
            return format!(
                "The budget of {name} cannot be checked, since no stretch of readings is as long as its window. Over {load}"
            );
        }
        (None, Some(share), _) => {
            return format!(
                "The budget of {name} cannot be confirmed, since gaps let only {} of the time be checked. Over {load}",
                percent(share)
            );
        }
        (.., 1) => format!("The budget of {name} held{}", caveat(stats).unwrap_or_default()),
        (.., count) => {
            let all = if count == 2 { "Both".to_owned() } else { format!("All {count}") };
            format!("{all} budgets held{}, {name} among them", caveat(stats).unwrap_or_default())
        }
    };
    let story = match meter {
        Some(meter) => story(&meter.analysis, &format!("the {}", meter.name), stats),
        None => story(analysis, &subject, stats),
    };
    format!("{verdict}{}.", story.unwrap_or_default())
}

/// As it is written on the command line, with a word if it moved.
pub(crate) fn budget_name(meter: Option<&OtherMeter>, stats: &BudgetStats) -> String {
    let scope = meter.map_or(String::new(), |meter| format!("{}:", meter.name));
    let moved = if stats.changes.is_empty() { "" } else { " (as changed during the run)" };
    format!("{scope}{}{moved}", stats.budget())
}

/// What keeps a budget that held from being proven outright.
fn caveat(stats: &BudgetStats) -> Option<String> {
    match stats.checked_share.filter(|share| *share < ALL_CHECKED) {
        Some(share) => {
            Some(format!(" for the {} of the time that could be checked", percent(share)))
        }
        None => (!stats.resolved).then(|| " as far as readings slower than its window show".into()),
    }
}

fn story(analysis: &Analysis, subject: &str, stats: &BudgetStats) -> Option<String> {
    let is_whole = stats.checked_share? >= ALL_CHECKED;
    let passed = match stats.violation_share? {
        share if share > 0.0 && is_whole => format!("passed it {} of the time", percent(share)),
        share if share > 0.0 => format!("passed it {} of the time checked", percent(share)),
        _ if is_whole && stats.resolved => "never passed it".to_owned(),
        _ => "no reading shows it passed".to_owned(),
    };
    Some(format!(
        ": over {} {subject} {} {} on average and {passed}, peaking at {} over {}",
        time(analysis)?,
        drew(analysis),
        power(analysis.mean_w?),
        power(stats.peak_w?),
        duration(stats.window_s)
    ))
}

/// The time that the mean and the peak are of.
fn time(analysis: &Analysis) -> Option<String> {
    let whole = duration(analysis.duration_s?);
    if analysis.partly_covered().is_none() {
        return Some(whole);
    }
    let which =
        if analysis.counted().count() == 1 { "with readings" } else { "with readings from all" };
    Some(format!("the {} {which} (of {whole})", duration(analysis.covered_s)))
}

fn drew(analysis: &Analysis) -> &'static str {
    match analysis.provenance {
        Provenance::Measured => "drew",
        Provenance::Estimated => "drew an estimated",
        Provenance::Simulated => "drew a simulated",
    }
}
