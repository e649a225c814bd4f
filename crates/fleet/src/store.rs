//! A pool's keys, and the reads and writes that everyone makes on them.
//!
//! Whatever changes the settings or a seat also writes `epoch`, and only if `epoch` is as it read
//! it. That one rule orders all stewards and operators.

use std::collections::HashMap;

use serde::Deserialize;
use wattgate_pool::{Entry, Seat, View};

use crate::etcd::{Etcd, Outcome, Txn};
use crate::records::{Book, FORMAT, Settings};
use crate::{Address, FleetError};

#[derive(Debug, Clone)]
pub(crate) struct Keys {
    pub(crate) pool: String,
    pub(crate) settings: String,
    pub(crate) schedule: String,
    pub(crate) epoch: String,
    pub(crate) book: String,
    pub(crate) notes: String,
    pub(crate) digest: String,
    /// The wall time at which the next rollout may start.
    pub(crate) start: String,
    reports: String,
    seats: String,
}

impl Keys {
    fn new(pool: &str) -> Self {
        let key = |name| format!("wattgate/{pool}/{name}");
        Self {
            pool: pool.into(),
            settings: key("settings"),
            schedule: key("schedule"),
            epoch: key("epoch"),
            book: key("book"),
            notes: key("notes"),
            digest: key("digest"),
            start: key("start"),
            reports: key("reports"),
            seats: key("seats"),
        }
    }

    pub(crate) fn report(&self, member: &str) -> String {
        format!("{}/{member}", self.reports)
    }

    pub(crate) fn seat(&self, member: &str) -> String {
        format!("{}/{member}", self.seats)
    }

    /// A transaction that ends the member's place in the pool, if it has not reported since.
    pub(crate) fn removal(&self, member: &str, reported_at: u64) -> Txn {
        let mut txn = Txn::default();
        txn.if_written_at(&self.report(member), reported_at).put(&self.epoch, &());
        txn.delete(&self.report(member)).delete(&self.seat(member));
        txn
    }
}

pub(crate) struct Store {
    pub(crate) etcd: Etcd,
    pub(crate) keys: Keys,
}

/// The whole pool at one revision.
pub(crate) struct Snapshot {
    pub(crate) settings: Settings,
    pub(crate) view: View,
    pub(crate) epoch: u64,
    pub(crate) book: Book,
    pub(crate) booked_at: u64,
}

impl Store {
    pub(crate) fn new(address: &Address, etcd: Etcd) -> Self {
        Self { etcd, keys: Keys::new(&address.name) }
    }

    pub(crate) fn get<T: serde::de::DeserializeOwned>(
        &mut self,
        key: fn(&Keys) -> &String,
    ) -> Result<Option<T>, FleetError> {
        let key = key(&self.keys);
        self.etcd.txn(Txn::default().get(key))?.read(key)
    }

    pub(crate) fn settings(&mut self) -> Result<Settings, FleetError> {
        let found = self.etcd.txn(Txn::default().get(&self.keys.settings))?;
        self.settings_in(&found)
    }

    fn settings_in(&self, found: &Outcome) -> Result<Settings, FleetError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Keys { pool, settings, .. } = &self.keys;
        let stored = found.find(settings).ok_or_else(|| FleetError::NoPool(pool.clone()))?;
        let Versioned { format } = stored.read()?;
        if format > FORMAT {
            return Err(FleetError::Setup(format!(
                "the pool `{pool}` has format {format}, and this wattgate reads format {FORMAT}; upgrade wattgate"
            )));
        }
        let settings: Settings = stored.read()?;
        settings.spec.check()?;
        Ok(settings)
    }

    pub(crate) fn snapshot(&mut self) -> Result<Snapshot, FleetError> {
        let Keys { settings, epoch, book, reports, seats, .. } = &self.keys;
        let mut txn = Txn::default();
        let found = self
            .etcd
            .large_txn(txn.get(settings).get(epoch).get(book).get_all(reports).get_all(seats))?;
        let settings = self.settings_in(&found)?;
        let within = |folder: &str| {
            let prefix = format!("{folder}/");
            found.all().filter_map(move |stored| Some((stored.key.strip_prefix(&prefix)?, stored)))
        };
        let seats = within(seats).map(|(name, stored)| Ok((name, stored.read()?)));
        let mut seats = seats.collect::<Result<HashMap<&str, Seat>, FleetError>>()?;
        let members = within(reports).map(|(name, stored)| {
            let (report, reported_at) = (stored.read()?, stored.written_at);
            Ok(Entry { name: name.into(), report, reported_at, seat: seats.remove(name) })
        });
        let members = members.collect::<Result<Vec<_>, FleetError>>()?;
        Ok(Snapshot {
            view: View { revision: found.revision(), spec: settings.spec.clone(), members },
            settings,
            epoch: found.written_at(epoch),
            book: found.read(book).ok().flatten().unwrap_or_default(),
            booked_at: found.written_at(book),
        })
    }
}
