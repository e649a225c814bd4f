//! A folder to run wattgate in, and ways to watch the processes.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const WATTGATE: &str = env!("CARGO_BIN_EXE_wattgate");
/// Far under what any busy process draws, so that it is paused most of the time.
pub const TIGHT: &str = "--budget 0.2W --sensor cpu --watts-per-core 10W";
/// Spins until the file `finish` appears, and notes its pid and the signals that reach it.
const JOB: &str = r#"
for signal in HUP INT TERM USR1; do trap "echo $signal >> signals" $signal; done
echo $$ > pid.draft; mv pid.draft pid
until [ -e finish ]; do [ -e job.sh ] || exit 1; done
echo finished > result
exit 7
"#;

pub struct Stage(tempfile::TempDir);

impl Stage {
    pub fn new() -> Self {
        let stage = Self(tempfile::tempdir().unwrap());
        fs::write(stage.path("job.sh"), JOB).unwrap();
        stage
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("WATTGATE_STATE_DIR", self.path("state"));
        command.stdin(Stdio::null());
        command
    }

    /// `wattgate run FLAGS -- WORDS`, in a process group of its own as under a shell.
    pub fn run(&self, flags: &str, words: &[&str]) -> Command {
        let mut command = self.command(WATTGATE);
        command.args(["run", "--out", "record"]).args(flags.split(' ')).arg("--").args(words);
        command.process_group(0);
        command
    }

    pub fn start(&self, mut command: Command) -> Running {
        let log = File::options().append(true).create(true).open(self.path("log")).unwrap();
        Running(command.stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }

    /// Starts the spinning job under a tight budget.
    pub fn pace_job(&self) -> (Running, Process) {
        (self.start(self.run(TIGHT, &["sh", "job.sh"])), self.job())
    }

    pub fn job(&self) -> Process {
        self.wait_for("the job to start", || self.path("pid").exists());
        Process(self.read("pid").trim().parse().unwrap())
    }

    /// Lets the job end, and returns the signals that it got.
    pub fn finish_job(&self) -> String {
        fs::write(self.path("finish"), "").unwrap();
        self.wait_for("the job to finish", || self.read("result") == "finished\n");
        self.read("signals")
    }

    pub fn journals(&self) -> Vec<PathBuf> {
        let folders = fs::read_dir(self.path("state")).into_iter().flatten().flatten();
        let folders = folders.filter(|it| it.file_name().to_string_lossy().starts_with("journal"));
        let files = folders.flat_map(|folder| fs::read_dir(folder.path()).unwrap().flatten());
        files.map(|file| file.path()).filter(|path| !path.ends_with("watchdog.log")).collect()
    }

    pub fn wait_for(&self, what: &str, done: impl FnMut() -> bool) {
        self.wait_within(Duration::from_secs(60), what, done);
    }

    pub fn wait_within(&self, patience: Duration, what: &str, mut done: impl FnMut() -> bool) {
        let started = Instant::now();
        while !done() {
            assert!(started.elapsed() < patience, "waited for {what}\n{}", self.read("log"));
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Waits for a pause after the first brief ones, which only time a stop.
    pub fn wait_for_pause(&self, mut is_paused: impl FnMut() -> bool) {
        self.wait_for("a pause", || {
            is_paused() && stays(Duration::from_millis(20), &mut is_paused)
        });
    }

    /// Stops wattgate at a moment when it has the job paused.
    pub fn halt_in_a_pause(&self, wattgate: Process, mut is_paused: impl FnMut() -> bool) {
        self.wait_for("wattgate to be caught in a pause", || {
            self.wait_for_pause(&mut is_paused);
            wattgate.signal(Signal::SIGSTOP);
            let caught = stays(Duration::from_millis(200), &mut is_paused);
            if !caught {
                wattgate.signal(Signal::SIGCONT);
            }
            caught
        });
    }
}

pub fn stays(time: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while started.elapsed() < time {
        if !condition() {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}

/// A child that is killed when dropped.
pub struct Running(pub Child);

impl Running {
    pub fn process(&self) -> Process {
        Process(self.0.id().cast_signed())
    }

    pub fn status(&mut self, stage: &Stage) -> ExitStatus {
        stage.wait_for("an exit", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process(pub i32);

impl Process {
    pub fn file(self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.0)).unwrap_or_default()
    }

    /// Counted from the field after the name, which is the state.
    fn field(self, index: usize) -> Option<String> {
        Some(self.file("stat").rsplit_once(") ")?.1.split(' ').nth(index)?.to_owned())
    }

    pub fn is_stopped(self) -> bool {
        self.field(0).is_some_and(|state| state == "T")
    }

    pub fn is_alive(self) -> bool {
        self.field(0).is_some_and(|state| state != "Z")
    }

    pub fn is_in_foreground(self) -> bool {
        self.field(2) == self.field(5)
    }

    /// Counts the main thread alone.
    pub fn cpu_s(self) -> f64 {
        self.file("schedstat").split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    }

    pub fn parent(self) -> Self {
        Self(self.field(1).unwrap().parse().unwrap())
    }

    pub fn children(self) -> Vec<Self> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let all = names.filter_map(|name| name.to_str()?.parse().ok()).map(Self);
        all.filter(|it| it.field(1) == Some(self.0.to_string()) && it.is_alive()).collect()
    }

    pub fn watchdog(self) -> Option<Self> {
        self.children().into_iter().find(|child| child.file("comm") == "wg-watchdog\n")
    }

    pub fn signal(self, signal: Signal) {
        kill(Pid::from_raw(self.0), signal).unwrap();
    }

    pub fn signal_group(self, signal: Signal) {
        kill(Pid::from_raw(-self.0), signal).unwrap();
    }
}
