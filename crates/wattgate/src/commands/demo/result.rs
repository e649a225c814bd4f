//! What the demo found, as text, JSON and a report.

use std::fmt;
use std::path::Path;

use serde::Serialize;
use wattgate_control::{Budget, Provenance};
use wattgate_demo::{Findings, TracePoint, Trial};
use wattgate_report::{Axis, Chart, Line, Report, Section, format};
use wattgate_sim::{Scenario, Setup};

use crate::arms::{self, Arm};

pub const UNCONTROLLED: &str = "uncontrolled";
pub const STATIC_SAFE: &str = "static safe";
pub const BEST_FIXED: &str = "best fixed limit";
pub const ADMISSION: &str = "admission";
pub const PACING: &str = "pacing";

/// With more of a run in stalls, they alone can use up a budget's allowed violations.
const MOST_LATE_SHARE: f64 = 0.01;

const METHOD: [&str; 4] = [
    "The gates, their controllers and the HTTP traffic are real; the GPU is simulated, and its own meter is the judge.",
    "Static safe is the best fixed limit that never passed the budget in a longer simulation. The best fixed limit may pass it 1% of the time, and is chosen in hindsight on a simulation of this very run. Neither has a guard.",
    "Pacing assumes that a paused GPU falls promptly to near idle, which no real GPU has confirmed yet.",
    "Control buys work within a budget. It does not save energy against uncontrolled running.",
];

#[derive(Debug, Serialize)]
struct DemoArm {
    #[serde(flatten)]
    arm: Arm,
    whole_replies: u64,
    damaged_replies: u64,
    late_share: f64,
    #[serde(skip)]
    trace: Vec<TracePoint>,
}

#[derive(Debug, Serialize)]
pub struct Demo {
    scenario: String,
    description: String,
    provenance: Provenance,
    seed: u64,
    budgets: Vec<Budget>,
    duration_s: f64,
    warm_up_s: f64,
    kept_real_time: bool,
    arms: Vec<DemoArm>,
    warnings: Vec<String>,
    out: String,
}

impl Demo {
    pub fn new(
        name: String,
        scenario: &Scenario,
        setup: &Setup,
        trials: impl Iterator<Item = ((&'static str, Trial), Findings)>,
        out: &Path,
    ) -> Self {
        let (mut arms, mut warnings) = (Vec::new(), Vec::new());
        for ((name, trial), findings) in trials {
            let Findings { outcome, replies, trace, gate, was_steered, late_share } = findings;
            let troubles = gate
                .alarms
                .iter()
                .filter(|alarm| trial.setup.config.guarded && alarm.name != "not_holding");
            warnings.extend(troubles.map(|alarm| format!("{name}: {}", alarm.message)));
            if was_steered {
                warnings.push(format!(
                    "{name}: it was steered while it ran, so its figures cannot be compared with the others'"
                ));
            }
            if replies.damaged > 0 {
                warnings.push(format!(
                    "{name}: {} replies failed; is the limit on open files (ulimit -n) low?",
                    replies.damaged
                ));
            }
            let arm = Arm {
                name: name.into(),
                policy: trial.policy.to_string(),
                pace: trial.setup.pace,
                outcome,
            };
            arms.push(DemoArm {
                arm,
                whole_replies: replies.whole,
                damaged_replies: replies.damaged,
                late_share,
                trace,
            });
        }
        let late_share = arms.iter().map(|arm| arm.late_share).fold(0.0, f64::max);
        let kept_real_time = late_share <= MOST_LATE_SHARE;
        if !kept_real_time {
            warnings.push(format!(
                "This machine was too busy to keep real time: a simulated server ran late for {} of the run (measured). The gates wait for the same CPUs, so an arm may miss the budget for that reason alone. Try again on a quieter machine, or use `wattgate simulate`, which needs no real time.",
                format::percent(late_share)
            ));
        }
        Self {
            scenario: name,
            description: scenario.description.clone(),
            provenance: Provenance::Simulated,
            seed: setup.seed,
            budgets: setup.config.budgets.clone(),
            duration_s: scenario.duration_s,
            warm_up_s: setup.warm_up_s,
            kept_real_time,
            arms,
            warnings,
            out: out.display().to_string(),
        }
    }

    fn arm(&self, name: &str) -> Option<&Arm> {
        self.arms.iter().map(|arm| &arm.arm).find(|arm| arm.name == name)
    }

    fn setting(&self) -> String {
        let span =
            format!("{:.0} s to {:.0} s after a cold start", self.warm_up_s, self.duration_s);
        format!(
            "Simulated: {}. Under {}, from {span}.",
            self.description,
            arms::list_budgets(self.budgets.iter().copied())
        )
    }

    fn finding(&self) -> String {
        let fixed_tokens = self.arm(BEST_FIXED).map_or(0, |arm| arm.outcome.tokens).max(1) as f64;
        let sentence = |(name, lever): (&str, &str)| {
            let outcome = &self.arm(name)?.outcome;
            let verb = if outcome.held { "held" } else { "did not hold" };
            let gain = outcome.tokens as f64 / fixed_tokens;
            Some(format!(
                "{lever}, wattgate {verb} the budget and made {gain:.2} times the tokens of the best fixed limit."
            ))
        };
        [(ADMISSION, "By admission"), (PACING, "With pacing")]
            .into_iter()
            .filter_map(sentence)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn comparison(&self) -> Section {
        Section::new("Side by side (simulated)")
            .table(arms::table(self.arms.iter().map(|arm| &arm.arm)))
    }

    pub fn report(&self) -> Report {
        let line = |arm: &DemoArm| {
            Line::new(
                &arm.arm.name,
                arm.trace.iter().map(|point| (point.at_s, Some(point.highest_w))),
            )
        };
        let mut chart =
            self.arms.iter().map(line).fold(Chart::new(Axis::Seconds, "W"), Chart::line);
        if let Some(budget) = self.budgets.first() {
            let caption = format!(
                "The trailing {} mean of simulated power.",
                format::duration(budget.window_s)
            );
            chart = chart.level(format!("budget {budget}"), budget.watts).caption(caption);
        }
        Report::new("wattgate demo", self.finding())
            .subtitle(self.setting())
            .section(self.comparison())
            .section(Section::new("Power").chart(chart.band("warm-up", 0.0, self.warm_up_s)))
            .section(Section::new("Warnings").list(&self.warnings))
            .section(Section::new("How to read this").list(METHOD))
    }
}

impl fmt::Display for Demo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}\n", self.setting(), self.report().to_string().trim_end())?;
        writeln!(f, "The run records and report.html are in {}", self.out)
    }
}
