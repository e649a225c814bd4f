//! What `wattgate cap` prints.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use serde::Serialize;
use wattgate_control::units::format_power;
use wattgate_firmware::{Board, Firmware, FirmwareError, Restored, Standing, Steering};

fn cap_text(cap_w: Option<f64>) -> String {
    cap_w.map_or("none".into(), format_power)
}

/// A range whose ends are `None` where the driver does not tell them.
#[derive(Clone, Copy, Serialize)]
struct Range<T> {
    start: Option<T>,
    end: Option<T>,
}

impl<T: Copy + PartialEq> Range<T> {
    /// An end that equals that of `any` only stands in for an untold one.
    fn told(range: &RangeInclusive<T>, any: &RangeInclusive<T>) -> Self {
        let told = |end: &T, untold: &T| (end != untold).then_some(*end);
        Self { start: told(range.start(), any.start()), end: told(range.end(), any.end()) }
    }

    fn text(self, text: fn(T) -> String) -> String {
        match (self.start.map(text), self.end.map(text)) {
            (Some(least), Some(most)) => format!("can be {least} to {most}"),
            (Some(least), None) => format!("can be {least} or more; the highest is unknown"),
            (None, Some(most)) => format!("can be up to {most}; the lowest is unknown"),
            (None, None) => "range unknown".into(),
        }
    }
}

/// A command's run under settings. Without `--json` it is told in the log, as it happens.
#[derive(Default, Serialize)]
pub struct Capped {
    applied: bool,
    devices: Vec<CappedDevice>,
    pub exit_status: Option<u8>,
    pub restored: Vec<Restored>,
    pub error: Option<String>,
}

#[derive(Serialize)]
struct CappedDevice {
    #[serde(flatten)]
    standing: Standing,
    name: String,
    cap_before_w: Option<f64>,
}

impl Capped {
    pub fn note_applied(&mut self, steering: &Steering) {
        self.applied = true;
        for (board, standing) in steering.boards().iter().zip(steering.standings()) {
            let (name, cap_before_w) = (board.name.clone(), board.cap_w);
            let device = CappedDevice { standing, name, cap_before_w };
            tracing::info!("{device}");
            self.devices.push(device);
        }
    }
}

impl fmt::Display for CappedDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Standing { id, cap_w, clock_mhz, smoothing, .. } = &self.standing;
        write!(f, "{id}: cap {}", cap_text(*cap_w))?;
        if *cap_w != self.cap_before_w {
            let is_raised = self.cap_before_w.is_some() && *cap_w > self.cap_before_w;
            let moved = if is_raised { "RAISED" } else { "lowered" };
            write!(f, ", {moved} from {}", cap_text(self.cap_before_w))?;
        }
        if let Some(mhz) = clock_mhz {
            write!(f, "; clock {mhz}MHz")?;
        }
        match smoothing.and_then(|smoothing| smoothing.preset) {
            Some(preset) => write!(f, "; smoothing on, with preset {preset}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Capped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.devices.iter().try_for_each(|device| writeln!(f, "{device}"))
    }
}

#[derive(Serialize)]
pub struct Restoration {
    pub restored: Vec<Restored>,
}

impl fmt::Display for Restoration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.restored.is_empty() {
            return f.write_str("the journal holds no setting to restore");
        }
        self.restored.iter().try_for_each(|restored| writeln!(f, "{}", restored.message))
    }
}

#[derive(Serialize)]
pub struct Survey {
    devices: Vec<SurveyedDevice>,
}

#[derive(Serialize)]
struct SurveyedDevice {
    id: String,
    name: String,
    driver_version: Option<String>,
    cap_w: Option<f64>,
    cap_range_w: Option<Range<f64>>,
    enforced_cap_w: Option<f64>,
    clock_range_mhz: Option<Range<u32>>,
    is_shared: bool,
    error_counters: BTreeMap<String, u64>,
}

impl Survey {
    pub fn of(firmware: &Firmware) -> Result<Self, FirmwareError> {
        let both = firmware.boards().iter().cloned().zip(firmware.error_counters()?);
        let device = |(board, mut error_counters): (Board, BTreeMap<String, u64>)| {
            // They count only from now, so a zero would say nothing.
            error_counters.remove("xid");
            SurveyedDevice {
                id: board.id,
                name: board.name,
                driver_version: board.driver_version,
                cap_w: board.cap_w,
                cap_range_w: board.cap_range_w.map(|it| Range::told(&it, &Board::ANY_CAP_W)),
                enforced_cap_w: board.enforced_cap_w,
                clock_range_mhz: board
                    .clock_range_mhz
                    .map(|it| Range::told(&it, &Board::ANY_CLOCK_MHZ)),
                is_shared: board.is_shared,
                error_counters,
            }
        };
        Ok(Self { devices: both.map(device).collect() })
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for board in &self.devices {
            let driver = board.driver_version.as_deref().unwrap_or("unknown");
            let shared = if board.is_shared { ", a MIG board" } else { "" };
            writeln!(f, "{} ({}, driver {driver}{shared})", board.id, board.name)?;
            match &board.cap_range_w {
                Some(range) => {
                    let range = range.text(format_power);
                    writeln!(f, "  cap     {}; {range}", cap_text(board.cap_w))?;
                }
                None => writeln!(f, "  cap     cannot be set")?,
            }
            match &board.clock_range_mhz {
                Some(range) => {
                    let range = range.text(|mhz| format!("{mhz}MHz"));
                    writeln!(f, "  clock   {range}")?;
                }
                None => writeln!(f, "  clock   cannot be locked")?,
            }
            let counts: Vec<_> = board
                .error_counters
                .iter()
                .map(|(name, count)| format!("{name} {count}"))
                .collect();
            writeln!(
                f,
                "  errors  {}",
                if counts.is_empty() { "not reported".into() } else { counts.join(", ") }
            )?;
        }
        Ok(())
    }
}
