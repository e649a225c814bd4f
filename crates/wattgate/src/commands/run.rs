//! `wattgate run`: holds any command under a budget by pacing it.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, ensure};
use wattgate_control::policy::PolicySpec;
use wattgate_gate::{AdminListener, AdminToken};
use wattgate_host::sensor::CpuTarget;
use wattgate_host::{Journal, PaceError, ProcessPauser};
use wattgate_live::{Control, Monitor, Pausable, PauseError, Session, Spec};

use super::gate::parse_address;
use crate::admin_args::TokenArgs;
use crate::companions::caps::CapsArgs;
use crate::companions::demand::ScheduleArgs;
use crate::companions::memory::{MemoryArgs, Subject};
use crate::companions::reload::ReloadArgs;
use crate::config::Configured;
use crate::control_args::ControlArgs;
use crate::output::Output;
use crate::sensor_args::SensorArgs;
use crate::status_line::StatusLine;
use crate::{preflight, wrapped};

#[derive(Debug, clap::Args)]
#[command(mut_arg("admin_token_file", |arg| arg.requires("admin")))]
pub struct Args {
    /// Folder for the run's record and report
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Serve the dashboard, /status, /metrics and steering here; beyond loopback it needs a token [default: off]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    token: TokenArgs,
    #[command(flatten)]
    output: Output,
    /// The command to pace, with its arguments; its exit status passes through
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    pub control: ControlArgs,
    #[command(flatten)]
    sensor: SensorArgs,
    #[command(flatten)]
    caps: CapsArgs,
    #[command(flatten)]
    schedule: ScheduleArgs,
    #[command(flatten)]
    reload: ReloadArgs,
    #[command(flatten)]
    memory: MemoryArgs,
}

impl Args {
    fn admin_token(&self) -> anyhow::Result<Option<AdminToken>> {
        self.admin.map_or(Ok(None), |address| self.token.read_for(address))
    }
}

/// Finds what would stop a start, short of touching devices.
pub fn check(args: &Args) -> anyhow::Result<()> {
    args.control.rehearse(args.sensor.interval_s)?;
    preflight::sensors(&args.sensor.sensors)?;
    preflight::out_folder(&args.out)?;
    args.admin_token()?;
    args.schedule.check()?;
    args.caps.check("run")
}

/// A job is known by its words and its folder.
fn subject(command: &[OsString]) -> Subject {
    let folder = std::env::current_dir().unwrap_or_default().into_os_string();
    let names = command.iter().chain([&folder]).map(|word| word.to_string_lossy().into_owned());
    Subject { names: names.collect(), model: Box::new(|| Ok(String::new())) }
}

/// A port that another job has taken is no reason to lose this one.
fn listen(
    address: SocketAddr,
    token: Option<AdminToken>,
    spec: &mut Spec,
) -> Option<AdminListener> {
    let attempt = || {
        let admin = AdminListener::bind(address)?;
        admin.attach(spec, token)?;
        anyhow::Ok(admin)
    };
    attempt()
        .inspect_err(|why| tracing::warn!("the command runs without an admin listener: {why}"))
        .ok()
}

pub fn run(args: Args, configured: Option<Configured>) -> anyhow::Result<ExitCode> {
    let reload = args.reload.on_change(configured)?;
    ensure!(
        !args.control.budgets.is_empty(),
        "give a budget to hold, such as --budget 1200W@30s; `wattgate record` only measures"
    );
    let controller = args.control.controller(args.sensor.interval_s)?;
    let goals = &controller.config().goals;
    if goals.first_token.or(goals.per_token).is_some() {
        tracing::warn!("--first-token and --per-token do nothing here: only a gate sees requests");
    }
    let token = args.admin_token()?;
    let pauses = !args.control.shadow && args.control.policy != PolicySpec::Off;

    // Whatever can fail does so before the command starts.
    super::watchdog::repair_abandoned();
    let command = args.command.clone();
    let prepare = move || {
        wattgate_host::vet_command(&command)?;
        Ok::<_, PaceError>(Journal::start()?)
    };
    let journal = pauses.then(&prepare).transpose()?;
    let mut spec = args.sensor.open("run", CpuTarget::Children)?;
    let (hand_over, pauser) = mpsc::channel::<Attach>();
    spec.out = Some(args.out.clone());
    spec.control = Some(Control {
        pausable: Some(Box::new(CommandLever { awaited: pauser, pauser: None })),
        seed: args.control.seed,
        ..Control::new(controller, args.control.policy)
    });
    args.schedule.attach(&mut spec)?;
    let caps = args.caps.attach_for_command(&mut spec)?;
    args.memory.attach(&mut spec, subject(&args.command))?;
    reload.attach(&mut spec, &[], |_| {})?;
    let mut admin = args.admin.and_then(|address| listen(address, token, &mut spec));
    let mut session = Session::start(spec)?;
    if let Some(admin) = &mut admin {
        admin.serve(session.monitor(), Monitor::status);
    }

    let started = wrapped::start_with(&args.command, &caps.variables(), args.output, &mut session);
    if let Ok(child) = &started {
        let attach = child.pauser();
        let _ = hand_over.send(Box::new(move || attach(&journal.map_or_else(prepare, Ok)?)));
    }
    drop(hand_over);
    let mut child = match started {
        Ok(child) => child,
        Err(status) => {
            session.stop();
            return Ok(status.into());
        }
    };
    let status_line = StatusLine::plain(session.monitor());
    let status = child.wait().context("cannot learn how the command ended")?;
    session.set_exit_status(status.into());
    drop(admin);
    let summary = session.stop();
    drop(caps);
    status_line.finish(&summary);
    Ok(wrapped::conclude(&summary.dir.unwrap_or(args.out), args.output, status))
}

/// Called for the first proof, which in a run that began in shadow may never come.
type Attach = Box<dyn FnOnce() -> Result<ProcessPauser, PaceError> + Send>;

/// The command as a lever. The loop starts before the command does, and ends after it.
struct CommandLever {
    awaited: Receiver<Attach>,
    pauser: Option<ProcessPauser>,
}

impl CommandLever {
    fn with<T: Default>(
        &mut self,
        action: impl FnOnce(&ProcessPauser) -> Result<T, PaceError>,
    ) -> Result<T, PauseError> {
        let attached = self.awaited.recv().ok().map(|attach| attach()).transpose();
        let outcome = attached.and_then(|pauser| {
            self.pauser = pauser.or(self.pauser.take());
            self.pauser.as_ref().map(action).transpose()
        });
        match outcome {
            // A command that has ended is no cause for an alarm.
            Err(PaceError::NoSuchProcess(_) | PaceError::Exited(_)) => Ok(T::default()),
            // There is only one try at attaching.
            Err(error) if self.pauser.is_none() => Err(PauseError::Refused(error.to_string())),
            outcome => Ok(outcome?.unwrap_or_default()),
        }
    }
}

impl Pausable for CommandLever {
    fn prove(&mut self) -> Result<f64, PauseError> {
        self.with(ProcessPauser::measure_stop_s)
    }

    fn pause(&mut self) -> Result<(), PauseError> {
        self.with(ProcessPauser::pause)
    }

    fn resume(&mut self) -> Result<(), PauseError> {
        self.with(ProcessPauser::resume)
    }
}
