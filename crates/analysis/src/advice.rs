//! What to do about the result, most pressing first.

use wattgate_control::Budget;
use wattgate_report::format::{duration, energy, percent, power};

use crate::caveats::{doubts_nameplate, named};
use crate::finding::budget_name;
use crate::headroom::planning_window;
use crate::phases::IDLE;
use crate::windows::ALL_CHECKED;
use crate::{Analysis, BudgetStats, DeviceStats, Throttling};

/// Shares under this are not worth a reader's attention.
const NOTABLE: f64 = 0.05;
const MOST_STRAGGLERS: usize = 3;
const BREAKER_WINDOW_S: f64 = 30.0;
/// A shorter log has probably not seen the load's worst.
const SHORT_LOG_S: f64 = 3600.0;

pub(crate) fn advice(analysis: &Analysis) -> Vec<String> {
    let broken = |(meter, stats)| broken(analysis, &budget_name(meter, stats), stats);
    let mut advice: Vec<String> = analysis.all_budgets().filter_map(broken).collect();
    if let Some(gain) = analysis.run.as_ref().and_then(|run| run.pacing_gain) {
        advice.push(format!(
            "Admission alone cost much throughput. With --pace this budget could give up to about {gain:.1} times the tokens (estimated from typical servers)."
        ));
    }
    if analysis.duration_s.is_none() && analysis.run.is_none() && !analysis.devices.is_empty() {
        advice.push("One reading shows no peak and no energy. Record the job for a while: wattgate record --out DIR".to_owned());
    }
    let was_held_back =
        analysis.run.as_ref().is_some_and(|run| run.policy.is_some() && !run.is_all_shadow());
    if !was_held_back && !doubts_nameplate(analysis) {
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
    // Pauses and a lowered budget look like idling too.
    let idle = idle.filter(|idle| !(idle.inferred && was_held_back));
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
fn broken(analysis: &Analysis, name: &str, stats: &BudgetStats) -> Option<String> {
    let budget = stats.budget();
    let (worst, longest_s) = (stats.worst_violation_share?, stats.longest_episode_s?);
    let over = stats.overshoot?;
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
        Some(run) if let Some((t_s, to_shadow)) = run.last_switch() => {
            let (when, flag) = if to_shadow { ("from", "--to") } else { ("until", "--from") };
            format!("It was in shadow mode {when} {}; {flag} leaves that time out.", duration(t_s))
        }
        Some(run) if run.shadow => "This was a shadow run; drop --shadow to hold it.".to_owned(),
        Some(run) if run.policy.is_some() => String::new(),
        _ if !stats.changes.is_empty() => String::new(),
        _ => format!("To hold it, pace the job: wattgate run --budget {name} --out DIR -- CMD"),
    };
    let sentence = format!("{name} was passed {}. {remedy}", rules.join(", "));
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
    let seen = planning_window(&analysis.windows).and_then(|window| window.checked_share);
    let seen = seen.or(analysis.partly_covered()).filter(|share| *share < ALL_CHECKED);
    let caution = match seen {
        Some(share) => format!(
            " Only {} of the time could be checked, so confirm it on an unbroken log before you commit capacity.",
            percent(share)
        ),
        None if analysis.covered_s < SHORT_LOG_S => {
            " The log is short, so confirm it on a longer one before you commit capacity.".into()
        }
        None => String::new(),
    };
    let mut advice = vec![format!("The load fits a budget of {budget} as it is{gain}{caution}")];
    let breaker = analysis.windows.iter().find(|window| window.window_s == BREAKER_WINDOW_S);
    let breaker = breaker.filter(|window| window.checked_share >= Some(ALL_CHECKED));
    if let Some(peak_w) = breaker.filter(|window| window.resolved).and_then(|window| window.peak_w)
        && peak_w < (1.0 - 2.0 * NOTABLE) * suggested.watts
    {
        advice.push(format!(
            "The peaks are brief: over {}, the timescale of a breaker, power never passed {}.",
            duration(BREAKER_WINDOW_S),
            power(peak_w)
        ));
    }
    let cheap = (suggested.tighter.iter())
        .rfind(|tighter| tighter.energy_above_share < NOTABLE && !tighter.slows_the_job);
    if let Some(tighter) = cheap.filter(|_| analysis.budgets.is_empty() && seen.is_none()) {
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
