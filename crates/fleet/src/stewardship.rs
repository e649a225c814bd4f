//! The part of the member that is steward for now.

use wattgate_control::Provenance;
use wattgate_demand::{Follower, Schedule};
use wattgate_pool::{Change, Overview, Spec, Steward, UnitLine, View};

use crate::FleetError;
use crate::clock::{monotonic_s, unix_s};
use crate::etcd::Txn;
use crate::records::{Book, Digest, Holder, Notes, Settings};
use crate::store::Store;

const NOTES_EVERY_S: f64 = 2.0;

pub(crate) struct Stewardship {
    holder: Holder,
    steward: Steward,
    notes: Notes,
    noted_s: f64,
    /// With the id of its schedule.
    follower: Option<(u64, Result<Follower, String>)>,
    compaction_problem: Option<String>,
    overbooking: Option<String>,
}

impl Stewardship {
    /// Becomes steward, unless the book has changed since `booked_at`.
    pub(crate) fn claim(
        store: &mut Store,
        holder: Holder,
        book: &Book,
        booked_at: u64,
    ) -> Result<Option<Self>, FleetError> {
        let (keys, book) = (&store.keys, Book { steward: Some(holder.clone()), ..book.clone() });
        let mut txn = Txn::default();
        txn.if_written_at(&keys.book, booked_at).put(&keys.book, &book).get(&keys.notes);
        let outcome = store.etcd.txn(&txn)?;
        let notes: Notes = outcome.read(&keys.notes).ok().flatten().unwrap_or_default();
        let mut steward = Steward::default();
        steward.unseen = notes.unseen.clone();
        let taken = Self {
            holder,
            steward,
            notes,
            noted_s: f64::NEG_INFINITY,
            follower: None,
            compaction_problem: None,
            overbooking: None,
        };
        Ok(outcome.succeeded.then_some(taken))
    }

    /// False once another member is steward.
    pub(crate) fn round(&mut self, store: &mut Store) -> Result<bool, FleetError> {
        let now = store.snapshot()?;
        let now_s = monotonic_s();
        if now.book.steward.as_ref() != Some(&self.holder) {
            return Ok(false);
        }
        let (view, spec) = (&now.view, &now.view.spec);
        let mut book = Book {
            steward: now.book.steward,
            unix_s: unix_s(),
            members: view.members.len(),
            window_s: Some(spec.member_window_s()),
            stagger_s: spec.stagger_s,
            budget_w: Some(spec.budget_w()),
            draw_w: draw_w(view),
            problem: self.overbooking.clone().or_else(|| self.compaction_problem.clone()),
            ..Book::default()
        };
        self.follow_schedule(store, &now.settings, &mut book)?;
        let round = self.steward.round(now_s, view, book.budget_w);
        book.slots = round.slots;
        store_changes(store, now.epoch, &round.changes)?;

        let mut txn = Txn::default();
        txn.if_written_at(&store.keys.book, now.booked_at).put(&store.keys.book, &book);
        if now_s - self.noted_s >= NOTES_EVERY_S {
            self.noted_s = now_s;
            self.compact(store, &now.settings, view.revision);
            self.notes.unseen = self.steward.unseen.clone();
            if let Some((_, Ok(follower))) = &self.follower {
                self.notes.progress = Some(follower.progress());
                let earlier = self.notes.provenance.filter(|_| !follower.reports().is_empty());
                self.notes.provenance = provenance(view, spec).max(earlier);
            }
            let overview = Overview::of(view, &self.notes.unseen);
            self.overbooking = overview.overbooked().next().map(|UnitLine { path, reserved_w, .. }| {
                format!("the working members of `{path}` have floors of {reserved_w:.0} W in all, which is over its budget; stop some, or raise it")
            });
            let digest = Digest::of(overview, self.notes.events());
            txn.put(&store.keys.notes, &self.notes).put(&store.keys.digest, &digest);
        }
        store.etcd.txn(&txn)?;
        Ok(true)
    }

    /// Lowers the book's budget to what the schedule asks.
    fn follow_schedule(
        &mut self,
        store: &mut Store,
        settings: &Settings,
        book: &mut Book,
    ) -> Result<(), FleetError> {
        let Some(id) = settings.schedule_id else {
            self.follower = None;
            return Ok(());
        };
        if self.follower.as_ref().is_none_or(|(followed, _)| *followed != id) {
            let progress = self.notes.progress.clone();
            let follower = match store.get::<Schedule>(|keys| &keys.schedule) {
                Ok(Some(schedule)) => {
                    Follower::start(schedule, progress).map_err(|it| it.to_string())
                }
                Ok(None) => Err("it is missing".into()),
                Err(error @ FleetError::Damaged { .. }) => Err(error.to_string()),
                Err(error) => return Err(error),
            };
            self.follower = Some((id, follower));
        }
        let (spec, name) = (&settings.spec, &self.holder.name);
        match &mut self.follower {
            Some((_, Ok(follower))) => {
                let draw_w = book.draw_w.map(|watts| spec.facility_w(watts));
                let step = follower.step(jiff::Timestamp::now(), spec.budget_w(), draw_w);
                if let Some(ceiling_w) = step.ceiling_w.filter(|watts| *watts < spec.budget_w()) {
                    (book.budget_w, book.cause) = (Some(ceiling_w), Some(step.cause.into()));
                }
                book.problem = step.problem.or(book.problem.take());
            }
            Some((_, Err(why))) => {
                book.problem = Some(format!("`{name}` cannot follow the pool's schedule: {why}"));
            }
            None => {}
        }
        Ok(())
    }

    /// etcd keeps every old report until it is told not to, and stops taking writes when it is full.
    fn compact(&mut self, store: &mut Store, settings: &Settings, revision: u64) {
        let (Some(history_s), now_s) = (settings.history_s, unix_s()) else {
            self.compaction_problem = None;
            return;
        };
        let (marked_s, marked) = *self.notes.mark.get_or_insert((now_s, revision));
        if (now_s - marked_s).abs() >= history_s {
            self.notes.mark = Some((now_s, revision));
            self.compaction_problem = store.etcd.compact(marked).err().map(|why| {
                format!("etcd's history cannot be compacted ({why}); turn on its auto-compaction, and set --keep-history all")
            });
        }
    }
}

/// Other load and PUE are the operator's figures, so a total that rests on them is an estimate.
fn provenance(view: &View, spec: &Spec) -> Option<Provenance> {
    let names = view.members.iter().filter_map(|entry| entry.report.needs.provenance.as_deref());
    let members = names.filter_map(|name| serde_json::from_value(name.into()).ok());
    members.chain((spec.facility_w(1.0) > 1.0).then_some(Provenance::Estimated)).max()
}

fn draw_w(view: &View) -> Option<f64> {
    let working = view.members.iter().filter(|entry| {
        entry.seat.as_ref().is_some_and(|seat| seat.grant_w > 0.0 && !seat.is_silent())
    });
    working.map(|entry| entry.report.needs.draw_w).sum()
}

/// Stops at the first batch that finds the pool changed. The next round sees how.
fn store_changes(store: &mut Store, mut epoch: u64, changes: &[Change]) -> Result<(), FleetError> {
    let Store { etcd, keys } = store;
    for batch in changes.chunks(Txn::MOST_STEPS / 2) {
        let mut txn = Txn::default();
        txn.if_written_at(&keys.epoch, epoch).put(&keys.epoch, &());
        for change @ Change { name, seat, if_reported_at } in batch {
            if let Some(reported_at) = *if_reported_at {
                txn.if_written_at(&keys.report(name), reported_at);
            }
            if change.is_removal() {
                txn.delete(&keys.report(name)).delete(&keys.seat(name));
            } else {
                txn.put(&keys.seat(name), seat);
            }
        }
        let outcome = etcd.txn(&txn)?;
        if !outcome.succeeded {
            break;
        }
        epoch = outcome.revision();
    }
    Ok(())
}
