//! The rows as a report.

use wattgate_report::{Report, Section, Table, format};

use crate::{Claim, EXPERIMENTS, Reproduction, Role, Row, live_arms, replay};

const SOURCE: &str = "The paper is Curcio, arXiv 2608.11226. Its headline percentages come from its abstract, and its other figures from a second-hand digest; its code and traces are not known.";
const ROLES: &str = "An input is a figure that the scenario was fitted to, so agreement there proves nothing. Nothing was fitted to a prediction.";

fn figure(metric: &str, value: f64) -> String {
    match metric.rsplit('_').next() {
        Some("share" | "swing") => format::percent(value),
        Some("change") => format::change(value),
        _ if value >= 1e4 => format!("{value:.0}"),
        _ => format::number(value),
    }
}

fn table<'a>(rows: impl Iterator<Item = &'a Row>) -> Table {
    let mut table = Table::new(["Arm", "Figure", "Paper", "Ours", "95% interval", "Role", "Claim"]);
    for row in rows {
        let show = |value| figure(row.metric, value);
        table.row([
            row.arm.clone(),
            row.metric.replace('_', " "),
            format::cell(row.paper, show),
            show(row.ours),
            format!("{} to {}", show(row.ours_low), show(row.ours_high)),
            if row.role == Role::Input { "input" } else { "prediction" }.to_owned(),
            format::cell(row.claim, |claim| format!("{claim:?}").to_lowercase()),
        ]);
    }
    table
}

impl Reproduction {
    pub fn row(&self, arm: &str, metric: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.arm == arm && row.metric == metric)
    }

    fn live_finding(&self) -> Option<String> {
        let gain = |arm| Some(format::change(self.row(arm, "tokens_change")?.ours));
        let worst = |arm| Some(format::percent(self.row(arm, "violation_share")?.highest_seed));
        let (alone, paced) = (live_arms::BY_CONCURRENCY, live_arms::WITH_PACING);
        Some(format!(
            "On the 72B job, tokens against {} are {} by concurrency alone (an oracle: {}) and {} with pacing, with violations of at most {} and {} on any seed; the paper has +35.7% at 2.27%.",
            live_arms::STATIC_SAFE,
            gain(alone)?,
            gain(live_arms::ORACLE)?,
            gain(paced)?,
            worst(alone)?,
            worst(paced)?,
        ))
    }

    fn replay_finding(&self) -> Option<String> {
        let change = |arm, metric| Some(format::change(self.row(arm, metric)?.ours));
        let arm = replay::WITH_PACING;
        Some(format!(
            "On the 7B job, under PPO with pacing, violations change by {}, tokens by {} and tokens per MWh by {} (the largest group: {}); the paper has -89.8%, +18.1% and +26.2%.",
            change(arm, "violations_change")?,
            change(arm, "tokens_change")?,
            change(arm, "tokens_per_mwh_change")?,
            change(replay::LARGEST_GROUP, "tokens_per_mwh_change")?,
        ))
    }

    fn claim_finding(&self) -> Option<String> {
        let claims = || self.rows.iter().filter(|row| row.claim.is_some());
        let best = claims().min_by(|a, b| a.ours.total_cmp(&b.ours))?;
        let holding = claims().filter(|row| row.claim == Some(Claim::Holds));
        let verdict = match holding.map(|row| row.arm.as_str()).collect::<Vec<_>>().join("; ") {
            arms if arms.is_empty() => "is shown against no baseline".to_owned(),
            arms => format!("holds for {arms}"),
        };
        Some(format!(
            "The claim of 30% less cost and carbon {verdict}; the largest change is {} ({}).",
            format::change(best.ours),
            best.arm
        ))
    }

    pub fn report(&self) -> Report {
        let simulated = format!("Every figure of ours is simulated, over {} seeds.", self.seeds);
        let findings =
            [Some(simulated), self.live_finding(), self.replay_finding(), self.claim_finding()];
        let finding = findings.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let mut report = Report::new("The paper's experiments", finding);
        for experiment in EXPERIMENTS {
            let rows = || self.rows.iter().filter(|row| row.experiment == experiment.name);
            if rows().next().is_some() {
                let section = Section::new(format!("{} (simulated)", experiment.title));
                report = report.section(section.table(table(rows())).note(experiment.note));
            }
        }
        report.section(Section::new("How to read this").list([ROLES, SOURCE]))
    }
}
