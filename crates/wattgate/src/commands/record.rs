//! `wattgate record`: measures power, alone or around a command, and holds nothing back.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use signal_hook::iterator::Signals;
use wattgate_control::units::parse_duration;
use wattgate_host::sensor::CpuTarget;
use wattgate_live::Session;

use crate::companions::backstop::BackstopArgs;
use crate::output::Output;
use crate::sensor_args::SensorArgs;
use crate::status_line::StatusLine;
use crate::{explain, signals, wrapped};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Folder for the run's record and report
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Stop recording after this long; a command is never cut short [default: until Ctrl-C, or until the command or a replayed log ends]
    #[arg(long = "duration", value_name = "DURATION", value_parser = parse_duration)]
    duration_s: Option<f64>,
    #[command(flatten)]
    output: Output,
    /// A command to measure, with its arguments; its exit status passes through
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    sensor: SensorArgs,
    #[command(flatten)]
    backstop: BackstopArgs,
}

impl Args {
    pub fn check(&self) -> anyhow::Result<()> {
        crate::preflight::sensors(&self.sensor.sensors)?;
        crate::preflight::out_folder(&self.out)
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    if args.command.is_empty() { alone(args) } else { around_command(args) }
}

fn alone(args: &Args) -> anyhow::Result<ExitCode> {
    let mut spec = args.sensor.open("record", CpuTarget::Machine)?;
    spec.out = Some(args.out.clone());
    let backstop = args.backstop.attach(&mut spec, None)?;
    let mut endings = Signals::new(signals::endings()?).context("cannot catch signals")?;
    let duration_s = args.duration_s.into_iter().chain(spec.sensors.lasts_s).reduce(f64::min);
    let session = Session::start(spec)?;
    if duration_s.is_none() {
        tracing::info!("recording until Ctrl-C");
    }
    let status_line = StatusLine::start(session.monitor());
    wait(duration_s, move || _ = endings.forever().next())?;
    let dir = finish(session, status_line, &args.out);
    drop(backstop);
    let analysis = explain::analyze_run(&dir)?;
    explain::leave_report(&dir, &analysis.report());
    args.output.print(&analysis)?;
    Ok(ExitCode::SUCCESS)
}

fn around_command(args: &Args) -> anyhow::Result<ExitCode> {
    let mut spec = args.sensor.open("record", CpuTarget::Children)?;
    spec.manifest.set("has_command", true);
    spec.out = Some(args.out.clone());
    let backstop = args.backstop.attach(&mut spec, None)?;
    let mut session = Session::start(spec)?;
    let mut child = match wrapped::start(&args.command, args.output, &mut session) {
        Ok(child) => child,
        Err(status) => {
            session.stop();
            return Ok(status.into());
        }
    };
    let status_line = StatusLine::plain(session.monitor());
    // Its status is left to be collected here.
    let (pid, flags) =
        (Pid::from_raw(child.pid().cast_signed()), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
    if let Err(error) =
        wait(args.duration_s, move || while waitid(Id::Pid(pid), flags) == Err(Errno::EINTR) {})
    {
        tracing::warn!("the recording ends early: {error:#}");
    }
    let exited = child.try_wait().unwrap_or(None);
    if let Some(status) = exited {
        session.set_exit_status(status.into());
    }
    let dir = finish(session, status_line, &args.out);
    drop(backstop);
    if exited.is_none() {
        tracing::info!("the recording has ended; waiting for the command");
    }
    let status = child.wait().context("cannot learn how the command ended")?;
    Ok(wrapped::conclude(&dir, args.output, status))
}

/// Sleeps for the duration, or until `ending` returns on a thread of its own.
fn wait(duration_s: Option<f64>, ending: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
    let (sender, ended) = mpsc::channel();
    let watch = move || {
        ending();
        sender.send(())
    };
    thread::Builder::new().name("ending".into()).spawn(watch).context("cannot start a thread")?;
    let _ = ended.recv_timeout(duration_s.map_or(Duration::MAX, Duration::from_secs_f64));
    Ok(())
}

/// Returns the folder that holds the run.
fn finish(session: Session, status_line: StatusLine, out: &Path) -> PathBuf {
    let summary = session.stop();
    status_line.finish(&summary);
    summary.dir.unwrap_or_else(|| out.to_owned())
}
