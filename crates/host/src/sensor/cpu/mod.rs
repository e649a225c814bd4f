//! An estimate of power from CPU time, for machines that offer no meter.

mod clocks;
mod listener;
mod tree;

use std::net::IpAddr;

use wattgate_control::{Device, Provenance, Scope};

use super::{Sample, Sensor, SensorError, SensorSet};
use crate::procfs::Process;
use listener::Listener;
pub use listener::server_on;
use tree::Tree;

/// Whose CPU time is counted. A process always brings its descendants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CpuTarget {
    Machine,
    Process(u32),
    /// Whatever this process starts, from now on: a wrapped command needs no id in advance.
    Children,
    /// Whichever process listens on this loopback port, across restarts.
    Listener(u16),
}

impl CpuTarget {
    /// The server behind a URL's host and port if it is on this machine, else the machine.
    pub fn serving(host: &str, port: u16) -> Self {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let local = host.eq_ignore_ascii_case("localhost") || address.is_ok_and(listener::is_local);
        if local { Self::Listener(port) } else { Self::Machine }
    }
}

enum Source {
    Machine,
    Process(u32, Tree),
    Children(Tree),
    Listener(Listener, Tree),
}

struct Estimate {
    source: Source,
    subject: String,
    watts_per_core: f64,
}

pub(super) fn open(target: CpuTarget, watts_per_core: f64) -> Result<SensorSet, SensorError> {
    let mut notes = Vec::new();
    let (source, subject) = match target {
        CpuTarget::Machine => machine()?,
        CpuTarget::Children => {
            let tree = Tree::of_own_children().ok_or_else(no_proc)?;
            (Source::Children(tree), "the command".into())
        }
        CpuTarget::Process(pid) => {
            let process = pid.try_into().ok().and_then(Process::read).ok_or_else(|| {
                SensorError::Unusable(format!("there is no process {pid}; in a container, wattgate must share its pid namespace"))
            })?;
            let mut tree = Tree::default();
            tree.adopt(&process);
            (Source::Process(pid, tree), format!("process {pid} ({})", process.name.escape_debug()))
        }
        CpuTarget::Listener(port) => {
            let (mut listener, mut tree) = (Listener::new(port), Tree::default());
            match listener.follow(&mut tree) {
                Ok(()) => (Source::Listener(listener, tree), format!("the server on port {port}")),
                Err(why) => {
                    notes.push(why.to_string());
                    machine()?
                }
            }
        }
    };
    notes.push(format!(
        "power is estimated, not measured: {watts_per_core} W for each core that {subject} keeps busy (--watts-per-core changes that)"
    ));
    let estimate = Estimate { source, subject, watts_per_core };
    Ok(SensorSet { notes, ..SensorSet::new("cpu", vec![Box::new(estimate)]) })
}

fn machine() -> Result<(Source, String), SensorError> {
    machine_busy_s().map(|_| (Source::Machine, "this machine".into()))
}

fn machine_busy_s() -> Result<f64, SensorError> {
    clocks::machine_busy_s().ok_or_else(no_proc)
}

fn no_proc() -> SensorError {
    SensorError::Absent("CPU time cannot be read: it needs Linux's /proc".into())
}

impl Sensor for Estimate {
    fn device(&self) -> Device {
        Device {
            id: "cpu".into(),
            name: format!("CPU time of {} at {} W a core", self.subject, self.watts_per_core),
            scope: if matches!(self.source, Source::Machine) {
                Scope::Package
            } else {
                Scope::Process
            },
            provenance: Provenance::Estimated,
            limit_w: None,
        }
    }

    fn read(&mut self) -> Result<Sample, SensorError> {
        let busy_s = match &mut self.source {
            Source::Machine => machine_busy_s()?,
            Source::Process(pid, tree) if tree.is_empty() => {
                return Err(SensorError::Unusable(format!("process {pid} has exited")));
            }
            Source::Process(_, tree) | Source::Children(tree) => tree.busy_s(),
            Source::Listener(listener, tree) => {
                listener.follow(tree)?;
                tree.busy_s()
            }
        };
        Ok(Sample { counter_j: Some(busy_s * self.watts_per_core), ..Sample::default() })
    }
}

#[cfg(test)]
mod tests;
