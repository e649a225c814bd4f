//! Holds the budget under what a schedule, a rate series or a demand-response event asks for.

mod minder;
mod reporter;

use std::path::PathBuf;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::json;
use wattgate_control::{Config, Decision, Provenance, Scope};
use wattgate_live::{Alarm, Companion, Spec, Status, Turn};

use self::minder::Minder;
pub use self::reporter::Reporter;

/// Every move of a budget is recorded, so a ramp goes in steps of at least this share of it.
const LEAST_MOVE: f64 = 0.0025;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Schedule")]
pub struct ScheduleArgs {
    /// Lower the budget by the clock, by price or carbon, or on OpenADR events, as this TOML file says; `wattgate schedule` checks one
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
}

impl ScheduleArgs {
    /// Call it once the spec has its control.
    pub fn attach(&self, spec: &mut Spec) -> anyhow::Result<()> {
        let Some(path) = &self.schedule else { return Ok(()) };
        let control = spec.control.as_ref().context("--schedule lowers a budget; give one")?;
        let config = control.controller.config();
        let (places, count) = (outermost(config), config.budgets.len());
        let usual_w = places.iter().map(|place| config.budgets[*place].watts).reduce(f64::min);
        let minder = Minder::start(path, usual_w.filter(|_| control.granted.is_none()))?;
        spec.manifest.set("schedule", path.display().to_string());
        let reporter = Reporter::default();
        let (asked_w, held_w, provenance) = (None, None, Provenance::Measured);
        let demand = Demand { minder, places, count, asked_w, held_w, reporter, provenance };
        spec.companions.push(Box::new(demand));
        Ok(())
    }
}

/// The places of the budgets on the widest meter, which is the nearest to what a utility sees.
fn outermost(config: &Config) -> Vec<usize> {
    let width = |place: usize| match config.budget_scopes.get(place).copied().flatten() {
        Some(Scope::Rack) => 2,
        Some(Scope::Node) => 1,
        _ => 0,
    };
    let widest = (0..config.budgets.len()).map(width).max();
    (0..config.budgets.len()).filter(|place| Some(width(*place)) == widest).collect()
}

struct Demand {
    minder: Minder,
    /// The lowest of these budgets follows the schedule, and all others keep in proportion to it.
    places: Vec<usize>,
    count: usize,
    /// The follower's last ceiling, and the one that was applied for it.
    asked_w: Option<f64>,
    held_w: Option<f64>,
    reporter: Reporter,
    provenance: Provenance,
}

impl Companion for Demand {
    fn before(&mut self, turn: &mut Turn) {
        let own = self.places.iter().filter_map(|place| Some((*place, turn.own_budget_w(*place)?)));
        let Some((place, usual_w)) = own.min_by(|a, b| a.1.total_cmp(&b.1)) else { return };
        let (draw_w, mean_w, provenance) = draw(turn.status(), place);
        self.provenance = provenance;
        let step = {
            let mut minded = self.minder.lock();
            if let Some(message) = minded.problem.clone() {
                turn.raise(Alarm { name: "schedule_file", message });
            }
            minded.follower.step_with_mean(Timestamp::now(), usual_w, draw_w, mean_w)
        };
        let is_ramping = std::mem::replace(&mut self.asked_w, step.ceiling_w) != step.ceiling_w;
        let gap_w = step.ceiling_w.zip(self.held_w).map(|(asked_w, held_w)| asked_w - held_w);
        if !is_ramping || gap_w.is_none_or(|gap_w| gap_w.abs() >= LEAST_MOVE * usual_w) {
            self.held_w = step.ceiling_w;
        }
        for place in 0..self.count {
            if let Some((held_w, own_w)) = self.held_w.zip(turn.own_budget_w(place)) {
                turn.hold_under(place, held_w * (own_w / usual_w), step.cause);
            }
        }
        let cause = self.held_w.map(|_| step.cause);
        turn.publish(
            "schedule",
            json!({ "usual_w": usual_w, "ceiling_w": self.held_w, "cause": cause }),
        );
        if let Some(message) = step.problem {
            turn.raise(Alarm { name: "schedule_source", message });
        }
    }

    fn after(&mut self, turn: &mut Turn, decision: Option<&Decision>) {
        if decision.is_none() {
            self.reporter.wind_up();
        }
        let news = self.reporter.tell(turn, self.minder.lock().follower.reports(), self.provenance);
        news.into_iter().for_each(|line| self.minder.log(line));
    }
}

/// The power that the budget at `place` is on, its mean over that budget's window, and their kind.
fn draw(status: &Status, place: usize) -> (Option<f64>, Option<f64>, Provenance) {
    let standing = status.budgets.get(place);
    let mean_w = standing.and_then(|standing| standing.mean_w);
    let Some(scope) = standing.and_then(|standing| standing.scope) else {
        return (status.power_w, mean_w, status.provenance);
    };
    let meters = status.more.get("other_meters").and_then(|meters| meters.as_array());
    let meter = meters.into_iter().flatten().find(|meter| meter["scope"] == scope.name());
    let provenance =
        meter.and_then(|meter| serde_json::from_value(meter["provenance"].clone()).ok());
    (
        meter.and_then(|meter| meter["power_w"].as_f64()),
        mean_w,
        provenance.unwrap_or(status.provenance),
    )
}
