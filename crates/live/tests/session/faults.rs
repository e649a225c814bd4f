use std::sync::Arc;
use std::time::{Duration, Instant};

use wattgate_control::policy::{Observation, Policy, PolicySpec, Proposal};
use wattgate_control::{Config, State};
use wattgate_host::sensor::{SensorError, SensorSet};
use wattgate_live::{PacingState, PauseError, Session, Spec, StartError};
use wattgate_record::{EventKind, Record};

use crate::machine::{Machine, alarm, run_for, wait_until};

fn with_queue(mut spec: Spec, machine: &Machine) -> Spec {
    spec.control.as_mut().unwrap().workload = Some(Arc::new(machine.clone()));
    spec
}

/// Waits for a whole second without a pause.
fn wait_until_pacing_ends(machine: &Machine) {
    wait_until(|| {
        let pauses = machine.state().pauses;
        std::thread::sleep(Duration::from_secs(1));
        pauses == machine.state().pauses && !machine.is_paused()
    });
}

#[test]
fn a_hung_device_stalls_neither_the_other_nor_the_stop() {
    let (hung, well) = (Machine::default(), Machine::default());
    let sensors = SensorSet::new("pretend", vec![Box::new(hung.clone()), Box::new(well.clone())]);
    let session = Session::start(Spec::new("test", sensors, 0.1)).unwrap();
    let monitor = session.monitor();
    wait_until(|| monitor.status().power_w.is_some());
    hung.state().read_hangs = true;
    wait_until(|| alarm(&monitor, "stale").is_some_and(|text| text.contains("hangs")));
    let (hung_reads, well_reads) = (hung.state().reads, well.state().reads);
    wait_until(|| well.state().reads > well_reads + 5);
    assert_eq!(hung.state().reads, hung_reads, "reads piled up");
    assert_eq!((monitor.status().power_w, monitor.status().state), (None, State::Stale));
    session.stop();
    hung.state().read_hangs = false;
}

#[test]
fn failed_reads_are_a_recorded_gap_and_readings_come_back() {
    let (machine, out) = (Machine::default(), tempfile::tempdir().unwrap());
    let mut spec = machine.measured();
    spec.out = Some(out.path().into());
    let session = Session::start(spec).unwrap();
    let monitor = session.monitor();
    wait_until(|| monitor.status().power_w.is_some());
    machine.state().read_error = Some(SensorError::Failed("not ready".into()));
    let failing_since = Instant::now();
    wait_until(|| alarm(&monitor, "stale").is_some_and(|text| text.contains("not ready")));
    machine.state().read_error = None;
    let gap_s = failing_since.elapsed().as_secs_f64();
    wait_until(|| alarm(&monitor, "stale").is_none());
    let summary = session.stop();
    assert!(summary.energy_j < 400.0 * (summary.duration_s - 0.9 * gap_s), "{summary:?}");

    let record = Record::open(out.path()).unwrap();
    let events: Vec<EventKind> = record.events().map(|event| event.unwrap().kind).collect();
    assert!(events.contains(&EventKind::AlarmCleared { name: "stale".into() }));
    let counts = events.iter().map(|event| match event {
        EventKind::DroppedReadings { count, .. } => *count,
        _ => 0,
    });
    assert!(summary.dropped_readings > 0 && counts.sum::<u64>() == summary.dropped_readings);
}

#[test]
fn a_device_that_can_never_be_read_keeps_the_run_from_starting() {
    let machine = Machine::default();
    machine.state().read_error = Some(SensorError::Unusable("no such reading".into()));
    assert!(matches!(Session::start(machine.measured()), Err(StartError::Unreadable { .. })));
}

#[test]
fn the_first_allowance_is_given_before_start_returns_and_decisions_are_recorded() {
    let (machine, out) = (Machine::default(), tempfile::tempdir().unwrap());
    let mut spec = with_queue(machine.paced("600W"), &machine);
    spec.out = Some(out.path().into());
    let session = Session::start(spec).unwrap();
    assert!(!machine.state().allowances.is_empty());
    run_for(&session.monitor(), 0.5);
    assert_eq!(session.stop().tokens, Some(7));

    let record = Record::open(out.path()).unwrap();
    let tokens: Vec<_> = record.decisions().map(|row| row.unwrap().tokens).collect();
    assert_eq!(tokens, vec![Some(7); machine.state().allowances.len()]);
    assert_eq!(record.manifest().budgets[0].watts, 600.0);
}

struct PanicsOncePaced(Machine);

impl Policy for PanicsOncePaced {
    fn propose(&mut self, _: &Observation) -> Proposal {
        assert!(self.0.state().pauses < 3, "a fault that the test asked for");
        Proposal::EVERYTHING
    }
}

#[test]
fn a_panic_in_the_controller_ends_pacing_but_not_serving_or_measuring() {
    let machine = Machine::default();
    let config = Config::new(vec!["200W".parse().unwrap()]);
    let spec =
        machine.controlled(config, PolicySpec::Auto, Box::new(PanicsOncePaced(machine.clone())));
    let session = Session::start(with_queue(spec, &machine)).unwrap();
    let monitor = session.monitor();
    wait_until(|| alarm(&monitor, "controller_failed").is_some());
    wait_until_pacing_ends(&machine);
    wait_until(|| monitor.status().power_w.is_some_and(|watts| watts > 390.0));
    let allowance = *machine.state().allowances.last().unwrap();
    assert!((1..u32::MAX).contains(&allowance.sequences) && allowance.prompt_tokens > 0);
}

#[test]
fn a_budget_has_no_mean_while_its_sensor_is_silent() {
    let machine = Machine::default();
    let session = Session::start(machine.paced("200W")).unwrap();
    let monitor = session.monitor();
    wait_until(|| monitor.status().budgets[0].mean_w.is_some());
    machine.state().read_error = Some(SensorError::Failed("unplugged".into()));
    wait_until(|| alarm(&monitor, "stale").is_some());
    assert_eq!(monitor.status().budgets[0].mean_w, None);
}

#[test]
fn a_stalled_tick_ends_pacing_and_shows_in_the_status() {
    let machine = Machine::default();
    let session = Session::start(with_queue(machine.paced("200W"), &machine)).unwrap();
    wait_until(|| machine.state().pauses >= 3);
    machine.state().load_hangs = true;
    wait_until(|| alarm(&session.monitor(), "loop_stalled").is_some());
    assert_eq!(session.monitor().status().budgets[0].mean_w, None);
    wait_until_pacing_ends(&machine);
    session.stop();
    machine.state().load_hangs = false;
}

#[test]
fn a_panic_in_the_middle_of_a_pause_resumes_the_workload() {
    let machine = Machine::default();
    machine.state().pause_panics = true;
    let session = Session::start(machine.paced("200W")).unwrap();
    wait_until(|| matches!(session.monitor().pacing(), PacingState::Refused(_)));
    wait_until(|| !machine.is_paused());
    assert_eq!(machine.state().pauses, 1);
}

#[test]
fn a_failed_resume_is_tried_until_it_works() {
    let machine = Machine::default();
    machine.state().resume_error = Some(PauseError::Refused("connection reset".into()));
    let session = Session::start(machine.paced("200W")).unwrap();
    wait_until(|| alarm(&session.monitor(), "resume_failed").is_some());
    assert!(machine.is_paused());
    machine.state().resume_error = None;
    wait_until(|| !machine.is_paused());
}
