//! Who outside a job would notice that it is stopped, and harm it.

use std::collections::{BTreeSet, HashMap};

use nix::sys::signal::Signal;

use super::tree::Tree;
use crate::procfs::{self, Process, Signals};

/// Wrappers that suspend themselves, and so the whole job, when their child stops.
const MIRRORS: [&str; 6] = ["sudo", "su", "runuser", "script", "unshare", "nsenter"];

#[derive(Debug, Default)]
pub(super) struct Hazards {
    /// Why signals would harm the job whatever we did, as the end of a sentence about it.
    pub harm: Option<String>,
    /// A shell would report every pause, without harm.
    pub noticed: bool,
    /// Groups in our own session that an exit outside the job could orphan.
    pub groups_to_anchor: BTreeSet<i32>,
}

/// The groups of the members whose parents are outside the job. The hazards change only with these.
pub(super) fn exposed_groups(tree: &Tree) -> BTreeSet<i32> {
    tops(tree).map(|top| top.group).collect()
}

fn tops(tree: &Tree) -> impl Iterator<Item = &Process> {
    tree.members().iter().filter(|member| !tree.contains(member.parent))
}

pub(super) fn assess(tree: &Tree, own: &Process) -> Hazards {
    let all: HashMap<i32, Process> =
        procfs::list().filter_map(|(pid, _)| Some((pid, Process::read(pid)?))).collect();
    let is_link = |process: &Process| {
        let parent = all.get(&process.parent).filter(|_| !process.has_exited());
        parent.is_some_and(|p| p.session == process.session && p.group != process.group)
    };
    let mut hazards = Hazards::default();
    for top in tops(tree) {
        let parent = all.get(&top.parent).filter(|parent| parent.id != own.id);
        if let Some(parent) = parent.filter(|parent| MIRRORS.contains(&parent.name.as_str())) {
            let name = &parent.name;
            hazards.harm = Some(format!("runs under {name}, which would suspend itself"));
        } else if parent.is_some() && is_link(top) && top.foreground_group > 0 {
            hazards.noticed = true;
            if top.foreground_group == top.group {
                hazards.harm = Some(
                    "is the foreground job of a terminal, whose shell would take a pause for Ctrl-Z"
                        .to_owned(),
                );
            }
        }
        let group = || all.values().filter(|process| process.group == top.group);
        if !group().any(is_link) {
            continue;
        }
        if top.session == own.session {
            hazards.groups_to_anchor.insert(top.group);
        } else if !group().all(|member| Signals::of(member.id.pid).is_ignored(Signal::SIGHUP)) {
            hazards.harm.get_or_insert_with(|| {
                "is a job of another session, and would get SIGHUP if its parent ended during a pause"
                    .to_owned()
            });
        }
    }
    hazards
}
