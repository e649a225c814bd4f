//! What an operator does to a pool.

use std::thread::sleep;
use std::time::Duration;

use serde::Serialize;
use wattgate_demand::{EventReport, Schedule};
use wattgate_pool::{Overview, Spec, UnitLine, Unseen, View};

use crate::address::check_name;
use crate::clock::unix_s;
use crate::etcd::{Etcd, Txn};
use crate::records::{Notes, Settings};
use crate::store::{Snapshot, Store};
use crate::{Access, Address, FleetError};

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_TRIES: usize = 50;
const GLANCE_S: f64 = 0.25;

pub struct Pool(Store);

#[derive(Debug, Clone, Serialize)]
pub struct PoolStatus {
    pub pool: String,
    /// The root's limit, as it was set.
    pub budget_w: f64,
    pub window_s: f64,
    /// The same, or less while a schedule holds it lower.
    pub in_force_w: f64,
    pub cause: Option<String>,
    /// `None` while no member is alive.
    pub steward: Option<String>,
    pub problem: Option<String>,
    #[serde(flatten)]
    pub overview: Overview,
    pub events: Vec<EventReport>,
    #[serde(skip)]
    pub settings: Settings,
}

impl Pool {
    /// Connects to nothing yet.
    pub fn open(address: &Address, access: &Access) -> Result<Self, FleetError> {
        Ok(Self(Store::new(address, Etcd::new(address, access, TIMEOUT, 0)?)))
    }

    /// Makes the pool or changes it, unless that would take away what a member has been promised.
    /// `schedule` is `None` to keep the one that it has.
    pub fn set(
        &mut self,
        edit: impl Fn(Option<Settings>) -> Result<Settings, FleetError>,
        schedule: Option<Option<&Schedule>>,
    ) -> Result<(), FleetError> {
        for _ in 0..MOST_TRIES {
            let before = match self.0.snapshot() {
                Err(FleetError::NoPool(_)) => None,
                found => Some(found?),
            };
            let mut settings = edit(before.as_ref().map(|it| it.settings.clone()))?;
            settings.spec.check()?;
            let (keys, mut txn) = (&self.0.keys, Txn::default());
            let revision = before.as_ref().map_or(0, |it| it.view.revision);
            match before {
                Some(Snapshot { view, epoch, .. }) => {
                    keeps_promises(view, &settings.spec)?;
                    txn.if_written_at(&keys.epoch, epoch)
                }
                None => txn.if_written_at(&keys.settings, 0),
            };
            if let Some(schedule) = schedule {
                settings.schedule_id = schedule.map(|_| revision);
                txn.put(&keys.schedule, &schedule);
            }
            if self.0.etcd.txn(txn.put(&keys.settings, &settings).put(&keys.epoch, &()))?.succeeded
            {
                return Ok(());
            }
        }
        Err(FleetError::Etcd("the pool kept changing while it was being set; try again".into()))
    }

    pub fn status(&mut self) -> Result<PoolStatus, FleetError> {
        let (mut now, has_steward) = self.tended_snapshot()?;
        if !has_steward {
            // A living member would have become steward, and only a steward marks the silent.
            for entry in &mut now.view.members {
                entry.seat.iter_mut().for_each(|seat| seat.silent_at = Some(entry.reported_at));
            }
        }
        let notes: Notes = self.0.get(|keys| &keys.notes).ok().flatten().unwrap_or_default();
        let (book, spec) =
            (Some(now.book).filter(|_| has_steward).unwrap_or_default(), &now.view.spec);
        let ceiling_w = book.budget_w.filter(|_| book.cause.is_some());
        Ok(PoolStatus {
            pool: self.0.keys.pool.clone(),
            budget_w: spec.budget_w(),
            window_s: spec.window_s,
            in_force_w: ceiling_w.unwrap_or(f64::INFINITY).min(spec.budget_w()),
            cause: book.cause,
            steward: book.steward.map(|steward| steward.name),
            problem: book.problem,
            overview: Overview::of(&now.view, &notes.unseen),
            events: notes.events(),
            settings: now.settings,
        })
    }

    /// Also says whether the pool has a steward. If the book looks old, it waits to see.
    fn tended_snapshot(&mut self) -> Result<(Snapshot, bool), FleetError> {
        let first = self.0.snapshot()?;
        let (book, is_empty) = (&first.book, first.view.members.is_empty());
        if is_empty || book.steward.is_some() && (unix_s() - book.unix_s).abs() < book.patience_s()
        {
            return Ok((first, !is_empty));
        }
        for _ in 0..(1.5 * book.patience_s() / GLANCE_S) as u32 {
            sleep(Duration::from_secs_f64(GLANCE_S));
            let key = &self.0.keys.book;
            if self.0.etcd.txn(Txn::default().get(key))?.written_at(key) != first.booked_at {
                return Ok((self.0.snapshot()?, true));
            }
        }
        Ok((first, false))
    }

    /// Stops counting a member, on the operator's word that its load is gone.
    pub fn remove(&mut self, member: &str) -> Result<(), FleetError> {
        check_name("a member's", member)?;
        let Store { etcd, keys } = &mut self.0;
        let (report, seat) = (keys.report(member), keys.seat(member));
        let found = etcd.txn(Txn::default().get(&report).get(&seat))?;
        let Some(stored) = found.find(&report) else {
            let pool = &keys.pool;
            return Err(FleetError::Setup(format!(
                "the pool `{pool}` has no member `{member}`; `wattgate fleet status` lists them"
            )));
        };
        let seat: Option<wattgate_pool::Seat> = found.read(&seat).ok().flatten();
        if seat.is_none_or(|seat| seat.silent_at != Some(stored.written_at)) {
            let lease_s = stored.read::<wattgate_pool::Report>().map_or(0.0, |it| it.terms.lease_s);
            sleep(Duration::try_from_secs_f64(lease_s).unwrap_or_default());
        }
        let outcome = etcd.txn(keys.removal(member, stored.written_at).else_get(&report))?;
        match outcome.find(&report) {
            Some(_) => {
                Err(FleetError::Refused(format!("`{member}` is alive; stop it, and it leaves")))
            }
            None => Ok(()),
        }
    }
}

fn keeps_promises(view: View, spec: &Spec) -> Result<(), FleetError> {
    let before = Overview::of(&view, &Unseen::default());
    let view = View { spec: spec.clone(), ..view };
    let overview = Overview::of(&view, &Unseen::default());
    for member in overview.members.iter().filter(|member| member.reserve_w > 0.0) {
        if view.spec.place(&member.unit).as_ref() != Ok(&member.unit) {
            return Err(FleetError::Refused(format!(
                "`{}` is in `{}`, which is no place for a member in the new tree; stop or remove it first, or make a new pool",
                member.name, member.unit
            )));
        }
    }
    let is_lowered = |unit: &&UnitLine| {
        let was_w = before.units.iter().find(|it| it.path == unit.path).and_then(|it| it.budget_w);
        was_w.is_none_or(|was_w| unit.budget_w < Some(was_w))
    };
    match overview.overbooked().find(is_lowered) {
        Some(unit) => Err(FleetError::Refused(format!(
            "that leaves {:.0} W for the members of `{}`, whose floors and reserves add up to {:.0} W; stop or remove some first",
            unit.budget_w.unwrap_or_default(),
            unit.path,
            unit.reserved_w
        ))),
        None => Ok(()),
    }
}
