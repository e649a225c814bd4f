//! Starts the gate on free ports, and stops it whatever a test does.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::fake_nvml::FakeNvml;
use crate::mock::wait_until;
use crate::mock::wire::get;

pub struct GateProcess {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    child: Child,
    folder: TempDir,
}

pub fn command(gpu: &FakeNvml, upstream: &str, flags: &str) -> Command {
    let mut command = gpu.wattgate();
    command.args(["gate", "--sensor", "nvml", "--upstream", upstream]).args(flags.split(' '));
    command.env_remove("VLLM_API_KEY").env_remove("WATTGATE_ENGINE_API_KEY");
    command
}

impl GateProcess {
    pub fn start(gpu: &FakeNvml, upstream: &str, flags: &str) -> Self {
        Self::spawn(&mut command(gpu, upstream, flags))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let file = |name| File::create(folder.path().join(name)).unwrap();
        command.args(["--listen", "0", "--admin", "0", "--json", "--out", "run"]);
        let child =
            command.current_dir(&folder).stdout(file("stdout")).stderr(file("stderr")).spawn();
        let unknown = ([0, 0, 0, 0], 0).into();
        let mut gate = Self { address: unknown, admin: unknown, child: child.unwrap(), folder };
        wait_until("the gate names its addresses", || {
            assert!(gate.child.try_wait().unwrap().is_none(), "{}", gate.stderr());
            gate.address_after("admin on http://").is_some()
        });
        gate.address = gate.address_after("listening on http://").unwrap();
        gate.admin = gate.address_after("admin on http://").unwrap();
        gate
    }

    fn address_after(&self, words: &str) -> Option<SocketAddr> {
        self.stderr().split_once(words)?.1.split_once([' ', '\n', '"'])?.0.parse().ok()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.folder.path().join("stderr")).unwrap()
    }

    pub fn run_folder(&self) -> PathBuf {
        self.folder.path().join("run")
    }

    /// Everything that the gate wrote: its output, its log and its record.
    pub fn everything_written(&self) -> String {
        fn read_all(path: &Path) -> String {
            match fs::read_dir(path) {
                Ok(entries) => entries.map(|entry| read_all(&entry.unwrap().path())).collect(),
                Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
            }
        }
        read_all(self.folder.path())
    }

    pub fn status(&self) -> Value {
        get(self.admin, "/status").json()
    }

    /// `wattgate steer` with this flag. An error holds what it said.
    pub fn steer(&self, gpu: &FakeNvml, flag: &str) -> Result<(), String> {
        let output =
            gpu.wattgate().args(["steer", flag, "--admin", &self.admin.to_string()]).output();
        let output = output.unwrap();
        output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
    }

    pub fn wait_for_load(&self, in_flight: u64, queued: u64) {
        wait_until(&format!("{in_flight} are in flight and {queued} queued"), || {
            let status = self.status();
            status["in_flight"] == in_flight && status["queued"] == queued
        });
    }

    pub fn wait_for_alarm(&self, words: &str) {
        wait_until(&format!("an alarm says {words}"), || {
            self.status()["alarms"].to_string().contains(words)
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    /// The exit status, and the summary if there is one.
    pub fn wait(&mut self) -> (ExitStatus, Value) {
        wait_until("the gate exits", || self.child.try_wait().unwrap().is_some());
        let stdout = fs::read(self.folder.path().join("stdout")).unwrap();
        (self.child.wait().unwrap(), serde_json::from_slice(&stdout).unwrap_or_default())
    }

    pub fn stop(&mut self) -> Value {
        self.signal(Signal::SIGTERM);
        let (status, summary) = self.wait();
        assert!(status.success(), "{}", self.stderr());
        summary
    }
}

impl Drop for GateProcess {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.stderr());
        }
    }
}
