//! Pacing mock engines under the real controller, and dying in a pause.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::load::{with_clients, with_gpu};
use crate::mock::engine::{Kind, MockEngine, generation, whole_tokens};
use crate::mock::wire::{begin_post, post};
use crate::mock::{COMPLETIONS, sleep_ms, wait_until};
use crate::process::{GateProcess, command};

/// Between the mock GPU's paused and working power, so that only pacing can meet it.
const BUDGET: &str = "--budget 250W@3s --trainer-routes";
const ENDLESS: u64 = 1_000_000;
/// More than the proof and the live loop's trial make.
const PAUSES_OF_PACING: u32 = 8;

fn wait_for_pacing(engine: &MockEngine) {
    wait_until("the engine is paced", || engine.state().pauses > PAUSES_OF_PACING);
}

#[test]
fn a_paced_reply_arrives_whole_and_the_engine_is_left_running() {
    let engine = MockEngine::start(Kind::Vllm);
    with_gpu(&engine, |gpu| {
        let flags = format!("{BUDGET} --pace vllm");
        let mut gate = GateProcess::start(gpu, &engine.server.url(), &flags);
        let load = begin_post(gate.address, COMPLETIONS, generation(ENDLESS));
        wait_for_pacing(&engine);

        let out = tempfile::tempdir().unwrap();
        let mut rival =
            command(gpu, &engine.server.url(), &format!("{flags} --listen 0 --admin 0 --out"));
        let refusal = rival.arg(out.path()).output().unwrap().stderr;
        assert!(String::from_utf8_lossy(&refusal).contains("another wattgate is pacing"));

        let pauses = engine.state().pauses;
        drop(load);
        assert_eq!(whole_tokens(&post(gate.address, COMPLETIONS, generation(300))), Some(300));
        assert!(engine.state().pauses > pauses);
        assert!(gate.stop()["paused_s"].as_f64().unwrap() > 0.0);
        assert!(!engine.state().is_paused);
    });
}

#[test]
fn a_gate_that_began_in_shadow_takes_a_busy_engine_and_its_caps_and_lets_go_again() {
    let engine = MockEngine::start(Kind::Vllm);
    with_gpu(&engine, |gpu| {
        let start = || {
            GateProcess::start(
                gpu,
                &engine.server.url(),
                "--budget 170W --pace vllm --cap --shadow",
            )
        };
        let (mut gate, rival) = (start(), start());
        let is_capped = || gpu.kept(0, "limit_w").is_some_and(|watts| watts < 690.0);
        with_clients(gate.address, 100, || {
            wait_until("it would pace", || gate.status()["duty"].as_f64() < Some(1.0));
            assert!(engine.state().pauses == 0 && gpu.writes().is_empty());
            gate.steer(gpu, "--enforce").unwrap();
            assert!(
                rival.steer(gpu, "--enforce").unwrap_err().contains("another wattgate is pacing")
            );
            wait_for_pacing(&engine);
            wait_until("it caps", is_capped);
            gate.steer(gpu, "--shadow").unwrap();
            wait_until("it lets go", || !is_capped() && !engine.state().is_paused);
            let pauses = engine.state().pauses;
            sleep_ms(400);
            assert_eq!((engine.state().pauses, is_capped()), (pauses, false));
        });
        gate.stop();
    });
}

#[test]
fn the_watchdog_resumes_an_engine_within_5_s_of_kill_9() {
    for (kind, name) in [(Kind::Vllm, "vllm"), (Kind::Sglang, "sglang")] {
        let engine = MockEngine::start(kind);
        engine.state().api_key = Some("key");
        with_gpu(&engine, |gpu| {
            let mut command =
                command(gpu, &engine.server.url(), &format!("{BUDGET} --pace {name}"));
            let mut gate = GateProcess::spawn(command.env("WATTGATE_ENGINE_API_KEY", "key"));
            let mut load = crate::mock::wire::Wire::to(gate.address);
            let head = format!("POST {COMPLETIONS} HTTP/1.1\r\nauthorization: Bearer key");
            load.send_whole(&head, generation(ENDLESS)).unwrap();
            wait_for_pacing(&engine);
            engine.state().loses_resumes = true;
            sleep_ms(50);
            wait_until("a pause lasts", || engine.state().is_paused);
            gate.signal(Signal::SIGKILL);
            let killed = Instant::now();
            gate.wait();
            sleep_ms(100);
            assert!(engine.state().is_paused);
            engine.state().loses_resumes = false;
            wait_until("the engine runs again", || !engine.state().is_paused);
            assert!(killed.elapsed() < Duration::from_secs(5));
        });
    }
}

#[test]
fn the_watchdog_leaves_a_trainers_pause_alone() {
    let engine = MockEngine::start(Kind::Vllm);
    with_gpu(&engine, |gpu| {
        let mut gate =
            GateProcess::start(gpu, &engine.server.url(), &format!("{BUDGET} --pace vllm"));
        let _load = begin_post(gate.address, COMPLETIONS, generation(ENDLESS));
        wait_for_pacing(&engine);
        assert_eq!(post(gate.address, "/pause?mode=keep&by=trainer", "").status(), 200);
        assert_eq!(gate.status()["held_by_trainer"], true);
        gate.signal(Signal::SIGKILL);
        gate.wait();
        sleep_ms(1500);
        assert!(gpu.wattgate().arg("watchdog").status().unwrap().success());
        let state = engine.state();
        assert!(state.is_paused && state.trespasses.is_empty(), "{state:?}");
    });
}

#[test]
fn an_engine_that_aborts_on_a_pause_is_served_without_pacing_and_with_an_alarm() {
    let engine = MockEngine::start(Kind::OldVllm);
    with_gpu(&engine, |gpu| {
        let mut gate =
            GateProcess::start(gpu, &engine.server.url(), &format!("{BUDGET} --pace vllm"));
        for _ in 0..4 {
            assert_eq!(whole_tokens(&post(gate.address, COMPLETIONS, generation(50))), Some(50));
        }
        gate.wait_for_alarm("aborted");
        gate.stop();
        let state = engine.state();
        assert!(state.pauses == 1 && !state.is_paused && !state.aborted.contains(&"user".into()));
    });
}
