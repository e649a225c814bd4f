//! The root helper: it holds devices for other users, within the administrator's limits.
//!
//! A client names devices and settings, and nothing else is taken from it: no path, no journal and
//! no "original" value. Each client gets a watchdog of the helper's, so its settings are undone if
//! either of them dies.

mod limits;

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use limits::rehearse_limits;
use limits::{Limits, Rule};
use wattgate_host::keeper::Peer;

use crate::error::{FirmwareError, Result};
use crate::link::Route;
use crate::wire::{Channel, Lease, Reply, Request};
use crate::{Hold, Setting, restore};

const MOST_CLIENTS_PER_USER: usize = 64;
const MOST_DEVICES: usize = 256;
/// Each request takes the driver's lock, which other jobs need too.
const BETWEEN_REQUESTS: Duration = Duration::from_millis(10);
const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(10);

/// Serves until the process ends. The running program must be wattgate.
pub fn serve_as_root_helper(limits_file: &Path) -> io::Result<Infallible> {
    let limits = Arc::new(Limits::read(limits_file).map_err(|why| {
        io::Error::other(format!("cannot use the limits in {}: {why}", limits_file.display()))
    })?);
    own_folder(&limits.state_dir, 0o700)?;
    let listener = listen(&limits.socket)?;
    for left in restore::abandoned(&limits.state_dir).map_err(io::Error::other)? {
        tracing::warn!("after an earlier crash: {}", left.message);
    }
    tracing::info!("the helper listens on {}", limits.socket.display());
    // Each of a user's clients holds a share of that user's tally.
    let mut tallies: HashMap<u32, Arc<()>> = HashMap::new();
    loop {
        let Ok((socket, _)) = listener.accept() else {
            std::thread::sleep(Duration::from_millis(100));
            continue;
        };
        let Some(client) = Peer::of(&socket) else { continue };
        let mut channel = Channel::new(socket);
        tallies.retain(|_, tally| Arc::strong_count(tally) > 1);
        let share = tallies.entry(client.uid).or_default().clone();
        if Arc::strong_count(&share) > MOST_CLIENTS_PER_USER + 1 {
            let why =
                format!("the helper serves {MOST_CLIENTS_PER_USER} clients of a user at once");
            let _ = channel.answer(0, Err(FirmwareError::Refused(why)));
            continue;
        }
        let limits = limits.clone();
        let _ = std::thread::Builder::new().spawn(move || {
            if let Err(error) = attend(&mut channel, client, &limits) {
                tracing::warn!("user {}: {}", client.uid, error.to_string().escape_debug());
                let _ = channel.answer(0, Err(error));
            }
            drop(share);
        });
    }
}

fn own_folder(path: &Path, mode: u32) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(path)
        .map_err(|cause| {
            format!("cannot make {}: {cause}; the helper runs as root", path.display())
        })
        .and_then(|()| limits::check_trust(path))
        .map_err(io::Error::other)
}

/// Anyone may connect: the kernel says who it is, and the limits decide.
fn listen(path: &Path) -> io::Result<UnixListener> {
    own_folder(std::path::absolute(path)?.parent().unwrap_or(path), 0o755)?;
    let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err() {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path).map_err(|cause| {
        let path = path.display();
        io::Error::other(format!("cannot listen on {path}: {cause}; is another helper running?"))
    })?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
    Ok(listener)
}

fn attend(channel: &mut Channel, client: Peer, limits: &Limits) -> Result<()> {
    let rules = limits.rules_for(client.uid, client.gid)?;
    let (serial, lease) = match channel.next(Some(client), FIRST_REQUEST_WITHIN) {
        Some((serial, Request::Hold(lease))) => (serial, lease),
        Some((serial, Request::Restore)) => {
            let restored = restore::abandoned(&limits.state_dir)?;
            let _ = channel.answer(serial, Ok(Reply { restored, ..Reply::default() }));
            return Ok(());
        }
        _ => return Ok(()),
    };
    let (hold, rules) = take(lease, &rules, limits)?;
    let ids: Vec<&str> = hold.boards().iter().map(|board| board.id.as_str()).collect();
    tracing::info!("user {} holds {}", client.uid, ids.join(", "));

    let standing = |standings| Reply { standings, ..Reply::default() };
    let boards = rules.iter().zip(hold.boards()).map(|(rule, board)| rule.narrow(board)).collect();
    let mut reply =
        (serial, hold.latest().map(|standings| Reply { boards, ..standing(standings) }));
    let check = |settings: &[Setting]| {
        let mut each = rules.iter().zip(hold.boards()).zip(settings);
        each.try_for_each(|((rule, board), setting)| rule.check(board, setting))
    };
    let mut farewell = None;
    while channel.answer(reply.0, reply.1).is_ok() {
        std::thread::sleep(BETWEEN_REQUESTS);
        reply = match channel.next(Some(client), Duration::MAX) {
            Some((serial, Request::Look)) => (serial, hold.look().map(standing)),
            Some((serial, Request::Apply(settings))) => {
                (serial, check(&settings).and_then(|()| hold.steer(&settings)).map(standing))
            }
            Some((serial, Request::IfSilent(silence))) => {
                let capped = |cap_w: &Option<f64>| Setting { cap_w: *cap_w, ..Setting::default() };
                let allowed = check(&silence.caps_w.iter().map(capped).collect::<Vec<_>>());
                let asked = allowed.and_then(|()| hold.hold_if_silent(silence));
                (serial, asked.map(|()| Reply::default()))
            }
            last => {
                farewell = last.map(|(serial, _)| serial);
                break;
            }
        };
    }
    let restored = hold.give_back();
    tracing::info!("user {} has left {}", client.uid, ids.join(", "));
    restored.iter().for_each(|restored| tracing::info!("{}", restored.message));
    if let Some(serial) = farewell {
        let _ = channel.answer(serial, Ok(Reply { restored, ..Reply::default() }));
    }
    Ok(())
}

/// The hold, and the rule for each of its devices.
fn take(mut lease: Lease, rules: &[&Rule], limits: &Limits) -> Result<(Hold, Vec<Rule>)> {
    if lease.devices.len() > MOST_DEVICES {
        return Err(FirmwareError::Refused(format!("at most {MOST_DEVICES} devices can be held")));
    }
    let covering = lease.devices.iter().map(|device| Rule::covering(rules, &device.id, &lease));
    let rules: Vec<Rule> = covering.collect::<Result<_>>()?;
    let sysfs_dir = std::path::absolute(&limits.sysfs_dir).unwrap_or_default();
    lease.devices.iter_mut().for_each(|device| device.sysfs_dir.clone_from(&sysfs_dir));
    let hold = Hold::take(Route::Own { state_dir: limits.state_dir.clone() }, lease)?;
    for (rule, board) in rules.iter().zip(hold.boards()) {
        if board.is_shared && !rule.allows_shared() {
            return Err(FirmwareError::NoPermission(format!(
                "{} is a MIG board, and the helper's limits allow that only with `mig = true`",
                board.id
            )));
        }
    }
    Ok((hold, rules))
}
