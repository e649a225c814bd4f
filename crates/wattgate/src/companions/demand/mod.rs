//! Holds the budget under what a schedule, a rate series or a demand-response event asks for.

mod easing;
mod minder;
mod reporter;

use std::path::PathBuf;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::json;
use wattgate_control::{Config, Decision, Provenance, Scope};
use wattgate_demand::Window;
use wattgate_live::{Alarm, Companion, Spec, Status, Turn};

use self::easing::{Easing, lag_s};
use self::minder::Minder;
use self::reporter::Reporter;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Schedule")]
pub struct ScheduleArgs {
    /// Lower the budget by the clock, by price or carbon, or on OpenADR events, as this TOML file says; `wattgate schedule` checks one
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
}

impl ScheduleArgs {
    /// Reads the file, and follows nothing.
    pub fn check(&self) -> anyhow::Result<()> {
        self.schedule.as_deref().map(wattgate_demand::Schedule::load).transpose()?;
        Ok(())
    }

    /// Call it once the spec has its control.
    pub fn attach(&self, spec: &mut Spec) -> anyhow::Result<()> {
        let Some(path) = &self.schedule else { return Ok(()) };
        let control = spec.control.as_ref().context("--schedule lowers a budget; give one")?;
        let config = control.controller.config();
        // A pool's grant comes last, and follows only the pool's own schedule.
        let own = control.granted.map_or(config.budgets.len(), |granted| granted.place);
        anyhow::ensure!(
            own > 0,
            "--schedule lowers this member's own --budget; give one, or give the schedule to `wattgate fleet set`"
        );
        let places = outermost(config, own);
        let easings = (0..own).map(|_| Easing::default()).collect();
        let usual_w = places.iter().map(|place| config.budgets[*place].watts).reduce(f64::min);
        let minder = Minder::start(path, usual_w)?;
        spec.manifest.set("schedule", path.display().to_string());
        let (reporter, provenance) = (Reporter::default(), Provenance::Measured);
        spec.companions.push(Box::new(Demand { minder, places, easings, reporter, provenance }));
        Ok(())
    }
}

/// The places of the budgets on the widest meter, which is the nearest to what a utility sees.
fn outermost(config: &Config, count: usize) -> Vec<usize> {
    let width = |place: usize| match config.budget_scopes.get(place).copied().flatten() {
        Some(Scope::Rack) => 2,
        Some(Scope::Node) => 1,
        _ => 0,
    };
    let widest = (0..count).map(width).max();
    (0..count).filter(|place| Some(width(*place)) == widest).collect()
}

struct Demand {
    minder: Minder,
    /// The lowest of these budgets follows the schedule, and all others keep in proportion to it.
    places: Vec<usize>,
    /// One for each budget.
    easings: Vec<Easing>,
    reporter: Reporter,
    provenance: Provenance,
}

impl Companion for Demand {
    fn before(&mut self, turn: &mut Turn) {
        let own = self.places.iter().filter_map(|place| Some((*place, turn.own_budget(*place)?)));
        let Some((place, usual)) = own.min_by(|a, b| a.1.watts.total_cmp(&b.1.watts)) else {
            return;
        };
        let (draw_w, mean_w, provenance) = draw(turn.status(), place);
        self.provenance = provenance;
        let step = {
            let mut minded = self.minder.lock();
            if let Some(message) = minded.problem.clone() {
                turn.raise(Alarm { name: "schedule_file", message });
            }
            let window = Window { lag_s: lag_s(usual), mean_w };
            minded.follower.step_over(Timestamp::now(), usual.watts, draw_w, window)
        };
        for (place, easing) in self.easings.iter_mut().enumerate() {
            let Some(own) = turn.own_budget(place) else { continue };
            let ceiling_w = step.ceiling_w.map(|watts| watts * (own.watts / usual.watts));
            if let Some(watts) = easing.follow(turn.now_s, ceiling_w, own) {
                turn.hold_under(place, watts, step.cause);
            }
            // Another meter's watts are not the controller's.
            if turn.status().budgets.get(place).is_some_and(|it| it.scope.is_none()) {
                let ceilings_w = [turn.input.ceiling_w, easing.power_ceiling_w(turn.now_s, own)];
                turn.input.ceiling_w = ceilings_w.into_iter().flatten().reduce(f64::min);
            }
        }
        let (ceiling_w, cause) = (step.ceiling_w, step.ceiling_w.map(|_| step.cause));
        let value = json!({ "usual_w": usual.watts, "ceiling_w": ceiling_w, "cause": cause });
        turn.publish("schedule", value);
        if let Some(message) = step.problem {
            turn.raise(Alarm { name: "schedule_source", message });
        }
    }

    fn after(&mut self, turn: &mut Turn, decision: Option<&Decision>) {
        let (provenance, is_last) = (self.provenance, decision.is_none());
        let news =
            self.reporter.tell(turn, self.minder.lock().follower.reports(), provenance, is_last);
        news.into_iter().for_each(|line| self.minder.log(line));
    }
}

/// The power that the budget at `place` is on, its mean over that budget's window, and their kind.
fn draw(status: &Status, place: usize) -> (Option<f64>, Option<f64>, Provenance) {
    let standing = status.budgets.get(place);
    let mean_w = standing.and_then(|standing| standing.mean_w);
    match standing.and_then(|standing| status.meter(standing.scope?)) {
        Some(meter) => (meter.power_w, mean_w, meter.provenance),
        None => (status.power_w, mean_w, status.provenance),
    }
}
