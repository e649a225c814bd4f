//! The grid backstop in `gate` and `record`, on a fake GPU whose power swings.

use std::fs;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::fake_nvml::FakeNvml;
use crate::load::{beside, with_clients};
use crate::mock::engine::{Kind, MockEngine};
use crate::mock::{sleep_ms, wait_until};
use crate::process::GateProcess;

const QUICK: &str = "--backstop-swing 100W@400ms --backstop-escalate 200ms --backstop-calm 200ms";

/// Swings between 300 and 650 W until `is_over` holds, and then stays at 300 W.
fn swing_until(gpu: &FakeNvml, what: &str, mut is_over: impl FnMut() -> bool) {
    let mut is_high = false;
    wait_until(what, || {
        is_high = !is_high;
        gpu.set(if is_high { "watts=650" } else { "watts=300" });
        std::thread::sleep(Duration::from_millis(250));
        is_over()
    });
    gpu.set("watts=300");
}

#[test]
fn the_gate_damps_by_its_budget_and_gives_the_budget_back() {
    let (gpu, engine) = (FakeNvml::new("watts=300"), MockEngine::start(Kind::Vllm));
    let mut gate = GateProcess::start(&gpu, &engine.server.url(), &format!("--budget 1kW {QUICK}"));
    let budget_w = || gate.status()["budgets"][0]["watts"].as_f64().unwrap();
    swing_until(&gpu, "the budget is lowered", || budget_w() < 600.0);
    wait_until("all is as before", || {
        gate.status()["backstop"]["tier"] == "clear" && budget_w() == 1000.0
    });
    let alarms = gate.stop()["alarms"].to_string();
    assert!(alarms.contains("swing 100W@400ms was passed") && alarms.contains("grid_damp"));
    assert_eq!(gpu.writes(), []);
}

#[test]
fn damping_with_pacing_clips_the_crests_of_a_busy_engine() {
    const HALF_WAVE_S: f64 = 2.0;
    let (gpu, engine) = (FakeNvml::new("watts=100"), MockEngine::start(Kind::Vllm));
    let (began, drawn) = (Instant::now(), Mutex::new(Vec::new()));
    let half_wave = || (began.elapsed().as_secs_f64() / HALF_WAVE_S) as u64;
    // The engine's work costs 300 W and 650 W by turns, and this is its own meter.
    let follow = || {
        let (half, state) = (half_wave(), engine.state());
        let is_working = state.running > 0 && !state.is_paused;
        drop(state);
        let watts = if is_working { [300.0, 650.0][half as usize % 2] } else { 100.0 };
        gpu.set(&format!("watts={watts} refresh_ms=10"));
        drawn.lock().unwrap().push((half, watts));
        sleep_ms(4);
    };
    let last_crest_w = || {
        let (drawn, crest) = (drawn.lock().unwrap(), (half_wave() & !1).checked_sub(1)?);
        let watts: Vec<f64> = drawn.iter().filter(|it| it.0 == crest).map(|it| it.1).collect();
        Some(watts.iter().sum::<f64>() / watts.len() as f64)
    };
    beside(1, follow, || {
        let flags = "--budget 1kW@1s --pace vllm --backstop-swing 200W@2s --backstop-escalate 1s";
        let mut gate = GateProcess::start(&gpu, &engine.server.url(), flags);
        with_clients(gate.address, 100, || {
            wait_until("it damps", || gate.status()["backstop"]["tier"] == "damp");
            wait_until("a crest is clipped", || {
                sleep_ms(100);
                last_crest_w().is_some_and(|watts| watts < 520.0)
            });
        });
        assert!(gate.stop()["paused_s"].as_f64() > Some(0.2) && !engine.state().is_paused);
    });
}

#[test]
fn in_shadow_it_only_says_what_it_would_do() {
    let (gpu, engine) = (FakeNvml::new("watts=300"), MockEngine::start(Kind::Vllm));
    let flags = format!("--budget 1kW --shadow --backstop-cap --backstop-command >ran {QUICK}");
    let gate = GateProcess::start(&gpu, &engine.server.url(), &flags);
    swing_until(&gpu, "the last tier", || gate.status()["backstop"]["tier"] == "command");
    assert_eq!(gate.status()["budgets"][0]["watts"], 1000.0);
    assert!(gpu.writes().is_empty() && !gate.run_folder().with_file_name("ran").exists());
}

#[test]
fn a_recording_caps_and_runs_the_command_and_undoes_both() {
    let gpu = FakeNvml::new("watts=300");
    let told = gpu.dir().join("told");
    let text = r#"echo "$WATTGATE_BACKSTOP_EVENT $WATTGATE_BACKSTOP_RULE" | tee -a told"#;
    let mut record = gpu.wattgate();
    record.args(["record", "--sensor", "nvml", "--duration", "2min", "--out", "run", "--json"]);
    record.args(QUICK.split(' ')).args(["--backstop-cap", "--backstop-command", text]);
    let record = record.current_dir(gpu.dir()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let (record, limit_w) = (record.unwrap(), || gpu.kept(0, "limit_w").unwrap_or(700.0));

    swing_until(&gpu, "the last tier", || told.exists() && limit_w() < 600.0);
    wait_until("the cap is back", || limit_w() == 700.0);
    wait_until("the command hears of the end", || {
        let lines = fs::read_to_string(&told).unwrap();
        lines.starts_with("raised swing 100W@400ms\ncleared swing 100W@400ms\n")
    });
    kill(Pid::from_raw(record.id().cast_signed()), Signal::SIGTERM).unwrap();
    let result: Value = serde_json::from_slice(&record.wait_with_output().unwrap().stdout).unwrap();
    assert!(result["warnings"].to_string().contains("grid_cap"));
}

#[test]
fn a_tier_without_a_rule_is_refused() {
    let gpu = FakeNvml::new("");
    let flags = ["record", "--duration", "1s", "--out", "run", "--backstop-cap"];
    let output = gpu.wattgate().current_dir(gpu.dir()).args(flags).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("no rule to watch"));
}
