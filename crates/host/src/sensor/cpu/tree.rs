//! The CPU time of a changing set of processes, as a counter that neither falls nor jumps.
//!
//! A live process is read by its own clock. What a child uses after the last look at it, or in a
//! life too short to be seen, turns up in its parent's total for reaped children, together with
//! what was counted already. So each parent keeps a balance of the two.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::procfs::{self, Stat};

#[derive(Debug)]
struct Member {
    parent: u32,
    started: u64,
    own_s: f64,
    reaped_s: f64,
    /// Reaped time less what was counted while those children lived.
    balance_s: f64,
}

#[derive(Debug, Default)]
pub(super) struct Tree {
    members: HashMap<u32, Member>,
    /// Every process at the last look. An outsider can never become a descendant.
    seen: HashSet<u32>,
    /// A member that brings its descendants but whose own time is left out.
    uncounted: Option<u32>,
    looked_at: Option<Instant>,
    busy_s: f64,
}

impl Tree {
    pub(super) fn of(pid: u32) -> Option<Self> {
        let mut tree = Self::default();
        tree.adopt(pid);
        (!tree.is_empty()).then_some(tree)
    }

    pub(super) fn of_own_children() -> Self {
        let mut tree = Self { uncounted: Some(std::process::id()), ..Self::default() };
        tree.adopt(std::process::id());
        tree
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Adds a process and its descendants, counting only what they use from now on.
    pub(super) fn adopt(&mut self, root: u32) {
        self.find_newborn();
        let known: HashSet<u32> = self.members.keys().copied().collect();
        let Some(stat) = procfs::stat(root).filter(|_| !known.contains(&root)) else { return };
        self.join(root, &stat);
        self.seen.clear();
        self.find_newborn();
        self.members.retain(|pid, member| {
            if known.contains(pid) {
                return true;
            }
            let past = procfs::stat(*pid).zip(procfs::own_cpu_s(*pid));
            past.map(|(stat, own_s)| (member.reaped_s, member.own_s) = (stat.reaped_s, own_s))
                .is_some()
        });
    }

    /// Core-seconds so far.
    pub(super) fn busy_s(&mut self) -> f64 {
        self.find_newborn();
        // Every parent's reaped time is read before any child's clock. A child that is in the
        // first is then missing from the second, and is not counted twice.
        let mut gone = HashSet::new();
        for (&pid, member) in &mut self.members {
            match procfs::stat(pid).filter(|stat| stat.started == member.started) {
                Some(stat) => {
                    member.balance_s += stat.reaped_s - member.reaped_s;
                    (member.reaped_s, member.parent) = (stat.reaped_s, stat.parent);
                }
                None => drop(gone.insert(pid)),
            }
        }
        for (&pid, member) in &mut self.members {
            match procfs::own_cpu_s(pid).filter(|_| !gone.contains(&pid)) {
                Some(_) if self.uncounted == Some(pid) => {}
                Some(own_s) => {
                    self.busy_s += (own_s - member.own_s).max(0.0);
                    member.own_s = member.own_s.max(own_s);
                }
                None => drop(gone.insert(pid)),
            }
        }
        self.bury(&gone);
        self.settle_balances();
        self.busy_s
    }

    fn join(&mut self, pid: u32, stat: &Stat) {
        let &Stat { parent, started, .. } = stat;
        let member = Member { parent, started, own_s: 0.0, reaped_s: 0.0, balance_s: 0.0 };
        self.members.entry(pid).or_insert(member);
    }

    fn find_newborn(&mut self) {
        let present: HashSet<u32> = procfs::pids().collect();
        let mut newborn: Vec<(u32, Stat)> = present
            .difference(&self.seen)
            .filter_map(|&pid| Some((pid, procfs::stat(pid)?)))
            .collect();
        self.seen = present;
        loop {
            let members = &self.members;
            let children: Vec<_> =
                newborn.extract_if(.., |(_, stat)| members.contains_key(&stat.parent)).collect();
            if children.is_empty() {
                return;
            }
            children.iter().for_each(|(pid, stat)| self.join(*pid, stat));
        }
    }

    /// Charges what was counted for each departed process to its nearest living ancestor.
    fn bury(&mut self, gone: &HashSet<u32>) {
        let departed: HashMap<u32, Member> =
            self.members.extract_if(|pid, _| gone.contains(pid)).collect();
        for member in departed.values() {
            let ancestors = std::iter::successors(Some(member.parent), |pid| {
                departed.get(pid).map(|member| member.parent)
            });
            let heir = ancestors.take(departed.len() + 1).last();
            if let Some(heir) = heir.and_then(|pid| self.members.get_mut(&pid)) {
                heir.balance_s -= member.own_s + member.reaped_s - member.balance_s;
            }
        }
    }

    fn settle_balances(&mut self) {
        let now = Instant::now();
        let since = self.looked_at.replace(now).map(|then| (now - then).as_secs_f64());
        // Nothing can have used more than every core since the last look.
        let mut room_s = since.unwrap_or(0.0) * procfs::cores();
        for member in self.members.values_mut() {
            let unseen_s = member.balance_s.clamp(0.0, room_s);
            member.balance_s -= unseen_s;
            room_s -= unseen_s;
            self.busy_s += unseen_s;
        }
    }
}
