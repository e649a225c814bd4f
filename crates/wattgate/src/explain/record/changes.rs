//! Sorts a run's changes as they stream past: budgets' moves, reports on events, and the rest.

use std::collections::HashMap;

use serde_json::Value;
use wattgate_analysis::{Change, EventReport, Options};
use wattgate_control::{Budget, Config, Scope};

/// A setting that moves every second for a week stays under this.
const MOST_CHANGES: usize = 1_000_000;
/// A budget's moves are all judged, but the list is for people to read.
const MOST_BUDGET_ROWS: usize = 1000;
const MOST_EVENTS: usize = 10_000;
/// Steps of a ramp follow each other sooner than this.
const RAMP_STEP_S: f64 = 120.0;

/// One budget with one window.
pub(super) struct Lane {
    /// Its place among all of the run's budgets.
    place: usize,
    /// `None` on the total.
    scope: Option<Scope>,
    budget: Budget,
    moves: Vec<(f64, f64)>,
}

impl Lane {
    pub(super) fn new(place: usize, scope: Option<Scope>, budget: Budget) -> Self {
        Self { place, scope, budget, moves: Vec::new() }
    }

    /// Infinite while another window has taken its place.
    fn watts(&self) -> f64 {
        self.moves.last().map_or(self.budget.watts, |(_, watts)| *watts)
    }
}

/// The row that lists a budget's latest moves.
struct Row {
    index: usize,
    last_s: f64,
    rose: bool,
}

#[derive(Default)]
pub(super) struct Changes {
    lanes: Vec<Lane>,
    pub(super) listed: Vec<Change>,
    pub(super) left_out: u64,
    pub(super) events: Vec<EventReport>,
    /// Some budget had more windows than can be checked.
    pub(super) lost_a_window: bool,
    rows: HashMap<usize, Row>,
    budget_rows: usize,
}

impl Changes {
    pub(super) fn new(lanes: Vec<Lane>) -> Self {
        Self { lanes, ..Self::default() }
    }

    pub(super) fn take(&mut self, change: Change) {
        match change.name.as_str() {
            "budget" | "budgets" | "budget_w" => self.take_budget(change),
            "event" if change.value["asked_w"].is_number() => self.take_event(change.value),
            _ if self.listed.len() < MOST_CHANGES => self.listed.push(change),
            _ => self.left_out += 1,
        }
    }

    fn take_event(&mut self, value: Value) {
        let Ok(report) = serde_json::from_value::<EventReport>(value) else { return };
        let is_same = |it: &EventReport| (it.number, &it.id) == (report.number, &report.id);
        match self.events.iter().rposition(is_same) {
            Some(earlier) => self.events[earlier] = report,
            None if self.events.len() < MOST_EVENTS => self.events.push(report),
            None => self.left_out += 1,
        }
    }

    fn take_budget(&mut self, change: Change) {
        let (t_s, value) = (change.t_s, &change.value);
        let mut moved = None;
        for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            if let Some((place, budget)) = self.budget_in(value) {
                moved = self.move_to(t_s, place, budget).map(|was_w| (place, budget.watts > was_w));
            }
        }
        if moved.is_some_and(|(place, rose)| self.lengthen_row(place, rose, &change)) {
            return;
        }
        if self.budget_rows >= MOST_BUDGET_ROWS {
            self.rows.clear();
            self.left_out += 1;
            return;
        }
        let index = self.listed.len();
        self.rows.extend(moved.map(|(place, rose)| (place, Row { index, last_s: t_s, rose })));
        self.budget_rows += 1;
        self.listed.push(change);
    }

    /// Without a place it is the first budget with that window; a plain number is the very first.
    fn budget_in(&self, value: &Value) -> Option<(usize, Budget)> {
        let budget: Budget = match value {
            Value::String(text) => text.parse().ok()?,
            Value::Number(watts) => Budget { watts: watts.as_f64()?, ..self.lanes.first()?.budget },
            other => {
                Budget { watts: other["watts"].as_f64()?, window_s: other["window_s"].as_f64()? }
            }
        };
        let by_window = || self.lanes.iter().find(|lane| lane.budget.window_s == budget.window_s);
        let place = value["place"].as_u64().map(|place| place as usize);
        let place = place.or_else(|| by_window().map(|lane| lane.place))?;
        (budget.watts > 0.0 && budget.window_s > 0.0).then_some((place, budget))
    }

    /// Gives the watts that it had before.
    fn move_to(&mut self, t_s: f64, place: usize, budget: Budget) -> Option<f64> {
        let is_own = |lane: &Lane| lane.place == place;
        let in_force = self.lanes.iter().position(|lane| is_own(lane) && lane.watts().is_finite());
        let scope = self.lanes.iter().find(|lane| is_own(lane))?.scope;
        let was_w = in_force.map_or(budget.watts, |lane| self.lanes[lane].watts());
        let mut lane =
            self.lanes.iter().position(|it| is_own(it) && it.budget.window_s == budget.window_s);
        if lane.is_none() && self.lanes.len() < Config::MOST_BUDGETS {
            lane = Some(self.lanes.len());
            self.lanes.push(Lane { place, scope, budget, moves: vec![(-1.0, f64::INFINITY)] });
        }
        if let Some(old) = in_force.filter(|old| Some(*old) != lane) {
            self.lanes[old].moves.push((t_s, f64::INFINITY));
        }
        self.lost_a_window |= lane.is_none();
        let moves = &mut self.lanes[lane?].moves;
        // A new window takes over from the old one's watts, so that a cut has its time to drain.
        moves.extend((lane != in_force && was_w != budget.watts).then_some((t_s, was_w)));
        moves.push((t_s, budget.watts));
        Some(was_w)
    }

    /// The steps of a ramp share a row, as do a pool's grants.
    fn lengthen_row(&mut self, place: usize, rose: bool, change: &Change) -> bool {
        let (Some(row), Some(cause)) = (self.rows.get_mut(&place), change.value["cause"].as_str())
        else {
            return false;
        };
        let value = &mut self.listed[row.index].value;
        let is_ramp = cause != "set" && rose == row.rose && change.t_s - row.last_s < RAMP_STEP_S;
        let is_alike = value["cause"] == cause && value["window_s"] == change.value["window_s"];
        if !is_alike || !(is_ramp || cause == "pool") {
            return false;
        }
        value["moves"] = (value["moves"].as_u64().unwrap_or(1).saturating_add(1)).into();
        value["over_s"] =
            (value["over_s"].as_f64().unwrap_or(0.0) + change.t_s - row.last_s).into();
        value["watts"] = change.value["watts"].clone();
        row.last_s = change.t_s;
        true
    }

    /// Whether both runs had the same budgets from start to end.
    pub(super) fn stood_as(&self, other: &Self) -> bool {
        let standing = |changes: &Self| -> Option<Vec<_>> {
            let still = |lane: &Lane| lane.moves.is_empty().then_some((lane.scope, lane.budget));
            changes.lanes.iter().map(still).collect()
        };
        standing(self).is_some_and(|own| Some(own) == standing(other))
    }

    /// Gives `options` the run's budgets, each with its moves.
    pub(super) fn budgets_into(self, options: &mut Options) {
        for Lane { scope, budget, mut moves, .. } in self.lanes {
            moves.sort_by(|a, b| a.0.total_cmp(&b.0));
            match scope {
                None => {
                    options.budgets.push(budget);
                    options.budget_moves.push(moves.into());
                }
                Some(scope) => {
                    options.scoped_budgets.push((scope, budget));
                    options.scoped_moves.push(moves.into());
                }
            }
        }
    }
}
