//! Which processes belong to a job.

use std::collections::{HashMap, HashSet};

use crate::procfs::{self, Process, ProcessId};

/// A process and all that it starts. A member stays one when it is re-parented or changes group.
#[derive(Debug)]
pub(crate) struct Tree {
    root: ProcessId,
    /// An environment string that only this job's processes inherit.
    birthmark: Option<String>,
    /// Parents come before their children.
    members: Vec<Process>,
    /// Process groups and sessions that a member founded and that still have a member.
    founded: HashSet<i32>,
    /// Every process that has been judged once, so that a scan reads only the new ones.
    judged: HashSet<(i32, u64)>,
    last_pid: Option<String>,
}

impl Tree {
    pub fn new(root: Process, birthmark: Option<String>) -> Self {
        Self::grown(root.id, vec![root], birthmark)
    }

    /// From members that were known earlier, parents first. `None` without any.
    pub fn of(known: &[ProcessId]) -> Option<Self> {
        Some(Self::grown(*known.first()?, known.iter().filter_map(|id| id.look()).collect(), None))
    }

    fn grown(root: ProcessId, members: Vec<Process>, birthmark: Option<String>) -> Self {
        let (founded, judged) = Default::default();
        let mut tree = Self { root, birthmark, members, founded, judged, last_pid: None };
        tree.refresh();
        tree
    }

    pub fn root(&self) -> ProcessId {
        self.root
    }

    pub fn members(&self) -> &[Process] {
        &self.members
    }

    pub fn contains(&self, pid: i32) -> bool {
        self.members.iter().any(|member| member.id.pid == pid)
    }

    /// Reads every member's state anew, and finds new ones.
    pub fn refresh(&mut self) {
        self.members = self.members.iter().filter_map(|member| member.id.look()).collect();
        self.members.retain(|member| !member.has_exited());
        self.note_founders();
        self.grow();
        let in_use: HashSet<i32> = self.members.iter().flat_map(|m| [m.group, m.session]).collect();
        self.founded.retain(|id| in_use.contains(id));
    }

    /// Finds new members, and returns them.
    pub fn grow(&mut self) -> &[Process] {
        let known = self.members.len();
        let last_pid = procfs::text("/proc/loadavg")
            .and_then(|line| Some(line.rsplit_once(' ')?.1.to_owned()))
            .filter(|pid| pid.trim() != "0");
        if last_pid.is_some() && last_pid == self.last_pid {
            return &[];
        }
        let listed: HashSet<(i32, u64)> = procfs::list().collect();
        // A pid is handed out before its process is listed, so look again until it is there.
        let is_listed = |pid: &String| {
            pid.trim().parse().is_ok_and(|pid| {
                listed.iter().any(|(listed, _)| *listed == pid)
                    || Process::read(pid).is_some_and(|thread| thread.threads > 1)
            })
        };
        self.last_pid = last_pid.filter(is_listed);
        let mut newcomers: HashMap<i32, Process> = (listed.difference(&self.judged))
            .filter(|(pid, _)| !self.contains(*pid))
            .filter_map(|&(pid, _)| Some((pid, Process::read(pid)?)))
            .filter(|(_, new)| new.id.started_ticks >= self.root.started_ticks && !new.has_exited())
            .collect();
        newcomers.remove(&std::process::id().cast_signed());
        self.judged = listed;
        loop {
            let is_next = |new: &&Process| {
                self.contains(new.parent) || self.is_stray(new, newcomers.get(&new.parent))
            };
            let next: Vec<i32> = newcomers.values().filter(is_next).map(|new| new.id.pid).collect();
            if next.is_empty() {
                return &self.members[known..];
            }
            self.members.extend(next.iter().filter_map(|pid| newcomers.remove(pid)));
            self.note_founders();
        }
    }

    fn note_founders(&mut self) {
        let leaders = self.members.iter().filter(|member| member.id.pid == member.group);
        self.founded.extend(leaders.map(|leader| leader.id.pid));
    }

    /// Whether the job started it, through a parent that exited before it was seen.
    fn is_stray(&self, process: &Process, new_parent: Option<&Process>) -> bool {
        let marked = |pid| {
            self.birthmark.as_ref().is_some_and(|mark| procfs::environment(pid).contains(mark))
        };
        if marked(process.id.pid) {
            // A marked parent joins first.
            return !new_parent.is_some_and(|parent| marked(parent.id.pid));
        }
        // The rest of a shell's pipeline shares the group too, but still has the shell as parent.
        let adopted = || Process::read(process.parent).is_none_or(|p| p.session != process.session);
        (self.founded.contains(&process.group) || self.founded.contains(&process.session))
            && adopted()
    }
}
