//! Each tool's output, written by hand in the tool's layout.

use wattgate_logs::{Clock, ReadOptions, ReadingKind, Side};

use crate::*;

const TWO_GPUS: &str = "0: 100 110; 1: 200 210";

#[test]
fn nvidia_smi_csv_gives_power_and_what_lies_beside_it() {
    let trace = read(
        "timestamp, index, name, power.draw [W], power.limit [W], utilization.gpu [%], temperature.gpu, clocks_event_reasons.active\n\
         2024/07/17 10:00:00.000, 0, NVIDIA H100, 100.00 W, 700.00 W, 50 %, 41, 0x0000000000000004\n\
         2024/07/17 10:00:00.002, 1, NVIDIA H100, 200.00 W, 500.00 W, 60 %, 42, 0x0000000000000000\n\
         2024/07/17 10:00:01.000, 0, NVIDIA H100, 110.00 W, 700.00 W, 70 %, 43, 0x0000000000000000\n\
         2024/07/17 10:00:01.002, 1, NVIDIA H100, 210.00 W, 500.00 W, 80 %, 44, 0x0000000000000000\n",
    );
    assert_eq!(watts(&trace), TWO_GPUS);
    assert_eq!(trace.warnings, [""; 0]);
    let first = |side| trace.devices[0].side(side).unwrap().first().unwrap().value;
    assert_eq!([Side::Utilization, Side::Temperature, Side::Throttle].map(first), [0.5, 41.0, 4.0]);
    assert_eq!(trace.devices[1].info.limit_w, Some(500.0));
    assert_eq!(trace.devices[1].info.model.as_deref(), Some("NVIDIA H100"));
    assert_eq!(trace.devices[1].power.first().unwrap().t_s, 0.002);
}

#[test]
fn a_placeholder_is_missing_and_never_zero() {
    for placeholder in
        ["[Not Supported]", "[N/A]", "[Unknown Error]", "", "65535", "140737488355328"]
    {
        let cells = ["71.2 W", placeholder, "70.9 W"];
        let trace = read(table("timestamp, power.draw [W]", 0..3, |at| {
            format!("{}, {}", stamp(at as f64), cells[at])
        }));
        assert_eq!((watts(&trace).as_str(), times(&trace)), ("0: 71.2 70.9", vec![0.0, 2.0]));
        assert_warns(&trace, "Skipped 1 power value as missing");
    }
    let all_missing =
        table("timestamp, power.draw [W]", 0..3, |at| format!("{}, [N/A]", stamp(f64::from(at))));
    assert_refused(all_missing, "every value of `power.draw [W]` is missing");
}

#[test]
fn a_table_without_a_header_is_read_by_the_look_of_its_values() {
    for unit in [" W", ""] {
        let rows = [(0, 100), (1, 200), (0, 110), (1, 210)].into_iter().enumerate();
        let log = table("", rows, |(at, (gpu, watts))| {
            format!("{}, {gpu}, 700.00{unit}, {watts}.00{unit}, 35", stamp((at / 2) as f64))
        });
        let trace = read(&log);
        assert_eq!(watts(&trace), TWO_GPUS);
        assert_warns(&trace, "--header");
    }
    let unclear = table("", 0..3, |at| format!("{}, 1{at}, 2{at}", stamp(f64::from(at))));
    assert_refused(&unclear, "--header");
    let header = ["timestamp", "temp", "watts"].map(String::from).to_vec();
    assert_eq!(
        watts(&read_with(unclear, &ReadOptions { header, ..ReadOptions::default() })),
        "0: 20 21 22"
    );
}

#[test]
fn gpus_without_an_index_are_told_apart_by_their_turns_even_after_a_lost_row() {
    let rows = (0..160).filter(|&row| row != 83);
    let trace = read(table("timestamp, power.draw [W]", rows, |row| {
        format!(
            "{}, {}00.00 W",
            stamp(f64::from(row / 4) + 0.002 * f64::from(row % 4)),
            row % 4 + 1
        )
    }));
    assert_eq!(trace.devices.len(), 4);
    for (index, device) in trace.devices.iter().enumerate() {
        assert!(device.power.iter().all(|sample| sample.value == 100.0 * (index + 1) as f64));
    }
    assert_warns(&trace, "--device-count");
}

#[test]
fn rows_that_share_whole_seconds_and_name_no_device_are_ambiguous() {
    let log =
        table("time,power_w", 0..40, |row| format!("{},{}", 1_721_200_000 + row / 4, 100 + row));
    assert_refused(&log, "--device-count 4");
    let one = read_with(log, &ReadOptions { device_count: Some(1), ..ReadOptions::default() });
    assert_eq!(times(&one)[..5], [0.0, 0.25, 0.5, 0.75, 1.0]);
}

#[test]
fn a_log_without_a_clock_asks_for_the_interval_and_keeps_missing_rows_in_their_place() {
    let log = "# gpu    pwr  gtemp\n# Idx      W      C\n    0    100     53\n    0      -     53\n\
               # gpu    pwr  gtemp\n# Idx      W      C\n    0    120     53\n";
    assert_refused(log, "--interval");
    let trace = read_with(log, &every_second());
    assert_eq!((watts(&trace).as_str(), times(&trace)), ("0: 100 120", vec![0.0, 2.0]));
}

#[test]
fn a_date_printed_by_a_shell_loop_is_the_time_of_the_rows_after_it() {
    let shapes: [fn(u32, u32) -> String; 5] = [
        |a, b| format!("index, power.draw [W]\n0, {a}.00 W\n1, {b}.00 W"),
        |a, b| {
            format!(
                "GPU[0]\t\t: Average Graphics Package Power (W): {a}.0\nGPU[1]\t\t: Average Graphics Package Power (W): {b}.0\n====\nGPU[0]\t\t: GPU use (%): 5\nGPU[1]\t\t: GPU use (%): 5"
            )
        },
        |a, b| {
            format!(
                r#"{{"card0": {{"Current Socket Graphics Package Power (W)": "{a}.0"}}, "card1": {{"Current Socket Graphics Package Power (W)": "{b}.0"}}}}"#
            )
        },
        |a, b| {
            format!(
                "# TYPE DCGM_FI_DEV_POWER_USAGE gauge\nDCGM_FI_DEV_POWER_USAGE{{gpu=\"0\"}} {a}\nDCGM_FI_DEV_POWER_USAGE{{gpu=\"1\"}} {b}"
            )
        },
        |a, b| {
            format!(
                "====== ROCm System Management Interface ======\nDevice  Node  IDs              Temp    Power     Partitions          SCLK    PwrCap  GPU%\n              (DID,     GUID)  (Edge)  (Socket)  (Mem, Compute, ID)\n======\n\
             0       2     0x74a1,   28851  42.0°C  {a}.0W    NPS1, SPX, 0        132Mhz  750.0W  0%\n1       3     0x74a1,   51499  42.0°C  {b}.0W    NPS1, SPX, 0        132Mhz  750.0W  0%\n====== End of ROCm SMI Log ======"
            )
        },
    ];
    for shape in shapes {
        let log = format!(
            "Wed Jul 17 10:00:00 UTC 2024\n{}\nWed Jul 17 10:00:05 UTC 2024\n{}\n",
            shape(100, 200),
            shape(110, 210)
        );
        let trace = read(&log);
        assert_eq!((watts(&trace).as_str(), times(&trace)), (TWO_GPUS, vec![0.0, 5.0]), "{log}");
    }
}

#[test]
fn xml_is_read_under_both_spellings_and_says_which() {
    let xml = |fields: &str| {
        format!(
            "<?xml version=\"1.0\" ?>\n<nvidia_smi_log><timestamp>Fri Apr 10 10:23:01 2026</timestamp><gpu id=\"00000000:01:00.0\">\
             <gpu_power_readings>{fields}<current_power_limit>320.00 W</current_power_limit></gpu_power_readings>\
             <module_power_readings><power_draw>900.00 W</power_draw></module_power_readings></gpu></nvidia_smi_log>\n"
        )
    };
    let old = read(xml("<power_draw>139.62 W</power_draw>"));
    assert_eq!((watts(&old).as_str(), &old.clock), ("0: 139.62", &Clock::Snapshot));
    let new = read(xml(
        "<average_power_draw>139.62 W</average_power_draw><instant_power_draw>142.33 W</instant_power_draw>",
    ));
    assert_eq!(
        (watts(&new).as_str(), new.devices[0].info.reading),
        ("0: 139.62", ReadingKind::Average)
    );
    assert_eq!(new.devices[0].info.limit_w, Some(320.0));
    assert_refused(
        "<?xml version=\"1.0\" ?>\n<nvidia_smi_log><gpu><juice>5</juice></gpu></nvidia_smi_log>",
        "`juice`",
    );
}

#[test]
fn looped_reports_make_a_series() {
    let query = |time: &str, a: u32, b: u32| {
        let gpu = |bus, watts| {
            format!(
                "GPU 00000000:{bus}:00.0\n    Power Readings\n        Power Draw : {watts}.00 W\n        Power Limit : 300.00 W\n    Power Samples\n        Avg : 55.00 W\n\n"
            )
        };
        format!(
            "\n==============NVSMI LOG==============\n\nTimestamp : Fri Jul  3 {time} 2026\nAttached GPUs : 2\n{}{}",
            gpu(17, a),
            gpu(65, b)
        )
    };
    let boxed = |time: &str, a: u32, b: u32| {
        let gpu = |index, watts| {
            format!(
                "|   {index}  NVIDIA H200    On  | 00000000:83:00.0 Off |  0 |\n| N/A  52C  P0  {watts}W /  700W | 1MiB / 9MiB | 100%  Default |\n|    |    |  Disabled |\n"
            )
        };
        format!(
            "Fri Jul  3 {time} 2026\n| Fan  Temp  Perf  Pwr:Usage/Cap | Memory-Usage | GPU-Util |\n{}{}| Processes:   |\n|    0  N/A  N/A  10291  C  python  2566MiB |\n",
            gpu(0, a),
            gpu(1, b)
        )
    };
    for report in [&query as &dyn Fn(&str, u32, u32) -> String, &boxed] {
        let trace = read(report("22:11:09", 100, 200) + &report("22:11:11", 110, 210));
        assert_eq!((watts(&trace).as_str(), times(&trace)), (TWO_GPUS, vec![0.0, 2.0]));
    }
}

#[test]
fn ipmi_gives_the_instant_reading_and_not_the_ten_day_average() {
    let trace = read(
        "    Instantaneous power reading:                   186 Watts\n    Minimum during sampling period:                 90 Watts\n    \
         Average power reading over sample period:      198 Watts\n    IPMI timestamp:   07/26/26 16:57:12 CDT    Sampling period:   00898033 Seconds.\n    \
         Power reading state is:                   activated\n",
    );
    assert_eq!((watts(&trace).as_str(), &trace.clock), ("0: 186", &Clock::Snapshot));
}

#[test]
fn amd_sentinels_and_microwatt_limits_are_understood() {
    let trace = read(
        r#"[{"gpu": 0, "average_socket_power": 65535, "current_socket_power": 717, "power_limit": 750000000}]"#,
    );
    assert_eq!((watts(&trace).as_str(), trace.devices[0].info.limit_w), ("0: 717", Some(750.0)));
}

#[test]
fn the_same_readings_are_found_in_every_layout() {
    let rows = [(0, 0, 100), (0, 1, 200), (1, 0, 110), (1, 1, 210)]
        .map(|(at, gpu, watts)| (1_721_200_000_u64 + at, gpu, watts));
    let long = |header: &str, line: fn(u64, u32, u32) -> String| {
        table(header, rows, |(at, gpu, watts)| line(at, gpu, watts))
    };
    let series = |gpu: u32, a: u32, b: u32| {
        format!(
            r#"{{"metric": {{"__name__": "DCGM_FI_DEV_POWER_USAGE", "gpu": "{gpu}", "Hostname": "a"}}, "values": [[1721200000, "{a}"], [1721200001, "{b}"]]}}"#
        )
    };
    for log in [
        long(" TIMESTAMP  GPU  XCP  POWER  PWR_CAP   GPU_T   ENC%   VRAM_USAGE", |at, gpu, watts| format!("{at}    {gpu}    0  {watts} W    750 W   45 °C    N/A   2.9/ 15.9 GB")),
        long("timestamp,gpu,power_usage,gfx", |at, gpu, watts| format!("{at},{gpu},{watts},7")),
        long("ts,gpu_id,metric,value", |at, gpu, watts| format!("{at}000,{gpu},power_w,{watts}\n{at}000,{gpu},sm_clock,1980")),
        long("time;device;reading;unit", |at, gpu, watts| format!("{at};{gpu};0,{watts};kW")),
        long("timestamp,gpu,power", |at, gpu, watts| format!("{at},{gpu},{watts}000")),
        long("", |at, gpu, watts| format!("ts={at} level=info gpu={gpu} power_w={watts}")),
        long("", |at, gpu, watts| format!("nvidia_smi,index={gpu},name=NVIDIA\\ H100 power_draw={watts},fan_speed=3i {at}000000000")),
        long("", |at, gpu, watts| format!("2024-07-17 10:00:0{},000 - INFO - GPU {gpu}: Power: {watts} W, Temp: 50 C", at % 10)),
        long("", |at, gpu, watts| format!("DCGM_FI_DEV_POWER_USAGE{{gpu=\"{gpu}\",modelName=\"Tesla T4\"}} {watts} {at}000")),
        long("", |at, gpu, watts| format!(r#"{{"power": {{"socket_power": {{"value": {watts}, "unit": "W"}}}}, "loss": NaN, "gpu": {gpu}, "timestamp": {at}}}"#)),
        long("", |at, gpu, watts| format!("TIMESTAMP: {at}\nGPU: {gpu}\n    POWER:\n        SOCKET_POWER: {watts} W\n        GFX_VOLTAGE: 780 mV")),
        format!(r#"{{"status": "success", "data": {{"resultType": "matrix", "result": [{}, {}]}}}}"#, series(0, 100, 110), series(1, 200, 210)),
        r#"[{"gpus": [{"power_w": 100}, {"power_w": 200}], "time": 0}, {"gpus": [{"power_w": 110}, {"power_w": 210}], "time": 1}]"#.into(),
        r#"{"columns": ["time_s", "gpu", "watts"], "data": [[0, 0, 100], [0, 1, 200], [1, 0, 110], [1, 1, 210]]}"#.into(),
        r#"{"time_s": {"0": 0, "1": 0, "2": 1, "3": 1}, "gpu": {"0": 0, "1": 1, "2": 0, "3": 1}, "watts": {"0": 100, "1": 200, "2": 110, "3": 210}}"#.into(),
        long("", |at, gpu, watts| format!("Time: 2024-07-17 9:5:{}.0, GPU {gpu}, Power: {watts} W", at % 10)),
        r#"{"time_s": [0, 0, 1, 1], "gpu": [0, 1, 0, 1], "watts": [100, 200, 110, 210]}"#.into(),
        r#"{"0": [[1721200000, 100], [1721200001, 110]], "1": [[1721200000, 200], [1721200001, 210]]}"#.into(),
        "\"Time\",\"DCGM_FI_DEV_POWER_USAGE{gpu=\"\"0\"\", job=\"\"x\"\"}\",\"DCGM_FI_DEV_POWER_USAGE{gpu=\"\"1\"\", job=\"\"x\"\"}\"\n1721200000000,100,200\n1721200001000,110,210\n".into(),
        "\"Relative Time (Process)\",\"max-lr - system/gpu.0.powerWatts\",\"max-lr - system/gpu.0.powerWatts__MAX\",\"max-lr - system/gpu.1.powerWatts\"\n\"5\",\"100\",\"100\",\"200\"\n\"6\",\"110\",\"110\",\"210\"\n".into(),
    ] {
        let trace = read_from(log.as_bytes(), &log, &ReadOptions::default()).unwrap();
        assert_eq!((watts(&trace).as_str(), times(&trace)), (TWO_GPUS, vec![0.0, 1.0]), "{log}");
    }
}

#[test]
fn grafana_series_are_read_with_each_cells_own_unit() {
    let wide = read(
        "sep=,\n\"Time\",\"alpha\",\"beta\"\n2024-07-17 10:00:00,950 W,1.02 kW\n2024-07-17 10:00:30,,990 W\n",
    );
    assert_eq!(watts(&wide), "alpha: 950; beta: 1020 990");
    let long = read(
        "Series;Time;Value\na;2015-06-11T11:50:00Z;1.5\na;2015-06-11T11:51:00Z;2.5\nb;2015-06-11T11:50:00Z;3.5\nb;2015-06-11T11:51:00Z;null\n",
    );
    assert_eq!(watts(&long), "a: 1.5 2.5; b: 3.5");
    assert_warns(&long, "--power-column");
}

#[test]
fn mlperf_events_are_read_after_their_prefix() {
    let line = |at: u64| {
        format!(
            r#":::MLLOG {{"time_ms": {}, "event_type": "POINT_IN_TIME", "key": "power_reading", "value": 500{at}}}"#,
            1_721_200_000_000 + 1000 * at
        )
    };
    let start =
        r#":::MLLOG {"time_ms": 1721200000000, "key": "power_measurement_start", "value": null}"#;
    assert_eq!(watts(&read(table(start, 0..2, line))), "0: 5000 5001");
}

#[test]
fn the_power_daemon_gives_its_total_and_not_its_channels() {
    let line =
        |at| format!("Time;07-17-2024 20:49:5{at}.945;Watts;251{at},5;Volts;239,1;Ch1;Watts;849,2");
    assert_eq!(
        watts(&read(table("", 0..2, line) + "Time;07-17-2024 20:49:52.945;Watts;25")),
        "0: 2510.5 2511.5"
    );
}

#[test]
fn rows_above_the_first_header_are_kept() {
    let row = |at| format!(" 10:00:0{at}    0    10{at}     53\n");
    let header = "#Time       gpu    pwr  gtemp\n#HH:MM:SS   Idx      W      C\n";
    assert_eq!(watts(&read(row(0) + header + &row(1) + &row(2))), "0: 100 101 102");
}

#[test]
fn a_large_number_without_a_unit_is_ambiguous() {
    assert_refused("time_s,power\n0,32402\n1,32312\n", "--power-unit");
    assert_warns(&read("time_s,power\n0,320\n1,310\n"), "names no unit");
}

#[test]
fn power_follows_from_an_energy_counter_and_a_wrap_is_a_hole() {
    let trace = read("time_s,energy_uj\n0,3000000000\n10,4000000000\n20,10000\n30,2000010000\n");
    assert_eq!(watts(&trace), "0: 100 200");
    assert!(trace.devices[0].power.iter().all(|sample| sample.span_s == 10.0));
}

#[test]
fn megajoules_are_not_taken_for_millijoules() {
    assert_refused("time_s,energy (MJ)\n0,5000\n10,5020\n20,5040\n", "or megajoules");
    let trace = read("TIME_S,ENERGY_MJ\n0,0\n10,3000000\n20,6000000\n");
    assert!(watts(&trace).contains("300"));
}

#[test]
fn phases_and_a_running_token_count_are_kept() {
    let trace =
        read("time_s,power_w,phase,tokens\n0,100,rollout,0\n1,110,rollout,50\n2,300,update,90\n");
    let phases: Vec<_> = trace.phases.iter().map(|mark| (mark.t_s, mark.name.as_str())).collect();
    assert_eq!(phases, [(0.0, "rollout"), (2.0, "update")]);
    assert_eq!(trace.tokens.last().unwrap().value, 90.0);
}

#[test]
fn a_file_without_power_lists_its_columns() {
    assert_refused(
        "timestamp, memory.used [MiB]\n2024/07/17 10:00:00.000, 5 MiB\n",
        "`memory.used [MiB]`",
    );
}

#[test]
fn a_unit_with_a_space_in_it_keeps_its_prefix() {
    let read = |name: &str| watts(&read(format!("time_s,{name}\n0,1.5\n1,2\n")));
    assert_eq!(read("Power (K W)"), read("Power (kW)"));
}

#[test]
fn a_row_that_is_left_out_is_named_by_its_device() {
    let trace = read("time_s,device,power_w\n0,pump,9\n0,gpu1,300\n1,pump,8\n1,gpu1,310\n");
    assert_warns(&trace, "Left out of the total: `pump`");
}
