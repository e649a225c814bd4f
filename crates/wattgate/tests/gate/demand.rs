//! `--schedule` on a gate, whose fake GPU draws more for each request that the engine runs.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::fake_nvml::FakeNvml;
use crate::mock::engine::{Kind, MockEngine, generation, whole_tokens};
use crate::mock::wire::post;
use crate::mock::{sleep_ms, wait_until};
use crate::process::GateProcess;
use crate::vtn::{MockVtn, event};

/// Ends the load however a test leaves it.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_quarter_is_cut_within_ten_seconds_and_given_back_without_a_rebound() {
    let (gpu, engine) = (FakeNvml::new("watts=200"), MockEngine::start(Kind::Vllm));
    let vtn = MockVtn::start(Vec::new());
    let schedule = vtn.schedule_in(gpu.dir(), "ramp_in = '20%/s'\nramp_out = '10%/s'", "");
    let flags = format!("--budget 600W --schedule {}", schedule.display());
    let mut gate = GateProcess::start(&gpu, &engine.server.url(), &flags);
    let (is_over, address) = (AtomicBool::new(false), gate.address);
    let goes_on = || !is_over.load(Ordering::Relaxed);
    let is_above = |watts: f64| gate.status()["power_w"].as_f64() > Some(watts);
    std::thread::scope(|scope| {
        let _ending = Raise(&is_over);
        for client in 0..24 {
            scope.spawn(move || {
                while goes_on() {
                    let reply = post(address, "/v1/completions", generation(60 + 2 * client));
                    assert!(whole_tokens(&reply).is_some());
                }
            });
        }
        scope.spawn(|| {
            while goes_on() {
                gpu.set(&format!("watts={}", 200 + 25 * engine.state().running));
                sleep_ms(10);
            }
        });
        wait_until("the budget is in use", || is_above(500.0));
        vtn.state().events.push(event(
            "cut",
            "0001-01-01",
            "P9999Y",
            "IMPORT_CAPACITY_LIMIT",
            &[0.45],
        ));
        wait_until("the cut is met", || gate.status()["events"][0]["time_to_comply_s"].is_number());
        assert!(gate.status()["queued"].as_u64() > Some(0));
        vtn.state().events.clear();
        wait_until("the budget is back", || {
            gate.status()["budgets"][0]["watts"] == 600.0 && is_above(500.0)
        });
    });
    gate.stop();
    assert!(!gate.everything_written().contains("hush"));

    let analyze = gpu.wattgate().arg("analyze").arg(gate.run_folder()).arg("--json").output();
    let result: Value = serde_json::from_slice(&analyze.unwrap().stdout).unwrap();
    let (report, budget) = (&result["events"][0], &result["budgets"][0]);
    let figure = |key: &str| report[key].as_f64().unwrap();
    assert!(figure("asked_w") == 450.0 && figure("time_to_comply_s") < 10.5, "{report}");
    assert!(figure("rebound_w") < 30.0 && figure("peak_after_w") > 500.0, "{report}");
    assert!(budget["changes"].as_array().unwrap().iter().any(|change| change[1] == 450.0));
    assert!(result["run"]["changes"].as_array().unwrap().len() <= 4, "{}", result["run"]);
    let page = fs::read_to_string(gate.run_folder().join("report.html")).unwrap();
    assert!(page.contains("asked against delivered") && page.contains("budget over 1 s"));
}

#[test]
fn budgets_keep_in_proportion_and_an_edit_is_taken_up_unless_it_is_broken() {
    let (gpu, engine) = (FakeNvml::new("watts=200"), MockEngine::start(Kind::Vllm));
    let path = gpu.dir().join("schedule.toml");
    let write = |level: &str| {
        let period = format!("[[period]]\nbudget = '{level}'");
        fs::write(&path, format!("format = 1\ntimezone = 'Asia/Kolkata'\n{period}")).unwrap();
    };
    write("600W");
    let flags = format!("--budget 1kW --budget 800W@2s --schedule {}", path.display());
    let gate = GateProcess::start(&gpu, &engine.server.url(), &flags);
    let are = |short_w: f64, long_w: f64| {
        let status = gate.status();
        status["budgets"][0]["watts"] == short_w && status["budgets"][1]["watts"] == long_w
    };
    wait_until("the period holds", || are(750.0, 600.0));
    write("half");
    gate.wait_for_alarm("schedule_file");
    assert!(are(750.0, 600.0));
    write("50%");
    wait_until("the edit holds", || are(500.0, 400.0));
}

#[test]
fn the_schedule_command_tells_a_sound_file_from_a_troubled_or_a_broken_one() {
    let (gpu, vtn) = (FakeNvml::new(""), MockVtn::start(Vec::new()));
    let period =
        "timezone = 'America/New_York'\n[[period]]\nfrom = '17:00'\nto = '20:00'\nbudget = '75%'";
    let path = vtn.schedule_in(gpu.dir(), period, "");
    let run = |flags: &str| {
        let output =
            gpu.wattgate().arg("schedule").arg(&path).args(flags.split(' ')).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    let (code, text) = run("--budget 1.2kW --from 2027-07-01T00:00Z --days 2");
    assert!(
        code == 0 && text.contains("Thu 2027-07-01 17:00 EDT") && text.contains("900 W"),
        "{text}"
    );
    vtn.state().is_down = true;
    let (code, text) = run("--json");
    assert!(code == 1 && serde_json::from_str::<Value>(&text).unwrap()["problems"][0].is_string());
    assert_eq!(run("--offline").0, 0);
    fs::write(&path, "format = 1\nperiods = []").unwrap();
    assert_eq!(run("--offline").0, 2);
}
