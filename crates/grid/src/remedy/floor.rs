//! Two ways to hold power up when the job lets it fall: filler work, and the GPU's own burner.

use serde::Serialize;

use crate::Profile;

/// Stands for no ramp limit, and unlike infinity can be multiplied by no time.
const AT_ONCE_W_PER_S: f64 = 1e30;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Floor {
    pub floor_w: f64,
    /// Up to the floor and down from it; `None` is at once.
    pub ramp_w_per_s: Option<f64>,
    /// How long the floor outlasts the job.
    pub stop_delay_s: f64,
}

pub(super) struct Floored {
    pub profile: Profile,
    pub burned_j: f64,
    /// The share of the job's work that had to wait for the ramp.
    pub delayed: f64,
}

/// A trace, and when its job runs.
pub(super) struct Job<'a> {
    pub profile: &'a Profile,
    pub idle_w: f64,
    /// The longest time between two spells of running.
    pub longest_pause_s: f64,
    /// The time since the job last ran, and until it next does, at each point.
    away_s: Vec<(f64, f64)>,
}

impl<'a> Job<'a> {
    /// The job runs above the share `running` of the way from its lowest power to its highest.
    pub fn new(profile: &'a Profile, running: f64) -> Self {
        let idle_w = profile.lowest_w();
        let running_w = idle_w + running * (profile.peak_w() - idle_w);
        let points = || profile.times_s.iter().zip(&profile.watts);
        let away = |ran_s: &mut f64, (t_s, watts): (&f64, &f64)| {
            *ran_s = if *watts >= running_w { *t_s } else { *ran_s };
            Some((t_s - *ran_s).abs())
        };
        let until_s: Vec<f64> = points().rev().scan(f64::INFINITY, away).collect();
        let mut away_s: Vec<_> =
            points().scan(f64::INFINITY, away).zip(until_s.into_iter().rev()).collect();
        let pauses_s = away_s.iter().map(|(since_s, until_s)| since_s + until_s);
        let longest_pause_s = pauses_s.filter(|pause_s| pause_s.is_finite()).fold(0.0, f64::max);
        // A trace that begins or ends in an ordinary pause was cut from a longer job.
        let (first_s, last_s) = (away_s[0].1, away_s[away_s.len() - 1].0);
        for (since_s, until_s) in &mut away_s {
            if since_s.is_infinite() && first_s <= longest_pause_s {
                *since_s = 0.0;
            }
            if until_s.is_infinite() && last_s <= longest_pause_s {
                *until_s = 0.0;
            }
        }
        Self { profile, idle_w, longest_pause_s, away_s }
    }

    /// Filler work ramps up ahead of the job, gives way at once, and fills a drop `lag_s` late.
    pub fn filled(&self, floor: Floor, lag_s: f64) -> Floored {
        let ramp = floor.ramp_w_per_s.unwrap_or(AT_ONCE_W_PER_S);
        let level_w = |&(since_s, until_s): &(f64, f64)| {
            floor.floor_w - ramp * (since_s - floor.stop_delay_s).min(until_s).max(0.0)
        };
        let points = self.profile.watts.iter().zip(self.profile.delayed_w(lag_s));
        let filled = points.zip(&self.away_s).map(|((job_w, seen_w), away_s)| {
            job_w + (level_w(away_s) - job_w.max(seen_w)).max(0.0)
        });
        let ends = [self.away_s[0], self.away_s[self.away_s.len() - 1]];
        let ramps = ends.iter().filter(|(since_s, until_s)| (since_s + until_s).is_infinite());
        let outside_j = ramps.map(|end| self.ramp_j(level_w(end), ramp)).sum();
        self.floored(filled.collect(), outside_j)
    }

    /// The GPU holds a starting job to the ramp, and burns power to keep the floor and to ramp
    /// down. Above the floor nothing slows a fall.
    ///
    /// The grid sees work that was held back done as soon as it can be, or a slow ramp would pass by
    /// cutting every burst off. The burn is counted on the job's own times, as if its pauses came
    /// that much later.
    pub fn smoothed(&self, floor: Floor) -> Floored {
        let ramp = floor.ramp_w_per_s.unwrap_or(AT_ONCE_W_PER_S);
        let (watts, last_w) = self.held(floor, false);
        let has_ended = self.away_s[self.away_s.len() - 1].1.is_infinite();
        let outside_j = self.ramp_j(last_w.min(floor.floor_w), ramp);
        let floored = self.floored(watts, if has_ended { outside_j } else { 0.0 });
        if floored.delayed == 0.0 {
            return floored;
        }
        Floored { profile: self.profile.with(self.held(floor, true).0), ..floored }
    }

    /// What the GPU draws, and what it allows at the end.
    fn held(&self, floor: Floor, catches_up: bool) -> (Vec<f64>, f64) {
        let ramp = floor.ramp_w_per_s.unwrap_or(AT_ONCE_W_PER_S);
        let Profile { times_s, watts, .. } = self.profile;
        let mut allowed_w = if self.away_s[0].0 == 0.0 { f64::MAX } else { watts[0] };
        let (mut last_s, mut owed_at_s) = (times_s[0], f64::NEG_INFINITY);
        // The work that is owed, and the power that it wants.
        let (mut owed_j, mut owed_w) = (0.0, 0.0);
        let step = |((&t_s, &job_w), &(since_s, _)): ((&f64, &f64), &(f64, f64))| {
            let step_s = t_s - std::mem::replace(&mut last_s, t_s);
            (owed_w, owed_at_s) = if owed_j > 0.0 { (owed_w, t_s) } else { (0.0, owed_at_s) };
            owed_w = job_w.max(owed_w);
            allowed_w = if since_s.min(t_s - owed_at_s) <= floor.stop_delay_s {
                allowed_w + ramp * step_s
            } else {
                (allowed_w.min(floor.floor_w) - ramp * step_s)
                    .max(job_w.min(allowed_w + ramp * step_s))
            };
            let work_w = owed_w.min(allowed_w);
            if catches_up {
                owed_j = (owed_j + (job_w - work_w) * step_s).max(0.0);
            }
            work_w.max(allowed_w.min(floor.floor_w))
        };
        (times_s.iter().zip(watts).zip(&self.away_s).map(step).collect(), allowed_w)
    }

    /// The part of a ramp that lies beyond an end of the trace is burned all the same.
    fn ramp_j(&self, from_w: f64, ramp_w_per_s: f64) -> f64 {
        0.5 * (from_w - self.idle_w).max(0.0).powi(2) / ramp_w_per_s
    }

    fn floored(&self, watts: Vec<f64>, outside_j: f64) -> Floored {
        let (mut burned_j, mut held_j, mut work_j) = (outside_j, 0.0, f64::MIN_POSITIVE);
        let points = watts.iter().zip(&self.profile.watts).zip(self.profile.weights_s());
        for ((drawn_w, job_w), span_s) in points {
            burned_j += (drawn_w - job_w).max(0.0) * span_s;
            held_j += (job_w - drawn_w).max(0.0) * span_s;
            work_j += (job_w - self.idle_w) * span_s;
        }
        Floored { profile: self.profile.with(watts), burned_j, delayed: held_j / work_j }
    }
}
