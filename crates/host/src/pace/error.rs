//! Why a process tree cannot be paced.

use std::io;

use thiserror::Error;

use crate::journal::JournalError;

#[derive(Debug, Error)]
pub enum PaceError {
    #[error("pacing a process needs Linux, with /proc mounted")]
    Unsupported,
    #[error(
        "there is no process {0}; in a container, wattgate must share the server's pid namespace"
    )]
    NoSuchProcess(u32),
    #[error("no permission to pause process {0}; run wattgate as the user who owns it")]
    NoPermission(u32),
    #[error("process {pid} {why}; give the pid of the server's own main process")]
    Unfit { pid: u32, why: String },
    #[error(
        "another wattgate is already pacing process {0}; stop that one, or give it both budgets"
    )]
    AlreadyPaced(u32),
    #[error(
        "this is one node of a job on several ({0}), and pausing it alone would leave the others \
         spinning; pace the engine through its pause route, or hold the budget by admission"
    )]
    SeveralNodes(String),
    #[error(
        "this is one rank of a job ({0}), and pausing it alone would leave the others spinning; \
         pace the launcher, such as torchrun or mpirun"
    )]
    OneRank(String),
    #[error(
        "process {pid} {harm}, and the cgroup freezer cannot be used instead ({no_freezer}); \
         start the server with `setsid -f` in front of its command"
    )]
    JobControl { pid: u32, harm: String, no_freezer: io::Error },
    #[error(
        "process {0} and all that it started have exited; start wattgate again with the new pid"
    )]
    Exited(u32),
    #[error("process {0} did not stop when told to")]
    DidNotStop(u32),
    #[error("cannot protect the job from SIGHUP during a pause: {0}")]
    Anchor(io::Error),
    #[error("the cgroup freezer failed: {0}")]
    Freezer(io::Error),
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl PaceError {
    /// Whether trying again later may work.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::DidNotStop(_) | Self::Anchor(_) | Self::Journal(_))
    }
}
