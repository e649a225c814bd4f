//! The table that sets ways of running one simulated workload side by side.

use serde::Serialize;
use wattgate_control::Budget;
use wattgate_report::{Table, format};
use wattgate_sim::Outcome;

#[derive(Debug, Clone, Serialize)]
pub struct Arm {
    pub name: String,
    pub policy: String,
    pub pace: bool,
    #[serde(flatten)]
    pub outcome: Outcome,
}

pub fn list_budgets(budgets: impl Iterator<Item = Budget>) -> String {
    budgets.map(|budget| budget.to_string()).collect::<Vec<_>>().join(" and ")
}

pub fn table<'a>(arms: impl Iterator<Item = &'a Arm> + Clone) -> Table {
    let free_tokens =
        arms.clone().find(|arm| arm.policy == "off").map(|arm| arm.outcome.tokens.max(1) as f64);
    let mut table = Table::new([
        "Arm",
        "Policy",
        "Tokens",
        "Of off",
        "Mean",
        "Peak",
        "Violations",
        "J/token",
        "Budget",
    ]);
    for Arm { name, policy, outcome, .. } in arms {
        let tokens = outcome.tokens as f64;
        table.row([
            name.clone(),
            policy.clone(),
            outcome.tokens.to_string(),
            free_tokens
                .map(|free_tokens| format!("{:.0}%", 100.0 * tokens / free_tokens))
                .unwrap_or_default(),
            format::power(outcome.mean_w),
            format::power(
                outcome.budgets.iter().map(|standing| standing.peak_w).fold(0.0, f64::max),
            ),
            format::percent(outcome.violation_share),
            format::cell((tokens > 0.0).then(|| outcome.energy_j / tokens), format::number),
            if outcome.held { "held" } else { "not held" }.to_owned(),
        ]);
    }
    table
}
