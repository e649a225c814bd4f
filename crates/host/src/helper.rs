//! Small processes that wattgate starts from its own binary, as `wattgate watchdog`.
//!
//! Each has a socket to wattgate as its stdin: it writes one byte when it is ready, and reads the
//! end of the stream when wattgate dies, however that happens. It holds none of the user's files
//! open, blocks every signal, and has no "wattgate" in its name, so `pkill wattgate` spares it.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use nix::sys::signal::SigSet;

use crate::journal::EngineCalls;
use crate::{pace, watchdog};

const ROLE: &str = "WATTGATE_HELPER_ROLE";
const SUBJECT: &str = "WATTGATE_HELPER_SUBJECT";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Watchdog,
    Anchor,
    Sentinel,
    Witness,
}

impl Role {
    const ALL: [Self; 4] = [Self::Watchdog, Self::Anchor, Self::Sentinel, Self::Witness];

    fn name(self) -> &'static str {
        match self {
            Self::Watchdog => "wg-watchdog",
            Self::Anchor => "wg-anchor",
            Self::Sentinel => "wg-sentinel",
            Self::Witness => "wg-witness",
        }
    }

    /// In the helper itself: takes the role's name, and gives the socket to wattgate.
    pub fn take_up(self) -> io::Result<UnixStream> {
        let _ = std::fs::write("/proc/self/comm", self.name());
        io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from)
    }

    pub fn command(self, program: &Path, subject: impl AsRef<OsStr>) -> Command {
        let mut command = command_for(program);
        command.arg0(self.name()).arg("watchdog").env(ROLE, self.name()).env(SUBJECT, subject);
        command.current_dir("/").stdout(Stdio::null()).stderr(Stdio::null());
        let blocked = SigSet::all();
        // SAFETY: the closure makes only system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                close_inherited_files_on_exec();
                blocked.thread_block()?;
                match self {
                    Self::Watchdog => Ok(nix::unistd::setsid().map(drop)?),
                    _ => Ok(()),
                }
            });
        }
        command
    }
}

fn close_inherited_files_on_exec() {
    use nix::libc;
    // SAFETY: both calls take only integers, and only set a flag.
    unsafe {
        #[cfg(target_os = "linux")]
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) == 0 {
            return;
        }
        for descriptor in 3..1024 {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        }
    }
}

/// How to start wattgate from a process that is not its binary, such as a Python interpreter.
#[derive(Debug)]
pub struct Launcher {
    pub program: PathBuf,
    /// They come before wattgate's own.
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
}

static LAUNCHER: OnceLock<Launcher> = OnceLock::new();

impl Launcher {
    /// Only the first counts.
    pub fn install(self) {
        let _ = LAUNCHER.set(self);
    }
}

fn command_for(program: &Path) -> Command {
    let mut command = Command::new(program);
    if let Some(launcher) = LAUNCHER.get().filter(|launcher| launcher.program == program) {
        command.args(&launcher.args).envs(launcher.env.iter().cloned());
    }
    command
}

/// This binary, by a path that stays good when an upgrade replaces the file.
pub(crate) fn own_program() -> io::Result<PathBuf> {
    if let Some(launcher) = LAUNCHER.get() {
        return Ok(launcher.program.clone());
    }
    let link = Path::new("/proc/self/exe");
    if link.exists() { Ok(link.to_owned()) } else { std::env::current_exe() }
}

/// A running helper. Dropping it closes the socket, which the helper takes for wattgate's death.
#[derive(Debug)]
pub(crate) struct Helper {
    pub process: Child,
    pub socket: UnixStream,
}

impl Helper {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let process = command.stdin(OwnedFd::from(theirs)).spawn()?;
        Ok(Self { process, socket })
    }

    /// Spawns it and waits until it is ready.
    pub fn start(command: Command) -> io::Result<Self> {
        const PATIENCE: Duration = Duration::from_secs(30);
        let mut helper = Self::spawn(command)?;
        helper.socket.set_read_timeout(Some(PATIENCE))?;
        if helper.socket.read_exact(&mut [0]).is_err() {
            helper.kill();
            return Err(io::Error::other("it did not report that it was ready"));
        }
        Ok(helper)
    }

    pub fn pid(&self) -> i32 {
        self.process.id().cast_signed()
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A helper's end of the socket.
pub(crate) struct Lifeline {
    socket: UnixStream,
    /// A trainer's forked workers keep the socket open after its death, so this is watched too.
    parent: u32,
    unread: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Heard {
    Nothing,
    Something,
    Death,
}

impl Lifeline {
    pub fn report_ready(&mut self) {
        self.say(b"!");
    }

    /// If wattgate is dead already, `listen` tells.
    pub fn say(&mut self, bytes: &[u8]) {
        let _ = self.socket.set_write_timeout(Some(Duration::from_secs(1)));
        let _ = self.socket.write_all(bytes);
    }

    /// The whole lines that have come, or come within `patience`. `None` once wattgate is gone.
    pub fn lines(&mut self, patience: Duration) -> Option<Vec<Vec<u8>>> {
        if self.listen(Some(patience)) == Heard::Death {
            return None;
        }
        let mut lines: Vec<_> = self.unread.split(|byte| *byte == b'\n').map(Vec::from).collect();
        self.unread = lines.pop().unwrap_or_default();
        Some(lines)
    }

    pub fn listen(&mut self, patience: Option<Duration>) -> Heard {
        let _ = self.socket.set_read_timeout(patience);
        let mut chunk = [0; 1 << 16];
        loop {
            return match self.socket.read(&mut chunk).map_err(|error| error.kind()) {
                Ok(count @ 1..) => {
                    self.unread.extend(&chunk[..count]);
                    Heard::Something
                }
                Err(ErrorKind::Interrupted) => continue,
                Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) if parent_id() == self.parent => {
                    Heard::Nothing
                }
                _ => Heard::Death,
            };
        }
    }
}

/// Plays the role that this process was started for. `None` if wattgate did not start it.
pub fn serve_as_helper(engine: EngineCalls) -> Option<io::Result<()>> {
    let (name, subject) = (std::env::var(ROLE).ok()?, std::env::var_os(SUBJECT)?);
    let role = Role::ALL.into_iter().find(|role| role.name() == name)?;
    Some(role.take_up().and_then(|socket| {
        let mut lifeline = Lifeline { socket, parent: parent_id(), unread: Vec::new() };
        match role {
            Role::Watchdog => watchdog::serve(lifeline, subject.as_ref(), engine),
            Role::Anchor => pace::anchor::serve_anchor(&subject),
            Role::Sentinel => pace::anchor::serve_sentinel(lifeline, subject.as_ref()),
            Role::Witness => {
                lifeline.listen(None);
                Ok(())
            }
        }
    }))
}
