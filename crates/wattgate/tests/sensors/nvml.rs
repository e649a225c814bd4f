use nix::sys::signal::Signal;
use wattgate_record::EventKind;

use crate::fake_nvml::FakeNvml;
use crate::recording::{Recording, assert_near, refusal};

#[test]
fn records_power_and_telemetry_of_each_gpu_by_uuid() {
    let nvml = FakeNvml::new("gpus=2 watts=300 1.watts=200 usage=999");
    let recording = Recording::lasting(1.5, nvml.wattgate(), &[]);
    assert!(recording.stderr().contains("sensor nvml (measured)"));
    assert_eq!(recording.device_ids(), ["GPU-0000-fake", "GPU-1000-fake"]);
    assert_eq!(recording.record().manifest().driver_version.as_deref(), Some("580.00.fake"));
    assert_near(recording.figure("mean_w"), 500.0, 0.08);

    let samples = recording.samples(1);
    assert!(samples.iter().all(|row| row.reading_w == Some(200.0) && row.counter_j.is_some()));
    let slow: Vec<_> = samples.iter().filter(|row| row.temperature_c.is_some()).collect();
    assert!(slow.len() < samples.len() / 2);
    let row = slow[0];
    assert_eq!(
        [
            row.temperature_c,
            row.utilization,
            row.memory_activity,
            row.sm_clock_mhz,
            row.memory_clock_mhz
        ],
        [61.0, 0.9, 0.4, 1980.0, 2619.0].map(Some)
    );
    assert_eq!(row.throttle_reasons, Some(4));
}

#[test]
fn without_the_instant_field_the_usual_reading_is_used_and_its_averaging_told() {
    let nvml = FakeNvml::new("gpus=2 instant=3 energy=3 1.architecture=5");
    let recording = Recording::lasting(0.3, nvml.wattgate(), &[]);
    let span = |device| recording.samples(device).iter().find_map(|row| row.span()).unwrap();
    assert_eq!((span(0).mean_w, span(0).averaged_over_s), (250.0, 1.0));
    assert_eq!((span(1).mean_w, span(1).averaged_over_s), (250.0, 0.0));
}

#[test]
fn four_functions_under_their_oldest_names_are_enough() {
    let nvml = FakeNvml::bare("gpus=2");
    let recording = Recording::lasting(0.5, nvml.wattgate(), &["--sensor", "nvml"]);
    assert_eq!(recording.device_ids(), ["gpu0", "gpu1"]);
    assert_near(recording.figure("mean_w"), 500.0, 0.01);
}

#[test]
fn the_counter_alone_is_enough() {
    let nvml = FakeNvml::new("instant=3 usage=3 refresh_ms=1");
    assert_near(Recording::lasting(1.0, nvml.wattgate(), &[]).figure("mean_w"), 250.0, 0.1);
}

#[test]
fn honours_cuda_visible_devices_unless_devices_are_named() {
    let nvml = FakeNvml::new("gpus=3");
    for (visible, args, expected) in [
        ("2,0", &[][..], &["GPU-2000-fake", "GPU-0000-fake"][..]),
        ("GPU-1", &[], &["GPU-1000-fake"]),
        ("0", &["--devices", "1,GPU-2000-fake"], &["GPU-1000-fake", "GPU-2000-fake"]),
        ("", &[], &["cpu"]),
    ] {
        let mut wattgate = nvml.wattgate();
        wattgate.env("CUDA_VISIBLE_DEVICES", visible);
        assert_eq!(Recording::lasting(0.1, wattgate, args).device_ids(), expected, "{visible}");
    }
}

#[test]
fn a_mig_slice_means_its_whole_board_and_an_unknown_one_is_refused() {
    let nvml = FakeNvml::new("gpus=3");
    let with = |slice| {
        let mut wattgate = nvml.wattgate();
        wattgate.env("CUDA_VISIBLE_DEVICES", slice);
        wattgate
    };
    for slice in ["MIG-2111-fake", "MIG-21", "MIG-GPU-2000-fake/1/0"] {
        let recording = Recording::lasting(0.1, with(slice), &[]);
        assert_eq!(recording.device_ids(), ["GPU-2000-fake"]);
        assert!(recording.stderr().contains("whole board"));
    }
    assert!(refusal(with("MIG-9111-fake"), &[]).contains("`MIG-9111-fake`"));
}

#[test]
fn gpus_of_other_jobs_are_left_out() {
    let nvml = FakeNvml::new("gpus=3 0.handle=4 2.handle=17");
    assert_eq!(Recording::lasting(0.1, nvml.wattgate(), &[]).device_ids(), ["GPU-1000-fake"]);
}

#[test]
fn a_gpu_that_cannot_be_read_is_refused_with_the_remedy() {
    let nvml = FakeNvml::new("");
    for (settings, args, expected) in [
        ("init=9", &["--sensor", "nvml"][..], "driver is not loaded"),
        ("init=18", &[], "reload the driver"),
        ("gpus=2 1.handle=15", &[], "cannot open GPU 1"),
        ("gpus=2 1.instant=3 1.usage=3 1.energy=3", &[], "power of GPU-1000-fake"),
        ("gpus=2", &["--devices", "5"], "1 (GPU-1000-fake)"),
    ] {
        nvml.set(settings);
        let message = refusal(nvml.wattgate(), args);
        assert!(message.contains(expected), "{settings}: {message}");
    }
}

#[test]
fn a_frozen_or_misscaled_counter_gives_way_to_the_integral() {
    let nvml = FakeNvml::new("gpus=2 0.energy_scale=0 1.energy_scale=0.0004");
    let recording = Recording::lasting(3.0, nvml.wattgate(), &[]);
    assert_near(recording.figure("energy_j"), 500.0 * recording.figure("duration_s"), 0.03);
    assert!(recording.stderr().contains("GPU-0000-fake, GPU-1000-fake is unreliable"));
    assert!(recording.result()["warnings"].to_string().contains("counter"));
}

#[test]
fn impossible_readings_are_dropped_and_counted() {
    let nvml = FakeNvml::new("energy=3 refresh_ms=1");
    let mut recording = Recording::start(nvml.wattgate(), &[]);
    for watts in [65_535, 0] {
        recording.wait_for_power(0.3);
        let dropped = || recording.samples(0).iter().filter(|row| row.reading_w.is_none()).count();
        let before = dropped();
        nvml.set(&format!("energy=3 refresh_ms=1 watts={watts}"));
        recording.wait_until(|| dropped() > before);
        nvml.set("energy=3 refresh_ms=1");
    }
    recording.wait_for_power(0.3);
    recording.stop(Signal::SIGTERM);
    assert_near(recording.figure("peak_w"), 250.0, 0.001);
    assert_near(recording.figure("mean_w"), 250.0, 0.001);
    let events = recording.events();
    assert!(matches!(events.last(), Some(EventKind::End(totals)) if totals.dropped_readings >= 2));
}

#[test]
fn a_hung_call_stalls_nothing_else_and_sigterm_still_ends_the_run() {
    let nvml = FakeNvml::new("gpus=2 0.temperature=hang");
    let mut recording = Recording::start(nvml.wattgate(), &[]);
    recording.wait_for_power(0.5);
    let threads = recording.threads();
    nvml.set("gpus=2 0.temperature=hang 1.instant=hang");
    recording.wait_for_log("no valid reading from GPU-1000-fake");
    recording.wait_for_power(1.5);
    assert_eq!(recording.threads(), threads);
    recording.stop(Signal::SIGTERM);
    assert!(matches!(recording.events().last(), Some(EventKind::End(_))));
}

#[test]
fn readings_return_after_errors_and_after_a_hang() {
    let nvml = FakeNvml::new("");
    let mut recording = Recording::start(nvml.wattgate(), &[]);
    for (fault, told) in [("instant=999 usage=999", "NVML error 999"), ("instant=hang", "hangs")] {
        recording.wait_for_power(0.3);
        let clearings = || recording.stderr().matches("[stale] no longer applies").count();
        let before = clearings();
        nvml.set(fault);
        recording.wait_until(|| {
            recording.stderr().lines().any(|line| line.contains("[stale]") && line.contains(told))
        });
        nvml.set("");
        recording.wait_until(|| clearings() > before);
    }
    recording.stop(Signal::SIGTERM);
    assert!(recording.result()["warnings"].to_string().contains("gap"));
}
