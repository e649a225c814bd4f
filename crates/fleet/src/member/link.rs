//! The thread that talks to etcd for one member. The tick never waits for it.

use std::sync::Arc;
use std::time::Duration;

use wattgate_pool::{Report, Seat};

use super::remembered::{Remembered, SeatFile};
use super::{Post, starts};
use crate::FleetError;
use crate::clock::monotonic_s;
use crate::etcd::{Outcome, Txn};
use crate::records::{Book, FORMAT, Holder};
use crate::stewardship::Stewardship;
use crate::store::Store;

const RETRY_S: f64 = 0.25;
/// Reports are this many of etcd's answer times apart, so that a slow etcd gets fewer.
const ANSWERS_APART: f64 = 10.0;
/// A steward's round takes several answers, the first of them large.
const ANSWERS_OF_PATIENCE: f64 = 20.0;
/// A draw from a tick that is older than this is no longer reported.
const STALE_TICK_S: f64 = 3.0;
/// Digests are read no more often than this, and 20 times a second in all.
const DIGEST_EVERY_S: f64 = 2.0;
const DIGESTS_PER_S: f64 = 20.0;

pub(super) struct Link {
    store: Store,
    holder: Holder,
    post: Arc<Post>,
    file: SeatFile,
    remembered: Option<Remembered>,
    /// The process whose place this one takes.
    predecessor: Option<u64>,
    outlives: bool,
    window_s: f64,
    /// The revision of the report as it was last seen.
    reported_at: u64,
    /// The revision of another process's report under this name, and since when.
    namesake: Option<(u64, f64)>,
    /// The book's revision, and since when.
    booked: (u64, f64),
    digest_due_s: f64,
    /// How long etcd has lately taken to answer a report.
    answer_s: f64,
    stewardship: Option<Stewardship>,
    /// Whether the pool counted this name before this process came.
    was_counted: Option<bool>,
}

impl Link {
    pub(super) fn new(
        store: Store,
        holder: Holder,
        post: Arc<Post>,
        file: SeatFile,
        remembered: Option<Remembered>,
        outlives: bool,
        window_s: f64,
    ) -> Self {
        Self {
            store,
            holder,
            post,
            file,
            predecessor: remembered.as_ref().map(|earlier| earlier.instance),
            remembered,
            outlives,
            window_s,
            reported_at: 0,
            namesake: None,
            booked: (0, 0.0),
            digest_due_s: 0.0,
            answer_s: 0.0,
            stewardship: None,
            was_counted: None,
        }
    }

    pub(super) fn run(mut self) {
        let (mut report_due_s, mut round_due_s) = (0.0, 0.0);
        loop {
            let mut shared = self.post.shared.lock();
            let due_s = if self.stewardship.is_some() {
                f64::min(report_due_s, round_due_s)
            } else {
                report_due_s
            };
            if let Ok(wait) = Duration::try_from_secs_f64(due_s - monotonic_s())
                && !(shared.is_stopping || shared.wants_start)
            {
                self.post.wake.wait_for(&mut shared, wait);
            }
            if shared.is_stopping {
                break;
            }
            let (wants_start, book) =
                (std::mem::take(&mut shared.wants_start), shared.book.clone());
            // A member gets three tries in each lease. One that is not yet in has none to keep.
            let lease_s = shared.tenant.terms().lease_s;
            let longest_s =
                if shared.tenant.floor_w().is_some() { lease_s / 3.0 } else { lease_s / 1.5 };
            drop(shared);
            if wants_start {
                self.take_turn(book.stagger_s);
            }
            let now_s = monotonic_s();
            if now_s >= report_due_s {
                let reported = self.report();
                self.answer_s = (0.7 * self.answer_s).max(monotonic_s() - now_s);
                let usual_s = if reported == Ok(false) { RETRY_S } else { book.report_every_s() };
                let slowed_s =
                    if reported == Ok(false) { 0.0 } else { ANSWERS_APART * self.answer_s };
                report_due_s = now_s + usual_s.max(slowed_s).min(longest_s);
                self.post.shared.lock().failure = reported.err();
            }
            if now_s >= round_due_s && self.stewardship.is_some() {
                round_due_s = now_s + book.round_every_s();
                self.steward();
            }
        }
        self.leave();
    }

    /// Writes the report and reads the seat in one step. False if it has to be tried again.
    fn report(&mut self) -> Result<bool, FleetError> {
        let (keys, name) = (&self.store.keys, &self.holder.name);
        let (report_key, seat_key) = (keys.report(name), keys.seat(name));
        let sent_s = monotonic_s();
        let report = self.next_report(sent_s);
        let mut txn = Txn::default();
        txn.if_written_at(&report_key, self.reported_at).else_get(&report_key);
        txn.put(&report_key, &report).get(&seat_key).get(&keys.book);
        if sent_s >= self.digest_due_s {
            txn.get(&keys.digest);
        }
        let found = self.store.etcd.txn(&txn)?;
        if !found.succeeded {
            return self.see_whose(&found, &report_key).map(|()| false);
        }
        self.reported_at = found.revision();
        let keys = &self.store.keys;
        let seat: Option<Seat> = found.read(&seat_key)?;
        let book: Book = found.read(&keys.book).ok().flatten().unwrap_or_default();
        let (booked_at, digest) =
            (found.written_at(&keys.book), found.read(&keys.digest).ok().flatten());
        self.was_counted.get_or_insert(seat.as_ref().is_some_and(|seat| seat.reserve_w > 0.0));
        self.remember(&report, seat.as_ref(), &book);

        let mut shared = self.post.shared.lock();
        shared.tenant.hear(sent_s, &report.terms, seat.as_ref());
        if let Some(digest) = digest {
            shared.digest = digest;
            self.digest_due_s = sent_s + DIGEST_EVERY_S.max(book.members as f64 / DIGESTS_PER_S);
        }
        (shared.seat, shared.book, shared.news) = (seat, book.clone(), shared.news + 1);
        drop(shared);
        self.stand_in(&book, booked_at)?;
        Ok(true)
    }

    fn next_report(&self, now_s: f64) -> Report {
        let shared = self.post.shared.lock();
        let mut needs = shared.needs.clone();
        if now_s - shared.ticked_s > STALE_TICK_S {
            (needs.draw_w, needs.want_w) = (None, 0.0);
        }
        shared.tenant.report(needs)
    }

    /// The report is not the one last written from here. A write that timed out was stored after
    /// all, the member was removed, or another process has its name.
    fn see_whose(&mut self, found: &Outcome, key: &str) -> Result<(), FleetError> {
        let (written_at, now_s) = (found.written_at(key), monotonic_s());
        let is_ours = |it: &Report| {
            [Some(self.holder.instance), self.predecessor].contains(&Some(it.instance))
        };
        let Some(other) = found.read::<Report>(key)?.filter(|report| !is_ours(report)) else {
            (self.reported_at, self.namesake) = (written_at, None);
            return Ok(());
        };
        let (seen_at, since_s) = *self.namesake.get_or_insert((written_at, now_s));
        if seen_at != written_at {
            self.namesake = Some((written_at, now_s));
            return Err(FleetError::Refused(format!(
                "another living member is named `{}`; give each its own --member name",
                self.holder.name
            )));
        }
        // By then its grant has run out, even on a slow clock.
        if now_s - since_s > 1.05 * other.terms.lease_s {
            self.reported_at = written_at;
        }
        Ok(())
    }

    fn remember(&mut self, report: &Report, seat: Option<&Seat>, book: &Book) {
        if seat.is_none_or(|seat| seat.reserve_w == 0.0) && self.remembered.take().is_some() {
            self.file.forget();
        }
        if !seat.is_some_and(|seat| seat.secures(&report.terms)) {
            return;
        }
        let window_s = book.window_s.unwrap_or(self.window_s);
        let now = Remembered {
            format: FORMAT,
            instance: report.instance,
            terms: report.terms.clone(),
            window_s,
        };
        if self.remembered.as_ref() != Some(&now)
            && let Err(error) = self.file.write(self.remembered.insert(now))
        {
            tracing::warn!(
                "a restart will need etcd, since the state folder cannot be written: {error}"
            );
        }
    }

    /// Becomes steward if the book names nobody, or has stopped changing.
    fn stand_in(&mut self, book: &Book, booked_at: u64) -> Result<(), FleetError> {
        let now_s = monotonic_s();
        if self.booked.0 != booked_at {
            self.booked = (booked_at, now_s);
        }
        let is_held = book.steward.as_ref().is_some_and(|steward| steward.name != self.holder.name);
        let patience_s = book.patience_s().max((ANSWERS_OF_PATIENCE * self.answer_s).min(10.0));
        if self.stewardship.is_none() && !(is_held && now_s - self.booked.1 < patience_s) {
            self.stewardship =
                Stewardship::claim(&mut self.store, self.holder.clone(), book, booked_at)?;
        }
        Ok(())
    }

    fn steward(&mut self) {
        match self.stewardship.as_mut().map(|stewardship| stewardship.round(&mut self.store)) {
            Some(Ok(false)) => self.stewardship = None,
            // Reports fail too when etcd is away, and say so.
            Some(Err(FleetError::Unreachable(_)) | Ok(true)) | None => {}
            Some(Err(error)) => self.say_in_book(|book| book.problem = Some(error.to_string())),
        }
    }

    /// Changes the book, if this member is still steward.
    fn say_in_book(&mut self, change: impl FnOnce(&mut Book)) {
        let Store { etcd, keys } = &mut self.store;
        let Ok(found) = etcd.txn(Txn::default().get(&keys.book)) else { return };
        let book = found.read::<Book>(&keys.book).ok().flatten();
        if let Some(mut book) = book.filter(|book| book.steward.as_ref() == Some(&self.holder)) {
            change(&mut book);
            let mut txn = Txn::default();
            let _ = etcd.txn(
                txn.if_written_at(&keys.book, found.written_at(&keys.book)).put(&keys.book, &book),
            );
        }
    }

    fn take_turn(&mut self, gap_s: f64) {
        let spread = self.holder.instance as f64 / u64::MAX as f64;
        if let Ok(wait_s) = starts::take_turn(&mut self.store, gap_s, spread) {
            self.post.shared.lock().may_start_s = monotonic_s() + wait_s;
        }
    }

    fn leave(&mut self) {
        if self.stewardship.take().is_some() {
            self.say_in_book(|book| book.steward = None);
        }
        let Some(was_counted) = self.was_counted else { return };
        let has_worked = self.post.shared.lock().tenant.floor_w().is_some();
        let name = self.holder.name.clone();
        let stays = if has_worked { self.outlives } else { was_counted };
        // A removal that times out may be stored all the same, so none is tried while etcd is away.
        let stays = stays || self.store.settings().is_err();
        if !stays {
            self.file.forget();
        }
        if stays || !(0..2).any(|_| self.remove() == Ok(true)) {
            tracing::warn!(
                "the pool counts {name} until it is back, or until `wattgate fleet remove`"
            );
        }
    }

    fn remove(&mut self) -> Result<bool, FleetError> {
        let (keys, name) = (&self.store.keys, &self.holder.name);
        let key = keys.report(name);
        let found = self.store.etcd.txn(keys.removal(name, self.reported_at).else_get(&key))?;
        if !found.succeeded {
            self.see_whose(&found, &key)?;
        }
        Ok(found.succeeded)
    }
}
