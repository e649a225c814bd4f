//! Spaces the members' rollouts apart, so that their surges do not add up.

use wattgate_control::Load;

use crate::FleetError;
use crate::clock::unix_s;
use crate::etcd::Txn;
use crate::store::Store;

/// Fewer sequences than this at once are ordinary traffic, and never wait.
const FEWEST_IN_A_WAVE: u64 = 16;
const IDLE_S: f64 = 2.0;
/// A wave arrives within this long.
const ARRIVAL_S: f64 = 1.0;
const MOST_GAPS: f64 = 10.0;
const MOST_TRIES: usize = 8;

/// Notices a rollout's start: by the job's own word, or as a wave of requests after a lull.
#[derive(Debug, Default)]
pub(super) struct Starts {
    was_rollout: bool,
    busy_s: Option<f64>,
    lull_ended_s: Option<f64>,
}

impl Starts {
    pub(super) fn is_starting(&mut self, now_s: f64, phase: Option<&str>, load: &Load) -> bool {
        if let Some(phase) = phase {
            let is_rollout = phase == "rollout";
            return !std::mem::replace(&mut self.was_rollout, is_rollout) && is_rollout;
        }
        let sequences = u64::from(load.in_flight) + load.queued;
        if sequences > 0 && self.busy_s.replace(now_s).is_none_or(|at_s| now_s - at_s >= IDLE_S) {
            self.lull_ended_s = Some(now_s);
        }
        let is_wave = |at_s: &mut f64| sequences >= FEWEST_IN_A_WAVE && now_s - *at_s <= ARRIVAL_S;
        self.lull_ended_s.take_if(is_wave).is_some()
    }
}

/// Takes the next free turn, and gives the seconds until it. A wrong wall clock, or a long line,
/// costs at most ten gaps: the member then picks a turn by `spread`, from 0 to 1.
pub(super) fn take_turn(store: &mut Store, gap_s: f64, spread: f64) -> Result<f64, FleetError> {
    let (etcd, key) = (&mut store.etcd, &store.keys.start);
    let mut found = etcd.txn(Txn::default().get(key))?;
    for _ in 0..MOST_TRIES {
        let now_s = unix_s();
        let wait_s = (found.read(key).ok().flatten().unwrap_or(now_s) - now_s).max(0.0);
        let is_in_line = wait_s <= MOST_GAPS * gap_s;
        if !is_in_line && wait_s <= 2.0 * MOST_GAPS * gap_s {
            break;
        }
        let wait_s = if is_in_line { wait_s } else { 0.0 };
        let mut txn = Txn::default();
        txn.if_written_at(key, found.written_at(key)).put(key, &(now_s + wait_s + gap_s));
        found = etcd.txn(txn.else_get(key))?;
        if found.succeeded {
            return Ok(wait_s);
        }
    }
    Ok(spread * MOST_GAPS * gap_s)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wave_after_a_lull_is_a_start() {
        let mut starts = Starts::default();
        let ticks =
            [(0.0, 3), (0.5, 64), (0.6, 64), (1.0, 0), (1.5, 64), (9.0, 2), (10.5, 64), (20.0, 16)];
        let seen = ticks.map(|(at_s, queued)| {
            starts.is_starting(at_s, None, &Load { queued, ..Load::default() })
        });
        assert_eq!(seen, [false, true, false, false, false, false, false, true]);
    }

    #[test]
    fn a_job_that_names_its_phases_starts_with_each_rollout() {
        let mut starts = Starts::default();
        let phases = ["rollout", "rollout", "update", "rollout"];
        let seen = phases.map(|phase| starts.is_starting(0.0, Some(phase), &Load::default()));
        assert_eq!(seen, [true, false, false, true]);
    }
}
