//! The gate while its sensor misbehaves.

use crate::fake_nvml::FakeNvml;
use crate::mock::engine::{Kind, MockEngine, generation, whole_tokens};
use crate::mock::wait_until;
use crate::mock::wire::begin_post;
use crate::process::GateProcess;

#[test]
fn with_a_hung_gpu_it_serves_at_a_safe_limit_recovers_and_still_stops() {
    let (gpus, engine) = (FakeNvml::new("gpus=2"), MockEngine::start(Kind::Vllm));
    let mut gate = GateProcess::start(&gpus, &engine.server.url(), "--budget 1kW");
    for _ in 0..2 {
        gpus.set("gpus=2");
        wait_until("readings come", || gate.status()["state"] == "holding");
        gpus.set("gpus=2 1.instant=hang");
        wait_until("readings are stale", || gate.status()["state"] == "stale");
    }
    let mut client = begin_post(gate.address, "/v1/completions", generation(5));
    assert_eq!(whole_tokens(&client.message().unwrap()), Some(5));
    let status = gate.status();
    assert_eq!(status["reason"], "stale_readings");
    assert!(status["power_w"].is_null() && status["limit"].as_u64().unwrap() < 16_384, "{status}");
    assert!(gate.stop()["alarms"].to_string().contains("GPU-1000-fake"));
}

#[test]
fn readings_that_are_too_slow_for_the_window_raise_an_alarm() {
    let engine = MockEngine::start(Kind::Vllm);
    let cases = [
        ("instant=3 energy=3", "are averages over 1.00 s"),
        ("refresh_ms=800 ripple_w=5", "change only every 0."),
    ];
    for (settings, told) in cases {
        let gpu = FakeNvml::new(settings);
        let gate = GateProcess::start(&gpu, &engine.server.url(), "--budget 1kW@1s");
        gate.wait_for_alarm(told);
    }
}
