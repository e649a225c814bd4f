//! Serving, refusing and shutting down.

use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;

use crate::fake_nvml::FakeNvml;
use crate::mock::engine::{Kind, MockEngine, generation, whole_tokens};
use crate::mock::wire::{Server, Wire, begin_post, dead_address, get, post};
use crate::mock::{COMPLETIONS, wait_until};
use crate::process::{GateProcess, command};

const ONE_AT_A_TIME: &str = "--budget 1kW --policy static:1";

/// An engine whose requests stand still until the test lets them go.
fn frozen_engine() -> MockEngine {
    let engine = MockEngine::start(Kind::Vllm);
    engine.state().is_paused = true;
    engine
}

#[test]
fn sigterm_serves_the_queue_under_control_and_leaves_a_summary_and_a_report() {
    let (gpu, engine) = (FakeNvml::new(""), frozen_engine());
    let mut gate = GateProcess::start(&gpu, &engine.server.url(), ONE_AT_A_TIME);
    let clients = [(); 3].map(|()| begin_post(gate.address, COMPLETIONS, generation(10)));
    gate.wait_for_load(1, 2);
    gate.signal(Signal::SIGTERM);
    wait_until("the drain begins", || gate.status()["draining"] == true);
    gate.wait_for_load(1, 2);
    engine.state().is_paused = false;
    for mut client in clients {
        assert_eq!(whole_tokens(&client.message().unwrap()), Some(10));
    }
    let (status, summary) = gate.wait();
    assert!(status.success() && summary["drained"] == true);
    assert_eq!([&summary["tokens"], &summary["traffic"]["admitted_requests"]], [30, 3]);
    assert!(gate.run_folder().join("report.html").is_file());
}

#[test]
fn a_second_signal_or_the_timeout_cuts_a_drain_short_and_says_so() {
    let (gpu, engine) = (FakeNvml::new(""), frozen_engine());
    for flags in ["--budget 1kW", "--budget 1kW --drain-timeout 100ms"] {
        let mut gate = GateProcess::start(&gpu, &engine.server.url(), flags);
        let mut client = begin_post(gate.address, COMPLETIONS, generation(10));
        gate.wait_for_load(1, 0);
        gate.signal(Signal::SIGINT);
        if !flags.contains("timeout") {
            wait_until("the drain begins", || gate.stderr().contains("signal again"));
            gate.signal(Signal::SIGINT);
        }
        let (status, summary) = gate.wait();
        assert_eq!((status.code(), &summary["drained"]), (Some(1), &false.into()));
        assert!(client.message().is_err());
        assert!(gate.stderr().contains("ends the drain; connections cut: "));
    }
}

#[test]
fn a_drain_names_the_websockets_that_it_waits_for() {
    let upgrade = "connection: Upgrade\r\nupgrade: websocket\r\n\r\n";
    let server = Server::start(move |_, wire| {
        wire.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}"))
    });
    let gpu = FakeNvml::new("");
    let mut gate = GateProcess::start(&gpu, &server.url(), "--budget 1kW --drain-timeout 100ms");
    let mut client = Wire::to(gate.address);
    client.send(format!("GET /v1/realtime HTTP/1.1\r\n{upgrade}")).unwrap();
    assert_eq!(client.head().unwrap().status(), 101);
    gate.signal(Signal::SIGTERM);
    assert_eq!(gate.wait().0.code(), Some(1));
    assert!(gate.stderr().contains("waiting for 1 open WebSocket"));
    assert!(gate.stderr().contains("connections cut: 1, WebSockets among them: 1"));
}

#[test]
fn shadow_mode_decides_but_holds_nothing_back_and_never_pauses() {
    let (gpu, engine) = (FakeNvml::new("watts=400"), frozen_engine());
    let flags = "--budget 100W --policy static:1 --shadow --pace vllm";
    let mut gate = GateProcess::start(&gpu, &engine.server.url(), flags);
    let clients = [(); 6].map(|()| begin_post(gate.address, COMPLETIONS, generation(3)));
    gate.wait_for_load(6, 0);
    wait_until("the budget is seen to fail", || gate.status()["budgets"][0]["holding"] == false);
    assert_eq!(gate.status()["limit"], 1);
    drop(clients);
    assert_eq!(gate.stop()["shadow"], true);
    assert_eq!(engine.server.targets(), [COMPLETIONS; 6]);
}

#[test]
fn refusals_are_counted_in_the_status_the_metrics_and_the_summary() {
    let (gpu, engine) = (FakeNvml::new(""), frozen_engine());
    let flags = format!("{ONE_AT_A_TIME} --max-queue 0 --max-body 1kB");
    let mut gate = GateProcess::start(&gpu, &engine.server.url(), &flags);
    let running = begin_post(gate.address, COMPLETIONS, generation(1));
    gate.wait_for_load(1, 0);
    assert_eq!(post(gate.address, COMPLETIONS, generation(1)).status(), 429);
    assert_eq!(post(gate.address, COMPLETIONS, [b' '; 1001]).status(), 413);
    assert_eq!(post(gate.address, "/resume", "").status(), 403);
    let (status, metrics) = (gate.status(), get(gate.admin, "/metrics").text());
    assert!(
        ["limit", "duty"].iter().all(|key| status[key].is_number()) && status["state"].is_string()
    );
    drop(running);
    let summary = gate.stop();
    for reason in ["queue_full", "too_large", "forbidden"] {
        let key = format!("refused_{reason}");
        assert_eq!([&status[&key], &summary["traffic"][&key]], [1, 1]);
        assert!(
            metrics.contains(&format!("wattgate_refused_requests_total{{reason=\"{reason}\"}} 1"))
        );
    }
}

#[test]
fn more_clients_than_descriptors_wait_and_are_all_served() {
    let (gpu, engine) = (FakeNvml::new(""), frozen_engine());
    let mut command = command(&gpu, &engine.server.url(), "--budget 1kW --policy off");
    // SAFETY: setrlimit is one system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(|| Ok(setrlimit(Resource::RLIMIT_NOFILE, 64, 160)?)) };
    let gate = GateProcess::spawn(&mut command);
    let mut clients = [(); 120].map(|()| begin_post(gate.address, COMPLETIONS, generation(2)));
    wait_until("the gate is full", || gate.stderr().contains("ulimit"));
    engine.state().is_paused = false;
    for client in &mut clients {
        assert_eq!(whole_tokens(&client.message().unwrap()), Some(2));
    }
}

#[test]
fn a_dead_upstream_gives_502_and_no_secret_is_written_anywhere() {
    let (gpu, (_reserved, address)) = (FakeNvml::new(""), dead_address());
    let upstream = format!("http://me:hush1@{address}");
    let mut command = command(&gpu, &upstream, "--budget 1kW --pace vllm");
    let mut gate = GateProcess::spawn(command.env("WATTGATE_ENGINE_API_KEY", "hush2"));
    let mut client = Wire::to(gate.address);
    let head = "POST /v1/completions?key=hush3 HTTP/1.1\r\nauthorization: Bearer hush4";
    client.send_whole(head, r#"{"prompt":"hush5"}"#).unwrap();
    let reply = client.message().unwrap();
    assert_eq!(reply.status(), 502);
    wait_until("pacing has an alarm", || gate.stderr().contains("pacing starts when"));
    let shown = gate.status().to_string() + &get(gate.admin, "/metrics").text() + &reply.text();
    gate.stop();
    let written = shown + &gate.everything_written();
    assert!(written.contains(&address.to_string()) && !written.contains("hush"));
}

#[test]
fn bad_usage_exits_with_2_and_names_the_fix() {
    let (gpu, taken) = (FakeNvml::new(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (port, out) = (taken.local_addr().unwrap().port(), tempfile::tempdir().unwrap());
    let elsewhere = "http://127.0.0.1:1";
    for (upstream, flags, fix) in [
        ("ftp://me:hush@a", "--budget 1kW".to_owned(), "http://"),
        (elsewhere, "--listen 0".to_owned(), "--budget"),
        (elsewhere, format!("--budget 1kW --listen 0 --admin {port}"), "--admin"),
        (&format!("localhost:{port}"), format!("--budget 1kW --listen {port}"), "own address"),
        (elsewhere, "--budget 1kW --pace llama".to_owned(), "pid:N"),
    ] {
        let output = command(&gpu, upstream, &flags).arg("--out").arg(out.path()).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{stderr}");
        assert!(stderr.contains(fix) && !stderr.contains("hush"), "{stderr}");
    }
    assert_eq!(out.path().read_dir().unwrap().count(), 0);
}
