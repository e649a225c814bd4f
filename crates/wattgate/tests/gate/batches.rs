//! A trainer's batches under the real controller: split, or capped inside SGLang.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::fake_nvml::FakeNvml;
use crate::mock::sglang::MockSglang;
use crate::mock::wait_until;
use crate::mock::wire::{Server, post};
use crate::process::GateProcess;

const FLAGS: &str = "--budget 500W --policy static:4";

#[test]
fn a_split_batch_keeps_to_the_limit_and_its_latency_is_published() {
    let (engine, gpu) = (MockSglang::start(None), FakeNvml::new("watts=100"));
    let flags = format!("{FLAGS} --split sglang --default-priority batch");
    let mut gate = GateProcess::start(&gpu, &engine.server.url(), &flags);
    let batch = json!({"text": (0..16).map(|it| it.to_string()).collect::<Vec<_>>()}).to_string();
    let split = post(gate.address, "/generate", &batch);
    assert!(engine.state().most_running <= 4);
    assert_eq!(split.text(), post(engine.server.address, "/generate", &batch).text());
    wait_until("the status has its latency", || {
        gate.status()["recent_latency"]["batch"]["first_token_p99_s"].as_f64() > Some(0.15)
    });
    let summary = gate.stop();
    assert_eq!(summary["latency"]["batch"]["requests"], 1);
    assert_eq!((&summary["traffic"]["sent_parts"], &summary["tokens"]), (&json!(16), &json!(48)));
}

#[test]
fn sglangs_cap_comes_back_at_exit_and_after_kill_9() {
    let (engine, gpu) = (MockSglang::start(Some(20)), FakeNvml::new("watts=100"));
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let flags = format!("{FLAGS} --sglang-cap");
        let mut gate = GateProcess::start(&gpu, &engine.server.url(), &flags);
        wait_until("the cap is lowered", || engine.state().cap <= Some(4));
        post(gate.address, "/generate", json!({"text": vec!["a"; 16]}).to_string());
        assert!(engine.state().most_running <= 4);
        gate.signal(signal);
        gate.wait();
        assert!(signal == Signal::SIGKILL || engine.state().cap == Some(20));
        wait_until("the cap is back", || engine.state().cap == Some(20));
    }
    let user = nix::unistd::geteuid();
    let log = gpu.dir().join(format!("journal/journal-{user}/watchdog.log"));
    wait_until("the watchdog says what it did", || {
        std::fs::read_to_string(&log).unwrap().contains("put back SGLang's cap")
    });
}

#[test]
fn an_engine_without_the_cap_is_served_with_an_alarm() {
    let (server, gpu) = (Server::echo(), FakeNvml::new("watts=100"));
    let gate = GateProcess::start(&gpu, &server.url(), &format!("{FLAGS} --sglang-cap"));
    gate.wait_for_alarm("SGLang 1.0");
    assert_eq!(post(gate.address, "/generate", "{}").status(), 200);
}
