//! The journal as it is stored.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::pace::{freezer, signals};
use crate::procfs::{self, ProcessId};

pub(super) const VERSION: u32 = 1;
pub(crate) const MARKS: &str = "marks";

/// The HTTP POST that resumes an engine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResumeCall {
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
    /// Certificates to trust for an HTTPS engine, besides the system's.
    pub ca_file: Option<PathBuf>,
    /// The setting that the call puts back, if it ends no pause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restores: Option<String>,
}

/// Makes a [`ResumeCall`] within a second or two. `Ok` means that nothing is left to do, as also
/// when the engine is gone; after an error the call is made again.
pub type ResumeEngine<'a> = &'a dyn Fn(&ResumeCall) -> Result<(), String>;

/// How the watchdog reaches an engine, which it knows only by its [`ResumeCall`].
#[derive(Clone, Copy)]
pub struct EngineCalls<'a> {
    /// As a [`ResumeEngine`].
    pub resume: &'a (dyn Fn(&ResumeCall) -> Result<(), String> + Sync),
    /// False if it did nothing, as when someone else has paused the engine. After an error the
    /// engine may be paused.
    pub pause: &'a (dyn Fn(&ResumeCall) -> Result<bool, String> + Sync),
}

/// Whose pause it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Holder {
    #[default]
    Nobody,
    Wattgate,
    Trainer,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Entry {
    /// Stopped by signal in this order, parents first.
    Processes {
        processes: Vec<ProcessId>,
    },
    /// A cgroup that wattgate made, to be thawed and removed.
    Freezer {
        cgroup: PathBuf,
    },
    Engine(ResumeCall),
}

impl Entry {
    /// Ends wattgate's pause, says so, and returns whether that worked.
    pub fn undo(&self, resume_engine: ResumeEngine) -> bool {
        /// A call that wattgate sent just before it died must reach the engine first.
        const HEAD_START: Duration = Duration::from_millis(250);
        let paused =
            |what: String| ("resume", "resumed", what + ", which wattgate had left paused");
        let (verb, done, what) = match self {
            Self::Processes { processes } => paused(format!("{} processes", processes.len())),
            Self::Freezer { cgroup } => paused(cgroup.display().to_string()),
            Self::Engine(call) => {
                std::thread::sleep(HEAD_START);
                let changed = |it| ("put back", "put back", it + ", which wattgate had changed");
                call.restores.clone().map_or_else(|| paused("the engine".into()), changed)
            }
        };
        let outcome = self.resume(resume_engine);
        match &outcome {
            Ok(()) => tracing::warn!("{done} {what}"),
            Err(why) => tracing::error!("cannot {verb} {what}: {why}"),
        }
        outcome.is_ok()
    }

    pub fn resume(&self, resume_engine: ResumeEngine) -> Result<(), String> {
        match self {
            Self::Processes { processes } => {
                signals::resume(processes);
                Ok(())
            }
            Self::Freezer { cgroup } => freezer::thaw(cgroup).map_err(|error| error.to_string()),
            Self::Engine(call) => resume_engine(call),
        }
    }

    pub fn is_a_setting(&self) -> bool {
        matches!(self, Self::Engine(ResumeCall { restores: Some(_), .. }))
    }
}

/// Where a journal's pids and paths mean something. A home folder may be shared by many machines.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub host: String,
    pub boot_id: String,
    pub pid_namespace: String,
}

impl Place {
    pub fn here() -> Self {
        let line = |path| procfs::text(path).unwrap_or_default().trim().to_owned();
        let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        Self {
            host: line("/proc/sys/kernel/hostname"),
            boot_id: line("/proc/sys/kernel/random/boot_id"),
            pid_namespace: namespace.display().to_string(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Contents {
    pub version: u32,
    pub place: Place,
    pub entries: Vec<Entry>,
}

impl Contents {
    pub fn new() -> Self {
        Self { version: VERSION, place: Place::here(), entries: Vec::new() }
    }
}

/// One entry's line in the marks file. The serial tells one long pause from many short ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub holder: Holder,
    pub serial: u64,
}

impl Mark {
    pub(super) const BYTES: usize = 32;

    pub(super) fn offset(index: usize) -> u64 {
        (index * Self::BYTES) as u64
    }

    pub(super) fn line(self) -> String {
        let holder = match self.holder {
            Holder::Nobody => "nobody",
            Holder::Wattgate => "wattgate",
            Holder::Trainer => "trainer",
        };
        format!("{holder:<10}{:>21}\n", self.serial)
    }

    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let (holder, serial) = str::from_utf8(line).ok()?.split_once(' ')?;
        let holder = match holder {
            "nobody" => Holder::Nobody,
            "wattgate" => Holder::Wattgate,
            "trainer" => Holder::Trainer,
            _ => return None,
        };
        Some(Self { holder, serial: serial.trim().parse().ok()? })
    }
}
