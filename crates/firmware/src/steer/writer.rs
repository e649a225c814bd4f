//! The thread that carries out the plan, so that no tick waits for a driver.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::planner::Planner;
use super::{Orders, Plan, Shared};
use crate::error::{FirmwareError, Result};
use crate::wire::Silence;
use crate::{Board, Firmware, Hold, Restored, Setting};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const READ_PHASE_EVERY: Duration = Duration::from_millis(10);
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(100);
/// How often the watchdog is shown that ticks still come, while it is to act if they cease.
const VOUCH_EVERY_S: f64 = 0.25;
const FIRST_RETRY_S: f64 = 0.2;
const LONGEST_RETRY_S: f64 = 30.0;
/// One failure may be a passing one. After this many, the controller must do without the cap.
const FAILURES_BORNE: i32 = 2;

pub(super) struct Writer {
    firmware: Firmware,
    plan: Plan,
    shared: Arc<Shared>,
    planner: Planner,
    /// `None` until the first write is allowed.
    hold: Option<Hold>,
    applied: Vec<Setting>,
    failures: i32,
    retry_at_s: f64,
    failure: Option<FirmwareError>,
    was_hands_off: bool,
    /// When the watchdog was last asked to act on a silence, and at which tick.
    vouched: Option<(f64, u64)>,
}

impl Writer {
    /// Whatever can be refused is refused here, before the job starts.
    pub fn new(firmware: Firmware, plan: Plan, shared: Arc<Shared>) -> Result<Self> {
        plan.settings().try_for_each(|setting| firmware.check(&setting))?;
        let planner = Planner::new(firmware.boards(), plan.base);
        let applied = vec![Setting::default(); firmware.boards().len()];
        let mut writer = Self {
            was_hands_off: plan.is_hands_off,
            firmware,
            plan,
            shared,
            planner,
            hold: None,
            applied,
            failures: 0,
            retry_at_s: 0.0,
            failure: None,
            vouched: None,
        };
        if !writer.plan.is_hands_off {
            writer.take_hold()?;
            writer.apply(writer.planner.settings(Setting::default()))?;
            writer.see_that_it_stays()?;
        }
        writer.report();
        Ok(writer)
    }

    pub fn boards(&self) -> &[Board] {
        self.hold.as_ref().map_or(self.firmware.boards(), Hold::boards)
    }

    fn take_hold(&mut self) -> Result<()> {
        let hold = self.firmware.hold()?;
        let planner = Planner::new(hold.boards(), self.plan.base);
        if self.plan.steers_cap {
            if let Some(device) = planner.first_unsteerable() {
                return Err(FirmwareError::Unsupported(format!(
                    "{} has no power cap that wattgate may steer; leave it out with --devices, or drop --cap",
                    hold.boards()[device].id
                )));
            }
            hold.steer(&planner.probe())?;
        }
        for phase in self.plan.phases.values() {
            hold.steer(&planner.settings(*phase))?;
        }
        // Unlike any setting, so that the first real one is written.
        self.applied.clear();
        (self.hold, self.planner) = (Some(hold), planner);
        Ok(())
    }

    /// Firmware or a daemon may take a value and then put its own back.
    fn see_that_it_stays(&self) -> Result<()> {
        let base = &self.plan.base;
        let Some(hold) = self.hold.as_ref().filter(|_| *base != Setting::default()) else {
            return Ok(());
        };
        std::thread::sleep(SECOND_LOOK_AFTER);
        let stayed = hold.look().and_then(|standings| base.check_not_ceded(&standings));
        stayed.map_err(|error| {
            error.reworded(|why| format!("not applied, as it did not stay: {why}"))
        })
    }

    fn apply(&mut self, settings: Vec<Setting>) -> Result<()> {
        if settings != self.applied || self.failure.is_some() {
            self.hold.as_ref().map(|hold| hold.steer(&settings)).transpose()?;
            self.applied = settings;
        }
        Ok(())
    }

    pub fn run(mut self) -> Result<Vec<Restored>> {
        let began = Instant::now();
        let pause = if self.plan.phase_file.is_some() { READ_PHASE_EVERY } else { LOOK_EVERY };
        loop {
            let named = self.plan.phase_file.as_deref().and_then(read_phase);
            let mut orders = self.shared.orders.lock();
            if let Some(name) = named {
                orders.phase = Some(name);
            }
            if orders.is_over {
                break;
            }
            orders.is_new = false;
            let seen = orders.clone();
            drop(orders);
            self.turn(began.elapsed().as_secs_f64(), &seen);
            self.report();
            let mut orders = self.shared.orders.lock();
            if !orders.is_new {
                self.shared.wake.wait_for(&mut orders, pause);
            }
        }
        self.hold.take().map_or(Ok(Vec::new()), Hold::release)
    }

    fn turn(&mut self, now_s: f64, orders: &Orders) {
        if std::mem::replace(&mut self.was_hands_off, orders.is_hands_off) != orders.is_hands_off {
            (self.failures, self.retry_at_s) = (0, 0.0);
        }
        let vouched = self.vouch(now_s, orders);
        if now_s < self.retry_at_s {
            return;
        }
        self.failure = self.follow(now_s, orders).and(vouched).err();
        self.failures = if self.failure.is_some() { self.failures.saturating_add(1) } else { 0 };
        if self.failure.is_some() {
            self.retry_at_s =
                now_s + (FIRST_RETRY_S * 2f64.powi(self.failures - 1)).min(LONGEST_RETRY_S);
        }
    }

    /// Only a new tick counts, so that a loop that hangs is silent too.
    fn vouch(&mut self, now_s: f64, orders: &Orders) -> Result<()> {
        let Some(hold) = &self.hold else { return Ok(()) };
        let wanted = orders.if_silent.filter(|_| self.plan.steers_cap && !orders.is_hands_off);
        let silence = match (wanted, self.vouched) {
            (None, None) => return Ok(()),
            (None, Some(_)) => Silence::default(),
            (Some(_), Some((at_s, ticks)))
                if ticks == orders.ticks || now_s - at_s < VOUCH_EVERY_S =>
            {
                return Ok(());
            }
            (Some((total_w, after_s)), _) => {
                Silence { caps_w: self.planner.even_shares_w(total_w), after_s }
            }
        };
        hold.hold_if_silent(silence)?;
        self.vouched = wanted.map(|_| (now_s, orders.ticks));
        Ok(())
    }

    fn follow(&mut self, now_s: f64, orders: &Orders) -> Result<()> {
        if orders.is_hands_off {
            return self.apply(vec![Setting::default(); self.firmware.boards().len()]);
        }
        if self.hold.is_none() {
            self.take_hold()?;
        }
        let total_w = orders.total_w.into_iter().chain(orders.ceiling_w).reduce(f64::min);
        self.planner.split(now_s, total_w, &orders.peaks_w);
        let phase = orders.phase.as_ref().and_then(|name| self.plan.phases.get(name));
        self.apply(self.planner.settings(phase.copied().unwrap_or_default()))
    }

    fn report(&mut self) {
        let latest = self.hold.as_ref().map(Hold::latest).transpose();
        let mut report = self.shared.report.lock();
        if let Ok(Some(standings)) = &latest {
            self.planner.note(standings);
            report.standings.clone_from(standings);
        }
        let is_movable = self.failures < FAILURES_BORNE && latest.is_ok();
        report.range = self.planner.range().filter(|_| self.plan.steers_cap && is_movable);
        report.problem = self.failure.clone().or(latest.err());
    }
}

/// The file's last line. A file that is empty, as it is for a moment in `echo NAME > FILE`, names none.
fn read_phase(path: &Path) -> Option<String> {
    const TAIL_BYTES: u64 = 256;
    let mut file =
        File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path).ok()?;
    let start = file.metadata().ok()?.len().saturating_sub(TAIL_BYTES);
    file.seek(SeekFrom::Start(start)).ok()?;
    let mut tail = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    let text = String::from_utf8_lossy(&tail).replace('\u{feff}', "");
    let mut lines = text.split(['\n', '\r']).map(str::trim);
    lines.rfind(|line| !line.is_empty()).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_phase_is_the_last_line_however_the_file_was_written() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let appended = "compute\n".repeat(100) + "wait\n";
        for bytes in [&b"wait"[..], b"\xef\xbb\xbfwait \r\n\r\n", appended.as_bytes()] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(read_phase(file.path()).as_deref(), Some("wait"));
        }
        std::fs::write(&file, "").unwrap();
        assert_eq!(read_phase(file.path()), None);
    }
}
