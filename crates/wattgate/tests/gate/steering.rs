//! The admin token, `wattgate steer` and `wattgate status`, and JSON logs.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use serde_json::{Value, json};

use crate::fake_nvml::FakeNvml;
use crate::mock::engine::{Kind, MockEngine, generation};
use crate::mock::wait_until;
use crate::mock::wire::{Message, Wire, begin_post, dead_address, get};
use crate::process::{GateProcess, command};

fn call(gpu: &FakeNvml, admin: SocketAddr, words: &str) -> Output {
    let mut command = gpu.wattgate();
    command.args(words.split(' ')).args(["--admin", &admin.to_string()]).output().unwrap()
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(output: &Output, code: i32, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(code) && stderr.contains(words), "{stderr}");
}

fn request(admin: SocketAddr, head: &str, body: &str) -> Message {
    let mut wire = Wire::to(admin);
    wire.send_whole(head, body).unwrap();
    wire.message().unwrap()
}

fn recorded_changes(gate: &GateProcess) -> Vec<Value> {
    let events = fs::read_to_string(gate.run_folder().join("events-000001.jsonl")).unwrap();
    let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.map(|event| event["value"].clone()).filter(|value| value["by"].is_string()).collect()
}

#[test]
fn the_command_steers_with_a_token_that_the_gate_made_and_each_change_is_recorded() {
    let (gpu, engine) = (FakeNvml::new("watts=100"), MockEngine::start(Kind::Vllm));
    engine.state().is_paused = true;
    let flags = "--budget 1kW@2s --budget 2kW --policy static:1";
    let mut gate = GateProcess::start(&gpu, &engine.server.url(), flags);
    let steer = |words: &str| call(&gpu, gate.admin, &format!("steer --by alice {words}"));
    let token = printed(steer("--print-token")).trim().to_owned();
    let stderr = gate.stderr();
    let file = stderr.split_once("the token in ").unwrap().1.lines().next().unwrap();
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);

    assert_refused(&steer("--budget 900W"), 2, "2000W@1s at place 1");
    assert_refused(&steer("--budget 0W --place 0"), 2, "0W");
    assert!(printed(steer("--budget 900W --place 0")).contains("budget set to 900W@2s"));
    assert_eq!(gate.status()["budgets"][0]["watts"], 900.0);
    let metrics = get(gate.admin, "/metrics").text();
    assert!(metrics.contains("wattgate_budget_watts{budget=\"1000W@2s\"} 900"), "{metrics}");

    let clients = [(); 3].map(|()| begin_post(gate.address, "/v1/completions", generation(3)));
    gate.wait_for_load(1, 2);
    printed(steer("--shadow"));
    gate.wait_for_load(3, 0);
    let answer: Value = serde_json::from_str(&printed(steer("--enforce --pin --json"))).unwrap();
    assert!(answer["applied"] == true && answer["status"]["shadow"] == false);
    let shown = printed(call(&gpu, gate.admin, "status"));
    assert!(shown.contains("enforcing, pinned") && shown.contains("900 W"), "{shown}");
    printed(steer("--unpin"));

    let served = ["/status", "/history", "/metrics"].map(|route| get(gate.admin, route).text());
    drop(clients);
    gate.stop();
    let by = "alice (command) at 127.0.0.1";
    let expected = [
        json!({ "place": 0, "watts": 900.0, "window_s": 2.0, "by": by }),
        json!({ "shadow": true, "by": by }),
        json!({ "shadow": false, "by": by }),
        json!({ "pinned": true, "by": by }),
        json!({ "pinned": false, "by": by }),
    ];
    assert_eq!(recorded_changes(&gate), expected);
    assert!(token.len() >= 32 && !(served.concat() + &gate.everything_written()).contains(&token));
    assert!(!fs::exists(file).unwrap());
}

#[test]
fn a_change_without_the_token_or_from_another_page_changes_nothing() {
    let (gpu, (_reserved, upstream)) = (FakeNvml::new(""), dead_address());
    let mut gate = GateProcess::start(&gpu, &upstream.to_string(), "--budget 1kW");
    let token = printed(call(&gpu, gate.admin, "steer --print-token"));
    let (here, key) =
        (format!("host: {}", gate.admin), format!("authorization: Bearer {}", token.trim()));
    let (shadow, long) = (r#"{"shadow": true}"#, " ".repeat(5000));
    for (headers, body, expected) in [
        (here.clone(), shadow, 401),
        (format!("{here}\r\nauthorization: Bearer guess"), shadow, 401),
        (format!("{here}\r\n{key}\r\norigin: http://other.example"), shadow, 403),
        (format!("host: rebound.example\r\n{key}\r\norigin: http://rebound.example"), shadow, 403),
        (format!("{here}\r\n{key}"), r#"{"shadwo": true}"#, 400),
        (format!("{here}\r\n{key}"), r#"{"budget": "lots", "shadow": true}"#, 400),
        (format!("{here}\r\n{key}"), "{}", 400),
        (format!("{here}\r\n{key}"), &long, 413),
    ] {
        let reply = request(gate.admin, &format!("POST /steer HTTP/1.1\r\n{headers}"), body);
        assert_eq!(reply.status(), expected, "{headers} {}", reply.text());
    }
    let preflight = request(gate.admin, &format!("OPTIONS /steer HTTP/1.1\r\n{here}"), "");
    assert_eq!((preflight.status(), preflight.header("access-control-allow-origin")), (405, None));
    assert_eq!(gate.status()["refused_change_count"], 4);
    gate.stop();
    assert_eq!(recorded_changes(&gate), [Value::Null; 0]);
}

#[test]
fn a_given_token_guards_changes_and_the_status_but_not_probes_or_scrapes() {
    let (gpu, (_reserved, upstream)) = (FakeNvml::new(""), dead_address());
    let file = gpu.dir().join("token");
    fs::write(&file, "\u{feff}hush-hush-hush-hush\r\n").unwrap();
    let given = format!("--admin-token-file {}", file.display());
    let flags = format!("--budget 1kW --policy off {given}");
    let mut gate = GateProcess::start(&gpu, &upstream.to_string(), &flags);
    let named = |route: &str, more: &str| {
        request(gate.admin, &format!("GET {route} HTTP/1.1\r\nhost: gate.example{more}"), "")
            .status()
    };
    let routes = ["/", "/healthz", "/metrics", "/status", "/history"];
    assert_eq!(routes.map(|route| named(route, "")), [200, 200, 200, 401, 401]);
    assert_eq!(named("/status", "\r\nauthorization: Bearer hush-hush-hush-hush"), 200);

    assert_refused(&call(&gpu, gate.admin, "steer --budget 2kW"), 2, "--admin-token-file");
    printed(call(&gpu, gate.admin, &format!("steer --budget 2kW {given}")));
    assert_refused(&call(&gpu, gate.admin, &format!("steer --pin {given}")), 1, "`off`");
    assert_refused(&call(&gpu, gate.address, "status"), 2, "admin on");
    gate.stop();
    assert_refused(&call(&gpu, upstream, "status"), 2, "no wattgate answers");
    assert!(!gate.everything_written().contains("hush"));
}

#[test]
fn listening_beyond_loopback_without_a_token_is_refused_before_anything_is_written() {
    let (gpu, (_reserved, upstream)) = (FakeNvml::new(""), dead_address());
    let out = gpu.dir().join("run");
    let mut gate =
        command(&gpu, &upstream.to_string(), "--budget 1kW --listen 0 --admin 0.0.0.0:0");
    let output = gate.arg("--out").arg(&out).env("WATTGATE_ADMIN_TOKEN", "").output().unwrap();
    assert_refused(&output, 2, "--admin-token-file");
    assert!(!out.exists());
}

#[test]
fn idle_connections_do_not_lock_a_probe_out() {
    let (gpu, (_reserved, upstream)) = (FakeNvml::new(""), dead_address());
    let gate = GateProcess::start(&gpu, &upstream.to_string(), "--budget 1kW");
    let mut first = Wire::to(gate.admin);
    let _idle = [(); 100].map(|()| TcpStream::connect(gate.admin).unwrap());
    assert_eq!(get(gate.admin, "/healthz").status(), 200);
    assert!(first.wait_for_hangup());
}

#[test]
fn with_json_logs_every_line_on_stderr_is_an_object() {
    let (gpu, (_reserved, upstream)) = (FakeNvml::new(""), dead_address());
    let messages = |stderr: &str| -> String {
        let events = stderr.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let events =
            events.inspect(|it| assert!(it["timestamp"].is_string() && it["level"].is_string()));
        events.map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    };
    let out = gpu.dir().display();
    for (words, expected) in [
        (format!("--log-format json record --sensor nvml --out {out}/a -- true"), "ran for"),
        (format!("analyze {out}/nothing --log-format=json"), "nothing"),
        ("simulate --log-format json --no-such-flag".into(), "--no-such-flag"),
    ] {
        let stderr = gpu.wattgate().args(words.split(' ')).output().unwrap().stderr;
        assert!(messages(&String::from_utf8_lossy(&stderr)).contains(expected), "{words}");
    }
    let mut command = command(&gpu, &upstream.to_string(), "--budget 1kW");
    let mut gate = GateProcess::spawn(command.env("WATTGATE_LOG_FORMAT", "json"));
    gpu.set("instant=hang energy=hang");
    wait_until("an alarm is logged", || gate.stderr().contains("[stale]"));
    gate.stop();
    assert!(messages(&gate.stderr()).contains("draining"));
}

#[test]
fn status_and_steer_take_the_address_and_token_from_the_gates_table() {
    let (gpu, engine) = (FakeNvml::new("watts=100"), MockEngine::start(Kind::Vllm));
    let (token, file) = (gpu.dir().join("token"), gpu.dir().join("g.toml"));
    fs::write(&token, "a-token-that-is-long-enough-0123456789").unwrap();
    let flags = format!("--budget 1kW --admin-token-file {}", token.display());
    let gate = GateProcess::start(&gpu, &engine.server.url(), &flags);
    let with = |tables: String, words: &str| {
        fs::write(&file, format!("[gate]\nadmin-token-file = 'token'\n{tables}")).unwrap();
        gpu.wattgate().args(words.split(' ')).arg("--config").arg(&file).output().unwrap()
    };
    // First, since it calls nobody: were the table ignored, the rest would call the default port.
    assert!(printed(with(String::new(), "steer --print-token")).starts_with("a-token"));
    let (admin, (_held, dead)) = (gate.admin, dead_address());
    let everywhere = format!("admin = '0.0.0.0:{}'", admin.port());
    assert!(printed(with(everywhere, "status")).contains(&engine.server.url()));
    printed(with(format!("admin = '{admin}'"), "steer --budget 900W"));
    assert_eq!(gate.status()["budgets"][0]["watts"], 900.0);
    printed(with(format!("admin = '{dead}'\n[steer]\nadmin = '{admin}'"), "steer --pin"));
}
