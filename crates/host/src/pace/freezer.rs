//! Pausing by the cgroup v2 freezer, which neither shells nor the kernel's job control can see.
//!
//! The job moves into a new cgroup directly below the one that it is in, so every limit on it still
//! applies, and moves back up when pacing ends.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::tree::Tree;
use crate::procfs;
use crate::wait;

const PREFIX: &str = "wattgate-";

#[derive(Debug)]
pub(super) struct Freezer {
    cgroup: PathBuf,
}

impl Freezer {
    /// Where the job's freezer would be.
    pub fn place_for(tree: &Tree) -> io::Result<PathBuf> {
        let mut homes = tree.members().iter().filter_map(|member| cgroup_of(member.id.pid));
        let home = homes.next().ok_or_else(|| io::Error::other("cgroup v2 is not mounted"))?;
        if homes.any(|other| other != home) {
            return Err(io::Error::other("its processes are in several cgroups"));
        }
        Ok(home.join(format!("{PREFIX}{}-{}", std::process::id(), tree.root().pid)))
    }

    pub fn create(cgroup: PathBuf, tree: &mut Tree) -> io::Result<Self> {
        fs::create_dir(&cgroup)?;
        let freezer = Self { cgroup };
        fs::metadata(freezer.cgroup.join("cgroup.freeze"))?;
        // Children born during the move start outside.
        for _ in 0..3 {
            freezer.gather(tree)?;
            tree.refresh();
        }
        Ok(freezer)
    }

    fn gather(&self, tree: &Tree) -> io::Result<()> {
        let home = self.cgroup.parent();
        let mut pids = tree.members().iter().map(|member| member.id.pid);
        pids.try_for_each(|pid| match cgroup_of(pid).as_deref() == home {
            true => move_into(&self.cgroup, &pid.to_string()),
            false => Ok(()),
        })
    }

    pub fn freeze(&self) -> io::Result<()> {
        freeze(&self.cgroup)
    }

    pub fn thaw(&self) -> io::Result<()> {
        thaw(&self.cgroup)
    }

    pub fn is_frozen(&self) -> bool {
        fs::read_to_string(self.cgroup.join("cgroup.events"))
            .is_ok_and(|events| events.lines().any(|line| line == "frozen 1"))
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        dissolve(&self.cgroup);
    }
}

fn is_ours(cgroup: &Path) -> bool {
    cgroup.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
        && cgroup.exists()
}

pub(crate) fn freeze(cgroup: &Path) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.freeze"), "1")
}

pub(crate) fn thaw(cgroup: &Path) -> io::Result<()> {
    if is_ours(cgroup) { fs::write(cgroup.join("cgroup.freeze"), "0") } else { Ok(()) }
}

/// Moves the processes back to the cgroup that they came from, and removes ours.
pub(crate) fn dissolve(cgroup: &Path) {
    let Some(home) = cgroup.parent().filter(|_| is_ours(cgroup)) else { return };
    let _ = thaw(cgroup);
    wait::until(Duration::from_secs(1), || {
        for pid in fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default().lines() {
            let _ = move_into(home, pid);
        }
        fs::remove_dir(cgroup).map_or_else(|error| error.kind() == ErrorKind::NotFound, |()| true)
    });
}

fn move_into(cgroup: &Path, pid: &str) -> io::Result<()> {
    // Pid 0 stands for a process outside our namespace when read, and for ourselves when written.
    if pid == "0" {
        return Ok(());
    }
    match fs::write(cgroup.join("cgroup.procs"), pid) {
        Err(error) if error.raw_os_error() == Some(nix::libc::ESRCH) => Ok(()),
        moved => moved,
    }
}

fn cgroup_of(pid: i32) -> Option<PathBuf> {
    let cgroups = procfs::text(&format!("/proc/{pid}/cgroup"))?;
    locate(&procfs::text("/proc/self/mountinfo")?, &cgroups)
}

fn locate(mountinfo: &str, cgroups: &str) -> Option<PathBuf> {
    let path = Path::new(cgroups.lines().find_map(|line| line.strip_prefix("0::"))?);
    // A cgroup outside our namespace shows as `/../name`.
    if path.iter().any(|part| part == "..") {
        return None;
    }
    mountinfo.lines().filter(|mount| mount.contains(" - cgroup2 ")).find_map(|mount| {
        let mut fields = mount.split(' ').skip(3);
        let (root, mount_point) = (fields.next()?, fields.next()?);
        Some(Path::new(mount_point).join(path.strip_prefix(root).ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_found_only_where_the_mount_shows_it() {
        let mounts = "30 1 0:26 /job /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";
        let found = locate(mounts, "4:memory:/x\n0::/job/step\n");
        assert_eq!(found.as_deref(), Some(Path::new("/sys/fs/cgroup/step")));
        assert_eq!(locate(mounts, "0::/elsewhere\n"), None);
        assert_eq!(locate(mounts, "0::/job/../elsewhere\n"), None);
    }
}
