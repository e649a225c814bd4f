//! The verdict on each rule.

use std::cell::{Cell, OnceCell};

use serde::Serialize;
use wattgate_report::format::{duration, number, percent};

use crate::change::{self, Change};
use crate::profile::Stretch;
use crate::sampling::CLOCK_SLACK;
use crate::waves::Waves;
use crate::{Profile, Rule};

/// A pass must rest on this share of the trace's time.
const LEAST_COVERAGE: f64 = 0.9;
/// A band's low end needs this many cycles without a gap.
const FEWEST_CYCLES: f64 = 2.0;
/// A gap of up to this share of the time that a rule needs does not cut that time short.
const SHORT_GAP: f64 = 0.1;
/// A log of one reading a second, give or take, can judge a ramp per second.
const SPAN_SLACK: f64 = 1.1;

/// Ordered so that the greatest of several is the verdict on them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    /// No failure shows, but the trace could not show every failure.
    Unobservable,
    Fail,
}

impl Verdict {
    pub(crate) fn of(checks: &[Check]) -> Self {
        checks.iter().map(|check| check.verdict).max().unwrap_or(Self::Unobservable)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Unobservable => "unobservable",
            Self::Fail => "fail",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Check {
    pub name: &'static str,
    #[serde(serialize_with = "as_text")]
    pub rule: Rule,
    /// The worst that shows; `None` if none of a band can be seen.
    pub value: Option<f64>,
    pub limit: f64,
    /// Of the value and the limit: `W/s` for a ramp, else `W`.
    pub unit: &'static str,
    pub verdict: Verdict,
    /// When the worst was reached, in seconds from the start of the trace.
    pub at_s: Option<f64>,
    /// The strongest frequency within a band.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frequency_hz: Option<f64>,
    /// Why the trace cannot show all that the rule covers. The value is then a lower bound.
    pub blind_spot: Option<String>,
}

fn as_text<S: serde::Serializer>(rule: &Rule, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(rule)
}

impl Check {
    /// The value over the limit.
    pub(crate) fn share(&self) -> f64 {
        self.value.unwrap_or(0.0) / self.limit
    }
}

/// One check for each rule, in their order.
pub fn judge(profile: &Profile, rules: &[Rule]) -> Vec<Check> {
    let judge = Judge::new(profile);
    let check = |rule: &Rule| match judge.check(*rule) {
        check if check.verdict == Verdict::Pass && judge.fails_across_gaps(*rule) => {
            let blind_spot = Some("it would fail with lines drawn across its short gaps".into());
            Check { verdict: Verdict::Unobservable, blind_spot, ..check }
        }
        check => check,
    };
    rules.iter().map(check).collect()
}

/// Whether a failure shows, or would with short gaps bridged.
pub(crate) fn fails(profile: &Profile, rules: &[Rule]) -> bool {
    let judge = Judge::new(profile);
    let is_over = |rule: Rule| judge.worst(rule).is_some_and(|worst| is_past(worst, rule));
    rules.iter().any(|rule| is_over(*rule) || judge.fails_across_gaps(*rule))
}

fn is_past(worst: Change, rule: Rule) -> bool {
    worst.watts > rule.watts() * (1.0 + 1e-9)
}

struct Judge<'a> {
    profile: &'a Profile,
    waves: OnceCell<Vec<Waves<'a>>>,
    /// The last span and its rise and fall, since a ramp's two directions come together.
    changes: Cell<(f64, [Change; 2])>,
}

impl<'a> Judge<'a> {
    fn new(profile: &'a Profile) -> Self {
        Self { profile, waves: OnceCell::new(), changes: Cell::new((f64::NAN, Default::default())) }
    }

    fn worst(&self, rule: Rule) -> Option<Change> {
        let changes = |span_s: f64| {
            if self.changes.get().0 != span_s {
                let Profile { times_s, watts, after_gaps, .. } = self.profile;
                self.changes.set((span_s, change::largest(times_s, watts, after_gaps, span_s)));
            }
            self.changes.get().1
        };
        match rule {
            Rule::RampUp { span_s, .. } => Some(changes(span_s)[0]),
            Rule::RampDown { span_s, .. } => Some(changes(span_s)[1]),
            Rule::Swing { span_s, .. } => changes(span_s).into_iter().reduce(Change::max),
            Rule::Band { low_hz, high_hz, .. } => self.amplitude(low_hz, high_hz),
        }
    }

    fn check(&self, rule: Rule) -> Check {
        let (per_s, blind_spot) = match rule {
            Rule::RampUp { span_s, .. } | Rule::RampDown { span_s, .. } => {
                (Some(span_s), self.blind_to_span(span_s, 1.0))
            }
            Rule::Swing { span_s, .. } => (None, self.blind_to_span(span_s, 2.0)),
            Rule::Band { low_hz, high_hz, .. } => (None, self.blind_to_band(low_hz, high_hz)),
        };
        let worst = self.worst(rule);
        let verdict = match worst {
            Some(worst) if is_past(worst, rule) => Verdict::Fail,
            Some(_) if blind_spot.is_none() => Verdict::Pass,
            _ => Verdict::Unobservable,
        };
        Check {
            name: rule.name(),
            rule,
            value: worst.map(|worst| worst.watts / per_s.unwrap_or(1.0)),
            limit: rule.watts() / per_s.unwrap_or(1.0),
            unit: if per_s.is_some() { "W/s" } else { "W" },
            verdict,
            at_s: worst.filter(|worst| worst.watts > 0.0).map(|worst| worst.at_s),
            frequency_hz: None,
            blind_spot,
        }
    }

    /// A band's slow end may show only across gaps. What is drawn there is a guess, so it can take
    /// a pass away, but cannot make a failure.
    fn fails_across_gaps(&self, rule: Rule) -> bool {
        let Rule::Band { watts, low_hz, high_hz } = rule else { return false };
        let longest_s = SHORT_GAP * FEWEST_CYCLES / low_hz;
        self.profile.gaps_s().any(|(from_s, to_s)| to_s - from_s <= longest_s) && {
            let bridged = self.profile.bridged(longest_s);
            Judge::new(&bridged).amplitude(low_hz, high_hz).is_some_and(|worst| worst.watts > watts)
        }
    }

    fn amplitude(&self, low_hz: f64, high_hz: f64) -> Option<Change> {
        let sampling = &self.profile.sampling;
        if low_hz >= (1.0 - CLOCK_SLACK) * sampling.nyquist_hz() {
            return None;
        }
        let split = || self.profile.stretches().map(|one| Waves::of(one, sampling)).collect();
        let waves = self.waves.get_or_init(split);
        waves.iter().filter_map(|waves| waves.amplitude(low_hz, high_hz)).reduce(Change::max)
    }

    fn blind_to_span(&self, span_s: f64, readings: f64) -> Option<String> {
        let resolution_s = self.profile.sampling.resolution_s;
        if readings * resolution_s > SPAN_SLACK * span_s {
            return Some(format!(
                "the trace resolves {}, and the rule needs {}",
                duration(resolution_s),
                duration(span_s / readings)
            ));
        }
        self.too_short(span_s)
    }

    fn blind_to_band(&self, low_hz: f64, high_hz: f64) -> Option<String> {
        let seen_hz = self.profile.sampling.seen_up_to_hz();
        if high_hz > (1.0 + CLOCK_SLACK) * seen_hz {
            return Some(format!(
                "the trace shows up to {} Hz, and the rule needs a new reading every {}",
                number(seen_hz),
                duration(0.5 / high_hz)
            ));
        }
        self.too_short(FEWEST_CYCLES / low_hz)
    }

    fn too_short(&self, needed_s: f64) -> Option<String> {
        let sampling = &self.profile.sampling;
        let bridged = self.profile.bridged(SHORT_GAP * needed_s);
        // A reading stands for its whole interval, so 600 of them at 10 Hz make a minute.
        let lengths_s = || bridged.stretches().map(Stretch::length_s);
        let reach_s = |length_s: f64| length_s + (1.0 + CLOCK_SLACK) * sampling.interval_s;
        let usable_s: f64 = lengths_s().map(reach_s).filter(|reach_s| *reach_s >= needed_s).sum();
        if usable_s == 0.0 {
            let longest = duration(lengths_s().fold(0.0, f64::max));
            let needed = duration(needed_s);
            return Some(format!(
                "the rule needs {needed} without a gap, and the trace has {longest}"
            ));
        }
        let usable_s = (usable_s - (bridged.covered_s() - self.profile.covered_s())).max(0.0);
        (usable_s < LEAST_COVERAGE * sampling.duration_s).then(|| {
            let share = percent(usable_s / sampling.duration_s);
            format!("gaps leave only {share} of the trace to judge")
        })
    }
}
