//! The watchdog process that holds the devices and makes every write.
//!
//! Because wattgate itself writes nothing, no death of its own can come between a write and its
//! undoing, and a driver call that hangs cannot hold up its exit.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wattgate_host::keeper::{self, Peer};
use wattgate_host::{Claim, wait};

use crate::custody::{Custody, Step};
use crate::error::{FirmwareError, Result};
use crate::restore::{self, Restoring};
use crate::wire::{self, Channel, Lease, Reply, Request, Silence};
use crate::{Board, Setting, journal};

/// A client that waits hears by then how its devices stand.
pub(crate) const ANSWER_WITHIN: Duration = Duration::from_secs(3);
/// How long to keep at a device that fails, before leaving it to the journal.
const KEEP_TRYING: Duration = Duration::from_secs(10);
const MIND_SILENCE_EVERY: Duration = Duration::from_millis(200);

/// Keeps devices for the wattgate that started this process. `None` if none did, for this.
pub fn serve_as_keeper() -> Option<io::Result<()>> {
    Some(
        keeper::commission()?
            .and_then(|(socket, state_dir)| serve(Channel::new(socket), state_dir)),
    )
}

fn serve(mut channel: Channel, state_dir: PathBuf) -> io::Result<()> {
    let client = Peer::of(&channel.socket);
    let keeper = Arc::new(Keeper { state_dir, held: OnceLock::new(), is_closing: false.into() });
    // Requests are worked on apart, so that the client's end is seen even if the driver hangs.
    let (queue, requests) = mpsc::sync_channel(2);
    let (shared, socket) = (keeper.clone(), channel.socket.try_clone()?);
    let worker = std::thread::Builder::new().spawn(move || {
        let mut orders = Orders::default();
        loop {
            match requests.recv_timeout(MIND_SILENCE_EVERY) {
                Ok((serial, request)) => {
                    let _ = wire::send(&socket, serial, shared.answer(request, &mut orders));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            shared.mind_silence(&mut orders);
        }
    })?;
    let farewell = loop {
        match channel.next(client, Duration::MAX) {
            None => break None,
            Some((serial, Request::Release)) => break Some(serial),
            Some((serial, request)) => {
                if queue.try_send((serial, request)).is_err() {
                    let _ = channel.answer(serial, Err(FirmwareError::unanswered()));
                }
            }
        }
    };
    keeper.is_closing.store(true, Ordering::SeqCst);
    drop(queue);

    let began = Instant::now();
    let devices = keeper.held.get().map_or(&[][..], |held| &held.devices);
    let _closing: Vec<_> =
        devices.iter().map(|device| Claim::take(&journal::closing(&device.identity))).collect();
    let restoring = Restoring::start(
        devices.iter().map(|device| (device.board.id.clone(), device.custody.clone())),
        KEEP_TRYING,
    );
    if let Some(serial) = farewell {
        let restored = restoring.report_by(began + ANSWER_WITHIN);
        let _ = channel.answer(serial, Ok(Reply { restored, ..Reply::default() }));
    }
    let restored = restoring.report_by(began + KEEP_TRYING);
    if farewell.is_none() {
        restored.iter().for_each(|it| tracing::warn!("after wattgate's death: {}", it.message));
    }
    // It may still be putting back what an earlier owner left.
    wait::until(KEEP_TRYING.saturating_sub(began.elapsed()), || worker.is_finished());
    Ok(())
}

struct Keeper {
    state_dir: PathBuf,
    held: OnceLock<Held>,
    is_closing: AtomicBool,
}

struct Held {
    devices: Vec<Device>,
    replace_clock_lock: bool,
}

struct Device {
    board: Board,
    identity: String,
    /// `None` once it has been given back.
    custody: Arc<Mutex<Option<Custody>>>,
}

/// What the client has asked for.
#[derive(Default)]
struct Orders {
    wanted: Vec<Setting>,
    if_silent: Option<(Silence, Instant)>,
    /// The caps that a silence has put in force; empty while there is none.
    ceilings_w: Vec<Option<f64>>,
}

fn under(wanted: &[Setting], ceilings_w: &[Option<f64>]) -> Vec<Setting> {
    let mut settings = wanted.to_vec();
    for (setting, ceiling_w) in settings.iter_mut().zip(ceilings_w) {
        setting.cap_w = setting.cap_w.into_iter().chain(*ceiling_w).reduce(f64::min);
    }
    settings
}

impl Keeper {
    /// Lowers the caps when the client falls silent, and lifts that when it speaks again.
    fn mind_silence(&self, orders: &mut Orders) {
        let (Some(held), Some((silence, at))) = (self.held.get(), &orders.if_silent) else {
            return;
        };
        let is_silent = at.elapsed().as_secs_f64() > silence.after_s;
        let ceilings_w = if is_silent { &silence.caps_w[..] } else { &[] };
        if ceilings_w != orders.ceilings_w
            && self.apply(held, &under(&orders.wanted, ceilings_w)).is_ok()
        {
            let what = if is_silent { "is silent, so its caps are held down" } else { "is back" };
            tracing::warn!("wattgate {what}");
            orders.ceilings_w = ceilings_w.to_vec();
        }
    }

    fn answer(&self, request: Request, orders: &mut Orders) -> Result<Reply> {
        match (request, self.held.get()) {
            (Request::Hold(lease), None) => {
                let (held, reply) = hold(&self.state_dir, &lease)?;
                orders.wanted = vec![Setting::default(); held.devices.len()];
                let _ = self.held.set(held);
                Ok(reply)
            }
            (Request::Apply(settings), Some(held)) if settings.len() == held.devices.len() => {
                self.apply(held, &under(&settings, &orders.ceilings_w))?;
                orders.wanted = settings;
                self.report(held, |_| ())
            }
            (Request::IfSilent(silence), Some(_)) => {
                orders.if_silent = Some((silence, Instant::now()));
                Ok(Reply::default())
            }
            (Request::Look, Some(held)) => self.report(held, Custody::look),
            _ => Err(FirmwareError::Failed("the request is out of turn".into())),
        }
    }

    /// Nothing is written once the restoring has begun.
    fn with<T>(&self, device: &Device, act: impl FnOnce(&mut Custody) -> Result<T>) -> Result<T> {
        let mut custody = device.custody.lock();
        let custody = custody.as_mut().filter(|_| !self.is_closing.load(Ordering::SeqCst));
        act(custody.ok_or_else(|| FirmwareError::Failed("the devices were given back".into()))?)
    }

    fn report(&self, held: &Held, first: impl Fn(&mut Custody)) -> Result<Reply> {
        let standing = |device| {
            self.with(device, |custody| {
                first(custody);
                Ok(custody.standing())
            })
        };
        let standings = held.devices.iter().map(standing).collect::<Result<_>>()?;
        Ok(Reply { standings, ..Reply::default() })
    }

    fn apply(&self, held: &Held, settings: &[Setting]) -> Result<()> {
        let mut steps: Vec<(&Device, Step)> = Vec::new();
        for (device, setting) in held.devices.iter().zip(settings) {
            device.board.check(setting)?;
            let own = self.with(device, |custody| {
                custody.look();
                custody.steps(setting, held.replace_clock_lock)
            })?;
            steps.extend(own.into_iter().map(|step| (device, step)));
        }
        // The sum of the caps is then never above both its old and its new value.
        steps.sort_by_key(|(_, step)| step.raises_cap());
        for (place, (device, step)) in steps.iter().enumerate() {
            let Err(error) = self.with(device, |custody| custody.set(&step.to)) else { continue };
            let undo = |(device, step): &(&Device, Step)| {
                self.with(device, |custody| custody.set(&step.from)).err().map(|it| it.to_string())
            };
            let stuck: Vec<String> = steps[..=place].iter().rev().filter_map(undo).collect();
            return Err(error.reworded(|why| match stuck.as_slice() {
                [] => format!("{why}. Not applied: every device is as it was"),
                _ => format!("{why}. Not applied, and undoing it failed too: {}", stuck.join("; ")),
            }));
        }
        Ok(())
    }
}

fn hold(state_dir: &Path, lease: &Lease) -> Result<(Held, Reply)> {
    let (mut devices, mut reply) = (Vec::new(), Reply::default());
    for address in &lease.devices {
        let mut custody = Custody::take(state_dir, address)?;
        // What a dead wattgate left must not pass for the original.
        let restored = custody.restore();
        restore::verdict(&restored)?;
        reply.restored.extend(restored);
        let board = custody.begin();
        if board.is_shared && !lease.allow_shared {
            return Err(FirmwareError::shared_board(&board.id));
        }
        reply.boards.push(board.clone());
        reply.standings.push(custody.standing());
        let identity = custody.identity();
        devices.push(Device { board, identity, custody: Arc::new(Mutex::new(Some(custody))) });
    }
    Ok((Held { devices, replace_clock_lock: lease.replace_clock_lock }, reply))
}
