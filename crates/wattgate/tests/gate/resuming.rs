//! What a gate has learned, across restarts.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;

use crate::fake_nvml::FakeNvml;
use crate::mock::engine::{Kind, MockEngine, generation};
use crate::mock::wait_until;
use crate::mock::wire::begin_post;
use crate::process::GateProcess;

fn page(gpu: &FakeNvml) -> Option<PathBuf> {
    let folder = gpu.dir().join(format!("journal/memory-{}", nix::unistd::geteuid()));
    let mut paths = fs::read_dir(folder).ok()?.map(|entry| entry.unwrap().path());
    paths.find(|path| path.extension().is_some_and(|extension| extension == "json"))
}

#[test]
fn a_restart_after_kill_9_resumes_only_a_sound_memory_of_the_same_engine() {
    let (gpu, engine) = (FakeNvml::new(""), MockEngine::start(Kind::Vllm));
    let start = |flags: &str| {
        GateProcess::start(&gpu, &engine.server.url(), format!("--budget 1kW {flags}").trim())
    };
    let mut first = start("");
    let client = begin_post(first.address, "/v1/completions", generation(100_000));
    wait_until("the memory is saved", || page(&gpu).is_some());
    first.signal(Signal::SIGKILL);
    first.wait();
    drop(client);

    engine.state().is_loading = true;
    let other_engine = MockEngine::start(Kind::Vllm);
    let mut strangers = vec![
        start("--memory fresh"),
        start("--memory off"),
        GateProcess::start(&gpu, &other_engine.server.url(), "--budget 1kW"),
    ];
    let second = start("");
    gpu.set("gpus=2");
    strangers.push(start(""));
    assert!(second.status()["resumed"].is_null());
    engine.state().is_loading = false;
    wait_until("it resumes", || second.status()["resumed"]["saved_at"].is_string());
    for stranger in strangers {
        let since_s = stranger.status()["uptime_s"].as_f64().unwrap();
        let is_later = || stranger.status()["uptime_s"].as_f64() > Some(since_s + 0.3);
        wait_until("it has had time to resume", is_later);
        assert!(stranger.status()["resumed"].is_null());
    }

    gpu.set("");
    let path = page(&gpu).unwrap();
    let sound = fs::read_to_string(&path).unwrap();
    for (text, told) in [
        (sound.replace("mock", "other"), "another model"),
        (sound[..sound.len() / 2].to_owned(), "is damaged"),
        (sound.replace(r#""scale_w":1000"#, r#""scale_w":2000"#), "is damaged"),
        (sound.replace(r#""version":1"#, r#""version":2"#), "another version"),
    ] {
        fs::write(&path, text).unwrap();
        let gate = start("");
        wait_until(told, || gate.stderr().contains(told));
        assert!(gate.status()["resumed"].is_null());
    }
}
