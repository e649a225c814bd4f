//! Leases run on the monotonic clock. The wall clock only spreads work and labels it.

use nix::time::ClockId;

/// Unlike `Instant`, it goes on while the machine is suspended, as the other members' clocks do.
#[cfg(target_os = "linux")]
const MONOTONIC: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const MONOTONIC: ClockId = ClockId::CLOCK_MONOTONIC;

pub(crate) fn monotonic_s() -> f64 {
    // No lease holds at a time that is not a number.
    MONOTONIC.now().map_or(f64::NAN, |now| std::time::Duration::from(now).as_secs_f64())
}

pub(crate) fn unix_s() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}
