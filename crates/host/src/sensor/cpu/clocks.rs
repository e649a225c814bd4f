//! The kernel's accounts of CPU time.

use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::{Pid, SysconfVar, sysconf};

use crate::procfs;

/// The CPU time of all of a process's threads, past and present, to the nanosecond.
pub(super) fn own_cpu_s(pid: i32) -> Option<f64> {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).ok()?;
    Some(Duration::from(clock.now().ok()?).as_secs_f64())
}

pub(super) fn machine_busy_s() -> Option<f64> {
    let text = procfs::text("/proc/stat")?;
    let fields: Vec<&str> = text.lines().next()?.split_ascii_whitespace().collect();
    // User, nice, system, interrupts and soft interrupts. Guests are within the first two.
    let busy = [1, 2, 3, 6, 7].map(|place| fields.get(place)?.parse::<u64>().ok());
    busy.into_iter().sum::<Option<u64>>().map(ticks_to_s)
}

pub(super) fn cores() -> f64 {
    sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as f64
}

pub(super) fn ticks_to_s(ticks: u64) -> f64 {
    ticks as f64 / sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100) as f64
}
