//! What a pool relies on: a frozen member is held down, and members take turns at pausing.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::fake_nvml::FakeNvml;
use crate::member::{Process, Role, address_of_member};
use crate::mock::engine::{Kind, MockEngine, generation};
use crate::mock::wire::{begin_post, post};
use crate::mock::{sleep_ms, wait_until};

const DUTY: f64 = 0.8;
const SILENT_DUTY: f64 = 0.3;

fn journal_files(gpu: &FakeNvml) -> Vec<std::path::PathBuf> {
    let folder = fs::read_dir(gpu.dir().join("journal")).unwrap().next().unwrap().unwrap();
    fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().path()).collect()
}

/// Freezes the member, and returns once its watchdog paces.
fn freeze(member: &Process, gpu: &FakeNvml) {
    let log = journal_files(gpu)[0].with_file_name("watchdog.log");
    let takeovers = || fs::read_to_string(&log).unwrap().matches("pacing at 30%").count();
    let before = takeovers();
    member.signal(Signal::SIGSTOP);
    wait_until("the watchdog steps in", || takeovers() > before);
}

/// Waits for a second in which the workload, by its own state, runs for about this share.
#[track_caller]
fn wait_for_duty(duty: f64, is_running: impl Fn() -> bool) {
    wait_until(&format!("it runs {duty} of the time"), || {
        let (began, mut looks) = (Instant::now(), Vec::new());
        while began.elapsed() < Duration::from_secs(1) {
            looks.push(f64::from(is_running()));
            sleep_ms(2);
        }
        (looks.iter().sum::<f64>() / looks.len() as f64 - duty).abs() < 0.1
    });
}

fn die_in_the_watchdogs_pause(member: &Process, gpu: &FakeNvml, is_running: impl Fn() -> bool) {
    freeze(member, gpu);
    wait_until("the watchdog pauses", || !is_running());
    member.signal(Signal::SIGKILL);
    wait_until("only the log is left", || journal_files(gpu).len() == 1);
    assert!(is_running());
}

fn an_engine_is_held(kind: Kind, pause: &str, resume: &str) {
    let (gpu, engine) = (FakeNvml::new(""), MockEngine::start(kind));
    let role = Role {
        engine: Some((engine.server.url(), kind == Kind::Sglang)),
        duty: DUTY,
        if_silent: Some((SILENT_DUTY, None)),
        ..Role::default()
    };
    let (member, is_running) = (Process::member(&gpu, &role), || !engine.state().is_paused);
    let address = address_of_member(&gpu);
    let _load = begin_post(address, "/v1/completions", generation(1_000_000));
    wait_until("the member paces", || engine.state().pauses > 6);
    freeze(&member, &gpu);
    wait_for_duty(SILENT_DUTY, is_running);

    // The trainer's call has waited, and meets the watchdog's pause as the member wakes.
    let mut trainer =
        begin_post(address, &format!("{pause}?mode=keep&by=trainer"), r#"{"mode":"in_place"}"#);
    wait_until("the watchdog pauses", || !is_running());
    member.signal(Signal::SIGCONT);
    assert_eq!(trainer.message().unwrap().status(), 200);
    member.signal(Signal::SIGSTOP);
    sleep_ms(2000);
    member.signal(Signal::SIGCONT);
    assert!(!is_running());
    assert_eq!(post(address, &format!("{resume}?by=trainer"), "{}").status(), 200);
    wait_for_duty(DUTY, is_running);

    die_in_the_watchdogs_pause(&member, &gpu, is_running);
    let state = engine.state();
    assert!(state.trespasses.is_empty() && state.aborted.is_empty(), "{state:?}");
}

fn a_process_and_its_caps_are_held() {
    let (gpu, workload) = (FakeNvml::new("gpus=2"), Process::workload());
    let if_silent = Some((SILENT_DUTY, Some(600.0)));
    let role = Role { pid: workload.0.id(), duty: DUTY, if_silent, ..Role::default() };
    let (member, is_running) = (Process::member(&gpu, &role), || workload.is_running());
    let caps_w = || [0, 1].map(|at| gpu.kept(at, "limit_w").unwrap_or(700.0));
    wait_for_duty(DUTY, is_running);
    freeze(&member, &gpu);
    wait_for_duty(SILENT_DUTY, is_running);
    wait_until("the caps are held down", || caps_w() == [300.0; 2]);
    member.signal(Signal::SIGCONT);
    wait_for_duty(DUTY, is_running);
    wait_until("the caps are lifted", || caps_w() == [700.0; 2]);
    die_in_the_watchdogs_pause(&member, &gpu, is_running);
    assert_eq!(caps_w(), [700.0; 2]);
}

#[test]
fn the_watchdog_holds_a_frozen_member_down_and_hands_back_when_it_wakes_or_dies() {
    std::thread::scope(|scope| {
        scope.spawn(|| an_engine_is_held(Kind::Vllm, "/pause", "/resume"));
        scope
            .spawn(|| an_engine_is_held(Kind::Sglang, "/pause_generation", "/continue_generation"));
        a_process_and_its_caps_are_held();
    });
}

/// The mean and the standard deviation of the number of four workloads that run.
fn running_of_four(are_seated: bool) -> (f64, f64) {
    let (gpu, workloads) = (FakeNvml::new(""), [(); 4].map(|()| Process::workload()));
    let member = |(slot, workload): (u32, &Process)| {
        let slot = are_seated.then_some((slot, 4));
        Process::member(&gpu, &Role { pid: workload.0.id(), duty: 0.75, slot, ..Role::default() })
    };
    let _members: Vec<Process> = (0..).zip(&workloads).map(member).collect();
    sleep_ms(4000);
    let (began, mut counts) = (Instant::now(), Vec::new());
    while began.elapsed() < Duration::from_secs(20) {
        counts.push(workloads.iter().filter(|workload| workload.is_running()).count() as f64);
        sleep_ms(1);
    }
    let mean = counts.iter().sum::<f64>() / counts.len() as f64;
    let squares = counts.iter().map(|count| (count - mean).powi(2));
    (mean, (squares.sum::<f64>() / counts.len() as f64).sqrt())
}

#[test]
#[ignore = "takes 50 s, and the figure depends on how promptly the machine wakes threads"]
fn four_real_processes_take_turns() {
    let [(free_mean, free), (mean, seated)] = [false, true].map(running_of_four);
    println!("| Running, when free | Interleaved | Left |\n|---|---|---|");
    println!("| {free_mean:.2} ± {free:.2} | {mean:.2} ± {seated:.2} | {:.2} |", seated / free);
    assert!((mean - 3.0).abs() < 0.15 && seated < 0.6 * free);
}
