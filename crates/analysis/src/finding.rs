//! The result in a sentence, and what to do about it.

use wattgate_control::{Budget, Provenance};
use wattgate_report::format::{duration, energy, percent, power};

use crate::caveats::named;
use crate::phases::IDLE;
use crate::windows::is_mostly_checked;
use crate::{Analysis, BudgetStats, DeviceStats, Throttling};

/// Shares under this are not worth a reader's attention.
const NOTABLE: f64 = 0.05;
const MOST_STRAGGLERS: usize = 3;
const BREAKER_WINDOW_S: f64 = 30.0;
/// A shorter log has probably not seen the load's worst.
const SHORT_LOG_S: f64 = 3600.0;

pub(crate) fn finding(analysis: &Analysis) -> String {
    let count = analysis.devices.iter().filter(|device| device.in_total).count();
    let (subject, their) = match count {
        0 => return "There are no power readings, so there is nothing to report.".to_owned(),
        1 => ("the device".to_owned(), "its"),
        _ => (format!("the {count} devices"), "their"),
    };
    let drew = match analysis.provenance {
        Provenance::Measured => "drew",
        Provenance::Estimated => "drew an estimated",
        Provenance::Simulated => "drew a simulated",
    };
    let Some((mean_w, peak_w)) = analysis.mean_w.zip(analysis.peak_w) else {
        let used = energy(analysis.energy_j.unwrap_or(0.0));
        return format!("Between them {subject} {drew} {used}, but were never logged together.");
    };
    let of_nameplate = analysis.headroom.as_ref().map_or(String::new(), |headroom| {
        let (share, nameplate) = (percent(headroom.peak_share), power(headroom.nameplate_w));
        format!(", {share} of {their} {nameplate} nameplate")
    });
    let mean = power(mean_w);
    let Some(length) = analysis.duration_s.map(duration) else {
        return format!("At the moment of this snapshot {subject} {drew} {mean}{of_nameplate}.");
    };
    let judged = || analysis.budgets.iter().filter(|stats| stats.holding.is_some());
    if let Some(stats) = judged().find(|stats| stats.holding == Some(false)).or(judged().next()) {
        let verdict = match (stats.holding, judged().count()) {
            (Some(false), _) => format!("The budget of {} did not hold", stats.budget()),
            (_, 1) => format!("The budget of {} held", stats.budget()),
            (_, count) => format!("All {count} budgets held, {} among them", stats.budget()),
        };
        let (passed, peak) = (passed(stats), power(stats.peak_w.unwrap_or(peak_w)));
        return format!(
            "{verdict}: over {length} {subject} {drew} {mean} on average and {passed}, peaking at {peak} over {}.",
            duration(stats.window_s)
        );
    }
    let peak = match crate::headroom::planning_peak(&analysis.windows) {
        Some((window_s, peak_w)) => format!("{} over any {}", power(peak_w), duration(window_s)),
        None => power(peak_w),
    };
    format!("Over {length} {subject} {drew} {mean} on average and at most {peak}{of_nameplate}.")
}

fn passed(stats: &BudgetStats) -> String {
    match stats.violation_share {
        Some(share) if share > 0.0 => format!("passed it {} of the time", percent(share)),
        _ => "never passed it".to_owned(),
    }
}

pub(crate) fn advice(analysis: &Analysis) -> Vec<String> {
    let mut advice: Vec<String> =
        analysis.budgets.iter().filter_map(|b| broken(analysis, b)).collect();
    if analysis.duration_s.is_none() && analysis.run.is_none() && !analysis.devices.is_empty() {
        advice.push("One reading shows no peak and no energy. Record the job for a while: wattgate record --out DIR".to_owned());
    }
    let was_held_back =
        analysis.run.as_ref().is_some_and(|run| run.policy.is_some() && !run.shadow);
    if !was_held_back {
        advice.extend(room(analysis));
    }
    advice.extend(throttling(&analysis.devices, analysis.duration_s.is_some()));
    for straggler in analysis.stragglers.iter().take(MOST_STRAGGLERS) {
        advice.push(format!(
            "Check device {}: it {}. If the devices work in step, it may be setting the pace.",
            straggler.id, straggler.evidence
        ));
    }
    let idle = analysis.phases.iter().find(|phase| phase.name.eq_ignore_ascii_case(IDLE));
    if let Some(idle) = idle.filter(|idle| idle.time_share >= 4.0 * NOTABLE) {
        advice.push(format!(
            "The load {} idle for {} of the time, which took {} of the energy ({}).",
            if idle.inferred { "looks" } else { "was" },
            percent(idle.time_share),
            percent(idle.energy_share),
            energy(idle.energy_j)
        ));
    }
    advice
}

/// Which rule a budget broke, and the way to hold it.
fn broken(analysis: &Analysis, stats: &BudgetStats) -> Option<String> {
    let budget = stats.budget();
    let (worst, longest_s) = (stats.worst_violation_share?, stats.longest_episode_s?);
    let over = stats.peak_w? / stats.watts - 1.0;
    let rules = [
        (worst > stats.max_violations).then(|| {
            let (worst, allowed) = (percent(worst), percent(stats.max_violations));
            format!("for {worst} of the worst busy stretch ({allowed} is allowed)")
        }),
        (longest_s > budget.longest_episode_s())
            .then(|| format!("for {} at a stretch", duration(longest_s))),
        (over > Budget::WORST_OVERSHOOT).then(|| format!("by up to {}", percent(over))),
    ];
    let rules: Vec<String> = rules.into_iter().flatten().collect();
    let remedy = match &analysis.run {
        Some(run) if run.shadow => "This was a shadow run; drop --shadow to hold it.".to_owned(),
        Some(run) if run.policy.is_some() => String::new(),
        _ => format!("To hold it, pace the job: wattgate run --budget {budget} --out DIR -- CMD"),
    };
    let sentence = format!("{budget} was passed {}. {remedy}", rules.join(", "));
    (!rules.is_empty()).then(|| sentence.trim_end().to_owned())
}

/// What the load needs, against what is set aside for it.
fn room(analysis: &Analysis) -> Vec<String> {
    let Some(suggested) = &analysis.suggested_budget else { return Vec::new() };
    let budget = Budget { watts: suggested.watts, window_s: suggested.window_s };
    let freed = analysis.headroom.as_ref().map(|headroom| {
        let freed_w = headroom.nameplate_w - suggested.watts;
        (freed_w, freed_w / headroom.nameplate_w)
    });
    let gain = match freed {
        Some((freed_w, share)) if share >= NOTABLE => {
            format!(", which frees {} ({}) of the nameplate.", power(freed_w), percent(share))
        }
        Some(_) => ". That frees next to nothing: this load uses its nameplate.".to_owned(),
        None => ". Give --nameplate (for each device) to see the headroom.".to_owned(),
    };
    let caution = if analysis.covered_s < SHORT_LOG_S {
        " The log is short, so confirm it on a longer one before you commit capacity."
    } else {
        ""
    };
    let mut advice = vec![format!("The load fits a budget of {budget} as it is{gain}{caution}")];
    let breaker = analysis.windows.iter().find(|window| window.window_s == BREAKER_WINDOW_S);
    let breaker =
        breaker.filter(|one| is_mostly_checked(one.checked_s, one.window_s, analysis.duration_s));
    if let Some(peak_w) = breaker.filter(|window| window.resolved).and_then(|window| window.peak_w)
        && peak_w < (1.0 - 2.0 * NOTABLE) * suggested.watts
    {
        advice.push(format!(
            "The peaks are brief: over {}, the timescale of a breaker, power never passed {}.",
            duration(BREAKER_WINDOW_S),
            power(peak_w)
        ));
    }
    let cheap = suggested.tighter.iter().rfind(|tighter| tighter.energy_above_share < NOTABLE);
    if let Some(tighter) = cheap.filter(|_| analysis.budgets.is_empty()) {
        let budget = Budget { watts: tighter.watts, ..budget };
        advice.push(format!(
            "Only {} of the energy lay above {}, so pacing should hold that at little cost. Try it without risk: wattgate run --shadow --budget {budget} --out DIR -- CMD",
            percent(tighter.energy_above_share),
            power(tighter.watts)
        ));
    }
    advice
}

fn throttling(devices: &[DeviceStats], timed: bool) -> Vec<String> {
    let tell = |share_of: &dyn Fn(&DeviceStats) -> Option<f64>,
                least: f64,
                what: &str,
                so: &str| {
        let affected = || devices.iter().filter(|one| share_of(one).is_some_and(|s| s >= least));
        let most = percent(affected().filter_map(share_of).fold(0.0, f64::max));
        let when = if timed { format!("for up to {most} of the time") } else { "just then".into() };
        Some(format!("{what} {} {when}{so}", named(affected())?))
    };
    let logged = |share: fn(Throttling) -> f64| move |one: &DeviceStats| one.throttling.map(share);
    let capped = ", so peaks show the limit and not the demand.";
    let unlogged = |one: &DeviceStats| one.at_limit_share.filter(|_| one.throttling.is_none());
    let advice = [
        tell(&logged(|t| t.thermal_share), 0.01, "Heat slowed", "; check the cooling."),
        tell(
            &logged(|t| t.hardware_share),
            0.01,
            "A hardware slowdown hit",
            "; check the power supply and cooling.",
        ),
        tell(&logged(|t| t.power_cap_share), NOTABLE, "The power limit slowed", capped),
        tell(&unlogged, NOTABLE, "Power sat within 3% of the limit on", capped),
    ];
    advice.into_iter().flatten().collect()
}
