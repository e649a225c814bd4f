//! What happened lately: why the controller decided as it did, fallbacks, alarms and changes.

use std::collections::VecDeque;

use serde::Serialize;
use wattgate_control::{Decision, Reason};
use wattgate_live::Status;

const KEPT: usize = 30;
/// Reasons take turns from tick to tick, so one that comes back within this long goes on.
const SAME_STRETCH_S: f64 = 5.0;
pub(super) const ONLY_MEASURES: &str = "This run only measures.";

pub(super) fn why(reason: Reason) -> &'static str {
    match reason {
        Reason::Policy => "The policy's choice stood, or nothing had to wait.",
        Reason::Bound => "A lever is at the bound that was set for it.",
        Reason::StepLimit => "A lever is moving as fast as it may.",
        Reason::Exploring => "The batch grows step by step, since its power is not yet known.",
        Reason::Budget => "More work would pass a budget.",
        Reason::Prefill => "The next prompt would pass a budget, so it waits.",
        Reason::Ramp => "Power would rise faster than the ramp limit.",
        Reason::Temperature => "A device is too hot.",
        Reason::MemoryActivity => "A device's memory is too busy.",
        Reason::Probing => "A lever is being tried higher, to see whether it moves power.",
        Reason::Floor => "Every lever is at its lowest, and power is still over a budget.",
        Reason::StaleReadings => "Readings stopped, so the last safe setting applies.",
        Reason::PolicyFault => "The policy failed, so the last safe setting applies.",
        Reason::Pinned => "An operator has pinned the last safe setting.",
    }
}

pub(super) fn is_fallback(reason: Reason) -> bool {
    matches!(reason, Reason::StaleReadings | Reason::PolicyFault)
}

/// Decisions that had one reason, with the setting of the last of them.
#[derive(Debug, Clone, Serialize)]
struct Stretch {
    reason: Reason,
    why: &'static str,
    from_s: f64,
    until_s: f64,
    count: u64,
    limit: u32,
    duty: f64,
    cap_w: Option<f64>,
    power_w: Option<f64>,
}

#[derive(Debug, Clone, Serialize)]
struct PastAlarm {
    name: &'static str,
    message: String,
    from_s: f64,
    /// `None` while it is on.
    until_s: Option<f64>,
}

#[derive(Debug, Clone, Serialize)]
struct Change {
    at_s: f64,
    what: String,
    by: String,
}

/// Each list has its newest first.
#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct Story {
    decisions: VecDeque<Stretch>,
    fallbacks: VecDeque<Stretch>,
    alarms: VecDeque<PastAlarm>,
    changes: VecDeque<Change>,
    #[serde(skip)]
    pub(super) fallback_count: u64,
    #[serde(skip)]
    pub(super) change_count: u64,
}

impl Story {
    pub(super) fn take(&mut self, now_s: f64, status: &Status, decision: Option<&Decision>) {
        self.take_alarms(now_s, status);
        if let Some(decision) = decision {
            self.take_decision(now_s, status, decision.cap_w);
        }
    }

    pub(super) fn note_change(&mut self, at_s: f64, what: &str, by: &str) {
        self.changes.push_front(Change { at_s, what: what.to_owned(), by: by.to_owned() });
        self.changes.truncate(KEPT);
        self.change_count += 1;
    }

    fn take_decision(&mut self, now_s: f64, status: &Status, cap_w: Option<f64>) {
        let Status { reason, limit, duty, power_w, .. } = *status;
        let (why, from_s, until_s) = (why(reason), now_s, now_s);
        let latest =
            Stretch { reason, why, from_s, until_s, count: 1, limit, duty, cap_w, power_w };
        // The previous tick's, however long ago that was, or else a recent one.
        let last_tick_s = self.decisions.iter().map(|it| it.until_s).fold(0.0, f64::max);
        let since_s = last_tick_s.min(now_s - SAME_STRETCH_S);
        if is_fallback(reason) && extend(&mut self.fallbacks, latest.clone(), since_s) {
            self.fallback_count += 1;
        }
        extend(&mut self.decisions, latest, since_s);
    }

    fn take_alarms(&mut self, now_s: f64, status: &Status) {
        for past in self.alarms.iter_mut().filter(|past| past.until_s.is_none()) {
            match status.alarms.iter().find(|alarm| alarm.name == past.name) {
                Some(alarm) => past.message.clone_from(&alarm.message),
                None => past.until_s = Some(now_s),
            }
        }
        for alarm in &status.alarms {
            if !self.alarms.iter().any(|past| past.name == alarm.name && past.until_s.is_none()) {
                let (name, message) = (alarm.name, alarm.message.clone());
                self.alarms.push_front(PastAlarm { name, message, from_s: now_s, until_s: None });
            }
        }
        while self.alarms.len() > KEPT
            && let Some(oldest) = self.alarms.iter().rposition(|past| past.until_s.is_some())
        {
            self.alarms.remove(oldest);
        }
    }
}

/// True if `latest` begins a new stretch.
fn extend(stretches: &mut VecDeque<Stretch>, latest: Stretch, since_s: f64) -> bool {
    let going = stretches.iter_mut().find(|it| it.reason == latest.reason && it.until_s >= since_s);
    if let Some(going) = going {
        *going = Stretch { from_s: going.from_s, count: going.count + 1, ..latest };
        return false;
    }
    if stretches.len() >= KEPT {
        let ends = stretches.iter().map(|it| it.until_s).enumerate();
        let first_ended = ends.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(place, _)| place);
        stretches.remove(first_ended);
    }
    stretches.push_front(latest);
    true
}

#[cfg(test)]
mod tests {
    use wattgate_live::Alarm;

    use super::super::history::tests::status;
    use super::*;

    #[test]
    fn reasons_that_take_turns_are_two_stretches_and_do_not_push_a_fallback_out() {
        let mut story = Story::default();
        for tick in 0..6000 {
            let reason = match tick {
                0..20 => Reason::StaleReadings,
                _ if tick % 100 == 0 => Reason::Exploring,
                _ if tick % 2 == 0 => Reason::Prefill,
                _ => Reason::Budget,
            };
            story.take_decision(
                f64::from(tick) / 10.0,
                &Status { reason, ..status(None, 0) },
                None,
            );
        }
        let counts = |reason| {
            story.decisions.iter().filter(move |it| it.reason == reason).map(|it| it.count)
        };
        assert!(counts(Reason::Budget).eq([2990]) && story.decisions.len() == KEPT);
        assert_eq!((story.fallback_count, story.fallbacks[0].count), (1, 20));
    }

    #[test]
    fn a_lasting_alarm_outlives_many_brief_ones() {
        let mut story = Story::default();
        let alarm = |name| Alarm { name, message: String::new() };
        for tick in 0..200 {
            let alarms = [Some(alarm("stale")), (tick % 2 == 0).then(|| alarm("grid"))];
            let alarms = alarms.into_iter().flatten().collect();
            story.take_alarms(f64::from(tick), &Status { alarms, ..status(None, 0) });
        }
        let lasting = story.alarms.back().unwrap();
        assert_eq!((lasting.name, lasting.from_s, story.alarms.len()), ("stale", 0.0, KEPT));
    }
}
