//! The client's side of a hold: a connection that is made again if the watchdog or helper dies.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{FirmwareError, Result};
use crate::wire::{Channel, Lease, Reply, Request, Silence};
use crate::{Board, Lever, Outcome, Restored, Setting, Standing, journal, keeper, restore};

/// Covers waking the driver, and waiting for the last owner's watchdog.
const HOLD_DEADLINE: Duration = Duration::from_secs(40);
const APPLY_DEADLINE: Duration = Duration::from_secs(5);
const LOOK_DEADLINE: Duration = Duration::from_secs(3);
const RELEASE_DEADLINE: Duration = keeper::ANSWER_WITHIN.saturating_add(Duration::from_secs(4));

#[derive(Debug, Clone)]
pub(crate) enum Route {
    /// A watchdog of our own, with our own rights.
    Own {
        state_dir: PathBuf,
    },
    Helper {
        socket: PathBuf,
    },
}

impl Route {
    fn connect(&self) -> Result<Channel> {
        match self {
            Self::Helper { socket } => connect_to_helper(socket),
            Self::Own { state_dir } => {
                journal::check_folder(state_dir)?;
                wattgate_host::keeper::start(state_dir).map(Channel::new).map_err(|cause| {
                    FirmwareError::Failed(format!(
                        "cannot start the watchdog, and no setting is safe without it: {cause}"
                    ))
                })
            }
        }
    }

    fn lost(&self, cause: &std::io::Error) -> FirmwareError {
        let who = if matches!(self, Self::Own { .. }) { "watchdog" } else { "helper" };
        FirmwareError::Failed(format!("the {who} has stopped answering: {cause}"))
    }
}

fn connect_to_helper(socket: &Path) -> Result<Channel> {
    UnixStream::connect(socket).map(Channel::new).map_err(|cause| {
        FirmwareError::NoPermission(format!(
            "cannot reach the helper at {}: {cause}; an administrator starts it with `wattgate cap --serve LIMITS.toml`",
            socket.display()
        ))
    })
}

pub(crate) fn restore_through_helper(socket: &Path) -> Result<Vec<Restored>> {
    let reply = connect_to_helper(socket)?.ask(&Request::Restore, restore::ABANDONED_DEADLINE * 2);
    let route = Route::Helper { socket: socket.into() };
    Ok(reply.map_err(|cause| route.lost(&cause))??.restored)
}

#[derive(Debug)]
pub(crate) struct Link {
    route: Route,
    lease: Lease,
    channel: Option<Channel>,
    pub wanted: Vec<Setting>,
    /// Outlives a connection, so that a new watchdog does not undo someone else's change.
    ceded: Vec<Vec<Lever>>,
    /// Whether the present watchdog has been told what is wanted.
    is_in_step: bool,
    pub is_released: bool,
}

impl Link {
    pub fn open(route: Route, lease: Lease) -> Result<(Self, Reply)> {
        let count = lease.devices.len();
        let (wanted, ceded) = (vec![Setting::default(); count], vec![Vec::new(); count]);
        let mut link = Self {
            route,
            lease,
            channel: None,
            wanted,
            ceded,
            is_in_step: true,
            is_released: false,
        };
        let reply = link.connect()?;
        Ok((link, reply))
    }

    fn connect(&mut self) -> Result<Reply> {
        let mut channel = self.route.connect()?;
        let reply = channel.ask(&Request::Hold(self.lease.clone()), HOLD_DEADLINE);
        let reply = reply.map_err(|cause| self.route.lost(&cause))??;
        if [reply.boards.len(), reply.standings.len()] != [self.wanted.len(); 2] {
            return Err(FirmwareError::Failed("the helper's reply is for other devices".into()));
        }
        self.channel = Some(channel);
        Ok(reply)
    }

    /// The new watchdog has put back what the old one left, so what is wanted is due again.
    fn reconnect(&mut self) -> Result<Reply> {
        let reply = self.connect()?;
        for left in reply.restored.iter().filter(|it| it.outcome == Outcome::ChangedByOthers) {
            let device = reply.boards.iter().position(|board: &Board| board.id == left.id);
            if let Some((device, lever)) = device.zip(left.lever) {
                self.cede(device, lever);
            }
        }
        self.is_in_step = false;
        Ok(reply)
    }

    fn cede(&mut self, device: usize, lever: Lever) {
        if !self.ceded[device].contains(&lever) {
            self.ceded[device].push(lever);
            let id = &self.lease.devices[device].id;
            tracing::warn!(
                "someone else has changed the {lever} of {id}; wattgate leaves it to them"
            );
        }
    }

    /// `None` if there is nobody at the other end.
    fn ask(&mut self, request: &Request, patience: Duration) -> Option<Result<Reply>> {
        match self.channel.as_mut()?.ask(request, patience) {
            Ok(reply) => Some(reply),
            Err(cause) => {
                tracing::warn!("{}; taking the devices again", self.route.lost(&cause));
                self.channel = None;
                None
            }
        }
    }

    /// Applies `settings`, or only looks. Levers that are someone else's are passed over.
    pub fn exchange(&mut self, settings: Option<&[Setting]>) -> Result<Vec<Standing>> {
        for _attempt in 0..2 {
            if self.channel.is_none() {
                self.reconnect()?;
            }
            let due = settings.or((!self.is_in_step).then_some(self.wanted.as_slice()));
            let due = due.map(|due| {
                due.iter().zip(&self.ceded).map(|(it, ceded)| it.without(ceded)).collect::<Vec<_>>()
            });
            let reply = match due.clone() {
                Some(due) => self.ask(&Request::Apply(due), APPLY_DEADLINE),
                None => self.ask(&Request::Look, LOOK_DEADLINE),
            };
            let Some(reply) = reply else { continue };
            let mut standings = reply?.standings;
            if let Some(due) = due {
                (self.wanted, self.is_in_step) = (due, true);
            }
            for (device, standing) in (0..self.ceded.len()).zip(&mut standings) {
                standing.changed_by_others.iter().for_each(|lever| self.cede(device, *lever));
                standing.changed_by_others.clone_from(&self.ceded[device]);
            }
            return Ok(standings);
        }
        Err(self.route.lost(&std::io::ErrorKind::ConnectionReset.into()))
    }

    /// A new watchdog hears of it the next time.
    pub fn hold_if_silent(&mut self, silence: Silence) -> Result<()> {
        self.ask(&Request::IfSilent(silence), LOOK_DEADLINE).transpose().map(drop)
    }

    pub fn release(&mut self) -> Vec<Restored> {
        if std::mem::replace(&mut self.is_released, true) {
            return Vec::new();
        }
        let reply = self.ask(&Request::Release, RELEASE_DEADLINE).unwrap_or_else(|| {
            let recovered = self.reconnect();
            self.ask(&Request::Release, RELEASE_DEADLINE);
            recovered
        });
        self.channel = None;
        reply.map_or_else(|error| vec![restore::unrestored("", &error)], |reply| reply.restored)
    }
}
