//! The checks by which `analyze` fails a CI job. What cannot be judged does not pass.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use wattgate_analysis::{Analysis, BudgetStats};
use wattgate_control::Budget;
use wattgate_control::units::parse_share;
use wattgate_report::format::{change, duration, joules, percent};

use super::work::Work;

/// With less of a run in its readings, the rest could hide anything.
pub const LEAST_COVERED: f64 = 0.95;
/// So that a share at its limit does not fail by rounding.
const ROUNDING: f64 = 1e-9;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Checks (exit status 1 unless each passes)")]
pub struct CheckArgs {
    /// Fail if a budget's violation share is above this, such as 1%
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    fail_violations: Option<f64>,
    /// Fail unless each budget was held: its share in every ten busy minutes, and the length and height of its episodes
    #[arg(long)]
    fail_unless_held: bool,
    /// Fail if energy per token is more than this above the --baseline's, such as 3%
    #[arg(long, value_name = "SHARE", value_parser = parse_share, requires = "baseline")]
    fail_energy_rise: Option<f64>,
    /// A run, a log or the saved output of `analyze --json`, for --fail-energy-rise
    #[arg(long, value_name = "PATH", requires = "fail_energy_rise")]
    pub baseline: Option<PathBuf>,
    /// Tokens made in the baseline [default: its own count]
    #[arg(long, value_name = "N", requires = "baseline")]
    baseline_tokens: Option<u64>,
    /// Both did the same whole job, so compare their energy and not energy per token
    #[arg(long, requires = "baseline", conflicts_with = "baseline_tokens")]
    same_work: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Unobservable,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    name: &'static str,
    value: Option<f64>,
    limit: Option<f64>,
    pub verdict: Verdict,
    message: String,
}

impl Check {
    fn unobservable(name: &'static str, limit: Option<f64>, message: String) -> Self {
        Self { name, value: None, limit, verdict: Verdict::Unobservable, message }
    }

    fn at_most(name: &'static str, value: f64, limit: f64, message: String) -> Self {
        let verdict = if value <= limit + ROUNDING { Verdict::Pass } else { Verdict::Fail };
        Self { name, value: Some(value), limit: Some(limit), verdict, message }
    }

    /// A doubt takes a pass away, and leaves a failure.
    fn unless(mut self, doubt: Option<String>) -> Self {
        if let Some(doubt) = doubt.filter(|_| self.verdict == Verdict::Pass) {
            self.verdict = Verdict::Unobservable;
            self.message += &format!(", but {doubt}");
        }
        self
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Pass => "pass",
            Verdict::Unobservable => "FAIL, cannot be judged",
            Verdict::Fail => "FAIL",
        };
        write!(f, "{verdict}: {}", self.message)
    }
}

impl CheckArgs {
    pub fn judge(&self, analysis: &Analysis, baseline: Option<Work>) -> anyhow::Result<Vec<Check>> {
        let mut checks = Vec::new();
        if let Some(limit) = self.fail_violations {
            let judge = |stats: &BudgetStats| violations(stats, limit);
            checks.extend(each_budget(analysis, "violation_share", judge));
        }
        if self.fail_unless_held {
            checks.extend(each_budget(analysis, "held", held));
        }
        if let Some((limit, mut baseline)) = self.fail_energy_rise.zip(baseline) {
            baseline.tokens = self.baseline_tokens.or(baseline.tokens);
            let rise = energy_rise(&Work::of(analysis)?, &baseline, limit, self.same_work);
            checks.push(
                rise.unwrap_or_else(|why| Check::unobservable("energy_change", Some(limit), why)),
            );
        }
        Ok(checks)
    }
}

fn each_budget(
    analysis: &Analysis,
    name: &'static str,
    judge: impl Fn(&BudgetStats) -> Option<Check>,
) -> Vec<Check> {
    let is_cut_short = analysis.run.as_ref().is_some_and(|run| !run.ended);
    let mut checks = Vec::new();
    for meter in [analysis].into_iter().chain(analysis.other_meters.iter().map(|it| &it.analysis)) {
        for stats in &meter.budgets {
            let no_window = || Check::unobservable(name, None, "too few whole windows".into());
            let mut check = judge(stats).unwrap_or_else(no_window);
            let moved = if stats.changes.is_empty() { "" } else { " as changed during the run" };
            check.message =
                format!("{}{moved} ({}): {}", stats.budget(), meter.provenance, check.message);
            let covered = stats.checked_share.unwrap_or(0.0);
            checks.push(check.unless(match () {
                () if !stats.resolved => Some("the readings are too slow for that window".into()),
                () if covered < LEAST_COVERED => {
                    Some(format!("gaps leave only {} of the time checked", percent(covered)))
                }
                () => is_cut_short.then(|| "the run has not ended, or crashed".into()),
            }));
        }
    }
    if checks.is_empty() {
        checks.push(Check::unobservable(name, None, "there is no budget; add --budget".into()));
    }
    checks
}

fn violations(stats: &BudgetStats, limit: f64) -> Option<Check> {
    let share = stats.violation_share?;
    let message = format!("over it {} of the time; {} is allowed", percent(share), percent(limit));
    Some(Check::at_most("violation_share", share, limit, message))
}

fn held(stats: &BudgetStats) -> Option<Check> {
    let (verdict, message) = match stats.holding? {
        true => (Verdict::Pass, "held".into()),
        false => (Verdict::Fail, format!("not held: {}", broken_rules(stats).join("; "))),
    };
    Some(Check { name: "held", value: None, limit: None, verdict, message })
}

fn broken_rules(stats: &BudgetStats) -> Vec<String> {
    let broken = |what: &str, found: Option<f64>, most: f64, show: fn(f64) -> String| {
        let found = found.filter(|found| *found > most)?;
        Some(format!("{what} is {}, and {} is allowed", show(found), show(most)))
    };
    let (share, longest_s) = (stats.worst_violation_share, stats.budget().longest_episode_s());
    let rules = [
        broken(
            "its violation share in the worst ten busy minutes",
            share,
            stats.max_violations,
            percent,
        ),
        broken("its longest episode", stats.longest_episode_s, longest_s, duration),
        broken("its overshoot", stats.overshoot, Budget::WORST_OVERSHOOT, percent),
    ];
    rules.into_iter().flatten().collect()
}

fn energy_rise(run: &Work, baseline: &Work, limit: f64, same_work: bool) -> Result<Check, String> {
    run.check_comparable(baseline)?;
    let now_j = run.cost_j(same_work).map_err(|why| format!("this run {why}"))?;
    let before_j = baseline.cost_j(same_work).map_err(|why| format!("the baseline {why}"))?;
    let rise = now_j / before_j - 1.0;
    let message = format!(
        "energy{} ({}) is {} against the baseline's {}: {}; a rise of {} is allowed",
        if same_work { "" } else { " per token" },
        run.provenance,
        joules(now_j),
        joules(before_j),
        change(rise),
        percent(limit)
    );
    Ok(Check::at_most("energy_change", rise, limit, message))
}
