//! A configuration file that changes under a running gate.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::fake_nvml::FakeNvml;
use crate::mock::engine::{Kind, MockEngine, generation, whole_tokens};
use crate::mock::wire::{begin_post, post};
use crate::mock::{COMPLETIONS, wait_until};
use crate::process::GateProcess;

struct Stage {
    gate: GateProcess,
    engine: MockEngine,
    file: PathBuf,
    _gpu: FakeNvml,
}

impl Stage {
    fn start(keys: &str, flags: &str) -> Self {
        let (gpu, engine) = (FakeNvml::new(""), MockEngine::start(Kind::Vllm));
        let file = gpu.dir().join("wattgate.toml");
        fs::write(&file, table(&engine, keys)).unwrap();
        let mut command = gpu.wattgate();
        command.args(["gate", "--config"]).arg(&file).args(flags.split_whitespace());
        Self { gate: GateProcess::spawn(&mut command), engine, file, _gpu: gpu }
    }

    /// Gives the status after the reload.
    fn reload(&self, keys: &str) -> Value {
        let before = self.gate.status()["config"]["reloads"].clone();
        fs::write(&self.file, table(&self.engine, keys)).unwrap();
        self.gate.signal(Signal::SIGHUP);
        wait_until("the file is read", || self.gate.status()["config"]["reloads"] != before);
        self.gate.status()
    }
}

fn table(engine: &MockEngine, keys: &str) -> String {
    let keys = keys.replace("; ", "\n");
    format!("[gate]\nupstream = '{}'\nsensor = 'nvml'\n{keys}\n", engine.server.url())
}

fn alarm(status: &Value, name: &str) -> Option<String> {
    let alarm = status["alarms"].as_array()?.iter().find(|alarm| alarm["name"] == name)?;
    Some(alarm["message"].to_string())
}

#[test]
fn reloads_under_streaming_load_take_effect_and_drop_no_request() {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let mut stage = Stage::start("budget = '1kW'", "");
    let (address, is_over) = (stage.gate.address, AtomicBool::new(false));
    let client = || {
        let mut replies = 0;
        while replies == 0 || !is_over.load(SeqCst) {
            assert_eq!(whole_tokens(&post(address, COMPLETIONS, generation(25))), Some(25));
            replies += 1;
        }
        replies
    };
    let replies: u64 = std::thread::scope(|scope| {
        let clients = [(); 8].map(|()| scope.spawn(client));
        let stop = StopOnDrop(&is_over);
        for round in 0..8 {
            let (watts, most, shadow) = (900 + round, 2 + round % 3, round % 4 == 1);
            let keys = format!("budget = '{watts}W'; max-concurrency = {most}; shadow = {shadow}");
            let status = stage.reload(&keys);
            assert_eq!(status["budgets"][0]["watts"], f64::from(watts));
            assert_eq!(status["shadow"], shadow);
            wait_until("the bound holds", || {
                stage.gate.status()["limit"].as_i64() <= Some(most.into())
            });
        }
        assert!(alarm(&stage.reload("budget = "), "config_rejected").is_some());
        drop(stop);
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });
    let summary = stage.gate.stop();
    assert_eq!(summary["tokens"], 25 * replies);
    assert_eq!(summary["traffic"]["requests"], replies);
    assert!(stage.gate.everything_written().contains(r#""by":"reload""#));
}

#[test]
fn a_bad_file_changes_nothing_and_raises_an_alarm_until_it_is_mended() {
    let stage = Stage::start("budget = '1kW'", "");
    for (keys, cause) in [
        ("budget = '500W'; max-qeue = 1", "wattgate.toml:5: unknown key `max-qeue`"),
        ("budget = '500W'; min-concurrency = 9; max-concurrency = 2", "--min-concurrency"),
        ("", "no budget"),
    ] {
        let status = stage.reload(keys);
        assert!(alarm(&status, "config_rejected").unwrap().contains(cause), "{status}");
        assert_eq!(status["budgets"][0]["watts"], 1000.0);
    }
    assert_eq!(stage.reload("budget = '500W'")["budgets"][0]["watts"], 500.0);
    wait_until("the alarm clears", || alarm(&stage.gate.status(), "config_rejected").is_none());
}

#[test]
fn what_cannot_change_is_named_and_the_rest_changes() {
    let stage = Stage::start("budget = '1kW'", "--min-duty 20%");
    let status = stage.reload("budget = '800W'; trainer-routes = true; min-duty = '50%'");
    assert_eq!(status["budgets"][0]["watts"], 800.0);
    assert!(alarm(&status, "config_needs_restart").unwrap().contains("trainer-routes"));
    wait_until("the flag is said to win", || stage.gate.stderr().contains("environment: min-duty"));

    let status = stage.reload("budget = '1600W'; devices = [0, 1]");
    assert_eq!(status["budgets"][0]["watts"], 800.0);
    assert_eq!(status["config"]["needs_restart"], json!(["budget", "devices"]));
    assert_eq!(stage.reload("budget = '800W'")["config"]["needs_restart"], json!([]));
}

#[test]
fn a_smaller_queue_refuses_new_requests_and_keeps_those_that_wait() {
    let stage = Stage::start("budget = '1kW'; max-concurrency = 1", "");
    stage.engine.state().is_paused = true;
    let clients = [(); 3].map(|()| begin_post(stage.gate.address, COMPLETIONS, generation(3)));
    stage.gate.wait_for_load(1, 2);
    stage.reload("budget = '1kW'; max-concurrency = 1; max-queue = 1");
    assert_eq!(post(stage.gate.address, COMPLETIONS, generation(3)).status(), 429);
    stage.engine.state().is_paused = false;
    for mut client in clients {
        assert_eq!(whole_tokens(&client.message().unwrap()), Some(3));
    }
}

#[test]
fn a_watched_file_needs_no_signal() {
    let stage = Stage::start("budget = '1kW'", "--watch-config");
    fs::write(&stage.file, table(&stage.engine, "budget = '700W'")).unwrap();
    wait_until("the budget moves", || stage.gate.status()["budgets"][0]["watts"] == 700.0);
}

#[test]
fn without_a_file_a_hangup_ends_the_gate() {
    let (gpu, engine) = (FakeNvml::new(""), MockEngine::start(Kind::Vllm));
    let mut gate = GateProcess::start(&gpu, &engine.server.url(), "--budget 1kW");
    gate.signal(Signal::SIGHUP);
    assert_eq!(gate.wait().1["drained"], true);
}
