//! The thread that keeps a watchdog alive, and wattgate's end of the line to it.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::signal::Signal;
use parking_lot::Mutex;

use super::vigil::{Vigil, Word};
use super::{GLANCE, LOOK_EVERY, SilentHold};
use crate::helper::{Helper, Role};
use crate::procfs::{Process, ProcessId};
use crate::{state, wait};

#[derive(Debug, Default)]
struct Post {
    on_duty: Option<(ProcessId, UnixStream)>,
    closing: bool,
    vigils: HashMap<usize, Vigil>,
}

/// Keeps a watchdog on one journal until dropped.
#[derive(Debug)]
pub(crate) struct Supervisor {
    post: Arc<Mutex<Post>>,
    thread: Option<JoinHandle<()>>,
}

impl Supervisor {
    pub fn start(program: PathBuf, journal: PathBuf) -> io::Result<Self> {
        let post = Arc::new(Mutex::new(Post::default()));
        let shared = Arc::clone(&post);
        let enlist = move || {
            let mut command = Role::Watchdog.command(&program, &journal);
            if let Some(Ok(log)) = journal.parent().map(state::watchdog_log) {
                command.stderr(log);
            }
            let helper = Helper::start(command)?;
            let process = Process::read(helper.pid()).ok_or(io::ErrorKind::NotFound)?;
            let mut post = shared.lock();
            if post.closing {
                helper.socket.shutdown(Shutdown::Both)?;
            }
            helper.socket.set_write_timeout(Some(GLANCE))?;
            post.vigils.values_mut().for_each(Vigil::begin_again);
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
                    let lines = BufReader::new(&helper.socket).lines().map_while(Result::ok);
                    for word in lines.filter_map(|line| serde_json::from_str::<Word>(&line).ok()) {
                        shared.lock().vigils.entry(word.entry).or_default().answered = word.serial;
                    }
                    shared.lock().on_duty = None;
                    wait::until(LOOK_EVERY, || !matches!(helper.process.try_wait(), Ok(None)));
                }
                if shared.lock().closing {
                    return;
                }
                helper = enlist().ok();
                match helper {
                    Some(_) => tracing::warn!("the watchdog died, and has been started again"),
                    None => {
                        shared.lock().vigils.values_mut().for_each(Vigil::begin_again);
                        wait::until(Duration::from_secs(1), || shared.lock().closing);
                    }
                }
            }
        })?;
        Ok(Self { post, thread: Some(thread) })
    }

    pub fn hold_if_silent(&self, entry: usize, hold: Option<SilentHold>) {
        self.post.lock().vigils.entry(entry).or_default().wanted = hold;
    }

    pub fn leave_to_trainer(&self, entry: usize, is_trainers: bool) {
        self.post.lock().vigils.entry(entry).or_default().is_trainers = is_trainers;
    }

    /// See [`Vigil::check_in`].
    pub fn check_in(&self, entry: usize) -> Option<u64> {
        let Post { on_duty, vigils, .. } = &mut *self.post.lock();
        vigils.entry(entry).or_default().check_in(entry, |word| {
            on_duty.as_mut().is_some_and(|(_, socket)| socket.write_all(&word.line()).is_ok())
        })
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
