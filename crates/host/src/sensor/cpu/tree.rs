//! The CPU time of a changing set of processes, as a counter that neither falls nor jumps.
//!
//! A live process is read by its own clock. What a child uses after the last look at it, or in a
//! life too short to be seen, turns up in its parent's total for reaped children, together with
//! what was counted already. So each parent keeps a balance of the two.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::clocks;
use crate::procfs::{self, Process};

/// How the names of wattgate's helper processes begin.
const HELPER_PREFIX: &str = "wg-";

#[derive(Debug)]
struct Member {
    /// As at the last look.
    process: Process,
    own_s: f64,
    /// Reaped time less what was counted while those children lived.
    balance_s: f64,
}

#[derive(Debug, Default)]
pub(super) struct Tree {
    members: HashMap<i32, Member>,
    /// Every process at the last look. An outsider can never become a descendant.
    seen: HashSet<(i32, u64)>,
    /// This process, when it and its helpers bring their descendants but are not counted.
    wrapper: Option<i32>,
    looked_at: Option<Instant>,
    busy_s: f64,
}

impl Tree {
    pub(super) fn of_own_children() -> Option<Self> {
        let own = Process::own()?;
        let mut tree = Self { wrapper: Some(own.id.pid), ..Self::default() };
        tree.adopt(&own);
        Some(tree)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Adds a process and its descendants, counting only what they use from now on.
    pub(super) fn adopt(&mut self, root: &Process) {
        self.find_newborn();
        let known: HashSet<i32> = self.members.keys().copied().collect();
        self.join(root.clone());
        self.seen.clear();
        self.find_newborn();
        for (&pid, member) in self.members.iter_mut().filter(|(pid, _)| !known.contains(pid)) {
            member.own_s = clocks::own_cpu_s(pid).unwrap_or(0.0);
            member.balance_s = 0.0;
        }
    }

    /// Core-seconds so far.
    pub(super) fn busy_s(&mut self) -> f64 {
        self.find_newborn();
        // Every parent's reaped time is read before any child's clock. A child that is in the
        // first is then missing from the second, and is not counted twice.
        let mut gone = HashSet::new();
        for (&pid, member) in &mut self.members {
            let Some(process) = member.process.id.look() else {
                gone.insert(pid);
                continue;
            };
            let reaped_ticks = process.reaped_ticks.saturating_sub(member.process.reaped_ticks);
            member.balance_s += clocks::ticks_to_s(reaped_ticks);
            member.process = process;
        }
        for (&pid, member) in &mut self.members {
            let Some(own_s) = clocks::own_cpu_s(pid).filter(|_| !gone.contains(&pid)) else {
                gone.insert(pid);
                continue;
            };
            let is_ours =
                |wrapper| pid == wrapper || member.process.name.starts_with(HELPER_PREFIX);
            if !self.wrapper.is_some_and(is_ours) {
                self.busy_s += (own_s - member.own_s).max(0.0);
            }
            member.own_s = member.own_s.max(own_s);
        }
        self.bury(&gone);
        self.settle_balances();
        self.busy_s
    }

    fn join(&mut self, process: Process) {
        let balance_s = clocks::ticks_to_s(process.reaped_ticks);
        self.members.entry(process.id.pid).or_insert(Member { process, own_s: 0.0, balance_s });
    }

    fn find_newborn(&mut self) {
        let present: HashSet<(i32, u64)> = procfs::list().collect();
        let mut newborn: Vec<Process> =
            present.difference(&self.seen).filter_map(|&(pid, _)| Process::read(pid)).collect();
        self.seen = present;
        loop {
            let is_child = |process: &mut Process| self.members.contains_key(&process.parent);
            let children: Vec<Process> = newborn.extract_if(.., is_child).collect();
            if children.is_empty() {
                return;
            }
            children.into_iter().for_each(|child| self.join(child));
        }
    }

    /// Charges what was counted for each departed process to its nearest living ancestor.
    fn bury(&mut self, gone: &HashSet<i32>) {
        let departed: HashMap<i32, Member> =
            self.members.extract_if(|pid, _| gone.contains(pid)).collect();
        for member in departed.values() {
            let ancestors = std::iter::successors(Some(member.process.parent), |pid| {
                departed.get(pid).map(|member| member.process.parent)
            });
            let heir = ancestors.take(departed.len() + 1).last();
            if let Some(heir) = heir.and_then(|pid| self.members.get_mut(&pid)) {
                let reaped_s = clocks::ticks_to_s(member.process.reaped_ticks);
                heir.balance_s -= member.own_s + reaped_s - member.balance_s;
            }
        }
    }

    fn settle_balances(&mut self) {
        let now = Instant::now();
        let since_s = self.looked_at.replace(now).map_or(0.0, |then| (now - then).as_secs_f64());
        // Nothing can have used more than every core since the last look.
        let mut room_s = since_s * clocks::cores();
        for member in self.members.values_mut() {
            let unseen_s = member.balance_s.clamp(0.0, room_s);
            member.balance_s -= unseen_s;
            room_s -= unseen_s;
            self.busy_s += unseen_s;
        }
    }
}
