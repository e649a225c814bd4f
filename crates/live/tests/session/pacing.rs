use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use wattgate_control::Config;
use wattgate_control::policy::{self, Observation, Policy, PolicySpec, Proposal};
use wattgate_live::{Companion, Monitor, PacingState, PauseError, Session, Steer, Turn};

use crate::machine::{Machine, PAUSED_W, alarm, run_for, wait_until};

struct FixedDuty(f64);

impl Policy for FixedDuty {
    fn propose(&mut self, _: &Observation) -> Proposal {
        Proposal { duty: self.0, ..Proposal::EVERYTHING }
    }
}

fn paused_w(monitor: &Monitor) -> Option<f64> {
    match monitor.pacing() {
        PacingState::Ready(pacing) => pacing.paused_w,
        _ => None,
    }
}

/// By the machine's own meter.
fn mean_w(machine: &Machine, monitor: &Monitor, seconds: f64) -> f64 {
    let (started, before_j) = (Instant::now(), machine.state().energy_j);
    run_for(monitor, seconds);
    (machine.state().energy_j - before_j) / started.elapsed().as_secs_f64()
}

#[test]
fn measures_the_paused_power_then_holds_the_budget_and_resumes_at_the_stop() {
    let machine = Machine::default();
    let session = Session::start(machine.paced("280W")).unwrap();
    let monitor = session.monitor();
    wait_until(|| paused_w(&monitor).is_some());
    assert!((paused_w(&monitor).unwrap() - PAUSED_W).abs() < 30.0, "{:?}", monitor.pacing());
    run_for(&monitor, 2.0);
    let mean_w = mean_w(&machine, &monitor, 3.0);
    assert!((200.0..285.0).contains(&mean_w), "{mean_w}");
    wait_until(|| machine.is_paused());
    let summary = session.stop();
    assert!(!machine.is_paused());
    let paused_by_energy_s = (400.0 * summary.duration_s - summary.energy_j) / 300.0;
    assert!((summary.paused_s - paused_by_energy_s).abs() < 0.4, "{summary:?}");
}

#[test]
fn slow_calls_to_pause_do_not_bend_the_duty() {
    let machine = Machine::default();
    machine.state().pause_takes = Duration::from_millis(20);
    let config = Config { guarded: false, ..Config::new(vec!["9000W".parse().unwrap()]) };
    let session =
        Session::start(machine.controlled(config, PolicySpec::Auto, Box::new(FixedDuty(0.5))))
            .unwrap();
    wait_until(|| machine.state().pauses > 2);
    // Counting a pause from the call would give 310 W.
    let mean_w = mean_w(&machine, &session.monitor(), 4.0);
    assert!((mean_w - 250.0).abs() < 25.0, "{mean_w}");
}

#[test]
fn nothing_is_paused_while_the_budget_is_slack() {
    let machine = Machine::default();
    let session = Session::start(machine.paced("600W")).unwrap();
    run_for(&session.monitor(), 2.0);
    assert_eq!(session.stop().paused_s, 0.0);
    assert_eq!(machine.state().pauses, 0);
}

#[test]
fn shadow_mode_and_policy_off_neither_prove_nor_pause() {
    let machine = Machine::default();
    let config = Config::new(vec!["200W".parse().unwrap()]);
    let shadow = Config { shadow: true, ..config.clone() };
    let shadow =
        Session::start(machine.controlled(shadow, PolicySpec::Auto, policy::auto())).unwrap();
    let off = Session::start(machine.controlled(config, PolicySpec::Off, policy::off())).unwrap();
    run_for(&off.monitor(), 1.5);
    wait_until(|| shadow.monitor().status().duty < 1.0);
    let state = machine.state();
    assert_eq!((state.proofs, state.pauses), (0, 0));
    drop(state);
}

#[test]
fn an_unavailable_lever_is_proved_again() {
    let machine = Machine::default();
    machine.state().proof = Some(Err(PauseError::Unavailable("still loading".into())));
    let session = Session::start(machine.paced("280W")).unwrap();
    let monitor = session.monitor();
    wait_until(|| machine.state().proofs >= 3);
    wait_until(|| {
        alarm(&monitor, "pacing_unavailable").is_some_and(|text| text.contains("loading"))
    });
    assert_eq!((monitor.status().duty, machine.state().pauses), (1.0, 0));
    machine.state().proof = None;
    wait_until(|| machine.state().pauses > 0 && alarm(&monitor, "pacing_unavailable").is_none());
}

#[test]
fn a_pause_that_is_too_slow_for_the_window_is_refused() {
    let machine = Machine::default();
    machine.state().proof = Some(Ok(0.5));
    let session = Session::start(machine.paced("280W")).unwrap();
    let monitor = session.monitor();
    assert!(matches!(monitor.wait_for_proof(60.0), PacingState::Refused(_)));
    run_for(&monitor, 1.0);
    assert!(alarm(&monitor, "pacing_refused").unwrap().contains("at least 4.0 s"));
    assert_eq!(machine.state().pauses, 0);
    assert_eq!(machine.state().proofs, 3, "one slow proof must not decide it");
}

#[test]
fn work_that_runs_on_too_long_for_the_window_ends_the_pacing() {
    let machine = Machine::default();
    machine.state().runs_on = Duration::from_millis(500);
    let session = Session::start(machine.paced("200W@500ms")).unwrap();
    wait_until(|| alarm(&session.monitor(), "pacing_refused").is_some());
    assert!(!machine.is_paused());
}

#[test]
fn work_that_runs_on_after_a_pause_lengthens_the_period() {
    let machine = Machine::default();
    machine.state().runs_on = Duration::from_millis(400);
    let session = Session::start(machine.paced("200W@5s")).unwrap();
    let monitor = session.monitor();
    wait_until(|| paused_w(&monitor).is_some());
    let PacingState::Ready(pacing) = monitor.pacing() else { panic!() };
    assert!((0.5..2.0).contains(&pacing.period_s), "{pacing:?}");
}

#[test]
fn the_trainers_hold_counts_as_paused_and_pacing_goes_on_after_it() {
    let machine = Machine::default();
    machine.state().held_by_trainer = true;
    let session = Session::start(machine.paced("280W")).unwrap();
    run_for(&session.monitor(), 1.5);
    machine.state().held_by_trainer = false;
    wait_until(|| machine.state().pauses > 0);
    assert!(session.stop().paused_s > 1.0);
}

#[test]
fn an_unattainable_budget_raises_an_alarm_and_the_workload_still_runs() {
    let machine = Machine::default();
    let session = Session::start(machine.paced("90W")).unwrap();
    let monitor = session.monitor();
    wait_until(|| alarm(&monitor, "unattainable").is_some());
    assert!(mean_w(&machine, &monitor, 1.0) > PAUSED_W + 10.0);
    assert!(alarm(&monitor, "unattainable").unwrap().contains(" W, simulated)"));
    assert!(session.stop().to_string().contains("UNATTAINABLE"));
}

struct ShadowSwitch(Arc<AtomicBool>);

impl Companion for ShadowSwitch {
    fn before(&mut self, turn: &mut Turn) {
        turn.controller.as_mut().unwrap().set_shadow(self.0.load(SeqCst));
    }
}

#[test]
fn a_stretch_of_shadow_in_a_controlled_run_has_no_pause_and_no_trial() {
    let (machine, shadow) = (Machine::default(), Arc::new(AtomicBool::new(true)));
    let mut spec = machine.paced("280W");
    spec.companions.push(Box::new(ShadowSwitch(shadow.clone())));
    let session = Session::start(spec).unwrap();
    let monitor = session.monitor();
    wait_until(|| monitor.status().duty < 1.0);
    run_for(&monitor, 0.5);
    assert_eq!(machine.state().pauses, 0);
    shadow.store(false, SeqCst);
    wait_until(|| machine.state().pauses > 2);
    shadow.store(true, SeqCst);
    wait_until(|| monitor.status().shadow && !machine.is_paused());
    run_for(&monitor, 0.3);
    let pauses = machine.state().pauses;
    run_for(&monitor, 0.7);
    assert_eq!(machine.state().pauses, pauses);
}

#[test]
fn a_run_that_began_in_shadow_proves_and_paces_once_it_is_told_to_enforce() {
    let machine = Machine::default();
    let config = Config { shadow: true, ..Config::new(vec!["280W".parse().unwrap()]) };
    let session =
        Session::start(machine.controlled(config, PolicySpec::Auto, policy::auto())).unwrap();
    let monitor = session.monitor();
    wait_until(|| monitor.status().duty < 1.0);
    assert_eq!(machine.state().proofs, 0);
    monitor.steer(Steer::Shadow(false), "test").unwrap();
    // The first pause is the trial, which shadow must cut short too.
    wait_until(|| machine.is_paused());
    monitor.steer(Steer::Shadow(true), "test").unwrap();
    wait_until(|| monitor.status().shadow && !machine.is_paused());
    monitor.steer(Steer::Shadow(false), "test").unwrap();
    wait_until(|| machine.state().pauses > 4);
    assert_eq!(machine.state().proofs, 1);
}

struct HoldsIfSilent;

impl Companion for HoldsIfSilent {
    fn before(&mut self, turn: &mut Turn) {
        turn.hold_if_silent(0.5, None);
    }
}

#[test]
fn a_pacer_whose_tick_hangs_goes_on_at_the_duty_for_a_silence() {
    let machine = Machine::default();
    let mut spec = machine.paced("600W");
    spec.control.as_mut().unwrap().workload = Some(Arc::new(machine.clone()));
    spec.companions.push(Box::new(HoldsIfSilent));
    let _session = Session::start(spec).unwrap();
    machine.state().load_hangs = true;
    wait_until(|| machine.state().pauses > 5);
    machine.state().load_hangs = false;
}
