//! The targets that wattgate will not pace.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::tree::Tree;
use super::{PaceError, distributed};
use crate::claim::Claim;
use crate::procfs::{self, Process, ProcessId};

/// Refuses a command that could not be paced, before it is started.
pub fn vet_command(command: &[OsString]) -> Result<(), PaceError> {
    let own = Process::own().ok_or(PaceError::Unsupported)?;
    let arguments: Vec<String> = command.iter().map(|word| word.to_string_lossy().into()).collect();
    vet_whole_job(&procfs::environment(own.id.pid), &arguments)?;
    vet_unclaimed(own.ancestors())
}

pub(super) fn vet_root(pid: u32, own: &Process) -> Result<Process, PaceError> {
    let root = i32::try_from(pid).ok().and_then(Process::read).filter(|root| !root.has_exited());
    let root = root.ok_or(PaceError::NoSuchProcess(pid))?;
    let unfit = |why: &str| Err(PaceError::Unfit { pid, why: why.to_owned() });
    let status = procfs::text(&format!("/proc/{pid}/status")).unwrap_or_default();
    let process_of_thread = status.lines().find_map(|line| line.strip_prefix("Tgid:"));
    if let Some(process) = process_of_thread.map(str::trim).filter(|it| *it != pid.to_string()) {
        return unfit(&format!("is a thread of process {process}"));
    }
    if root.id == own.id || own.ancestors().any(|ancestor| ancestor.id == root.id) {
        return unfit("is wattgate itself or one of its parents");
    }
    if pid == 1 || root.kernel_thread {
        return unfit("is an init process or a kernel thread, which cannot be stopped");
    }
    if kill(Pid::from_raw(root.id.pid), None) == Err(Errno::EPERM) {
        return Err(PaceError::NoPermission(pid));
    }
    vet_whole_job(&procfs::environment(root.id.pid), &procfs::arguments(root.id.pid))?;
    Ok(root)
}

fn vet_whole_job(environment: &[String], arguments: &[String]) -> Result<(), PaceError> {
    let nodes = distributed::several_nodes(environment, arguments).map(PaceError::SeveralNodes);
    nodes.or_else(|| distributed::one_rank(environment).map(PaceError::OneRank)).map_or(Ok(()), Err)
}

/// Claims the tree, unless another wattgate paces it, a part of it or a tree that holds it.
pub(super) fn claim(tree: &Tree, root: &Process) -> Result<Claim, PaceError> {
    let taken = || PaceError::AlreadyPaced(root.id.pid.cast_unsigned());
    let claim = Claim::take(&claim_name(root.id)).ok_or_else(taken)?;
    let descendants = tree.members().iter().filter(|member| member.id != root.id).cloned();
    vet_unclaimed(root.ancestors().chain(descendants))?;
    Ok(claim)
}

fn vet_unclaimed(mut processes: impl Iterator<Item = Process>) -> Result<(), PaceError> {
    let claimed = processes.find(|process| Claim::is_taken(&claim_name(process.id)));
    claimed.map_or(Ok(()), |process| Err(PaceError::AlreadyPaced(process.id.pid.cast_unsigned())))
}

fn claim_name(id: ProcessId) -> String {
    format!("process {} {}", id.pid, id.started_ticks)
}

/// Looks at each member for signs of other nodes: a launcher may show none, and its workers do.
#[derive(Debug, Default)]
pub(super) struct MemberChecks {
    /// When a member's second look is due. It may not have called exec by the first.
    due: HashMap<ProcessId, Option<Instant>>,
}

impl MemberChecks {
    pub fn run(&mut self, tree: &Tree) -> Result<(), PaceError> {
        let now = Instant::now();
        let earlier = std::mem::take(&mut self.due);
        for id in tree.members().iter().map(|member| member.id) {
            let next = match earlier.get(&id) {
                None => Some(now + Duration::from_secs(1)),
                Some(Some(due)) if *due <= now => None,
                Some(unchanged) => {
                    self.due.insert(id, *unchanged);
                    continue;
                }
            };
            let (environment, arguments) = (procfs::environment(id.pid), procfs::arguments(id.pid));
            if let Some(sign) = distributed::several_nodes(&environment, &arguments) {
                return Err(PaceError::SeveralNodes(sign));
            }
            self.due.insert(id, next);
        }
        Ok(())
    }
}
