//! Go or no-go, by the plan's own rules.

use serde::Serialize;
use wattgate_control::Provenance;
use wattgate_report::format::{duration, percent};
use wattgate_stats::Mean;

use super::block::Pair;
use super::{Block, History, Mode, Plan, Stage};
use crate::Estimate;
use crate::findings::Findings;
use crate::stats::Rate;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Go,
    NoGo,
    Inconclusive,
}

/// Its fields are the keys of the JSON output. Each end of an interval is a one-sided bound at
/// the plan's confidence.
#[derive(Debug, Clone, Serialize)]
pub struct Verdict {
    pub finding: String,
    pub decision: Answer,
    pub reasons: Vec<String>,
    pub provenance: Provenance,
    pub pairs: usize,
    /// Of busy time under control, in the control stage.
    pub violation_share: Option<Estimate>,
    pub throughput_loss: Option<Estimate>,
    pub added_wait_s: Option<Estimate>,
    pub modes: Vec<ModeFigures>,
    pub stages: Vec<StageProgress>,
    pub plan: Plan,
    pub fingerprint: String,
    pub warnings: Vec<String>,
    pub blocks: Vec<Block>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct StageProgress {
    pub name: Stage,
    pub planned_s: f64,
    pub recorded_s: f64,
}

/// All blocks of one mode in one stage.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct ModeFigures {
    pub stage: Stage,
    pub mode: Mode,
    pub blocks: usize,
    pub violation_share: Option<f64>,
    pub breaches: usize,
    pub peak_share: f64,
    pub mean_w: Option<f64>,
    pub tokens_per_s: Option<f64>,
    pub mean_wait_s: Option<f64>,
    pub requests: u64,
    pub failed_requests: u64,
}

impl ModeFigures {
    fn of(all: &[Block], stage: Stage, mode: Mode) -> Option<Self> {
        let blocks = || all.iter().filter(|block| (block.stage, block.mode) == (stage, mode));
        let sum = |of: fn(&Block) -> f64| blocks().map(of).sum::<f64>();
        let per = |top, bottom| Some(sum(top) / sum(bottom)).filter(|ratio| ratio.is_finite());
        Some(Self {
            stage,
            mode,
            peak_share: blocks().map(|block| block.peak_share).reduce(f64::max)?,
            blocks: blocks().count(),
            violation_share: per(|block| block.over_s, |block| block.busy_s),
            breaches: blocks().filter(|block| block.breached).count(),
            mean_w: per(|block| block.energy_j, |block| block.measured_s - block.no_readings_s),
            tokens_per_s: per(|block| block.done.tokens as f64, |block| block.measured_s),
            mean_wait_s: per(|block| block.waited_s, |block| block.done.admitted_sequences as f64),
            requests: sum(|block| block.done.requests as f64) as u64,
            failed_requests: sum(|block| block.done.failed_requests as f64) as u64,
        })
    }

    fn failures(&self) -> Rate {
        Rate { events: self.failed_requests, exposure: self.requests as f64 }
    }
}

/// A go needs the whole control stage, so that nobody can stop at a lucky moment.
pub fn decide(plan: Plan, history: History) -> Verdict {
    let History { blocks, stops, runs_s, provenance, mut warnings, .. } = history;
    let pairs = Pair::all_in(&blocks);
    let (done, planned) = (pairs.len(), plan.blocks.pairs as usize);
    let tail = 1.0 - plan.sizing.confidence;
    let mut judge =
        Judge { plan: &plan, tail, complete: done >= planned, found: Findings::default() };
    for (stage, why) in &stops {
        judge.found.against.push(format!("A stop rule fired in the {stage} stage: {why}."));
    }
    if !judge.complete {
        judge.found.doubts.push(format!("Only {done} of the {planned} pairs of blocks are done."));
    }
    let busy = |pair: &Pair<'_>| (pair.sums(|b| b.over_s).0, pair.sums(|b| b.busy_s).0);
    let violations = Mean::of_ratio(&pairs.iter().map(busy).collect::<Vec<_>>());
    let loss = Pair::throughput_loss(&pairs);
    let added = |pair: &Pair<'_>| {
        let (control_s, shadow_s) = pair.sums(Block::mean_wait_s);
        (control_s - shadow_s) / pair.control.len() as f64
    };
    let wait = Mean::of(&pairs.iter().map(added).collect::<Vec<_>>());
    let go = plan.go;
    // Where none was seen there is no spread, and so no interval to claim.
    let seen = violations.filter(|share| share.value > 0.0);
    if seen == violations {
        judge.within("The violation share under control", violations, go.max_violations, percent);
    } else {
        let busy = duration(pairs.iter().map(|pair| busy(pair).1).sum());
        judge.found.support.push(format!("The budget was never passed in {busy} of busy control."));
    }
    judge.within("The loss of throughput", loss, go.max_throughput_loss, percent);
    if let Some(most_s) = go.max_added_wait_s {
        judge.within("The added wait", wait, most_s, duration);
    }
    let figures = |stage, mode| ModeFigures::of(&blocks, stage, mode);
    let [watched, shadow, control, dense] = [
        figures(Stage::Shadow, Mode::Shadow),
        figures(Stage::Control, Mode::Shadow),
        figures(Stage::Control, Mode::Control),
        figures(Stage::Density, Mode::Control),
    ];
    control.iter().chain(&dense).for_each(|held| judge.held(held, shadow));
    let recorded = |name| runs_s.iter().filter(|(stage, _)| *stage == name).map(|run| run.1).sum();
    let stages = Stage::ALL.map(|name| StageProgress {
        name,
        planned_s: plan.length_s(name),
        // A sum of nothing is minus zero.
        recorded_s: f64::abs(recorded(name)),
    });
    for stage in stages[..2].iter().filter(|stage| stage.recorded_s < stage.planned_s) {
        let (recorded, planned) = (duration(stage.recorded_s), duration(stage.planned_s));
        warnings
            .push(format!("The records hold {recorded} of the {} stage's {planned}.", stage.name));
    }
    let provenance = provenance.unwrap_or(Provenance::Measured);
    if provenance != Provenance::Measured {
        warnings.push(format!("The power is {provenance}, not measured."));
    }
    let (decision, reasons) = judge.found.decide(Answer::Go, Answer::NoGo, Answer::Inconclusive);
    let is_dense = dense.is_some() && stages[3].recorded_s >= stages[3].planned_s;
    let finding = match (decision, loss.and_then(|loss| loss.upper(tail))) {
        (Answer::Go, Some(most)) => format!(
            "Go: control held the budget and cost at most {} of the throughput ({provenance}). {}",
            percent(most.max(0.0)),
            if is_dense {
                "It also held at the raised density."
            } else {
                "The density stage may go ahead."
            }
        ),
        (Answer::NoGo, _) => format!("No-go. {}", reasons.first().map_or("", String::as_str)),
        _ => format!("Undecided. {}", reasons.first().map_or("", String::as_str)),
    };
    Verdict {
        finding,
        decision,
        reasons,
        provenance,
        pairs: done,
        violation_share: match seen {
            Some(share) => Some(Estimate::of_mean(share, tail).map(|value| value.clamp(0.0, 1.0))),
            None => violations.map(|_| Estimate { value: 0.0, low: None, high: None }),
        },
        throughput_loss: loss.map(|one| Estimate::of_mean(one, tail)),
        added_wait_s: wait.map(|one| Estimate::of_mean(one, tail)),
        modes: [watched, shadow, control, dense].into_iter().flatten().collect(),
        stages: stages.to_vec(),
        fingerprint: plan.fingerprint(),
        plan,
        warnings,
        blocks,
    }
}

struct Judge<'a> {
    plan: &'a Plan,
    tail: f64,
    complete: bool,
    found: Findings,
}

impl Judge<'_> {
    fn within(&mut self, what: &str, mean: Option<Mean>, most: f64, show: fn(f64) -> String) {
        let Some((mean, upper)) = mean.and_then(|mean| Some((mean, mean.upper(self.tail)?))) else {
            return self.found.doubts.push(format!("{what} is not known yet."));
        };
        let (value, bound, allowed) = (show(mean.value), show(upper), show(most));
        let is_clear = mean.lower(self.tail).is_some_and(|lower| lower > most);
        if is_clear || self.complete && mean.value > most {
            self.found.against.push(format!("{what} was {value}, past the allowed {allowed}."));
        } else if upper > most {
            let doubt =
                format!("{what} was {value} and may be {bound}, past the allowed {allowed}.");
            self.found.doubts.push(doubt);
        } else {
            let support =
                format!("{what} was {value} (at most {bound}), within the allowed {allowed}.");
            self.found.support.push(support);
        }
    }

    /// The rules that need no pairs. `shadow` is of the control stage.
    fn held(&mut self, held: &ModeFigures, shadow: Option<ModeFigures>) {
        let (go, stage) = (self.plan.go, held.stage);
        if held.breaches > go.max_breaches as usize {
            self.found.against.push(format!(
                "In the {stage} stage the budget was passed for too long, or by over 10%, in {} of {} blocks of control.",
                held.breaches, held.blocks
            ));
        }
        if let Some(share) = held.violation_share.filter(|_| stage == Stage::Density)
            && share > go.max_violations
        {
            let (share, most) = (percent(share), percent(go.max_violations));
            let finding =
                format!("At raised density the violation share was {share}, past {most}.");
            self.found.against.push(finding);
        }
        let Some(shadow) = shadow else { return };
        if held.failures().is_clearly_above(shadow.failures(), self.tail) {
            self.found.against.push(format!(
                "In the {stage} stage {} of {} requests failed under control, against {} of {} in shadow.",
                held.failed_requests, held.requests, shadow.failed_requests, shadow.requests
            ));
        }
        if stage == Stage::Control && shadow.violation_share.is_none_or(|s| s <= go.max_violations)
        {
            self.found.doubts.push(
                "The budget also held in shadow, so control was not put to the test; pilot a lower budget.".into(),
            );
        }
    }
}
