use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::fake_nvml::FakeNvml;
use crate::stage::{BEFORE, Job, TWO, caps, finished, json, locks, wait_for, watchdogs, with};

const CAP: &str = "cap --limit 500W --clock 1200MHz";

fn is_as_before(nvml: &FakeNvml) -> bool {
    (caps(nvml), locks(nvml)) == (BEFORE, [0.0; 2])
}

#[test]
fn a_signal_that_can_be_caught_restores_before_the_exit() {
    let nvml = FakeNvml::new(&format!("{TWO} set_ms=10"));
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGUSR1] {
        let mut command = std::process::Command::new("env");
        let plain = nvml.wattgate();
        // The test itself may have been started with some of them ignored.
        command.arg("--default-signal").arg(plain.get_program());
        command.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env_remove("CUDA_VISIBLE_DEVICES");
        let mut job = Job::start(command, CAP);
        job.signal(signal);
        assert_eq!((job.wait(), is_as_before(&nvml)), (128 + signal as i32, true), "{signal}");
    }
}

#[test]
fn a_signal_amid_the_first_writes_keeps_the_command_from_starting() {
    let nvml = FakeNvml::new(&format!("{TWO} 1.set=hang"));
    let started = nvml.dir().join("started");
    let mut job =
        Job::spawn(with(nvml.wattgate(), &format!("{CAP} -- touch {}", started.display())));
    wait_for("the first GPU is capped", || caps(&nvml)[0] == 500.0);
    job.signal(Signal::SIGTERM);
    nvml.set(TWO);
    assert_eq!((job.wait(), is_as_before(&nvml), started.exists()), (143, true, false));
}

#[test]
fn a_restart_after_a_crash_does_not_take_the_lowered_value_for_the_original() {
    let nvml = FakeNvml::new(TWO);
    Job::start(nvml.wattgate(), CAP).kill_with_watchdog(&nvml);
    assert_eq!(caps(&nvml), [500.0; 2]);
    assert!(finished(nvml.wattgate(), "cap --limit 400W -- true").status.success());
    assert!(is_as_before(&nvml));
}

#[test]
fn restore_leaves_what_someone_has_set_since_the_crash() {
    let nvml = FakeNvml::new(TWO);
    Job::start(nvml.wattgate(), "cap --limit 500W").kill_with_watchdog(&nvml);
    nvml.keep(1, "limit_w", 333.0);
    let restored = &json(&finished(nvml.wattgate(), "cap --restore --json"))["restored"];
    assert_eq!(
        [&restored[0]["outcome"], &restored[1]["outcome"]],
        ["restored", "changed_by_others"]
    );
    assert_eq!(caps(&nvml), [650.0, 333.0]);
}

#[test]
fn a_page_that_cannot_be_read_is_named_and_kept() {
    let nvml = FakeNvml::new(TWO);
    Job::start(nvml.wattgate(), "cap --limit 500W").kill_with_watchdog(&nvml);
    let folder = fs::read_dir(nvml.dir().join("journal")).unwrap().next().unwrap().unwrap().path();
    let mut files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let page = files.find(|path| path.extension().unwrap() == "device").unwrap();
    let sound = fs::read_to_string(&page).unwrap();
    fs::write(&page, sound.replace(r#""version":1"#, r#""version":2"#)).unwrap();
    for words in ["cap --restore", "cap --limit 400W -- true"] {
        let output = finished(nvml.wattgate(), words);
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(1) && said.contains("format version 2"), "{said}");
    }
    fs::write(&page, sound).unwrap();
    assert!(finished(nvml.wattgate(), "cap --restore").status.success() && is_as_before(&nvml));
}

#[test]
fn a_watchdog_that_dies_is_replaced_and_deleting_the_journal_strands_nothing() {
    let nvml = FakeNvml::new(TWO);
    let job = Job::start(nvml.wattgate(), "cap --limit 500W");
    kill(watchdogs(&nvml)[0], Signal::SIGKILL).unwrap();
    wait_for("it is undone and made again", || nvml.writes().len() == 6);
    assert_eq!(caps(&nvml), [500.0; 2]);
    wait_for("the journal is deleted", || fs::remove_dir_all(nvml.dir().join("journal")).is_ok());
    job.signal(Signal::SIGKILL);
    wait_for("the caps are back", || is_as_before(&nvml));
}

#[test]
fn a_gpu_that_hangs_neither_holds_up_the_exit_nor_strands_the_other() {
    let nvml = FakeNvml::new(TWO);
    let mut job = Job::start(nvml.wattgate(), "cap --limit 500W");
    nvml.set(&format!("{TWO} 0.set=hang"));
    job.signal(Signal::SIGTERM);
    assert_eq!((job.wait(), caps(&nvml)), (143, [500.0, 600.0]));
    assert!(job.log().contains("cap --restore"), "{}", job.log());

    for watchdog in watchdogs(&nvml) {
        let _ = kill(watchdog, Signal::SIGKILL);
    }
    wait_for("the watchdog is gone", || watchdogs(&nvml).is_empty());
    nvml.set(TWO);
    assert!(finished(nvml.wattgate(), "cap --restore").status.success() && is_as_before(&nvml));
}

/// `WATTGATE_KILLS` sets how many. It prints the table of `bench/all cap-kills`.
#[test]
fn kills_at_random_moments_always_leave_the_original_limits() {
    let kills = std::env::var("WATTGATE_KILLS").map_or(24, |count| count.parse().unwrap());
    let nvml = FakeNvml::new(&format!("{TWO} watts=600 set_ms=4"));
    let out = nvml.dir().join("run");
    let commands = [
        format!("{CAP} -- sleep 0.02"),
        format!("run --budget 800W --cap --min-duty 100% --out {} -- sleep 0.2", out.display()),
    ];
    let lifetimes = commands.each_ref().map(|words| {
        let began = Instant::now();
        assert!(finished(nvml.wattgate(), words).status.success(), "{words}");
        began.elapsed()
    });
    let mut random = ChaCha8Rng::seed_from_u64(200);
    let (mut caught_changed, mut slowest) = (0, Duration::ZERO);
    for round in 0..kills {
        let _ = fs::remove_dir_all(&out);
        let kind = usize::from(round % 4 == 3);
        let mut job = Job::spawn(with(nvml.wattgate(), &commands[kind]));
        std::thread::sleep(lifetimes[kind].mul_f64(random.random()));
        caught_changed += u32::from(!is_as_before(&nvml));
        if round % 3 == 2 {
            job.kill_with_watchdog(&nvml);
            let mending = ["cap --restore", "cap --limit 450W -- true"][round % 2];
            assert!(finished(nvml.wattgate(), mending).status.success(), "round {round}");
        } else {
            let killed = Instant::now();
            job.signal(Signal::SIGKILL);
            job.wait();
            wait_for("the watchdog has finished", || watchdogs(&nvml).is_empty());
            slowest = slowest.max(killed.elapsed());
        }
        assert!(is_as_before(&nvml), "round {round}: {:?} {:?}", caps(&nvml), locks(&nvml));
    }
    println!("| Kills | While a setting was changed | Slowest watchdog |\n|---|---|---|");
    println!("| {kills} | {caught_changed} | {} ms |", slowest.as_millis());
    assert!(caught_changed > 0 && slowest < Duration::from_secs(5));
}
