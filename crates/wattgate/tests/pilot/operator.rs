//! `pilot plan`, the gate's blocks and `pilot report`.

use std::fs;

use serde_json::Value;

use crate::fake_nvml::FakeNvml;
use crate::load::{with_clients, with_gpu};
use crate::mock::engine::{Kind, MockEngine};
use crate::mock::{sleep_ms, wait_until};
use crate::process::{GateProcess, command};
use crate::{assert_near, finished, wattgate};

/// Four pairs of short blocks, which no loss of throughput stops.
const BRIEF: &str = "pilot plan --budget 500W@200ms --block 600ms --washout 200ms --stage-length 1s \
                     --noise 0% --stop-loss 100% --seed 1 --out plan.toml";

fn gate_flags(gpu: &FakeNvml) -> String {
    format!("--budget 500W@200ms --pilot {}", gpu.dir().join("plan.toml").display())
}

/// Keeps four requests going until the pilot is over, and gives the status then.
fn serve_until_over(gate: &GateProcess) -> Value {
    with_clients(gate.address, 5, || {
        wait_until("the pilot is over", || gate.status()["pilot"]["over"] == true);
    });
    gate.status()
}

fn report(gpu: &FakeNvml, gate: &GateProcess, status: i32) -> (Value, String) {
    let mut report = wattgate(gpu, "pilot report --json --html report.html plan.toml");
    finished(report.arg(gate.run_folder()), status)
}

#[test]
fn the_gate_alternates_by_the_plan_and_the_report_sees_what_control_cost() {
    let (gpu, engine) = (FakeNvml::new("watts=300"), MockEngine::start(Kind::Vllm));
    finished(&mut wattgate(&gpu, BRIEF), 0);
    let flags = format!("{} --policy static:1", gate_flags(&gpu));
    let mut gate = GateProcess::start(&gpu, &engine.server.url(), &flags);
    let status = serve_until_over(&gate);
    assert!(status["shadow"] == true && status["pilot"]["stopped"].is_null(), "{status}");
    gate.stop();

    let (verdict, _) = report(&gpu, &gate, 1);
    assert!(verdict["decision"] == "no-go" && verdict["pairs"] == 4, "{verdict}");
    assert!(verdict["finding"].as_str().unwrap().contains("loss of throughput"));
    let [shadow, control] = [0, 1].map(|at| verdict["modes"][at]["mean_wait_s"].as_f64().unwrap());
    assert!(control > 2.0 * shadow, "{verdict}");

    let plan = fs::read_to_string(gpu.dir().join("plan.toml")).unwrap();
    let eased = plan.replace("max_throughput_loss = 0.05", "max_throughput_loss = 0.95");
    fs::write(gpu.dir().join("plan.toml"), eased).unwrap();
    assert!(report(&gpu, &gate, 2).1.contains("before an edit"));
}

/// Follows a pilot on a busy engine through a block of each mode and into control again.
fn alternate_with(lever: &str, is_held: impl Fn(&MockEngine, &FakeNvml) -> bool) {
    let engine = MockEngine::start(Kind::Vllm);
    with_gpu(&engine, |gpu| {
        let plan = "pilot plan --budget 300W@1s --block 2s --washout 1s --stage-length 1min \
                    --noise 0% --stop-loss 100% --stop-violations 100% --seed 1 --out plan.toml";
        finished(&mut wattgate(gpu, plan), 0);
        let flags = format!("{} {lever}", gate_flags(gpu).replace("500W@200ms", "300W@1s"));
        let mut gate = GateProcess::start(gpu, &engine.server.url(), &flags);
        let is_shadow = || gate.status()["shadow"] == true;
        let is_held = || is_held(&engine, gpu);
        with_clients(gate.address, 50, || {
            wait_until("control holds back", || !is_shadow() && is_held());
            wait_until("shadow lets go", || is_shadow() && !is_held());
            // A proof or a trial that was under way has ended by then.
            sleep_ms(300);
            for _ in 0..100 {
                assert!(!(is_shadow() && is_held() && is_shadow()), "{lever} acted in shadow");
                sleep_ms(5);
            }
            wait_until("control holds back again", || !is_shadow() && is_held());
        });
        let alarms = gate.stop()["alarms"].to_string();
        assert!(!["pacing_", "cap_", "pilot_"].iter().any(|it| alarms.contains(it)), "{alarms}");
        assert!(!is_held());
    });
}

#[test]
fn pauses_and_caps_come_and_go_with_the_blocks() {
    std::thread::scope(|scope| {
        scope.spawn(|| alternate_with("--pace vllm", |engine, _| engine.state().is_paused));
        alternate_with("--cap", |_, gpu| gpu.kept(0, "limit_w").is_some_and(|watts| watts < 690.0));
    });
}

#[test]
fn an_operators_switch_to_shadow_holds_until_it_is_undone() {
    let (gpu, engine) = (FakeNvml::new("watts=300"), MockEngine::start(Kind::Vllm));
    finished(&mut wattgate(&gpu, &BRIEF.replace("length 1s", "length 1min")), 0);
    let gate = GateProcess::start(&gpu, &engine.server.url(), &gate_flags(&gpu));
    gate.steer(&gpu, "--shadow").unwrap();
    wait_until("it says so", || gate.status()["alarms"].to_string().contains("pilot_suspended"));
    // Longer than the two blocks of shadow that can follow each other.
    for _ in 0..15 {
        assert_eq!(gate.status()["shadow"], true);
        sleep_ms(100);
    }
    let pairs = || gate.status()["pilot"]["pairs_done"].as_u64().unwrap();
    let before = pairs();
    gate.steer(&gpu, "--enforce").unwrap();
    with_clients(gate.address, 5, || wait_until("the pilot goes on", || pairs() > before));
}

#[test]
fn a_stop_rule_puts_the_gate_in_shadow_for_good() {
    let (gpu, engine) = (FakeNvml::new("watts=600"), MockEngine::start(Kind::Vllm));
    finished(wattgate(&gpu, BRIEF).args(["--rollback", "Page the operator."]), 0);
    let mut gate = GateProcess::start(&gpu, &engine.server.url(), &gate_flags(&gpu));
    let status = serve_until_over(&gate);
    assert!(
        status["shadow"] == true && status["alarms"].to_string().contains("Page the operator.")
    );
    gate.stop();
    assert!(report(&gpu, &gate, 1).0["finding"].as_str().unwrap().contains("budget was passed"));

    let other = gate_flags(&gpu).replace("500W", "900W") + " --listen 0 --admin 0 --out other";
    let mut other = command(&gpu, &engine.server.url(), &other);
    assert!(finished(other.current_dir(gpu.dir()), 2).1.contains("--budget 500W@200ms"));
}

#[test]
fn a_plan_grows_with_the_noise_in_a_log_and_is_never_overwritten() {
    let gpu = FakeNvml::new("");
    let rows =
        (0..=1200).map(|minute| format!("{},{}\n", minute * 60, 850 + minute / 30 % 2 * 300));
    fs::write(gpu.dir().join("log.csv"), format!("time_s,power_w\n{}", rows.collect::<String>()))
        .unwrap();
    let plan = |flags: &str, status| {
        finished(
            &mut wattgate(&gpu, &format!("pilot plan --json --budget 1kW@30s {flags}")),
            status,
        )
    };
    let (quiet, _) = plan("--noise 5% --gpus 100 --gpu-hour-price 2", 0);
    assert_eq!(quiet["duration_s"], 28.0 * 86_400.0);
    assert_near(&quiet["cost"]["expected"], 0.01 * 100.0 * (84.0 + 1.1 * 168.0) * 2.0, 1e-6);
    let (noisy, _) = plan("--from log.csv --out plan.toml", 0);
    assert_near(&noisy["plan"]["sizing"]["noise"], 0.3, 1e-6);
    // ((1.645 + 0.842) x 0.3 / 0.04) squared is 348, and Student's points add one or two.
    assert_near(&noisy["plan"]["blocks"]["pairs"], 349.0, 1.0);
    assert!(plan("--out plan.toml", 2).1.contains("overwritten"));
    assert!(plan("--from log.csv --block 10h", 2).1.contains("under 8 busy blocks"));
}
