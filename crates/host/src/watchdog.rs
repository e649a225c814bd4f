//! The process that resumes the workload when wattgate cannot, and the thread that keeps it alive.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use parking_lot::Mutex;

use crate::helper::{Heard, Helper, Lifeline, Role};
use crate::journal::{self, Holder, Reader, ResumeEngine};
use crate::procfs::{Process, ProcessId};
use crate::wait;

/// A pause that lasts this long means that wattgate is stopped or hung.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// How long to keep calling an engine that does not answer, before leaving it to a later start.
const KEEP_TRYING: Duration = Duration::from_secs(30);

pub(crate) fn serve(mut lifeline: Lifeline, path: &Path, engine: ResumeEngine) -> io::Result<()> {
    let mut journal = Reader::open(path)?;
    if let Some(folder) = path.parent() {
        journal::repair_folder(folder, engine);
    }
    lifeline.report_ready();

    // For each entry: the pause last seen, and since when unless it has been undone.
    let mut seen: HashMap<usize, (u64, Option<Instant>)> = HashMap::new();
    while lifeline.listen(Some(LOOK_EVERY)) == Heard::Nothing {
        for (index, entry, mark) in journal.read() {
            let (serial, since) = seen.entry(index).or_insert((mark.serial, Some(Instant::now())));
            if *serial != mark.serial {
                (*serial, *since) = (mark.serial, Some(Instant::now()));
            }
            let overdue = since.is_some_and(|since| since.elapsed() >= LONGEST_PAUSE);
            if mark.holder == Holder::Wattgate && overdue {
                tracing::warn!("the wattgate behind {} is stuck in a pause", path.display());
                *since = since.filter(|_| !entry.undo(engine));
            }
        }
    }
    // A dying process closes its socket a moment before it lets go of its lock.
    wait::until(LOOK_EVERY, || journal.is_abandoned());
    wait::until(KEEP_TRYING, || {
        let repaired = journal.repair_once_abandoned(engine);
        if !repaired {
            std::thread::sleep(LOOK_EVERY);
        }
        repaired
    });
    Ok(())
}

#[derive(Debug, Default)]
struct Post {
    on_duty: Option<(ProcessId, UnixStream)>,
    closing: bool,
}

/// Keeps a watchdog on one journal until dropped.
#[derive(Debug)]
pub(crate) struct Supervisor {
    post: Arc<Mutex<Post>>,
    thread: Option<JoinHandle<()>>,
}

impl Supervisor {
    pub fn start(program: PathBuf, journal: PathBuf, log: PathBuf) -> io::Result<Self> {
        let post = Arc::new(Mutex::new(Post::default()));
        let shared = Arc::clone(&post);
        let enlist = move || {
            let mut command = Role::Watchdog.command(&program, &journal);
            if let Ok(log) = journal::private_file().append(true).create(true).open(&log) {
                command.stderr(log);
            }
            let helper = Helper::start(command)?;
            let process = Process::read(helper.pid()).ok_or(io::ErrorKind::NotFound)?;
            let mut post = shared.lock();
            if post.closing {
                helper.socket.shutdown(Shutdown::Both)?;
            }
            post.on_duty = Some((process.id, helper.socket.try_clone()?));
            io::Result::Ok(helper)
        };
        let mut helper = Some(enlist()?);
        let shared = Arc::clone(&post);
        let thread = std::thread::Builder::new().name("watchdog".into()).spawn(move || {
            loop {
                if let Some(mut helper) = helper.take() {
                    // The socket ends when the watchdog does, or when it is dismissed.
                    let _ = helper.socket.set_read_timeout(None);
                    let _ = helper.socket.read_to_end(&mut Vec::new());
                    shared.lock().on_duty = None;
                    wait::until(LOOK_EVERY, || !matches!(helper.process.try_wait(), Ok(None)));
                }
                if shared.lock().closing {
                    return;
                }
                helper = enlist().ok();
                match helper {
                    Some(_) => tracing::warn!("the watchdog died, and has been started again"),
                    None => drop(wait::until(Duration::from_secs(1), || shared.lock().closing)),
                }
            }
        })?;
        Ok(Self { post, thread: Some(thread) })
    }

    /// Whether a watchdog could act now. One that has been stopped is replaced.
    pub fn is_on_duty(&self) -> bool {
        let id = self.post.lock().on_duty.as_ref().map(|(id, _)| *id);
        id.and_then(ProcessId::look).is_some_and(|watchdog| {
            if watchdog.is_stopped() {
                let _ = watchdog.id.signal(Signal::SIGKILL);
            }
            !watchdog.is_stopped() && !watchdog.has_exited()
        })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        {
            let mut post = self.post.lock();
            post.closing = true;
            if let Some((_, socket)) = &post.on_duty {
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
