//! The transactions that the pool makes on etcd.

use std::collections::BTreeMap;

use wattgate_pool::{Change, Entry, Report, Seat, Spec, View};

pub struct Store {
    pub spec: Spec,
    /// The revision at which the spec or any seat last changed.
    pub epoch: u64,
    revision: u64,
    members: BTreeMap<usize, Entry>,
}

pub struct Commit {
    pub epoch: u64,
    pub changes: Vec<Change>,
}

impl Store {
    pub fn new(spec: Spec) -> Self {
        Self { spec, epoch: 1, revision: 1, members: BTreeMap::new() }
    }

    pub fn view(&self) -> View {
        let members = self.members.values().cloned().collect();
        View { revision: self.revision, spec: self.spec.clone(), members }
    }

    fn seats(&self) -> impl Iterator<Item = &Seat> {
        self.members.values().filter_map(|entry| entry.seat.as_ref())
    }

    pub fn held_w(&self) -> f64 {
        self.seats().map(|seat| seat.held_w).sum()
    }

    fn open_epoch(&mut self) {
        self.revision += 1;
        self.epoch = self.revision;
    }

    pub fn set_budget(&mut self, budget_w: f64) -> bool {
        let fits = self.seats().map(|seat| seat.reserve_w).sum::<f64>() <= budget_w;
        if fits {
            self.spec.levels[0].limit_w = Some(budget_w);
            self.open_epoch();
        }
        fits
    }

    pub fn remove(&mut self, member: usize) {
        self.members.remove(&member);
        self.open_epoch();
    }

    /// Gives the report's revision, and the seat if the report was written.
    pub fn report(
        &mut self,
        member: usize,
        report: Report,
        last_at: u64,
    ) -> (u64, Option<Option<Seat>>) {
        let stored_at = self.members.get(&member).map_or(0, |entry| entry.reported_at);
        if stored_at != last_at {
            return (stored_at, None);
        }
        self.revision += 1;
        let seat = self.members.remove(&member).and_then(|entry| entry.seat);
        let (name, reported_at) = (member.to_string(), self.revision);
        self.members.insert(member, Entry { name, report, reported_at, seat: seat.clone() });
        (reported_at, Some(seat))
    }

    /// Stores up to `most` of the changes, and gives the rest.
    pub fn commit(
        &mut self,
        mut commit: Commit,
        most: usize,
        is_fenced: bool,
    ) -> Result<Commit, ()> {
        let rest = commit.changes.split_off(most.min(commit.changes.len()));
        let stands = |change: &Change| {
            let entry = self.members.get(&change.name.parse().unwrap());
            change.if_reported_at.is_none_or(|at| entry.is_some_and(|it| it.reported_at == at))
        };
        if is_fenced && !(commit.epoch == self.epoch && commit.changes.iter().all(stands)) {
            return Err(());
        }
        for change in commit.changes {
            let member = change.name.parse().unwrap();
            if change.is_removal() {
                self.members.remove(&member);
            } else if let Some(entry) = self.members.get_mut(&member) {
                entry.seat = Some(change.seat);
            }
        }
        self.open_epoch();
        Ok(Commit { epoch: self.epoch, changes: rest })
    }
}
