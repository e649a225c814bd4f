use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::stage::{Job, assert_refused, finished, json, wait_for};

const MI300X: &[(&str, &str)] = &[
    ("hwmon/hwmon0/name", "amdgpu"),
    ("hwmon/hwmon0/power1_input", "717000000"),
    ("hwmon/hwmon0/power1_cap", "700000000"),
    ("hwmon/hwmon0/power1_cap_min", "0"),
    ("hwmon/hwmon0/power1_cap_max", "750000000"),
    ("hwmon/hwmon0/power1_cap_default", "750000000"),
    ("ras/umc_err_count", "ue: 1\nce: 4"),
    ("ras/gfx_err_count", "ue: 0\nce: 2"),
];
const ARC: &[(&str, &str)] = &[
    ("hwmon/hwmon0/name", "xe"),
    ("hwmon/hwmon0/energy1_input", "1000000"),
    ("hwmon/hwmon0/power1_max", "0"),
    ("hwmon/hwmon0/power1_rated_max", "190000000"),
    ("tile0/gt0/freq0/rpn_freq", "400"),
    ("tile0/gt0/freq0/rp0_freq", "2850"),
    ("tile0/gt0/freq0/min_freq", "1200"),
    ("tile0/gt0/freq0/max_freq", "2400"),
    ("tile0/gt1/freq0/rpn_freq", "400"),
    ("tile0/gt1/freq0/rp0_freq", "1500"),
    ("tile0/gt1/freq0/min_freq", "400"),
    ("tile0/gt1/freq0/max_freq", "1500"),
];
const AMD_CAP: &str = "hwmon/hwmon0/power1_cap";

struct Machine(TempDir);

impl Machine {
    fn with(cards: usize, files: &[(&str, &str)]) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        for (card, (name, text)) in
            (0..cards).flat_map(|card| files.iter().map(move |it| (card, it)))
        {
            let path = machine.file(card, name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        machine
    }

    fn file(&self, card: usize, name: &str) -> PathBuf {
        self.0.path().join(format!("sys/class/drm/card{card}/device/{name}"))
    }

    fn read(&self, card: usize, name: &str) -> String {
        fs::read_to_string(self.file(card, name)).unwrap().trim().to_owned()
    }

    fn wattgate(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wattgate"));
        command.env("WATTGATE_SYSFS_DIR", self.0.path().join("sys"));
        command.env("WATTGATE_STATE_DIR", self.0.path().join("state"));
        command.env_remove("CUDA_VISIBLE_DEVICES");
        command
    }
}

#[test]
fn an_amd_cap_is_whole_watts_and_comes_back_after_a_kill() {
    let machine = Machine::with(2, MI300X);
    let caps = || [0, 1].map(|card| machine.read(card, AMD_CAP));
    assert_refused(machine.wattgate(), "cap --sensor amd --limit 800W", "to 750W");
    assert_refused(machine.wattgate(), "cap --sensor amd --clock 900MHz", "offers no clock lock");
    let job = Job::start(machine.wattgate(), "cap --sensor amd --limit 500.7W");
    assert_eq!(caps(), ["500000000"; 2]);
    job.signal(Signal::SIGKILL);
    wait_for("the caps are back", || caps() == ["700000000"; 2]);

    let shown = json(&finished(machine.wattgate(), "cap --sensor amd --show --json"));
    assert_eq!(
        shown["devices"][0]["error_counters"],
        json!({ "ecc_corrected": 6, "ecc_uncorrected": 1 })
    );
}

#[test]
fn an_amd_cap_that_cannot_be_written_is_reported_as_not_applied() {
    let machine = Machine::with(2, MI300X);
    fs::set_permissions(machine.file(1, AMD_CAP), fs::Permissions::from_mode(0o444)).unwrap();
    let output = finished(machine.wattgate(), "cap --sensor amd --limit 500W --json -- true");
    assert_eq!((output.status.code(), &json(&output)["applied"]), (Some(1), &json!(false)));
    assert_eq!(machine.read(0, AMD_CAP), "700000000");
}

#[test]
fn an_amd_cap_that_is_accepted_but_reads_as_before_is_reported_as_not_applied() {
    let machine = Machine::with(2, MI300X);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/caps/deaf_driver.c");
    let library = machine.0.path().join("deaf.so");
    let built = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status();
    assert!(built.unwrap().success());
    let mut wattgate = machine.wattgate();
    wattgate.env("LD_PRELOAD", library);
    assert_refused(wattgate, "cap --sensor amd --limit 500W", "accepted 500W but reads back 700W");
    assert_eq!([0, 1].map(|card| machine.read(card, AMD_CAP)), ["700000000"; 2]);
}

#[test]
fn an_intel_gpu_without_a_cap_has_none_again_and_each_engine_gets_its_bounds_back() {
    let machine = Machine::with(1, ARC);
    let bounds = ["gt0/freq0/min", "gt0/freq0/max", "gt1/freq0/min", "gt1/freq0/max"];
    let clocks = || bounds.map(|bound| machine.read(0, &format!("tile0/{bound}_freq")));
    let cap = || machine.read(0, "hwmon/hwmon0/power1_max");
    let shown = json(&finished(machine.wattgate(), "cap --sensor intel --show --json"));
    assert_eq!(shown["devices"][0]["cap_range_w"], json!({ "start": null, "end": 190.0 }));
    let mut job = Job::start(machine.wattgate(), "cap --sensor intel --limit 120W --clock 2GHz");
    assert_eq!(
        (cap(), clocks()),
        ("120000000".into(), ["2000", "2000", "1500", "1500"].map(Into::into))
    );
    assert_eq!(job.finish(), 0);
    assert_eq!((cap(), clocks()), ("0".into(), ["1200", "2400", "400", "1500"].map(Into::into)));
}
