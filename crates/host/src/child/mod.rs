//! Runs the user's command as if wattgate were not there.
//!
//! The command stays in wattgate's process group, with wattgate's stdin, stdout, stderr and
//! terminal, so a shell treats the two as one job. Nothing ties its life to wattgate's.

mod relay;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::sys::signal::{SigHandler, signal};
use thiserror::Error;

use crate::journal::Journal;
use crate::pace::{PaceError, ProcessPauser};
use relay::Relay;
pub use relay::defer_ending_signals;

/// Set in the command's environment, to recognise its daemons.
const BIRTHMARK: &str = "WATTGATE_JOB";

#[derive(Debug, Error)]
pub enum SpawnError {
    #[error("no command was given; put one after `--`")]
    Empty,
    #[error("cannot run {0}: it, or the interpreter on its first line, was not found")]
    NotFound(String),
    #[error("cannot run {program}: {cause}")]
    Failed { program: String, cause: io::Error },
    #[error("signal {0} came before the command had started")]
    Signalled(u8),
}

impl SpawnError {
    /// The status that a shell would give.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Empty => 2,
            Self::Failed { .. } => 126,
            Self::NotFound(_) => 127,
            Self::Signalled(signal) => 128 + signal,
        }
    }
}

/// Where the command's stdout goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChildStdout {
    Inherit,
    /// Leaves stdout to wattgate's own result.
    ToStderr,
}

/// A running command. Until it has exited, the signals that would end or suspend wattgate go to
/// the command instead; afterwards they have no effect, so that the record can be finished.
#[derive(Debug)]
pub struct ChildCommand {
    process: std::process::Child,
    birthmark: String,
    relay: Relay,
}

impl ChildCommand {
    /// Call this before installing any signal handler, so that a signal that wattgate was told to
    /// ignore, as by `nohup`, stays ignored in the command. `variables` join its environment.
    pub fn spawn_with(
        words: &[OsString],
        stdout: ChildStdout,
        variables: &[(&str, OsString)],
    ) -> Result<Self, SpawnError> {
        let (program, arguments) = words.split_first().ok_or(SpawnError::Empty)?;
        let failed = |cause: io::Error| {
            let program = program.to_string_lossy().into_owned();
            match cause.kind() {
                ErrorKind::NotFound => SpawnError::NotFound(program),
                _ => SpawnError::Failed { program, cause },
            }
        };
        let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let job = format!("{}-{nanos}", std::process::id());
        let mut command = Command::new(program);
        command.args(arguments).env(BIRTHMARK, &job).envs(variables.iter().cloned());
        if stdout == ChildStdout::ToStderr {
            command.stdout(io::stderr());
        }
        let ignored = relay::ignored_signals();
        // SAFETY: the closure makes only system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                Ok(ignored.iter().try_for_each(|&it| signal(it, SigHandler::SigIgn).map(drop))?)
            });
        }
        // Asked once the relay listens, so that a signal is either seen here or passed on.
        let spawn = || match relay::deferred_signal() {
            Some(_) => Err(ErrorKind::Interrupted.into()),
            None => command.spawn(),
        };
        let (relay, process) = Relay::around(spawn).map_err(|cause| {
            relay::deferred_signal().map_or_else(|| failed(cause), SpawnError::Signalled)
        })?;
        Ok(Self { process, birthmark: format!("{BIRTHMARK}={job}"), relay })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Makes, at any later time, a pauser for the command and all that it starts. A signal ends its
    /// pause early, so that the command can act on it.
    pub fn pauser(
        &self,
    ) -> impl FnOnce(&Journal) -> Result<ProcessPauser, PaceError> + Send + use<> {
        let (pid, birthmark, wake) = (self.pid(), self.birthmark.clone(), self.relay.waker());
        move |journal: &Journal| {
            let pauser = ProcessPauser::attach_marked(pid, Some(birthmark), journal)?;
            wake(pauser.job());
            Ok(pauser)
        }
    }

    /// The exit status as a shell gives it: 128 plus the number of a signal that ended it.
    pub fn wait(&mut self) -> io::Result<u8> {
        self.process.wait().map(shell_status)
    }

    pub fn try_wait(&mut self) -> io::Result<Option<u8>> {
        Ok(self.process.try_wait()?.map(shell_status))
    }

    /// Sends the command SIGTERM.
    pub fn terminate(&self) {
        self.relay.terminate();
    }
}

fn shell_status(status: ExitStatus) -> u8 {
    let code = status.code().or_else(|| Some(128 + status.signal()?));
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX)
}
