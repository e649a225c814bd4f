//! The GPUs behind a sensor, as something to set.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use wattgate_control::{Device, Scope};
use wattgate_host::sensor::hwmon;
use wattgate_record::Manifest;

use crate::driver::{self, Address, Driver};
use crate::error::{FirmwareError, Result};
use crate::link::{self, Route};
use crate::wire::Lease;
use crate::{Board, Hold, Restored, Setting, journal, restore};

const OPEN_DEADLINE: Duration = Duration::from_secs(20);
const COUNTERS_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub struct Options {
    /// Set boards in MIG mode too, though other users' slices lie on them.
    pub allow_shared: bool,
    /// Lock an NVIDIA clock over an earlier lock, which is then lost.
    pub replace_clock_lock: bool,
    /// The helper's socket. Without it, anyone but root uses the usual one if it exists;
    /// `none` prevents that.
    pub helper: Option<PathBuf>,
    pub sysfs_dir: PathBuf,
}

impl Default for Options {
    fn default() -> Self {
        let helper = std::env::var_os(Self::HELPER_VARIABLE).filter(|path| !path.is_empty());
        Self {
            allow_shared: false,
            replace_clock_lock: false,
            helper: helper.map(PathBuf::from),
            sysfs_dir: hwmon::sysfs_dir(),
        }
    }
}

impl Options {
    const HELPER_VARIABLE: &str = "WATTGATE_CAP_HELPER";
    pub(crate) const USUAL_HELPER: &str = "/run/wattgate/cap.sock";

    fn helper(&self) -> Option<PathBuf> {
        let usual = Path::new(Self::USUAL_HELPER);
        let needs_it = !nix::unistd::geteuid().is_root() && usual.exists();
        let socket = self.helper.clone().or_else(|| needs_it.then(|| usual.into()));
        socket.filter(|socket| socket != Path::new("none"))
    }
}

/// Opening and reading change nothing, and need no root.
pub struct Firmware {
    drivers: Arc<Vec<Box<dyn Driver>>>,
    boards: Vec<Board>,
    lease: Lease,
    helper: Option<PathBuf>,
}

impl Firmware {
    /// The devices that a sensor reads, in its order.
    pub fn open(manifest: &Manifest, options: &Options) -> Result<Self> {
        let sysfs_dir = std::path::absolute(&options.sysfs_dir).unwrap_or_default();
        let address = |device: &Device| match device.scope {
            Scope::Board => Ok(Address { id: device.id.clone(), sysfs_dir: sysfs_dir.clone() }),
            _ => Err(FirmwareError::Unsupported(format!(
                "caps and clocks are set on GPUs, and the sensor {} reads no single GPUs; add --sensor nvml, amd or intel, and see `wattgate doctor`",
                manifest.sensor
            ))),
        };
        let devices: Vec<Address> = manifest.devices.iter().map(address).collect::<Result<_>>()?;
        let addresses = devices.clone();
        let (drivers, mut boards) = within(OPEN_DEADLINE, move || {
            let drivers: Vec<_> = addresses.iter().map(driver::open).collect::<Result<_>>()?;
            let boards: Vec<Board> = drivers.iter().map(|driver| driver.describe()).collect();
            Ok((drivers, boards))
        })?;
        // A job that is confined to a slice may not be allowed to ask for the board's mode.
        let notes = manifest.settings().get("sensor_notes");
        if notes.is_some_and(|notes| notes.to_string().contains("MIG"))
            && !boards.iter().any(|board| board.is_shared)
        {
            boards.iter_mut().for_each(|board| board.is_shared = true);
        }
        let Options { allow_shared, replace_clock_lock, .. } = *options;
        let lease = Lease { devices, allow_shared, replace_clock_lock };
        Ok(Self { drivers: drivers.into(), boards, lease, helper: options.helper() })
    }

    /// As they were when opened. After a crash that may be a dead wattgate's setting, which
    /// [`Firmware::hold`] first undoes.
    pub fn boards(&self) -> &[Board] {
        &self.boards
    }

    /// Each device's hardware error counts, by name. Xid errors count from the first call.
    pub fn error_counters(&self) -> Result<Vec<BTreeMap<String, u64>>> {
        let drivers = self.drivers.clone();
        within(COUNTERS_DEADLINE, move || {
            Ok(drivers.iter().map(|it| it.error_counters()).collect())
        })
    }

    /// Whether every device's ranges allow `setting`, and none is shared.
    pub fn check(&self, setting: &Setting) -> Result<()> {
        self.boards.iter().try_for_each(|board| match board.is_shared && !self.lease.allow_shared {
            true => Err(FirmwareError::shared_board(&board.id)),
            false => board.check(setting),
        })
    }

    /// Becomes the one owner of the devices. The running program must be wattgate.
    pub fn hold(&self) -> Result<Hold> {
        self.check(&Setting::default())?;
        let route = match self.helper.clone() {
            Some(socket) => Route::Helper { socket },
            None => Route::Own { state_dir: journal::state_dir()? },
        };
        Hold::take(route, self.lease.clone())
    }
}

/// Puts back what wattgates that died together with their watchdogs left: from this user's
/// journal, and from the helper's if there is one.
pub fn restore_abandoned(options: &Options) -> Result<Vec<Restored>> {
    let mut report = restore::abandoned(&journal::state_dir()?)?;
    if let Some(socket) = options.helper() {
        let helpers = link::restore_through_helper(&socket);
        report.extend(helpers.unwrap_or_else(|error| vec![restore::unrestored("", &error)]));
    }
    Ok(report)
}

/// Gives up on a driver that does not answer, leaving one thread behind in it.
fn within<T: Send + 'static>(
    deadline: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, done) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || drop(sender.send(work())))
        .map_err(FirmwareError::no_thread)?;
    done.recv_timeout(deadline).unwrap_or_else(|_| Err(FirmwareError::unanswered()))
}
