//! Three mock replicas, each on GPUs of its own, under one budget.

use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::fake_nvml::FakeNvml;
use crate::load::{beside, with_clients};
use crate::mock::engine::{Kind, MockEngine, generation};
use crate::mock::wire::{begin_post, dead_address};
use crate::mock::{COMPLETIONS, sleep_ms, wait_until};
use crate::process::{GateProcess, command};

/// Each of a replica's two GPUs draws 200 W while it works, and else 50 W.
struct Node {
    engines: [MockEngine; 3],
    gpus: FakeNvml,
    /// The mocks' own meter.
    readings_w: Mutex<Vec<(Instant, f64)>>,
}

impl Node {
    fn run(flags: &str, test: impl FnOnce(&Self, &mut GateProcess)) {
        let engines = [(); 3].map(|()| MockEngine::start(Kind::Vllm));
        let node = Self { engines, gpus: FakeNvml::new(""), readings_w: Mutex::default() };
        let upstream = |place: usize| {
            format!("{},devices={},{}", node.engines[place].server.url(), 2 * place, 2 * place + 1)
        };
        let flags = format!("--upstream {} --upstream {} {flags}", upstream(1), upstream(2));
        node.follow();
        let start = || GateProcess::start(&node.gpus, &upstream(0), &flags);
        beside(1, || node.follow(), || test(&node, &mut start()));
    }

    /// The last two GPUs are another job's.
    fn follow(&self) {
        let works = |engine: &MockEngine| {
            let state = engine.state();
            state.running > 0 && !state.is_paused
        };
        let each_w = self.engines.each_ref().map(|it| if works(it) { 200.0 } else { 50.0 });
        let settings: Vec<_> =
            (0..6).map(|gpu| format!("{gpu}.watts={}", each_w[gpu / 2])).collect();
        self.gpus.set(&format!("gpus=8 watts=700 refresh_ms=10 {}", settings.join(" ")));
        self.readings_w.lock().unwrap().push((Instant::now(), 2.0 * each_w.iter().sum::<f64>()));
        sleep_ms(5);
    }

    fn mean_w(&self, window_s: f64) -> f64 {
        let readings = self.readings_w.lock().unwrap();
        let first = readings.partition_point(|(at, _)| at.elapsed().as_secs_f64() > window_s);
        let spans =
            readings[first..].windows(2).map(|it| ((it[1].0 - it[0].0).as_secs_f64(), it[0].1));
        let (seen_s, energy_j) = spans.fold((0.0, 0.0), |sum, (s, w)| (sum.0 + s, sum.1 + s * w));
        energy_j / seen_s
    }

    fn wait_for_pacing(&self, place: usize) {
        let pauses = self.engines[place].state().pauses;
        wait_until("a replica is paced", || self.engines[place].state().pauses > pauses + 8);
    }
}

fn each(status: &Value, key: &str) -> Vec<Value> {
    status["replicas"].as_array().unwrap().iter().map(|replica| replica[key].clone()).collect()
}

#[test]
fn pacing_holds_the_sum_and_no_request_is_lost_while_a_replica_is_away() {
    // Less than one working replica needs, so that sparing the others cannot take the place of pacing.
    Node::run("--budget 550W@2s --pace vllm", |node, gate| {
        let server = &node.engines[2].server;
        wait_until("all are proven", || node.engines.iter().all(|it| it.state().pauses > 0));
        wait_until("the proof is over", || node.engines[2].state().running == 0);
        server.go_down();
        sleep_ms(50);
        with_clients(gate.address, 40, || {
            gate.wait_for_alarm("replica_down");
            node.wait_for_pacing(0);
            server.come_back();
            node.wait_for_pacing(2);
            assert_eq!(each(&gate.status(), "health"), ["up"; 3]);
            sleep_ms(2000);
            let mean_w = node.mean_w(2.0);
            assert!((380.0..=561.0).contains(&mean_w), "{mean_w} W");
        });
        let summary = gate.stop();
        let tokens: u64 = each(&summary, "tokens").iter().map(|it| it.as_u64().unwrap()).sum();
        assert_eq!(
            (&summary["tokens"], &summary["traffic"]["upstream_errors"]),
            (&tokens.into(), &0.into())
        );
        assert_eq!(each(&summary, "devices")[1], json!(["GPU-2000-fake", "GPU-3000-fake"]));
        assert!(node.engines.iter().all(|engine| !engine.state().is_paused));
    });
}

#[test]
fn without_pacing_a_replica_is_spared_so_that_the_others_can_be_full() {
    Node::run("--budget 1050W@2s", |node, gate| {
        with_clients(gate.address, 100, || {
            wait_until("all four clients run, and a replica rests", || {
                let status = gate.status();
                let rests =
                    |it: &Value| it["spared"] == true && it["power_w"].as_f64() < Some(130.0);
                status["in_flight"] == 4 && status["replicas"].as_array().unwrap().iter().any(rests)
            });
            assert!(node.mean_w(2.0) <= 1050.0);
        });
    });
}

#[test]
fn the_watchdog_resumes_every_replica_after_kill_9() {
    Node::run("--budget 500W@2s --pace vllm", |node, gate| {
        let endless = generation(1_000_000);
        let _load = begin_post(gate.address, COMPLETIONS, endless);
        node.wait_for_pacing(2);
        node.engines.iter().for_each(|engine| engine.state().loses_resumes = true);
        sleep_ms(50);
        wait_until("the pauses last", || node.engines.iter().all(|it| it.state().is_paused));
        gate.signal(Signal::SIGKILL);
        gate.wait();
        node.engines.iter().for_each(|engine| engine.state().loses_resumes = false);
        wait_until("all run again", || node.engines.iter().all(|it| !it.state().is_paused));
    });
}

#[test]
fn devices_are_found_from_each_process_and_never_narrow_the_total() {
    let (gpus, addresses) =
        (FakeNvml::new("gpus=4 watts=100 3.watts=300"), [(); 2].map(|()| dead_address()));
    let mut servers = ["3,2", "GPU-1000"].map(|list| {
        Command::new("sleep")
            .arg("60")
            .env_clear()
            .env("CUDA_VISIBLE_DEVICES", list)
            .spawn()
            .unwrap()
    });
    let [first, second] = [0, 1].map(|at| format!("{},pid={}", addresses[at].1, servers[at].id()));
    let gate = GateProcess::start(&gpus, &first, &format!("--upstream {second} --budget 1kW"));
    wait_until("each has its own power", || {
        let status = gate.status();
        let is_near = |found: &Value, watts: f64| {
            found.as_f64().is_some_and(|it| (it / watts - 1.0).abs() < 0.1)
        };
        let powers = each(&status, "power_w");
        is_near(&powers[0], 400.0)
            && is_near(&powers[1], 100.0)
            && is_near(&status["power_w"], 600.0)
    });
    servers.iter_mut().for_each(|server| drop(server.kill().and_then(|()| server.wait())));
}

#[test]
fn what_cannot_work_with_replicas_is_refused_with_the_reason() {
    let (gpus, out) = (FakeNvml::new("gpus=2"), tempfile::tempdir().unwrap());
    let [(_held, first), (_also_held, second)] = [(); 2].map(|()| dead_address());
    for (flags, reason) in [
        (format!("{first}"), "given twice"),
        (format!("{second}/base"), "another path"),
        (format!("{second} --sglang-cap"), "--split sglang"),
        (format!("{second} --pace pid:77"), "for each --upstream"),
        (format!("{second},devices=5"), "names no one GPU"),
        (format!("{second},devices=1 --devices 0"), "not among the devices"),
    ] {
        let flags = format!("--budget 1kW --listen 0 --admin 0 --upstream {flags} --out");
        let output = command(&gpus, &first.to_string(), &flags).arg(out.path()).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && stderr.contains(reason), "{stderr}");
    }
}
