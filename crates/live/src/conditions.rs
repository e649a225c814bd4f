//! The conditions that raise alarms, each with what an operator needs to know.

use wattgate_control::units::format_duration;
use wattgate_control::{Authority, Config, Device, GoalStanding, Standing, State};

use crate::gauges::Gauges;
use crate::{Alarm, PacingState, Status};

/// A counter needs about this long to prove itself, and until then readings stand in for it.
const SETTLING_S: f64 = 3.0;

fn alarm(name: &'static str, message: String) -> Option<Alarm> {
    Some(Alarm { name, message })
}

pub(crate) fn stale(now_s: f64, devices: &[Device], gauges: &Gauges) -> Option<Alarm> {
    let silent = devices.iter().zip(gauges.each()).filter_map(|(device, (gauge, meter))| {
        let hole_s = gauge.hole_s;
        let silent_s = now_s - meter.known().map_or(0.0, |known| *known.end());
        // The meter waits a little longer than a hole before it gives a frozen counter up.
        (silent_s > 1.5 * hole_s).then(|| {
            let hangs = gauge.reading_since_s.is_some_and(|since_s| now_s - since_s > hole_s);
            let why = match gauge.failing() {
                _ if hangs => "the call hangs".into(),
                Some(fault) => fault.to_string(),
                None => "its values are missing or impossible".into(),
            };
            format!("no valid reading from {} for {silent_s:.1} s: {why}", device.id)
        })
    });
    let silent: Vec<String> = silent.collect();
    alarm("stale", silent.join("; ")).filter(|_| !silent.is_empty())
}

pub(crate) fn dropped_readings(devices: &[Device], gauges: &Gauges) -> Option<Alarm> {
    let dropped = devices.iter().zip(gauges.each()).flat_map(|(device, (gauge, meter))| {
        let id = &device.id;
        let failed = gauge
            .fault
            .as_ref()
            .map(|(_, why)| format!("{} failed on {id} ({why})", gauge.failures));
        let impossible =
            (meter.dropped() > 0).then(|| format!("{} impossible on {id}", meter.dropped()));
        failed.into_iter().chain(impossible)
    });
    alarm(
        "dropped_readings",
        format!("readings dropped: {}", dropped.collect::<Vec<_>>().join(", ")),
    )
}

pub(crate) fn unsound_counter(devices: &[Device], gauges: &Gauges) -> Option<Alarm> {
    let unsound: Vec<&str> = devices
        .iter()
        .zip(gauges.meter.devices())
        .filter(|(_, meter)| meter.counter_sound() == Some(false))
        .map(|(device, _)| device.id.as_str())
        .collect();
    unsound.first()?;
    let message = format!(
        "the energy counter of {} is unreliable: it stands still or disagrees with the power readings, whose integral is used instead",
        unsound.join(", ")
    );
    alarm("unsound_counter", message)
}

pub(crate) fn slow_readings(now_s: f64, window_s: f64, gauges: &Gauges) -> Option<Alarm> {
    if now_s < SETTLING_S {
        return None;
    }
    let averaged_over_s = gauges.averaged_over_s();
    let period_s = gauges.slow_period_s().unwrap_or(0.0);
    let (how, slow_s) = match gauges.refresh_s() {
        // The tenth allows for the error in timing a refresh.
        Some(refresh_s) if 1.8 * refresh_s > window_s => ("change only every", refresh_s),
        _ if 2.0 * period_s > window_s => ("are taken only every", period_s),
        _ if 2.0 * averaged_over_s > window_s => ("are averages over", averaged_over_s),
        _ => return None,
    };
    let message = format!(
        "readings {how} {slow_s:.2} s, too slow to hold a window of {}; use a window of at least {:.1} s",
        format_duration(window_s),
        2.0 * slow_s
    );
    alarm("slow_readings", message)
}

pub(crate) fn control(status: &Status, config: &Config) -> Option<Alarm> {
    let (state, standings) = (status.state, &status.budgets);
    let excess = |standing: &&Standing| standing.mean_w.unwrap_or(0.0) / standing.watts;
    let shadow = if config.shadow { " (shadow mode: nothing is held back)" } else { "" };
    let message = match state {
        State::Unattainable => {
            let worst = standings.iter().max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
            let (budget, provenance) = (worst.scoped_budget(), status.provenance_of(worst));
            // The state outlasts the load, and this message is repeated at exit.
            let draw = worst.mean_w.filter(|mean_w| *mean_w > worst.watts);
            format!(
                "BUDGET UNATTAINABLE: even the lowest setting draws more than {budget}{}. Still serving, with each lever that moves power at its floor; raise the budget or lower the floor{shadow}",
                draw.map(|watts| format!(" (seen at {watts:.1} W, {provenance})"))
                    .unwrap_or_default()
            )
        }
        State::NotHolding => {
            let broken = standings.iter().find(|standing| !standing.holding)?;
            format!(
                "{} is not held: over it for {:.1}% of recent busy time ({:.1}% allowed), peak {:.1} W ({}), longest episode {:.1} s{shadow}",
                broken.scoped_budget(),
                100.0 * broken.recent_violation_share,
                100.0 * config.max_violations,
                broken.peak_w,
                status.provenance_of(broken),
                broken.longest_episode_s
            )
        }
        State::PolicyFault => {
            "the policy proposed an impossible setting; keeping the last one proven safe".into()
        }
        // Stale readings have an alarm of their own, which names the device.
        State::Starting | State::Holding | State::Stale => return None,
    };
    alarm(state.name(), message)
}

pub(crate) fn inert_levers(levers: &[Authority]) -> Option<Alarm> {
    levers.iter().find(|lever| lever.inert)?;
    let (inert, sound): (Vec<&Authority>, Vec<&Authority>) =
        levers.iter().partition(|lever| lever.inert);
    let names =
        |levers: &[&Authority]| levers.iter().map(|lever| lever.knob.name()).collect::<Vec<_>>();
    let next = match names(&sound).as_slice() {
        [] => "no other lever is allowed, so the budget cannot be held; see --pace and --cap"
            .to_owned(),
        others => format!("the budget is left to {}", others.join(" and ")),
    };
    let message = format!(
        "{} did not move power when tried, so no more work is held back that way; {next}",
        names(&inert).join(" and ")
    );
    alarm("no_authority", message)
}

pub(crate) fn missed_goals(goals: &[GoalStanding]) -> Option<Alarm> {
    let missed = goals.iter().filter(|goal| goal.met == Some(false));
    let missed: Vec<String> = missed
        .filter_map(|goal| {
            Some(format!("{} is {:.3} against {}", goal.name, goal.value?, goal.limit))
        })
        .collect();
    missed.first()?;
    let message = format!(
        "{}; the allowed levers may not reach it, and where it conflicts with a power budget, power wins",
        missed.join(", and ")
    );
    alarm("goal_missed", message)
}

pub(crate) fn pacing(state: &PacingState) -> Option<Alarm> {
    match state {
        PacingState::Unavailable(why) => {
            alarm("pacing_unavailable", format!("cannot pace now, and will keep trying: {why}"))
        }
        PacingState::Refused(why) => {
            alarm("pacing_refused", format!("PACING REFUSED, so nothing is paused: {why}"))
        }
        PacingState::Off | PacingState::Proving | PacingState::Ready(_) => None,
    }
}

pub(crate) fn resume_failed(why: String) -> Option<Alarm> {
    alarm("resume_failed", format!("the workload may still be paused: {why}"))
}

pub(crate) fn record_failed(why: &str) -> Option<Alarm> {
    alarm("record_failed", format!("the record is incomplete, but the run goes on: {why}"))
}

pub(crate) fn controller_failed() -> Option<Alarm> {
    let message = "the controller failed, so the budget is no longer held: pacing has ended and the last concurrency limit stays; please report this";
    alarm("controller_failed", message.into())
}

pub(crate) fn companion_failed() -> Option<Alarm> {
    let message = "a part that had joined the loop failed, and the run goes on without it; please report this";
    alarm("companion_failed", message.into())
}

pub(crate) fn loop_stalled(silent_s: f64) -> Option<Alarm> {
    alarm("loop_stalled", format!("the control loop has not run for {silent_s:.1} s"))
}

pub(crate) fn pacing_advice(gain: f64) -> String {
    format!(
        "admission alone is costing much throughput: with --pace this budget could give up to about {gain:.1} times the tokens (estimated from typical servers)"
    )
}
