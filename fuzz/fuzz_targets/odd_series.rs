//! A well-formed table with hostile times and values, which random bytes would seldom reach,
//! read and then analysed.
#![no_main]

use std::fmt::Write;

const STEPS_MS: [i64; 16] = [
    0,
    1,
    2,
    100,
    1000,
    1000,
    1000,
    60_000,
    -1000,
    -5000,
    3_601_000,
    -3_599_000,
    86_400_000,
    -86_400_000,
    900_000_000_000,
    -900_000_000_000,
];
const VALUES: [&str; 16] = [
    "100", "101", "250.5", "700", "0", "-3", "", "[N/A]", "65535", "1e11", "1e308", "-1e308",
    "32000", "1.5 kW", "1e-300", "5",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [flags, layout, rows @ ..] = data else { return };
    let clock =
        ["%s%.3f", "%F %T%.3f", "%d/%m/%y %T", "%T", "%M:%S%.1f", "%F %R"][usize::from(layout % 6)];
    let columns =
        ["note,power,limit_w", "gpu,watts,total_w", "pod,watts,energy_j", "gpu,energy_j,tokens"];
    let mut log = format!("time,{}\n", columns[usize::from(layout >> 6)]);
    let mut now_ms: i64 = 1_711_846_790_000;
    for &[first, second] in rows.as_chunks().0 {
        now_ms += STEPS_MS[usize::from(first & 15)];
        let Ok(time) = jiff::Timestamp::from_millisecond(now_ms) else { break };
        let [a, b] = [second & 15, second >> 4].map(|index| VALUES[usize::from(index)]);
        writeln!(log, "{},{},{a},{b}", time.strftime(clock), first >> 6).unwrap();
    }
    if let Some(trace) = wattgate_fuzz::logs::read(log.as_bytes(), *flags)
        && wattgate_fuzz::goes_on_to_use()
    {
        wattgate_fuzz::logs::analyze(&trace);
    }
});
