//! Keeps track of which alarms stand, so that each is told once, now and then, and at its end.

use crate::Alarm;

/// An alarm must stay away this long to clear, so that a flickering one does not flood the log.
const CLEAR_AFTER_S: f64 = 1.0;
const FIRST_REPEAT_S: f64 = 30.0;
const LONGEST_REPEAT_S: f64 = 600.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Raised,
    Lasting,
    Cleared,
}

#[derive(Debug)]
struct Standing {
    alarm: Alarm,
    raised_s: f64,
    seen_s: f64,
    repeat_at_s: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Alarms {
    standing: Vec<Standing>,
    /// The latest of each kind that was ever raised.
    raised: Vec<Alarm>,
}

impl Alarms {
    /// Takes the conditions that are true now, and gives what there is to tell.
    pub(crate) fn update(&mut self, now_s: f64, present: Vec<Alarm>) -> Vec<(Change, Alarm)> {
        let mut changes = Vec::new();
        for alarm in present {
            self.raised.retain(|earlier| earlier.name != alarm.name);
            self.raised.push(alarm.clone());
            match self.standing.iter_mut().find(|known| known.alarm.name == alarm.name) {
                Some(known) => {
                    if now_s >= known.repeat_at_s {
                        known.repeat_at_s = now_s + (now_s - known.raised_s).min(LONGEST_REPEAT_S);
                        changes.push((Change::Lasting, alarm.clone()));
                    }
                    (known.alarm, known.seen_s) = (alarm, now_s);
                }
                None => {
                    changes.push((Change::Raised, alarm.clone()));
                    let repeat_at_s = now_s + FIRST_REPEAT_S;
                    self.standing.push(Standing {
                        alarm,
                        raised_s: now_s,
                        seen_s: now_s,
                        repeat_at_s,
                    });
                }
            }
        }
        let gone = self.standing.extract_if(.., |known| now_s - known.seen_s >= CLEAR_AFTER_S);
        changes.extend(gone.map(|known| (Change::Cleared, known.alarm)));
        changes
    }

    pub(crate) fn standing(&self) -> Vec<Alarm> {
        self.standing.iter().map(|known| known.alarm.clone()).collect()
    }

    pub(crate) fn ever_raised(&self) -> &[Alarm] {
        &self.raised
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which something is told, over five minutes of ticks.
    fn told(present: impl Fn(u32) -> bool) -> Vec<(u32, Change)> {
        let mut alarms = Alarms::default();
        let alarm = Alarm { name: "stale", message: String::new() };
        let mut told = Vec::new();
        for tick in 0..3000 {
            let present = Vec::from_iter(present(tick).then(|| alarm.clone()));
            let changes = alarms.update(f64::from(tick) / 10.0, present);
            told.extend(changes.into_iter().map(|(change, _)| (tick / 10, change)));
        }
        told
    }

    #[test]
    fn a_lasting_alarm_is_repeated_ever_less_often_and_then_cleared() {
        use Change::*;
        let expected = [(0, Raised), (30, Lasting), (60, Lasting), (120, Lasting), (201, Cleared)];
        assert_eq!(told(|tick| tick <= 2000), expected);
    }

    #[test]
    fn a_flickering_alarm_is_told_once() {
        assert_eq!(told(|tick| tick <= 100 && tick % 5 == 0).len(), 2);
    }
}
