//! The few things that the estimate reads from `/proc` and the kernel's CPU clocks.

use std::fs;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::{Pid, SysconfVar, sysconf};

#[derive(Debug)]
pub(super) struct Stat {
    pub(super) name: String,
    pub(super) parent: u32,
    /// Tells a process from a later one with the same id.
    pub(super) started: u64,
    /// The CPU time of the children that it has waited for.
    pub(super) reaped_s: f64,
}

pub(super) fn pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(super) fn stat(pid: u32) -> Option<Stat> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    // A name may hold spaces and brackets of its own.
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        name: name.escape_debug().to_string(),
        parent: u32::try_from(field(4)?).ok()?,
        started: field(22)?,
        reaped_s: ticks_to_s(field(16)? + field(17)?),
    })
}

/// The CPU time of all of a process's threads, past and present, to the nanosecond.
pub(super) fn own_cpu_s(pid: u32) -> Option<f64> {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.try_into().ok()?)).ok()?;
    Some(Duration::from(clock.now().ok()?).as_secs_f64())
}

pub(super) fn machine_busy_s() -> Option<f64> {
    let text = fs::read_to_string("/proc/stat").ok()?;
    let fields: Vec<&str> = text.lines().next()?.split_ascii_whitespace().collect();
    // User, nice, system, interrupts and soft interrupts. Guests are within the first two.
    let busy = [1, 2, 3, 6, 7].map(|place| fields.get(place)?.parse::<u64>().ok());
    busy.into_iter().sum::<Option<u64>>().map(ticks_to_s)
}

pub(super) fn cores() -> f64 {
    sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as f64
}

fn ticks_to_s(ticks: u64) -> f64 {
    ticks as f64 / sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100) as f64
}
