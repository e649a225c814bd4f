//! A budget on a meter that is wider and slower than the main total.

use std::time::Instant;

use wattgate_control::policy::{self, PolicySpec};
use wattgate_control::{Config, Device, Scope, State};
use wattgate_host::sensor::{Cadence, Sample, Sensor, SensorError, SensorSet};
use wattgate_live::{Session, Spec};

use crate::machine::{Machine, alarm, run_for, wait_until};

const BUDGET_W: f64 = 600.0;

/// Draws a fifth more than the machine inside it, and 300 W besides.
struct Node {
    inside: Machine,
    last: (Instant, f64),
}

impl Sensor for Node {
    fn device(&self) -> Device {
        Device { id: "node".into(), scope: Scope::Node, ..self.inside.device() }
    }

    fn read(&mut self) -> Result<Sample, SensorError> {
        let now = (Instant::now(), self.inside.read()?.counter_j.unwrap());
        let (since, before_j) = std::mem::replace(&mut self.last, now);
        let inside_w = (now.1 - before_j) / (now.0 - since).as_secs_f64();
        Ok(Sample { power_w: Some(1.2 * inside_w + 300.0), averaged_over_s: 0.5, counter_j: None })
    }

    fn cadence(&self) -> Cadence {
        Cadence { period_s: 0.5, refresh_s: None }
    }
}

fn node_around(machine: &Machine) -> SensorSet {
    let last = (Instant::now(), machine.state().energy_j);
    SensorSet::new("node", vec![Box::new(Node { inside: machine.clone(), last })])
}

fn under_a_node_budget(machine: &Machine) -> Spec {
    let budgets = vec![format!("{BUDGET_W}W@2s").parse().unwrap()];
    let config = Config { budget_scopes: vec![Some(Scope::Node)], ..Config::new(budgets) };
    machine.controlled(config, PolicySpec::Auto, policy::auto())
}

/// The node's true mean over four seconds, after the loop has settled.
fn settled_w(machine: &Machine, session: &Session) -> f64 {
    run_for(&session.monitor(), 4.0);
    let (began, before_j) = (Instant::now(), machine.state().energy_j);
    run_for(&session.monitor(), 4.0);
    1.2 * (machine.state().energy_j - before_j) / began.elapsed().as_secs_f64() + 300.0
}

#[test]
fn a_node_budget_is_held_through_the_boards_and_judged_by_the_nodes_meter() {
    let machine = Machine::default();
    let mut spec = under_a_node_budget(&machine);
    spec.other_meters.push(node_around(&machine));
    let session = Session::start(spec).unwrap();
    // Left alone it draws 780 W, and at the lowest duty 456 W.
    let true_w = settled_w(&machine, &session);
    assert!((480.0..=BUDGET_W).contains(&true_w), "{true_w}");

    let (monitor, status) = (session.monitor(), session.monitor().status());
    let standing = status.budgets[0];
    assert_eq!((standing.scope, standing.watts), (Some(Scope::Node), BUDGET_W));
    assert!(standing.mean_w.unwrap() > 440.0 && status.power_w.unwrap() < 400.0, "{status:?}");
    assert!(status.meter(Scope::Node).unwrap().estimated_w.unwrap() > 400.0);

    machine.state().read_error = Some(SensorError::Failed("unplugged".into()));
    wait_until(|| alarm(&monitor, "other_meter_stale").is_some());
    assert_eq!(monitor.status().state, State::Stale);
    assert_eq!(monitor.status().budgets[0].mean_w, None);
}

#[test]
fn a_slow_meter_alone_is_the_total_and_holds_its_budget() {
    let machine = Machine::default();
    let mut spec = Spec::new("test", node_around(&machine), 0.1);
    spec.control = under_a_node_budget(&machine).control;
    let session = Session::start(spec).unwrap();
    let true_w = settled_w(&machine, &session);
    assert!((470.0..=1.02 * BUDGET_W).contains(&true_w), "{true_w}");
    assert_eq!(session.stop().budgets[0].scope, None);
}
