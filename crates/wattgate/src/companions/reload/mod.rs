//! Takes up a changed configuration file while the loop runs.

mod changes;
mod watcher;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Context, ensure};
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use wattgate_control::ScopedBudget;
use wattgate_live::{Alarm, Companion, Spec, Steer, Turn};
use wattgate_record::EventKind;

use self::changes::{CONTROL_KEYS, budget_moves, differing, hindrance};
use self::watcher::{Note, Watcher};
use crate::commands::Command;
use crate::config::{Configured, Settings};
use crate::signals;

const BY: &str = "reload";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Reload and restart")]
pub struct ReloadArgs {
    /// Reload the --config file whenever it changes, as Kubernetes needs; a gate also reloads on SIGHUP
    #[arg(long)]
    watch_config: bool,
}

pub struct Reload {
    configured: Option<Configured>,
    watches: bool,
    hung_up: Arc<AtomicBool>,
}

impl ReloadArgs {
    /// For a command whose signals belong to the job that it wraps.
    pub fn on_change(&self, configured: Option<Configured>) -> anyhow::Result<Reload> {
        ensure!(configured.is_some() || !self.watch_config, "--watch-config needs --config FILE");
        let configured = configured.filter(|_| self.watch_config);
        Ok(Reload { configured, watches: self.watch_config, hung_up: Arc::default() })
    }

    /// From now on SIGHUP asks for a reload, if there is a file.
    pub fn on_hangup(&self, configured: Option<Configured>) -> anyhow::Result<Reload> {
        let reload = Reload { configured: configured.clone(), ..self.on_change(configured)? };
        if reload.configured.is_some() {
            signal_hook::flag::register(SIGHUP, Arc::clone(&reload.hung_up))
                .context("cannot catch SIGHUP")?;
        }
        Ok(reload)
    }
}

impl Reload {
    /// In place of [`signals::endings`].
    pub fn endings(&self) -> nix::Result<Vec<i32>> {
        if self.configured.is_some() { Ok(vec![SIGINT, SIGTERM]) } else { signals::endings() }
    }

    /// `apply` takes up the command's `own_keys`. It runs on the tick, so it must not block.
    pub fn attach(
        self,
        spec: &mut Spec,
        own_keys: &'static [&'static str],
        apply: impl Fn(&Command) + Send + 'static,
    ) -> anyhow::Result<()> {
        let Some(configured) = self.configured else { return Ok(()) };
        let file = configured.path().display().to_string();
        spec.manifest.set("config", file.clone());
        let ((notes, to_log), (loads, loaded)) = (mpsc::channel(), mpsc::channel());
        let texts = configured.settings.get("budget").into_iter().flatten();
        spec.companions.push(Box::new(Reloader {
            file,
            own_keys,
            apply,
            budgets: texts.filter_map(|text| text.to_str()?.parse().ok()).collect(),
            first: configured.settings.clone(),
            running: configured.settings.clone(),
            overridden: configured.overridden.clone(),
            loaded,
            notes,
            reloads: 0,
            rejection: None,
            waiting: BTreeMap::new(),
            is_published: false,
        }));
        let watcher = Watcher { configured, watches: self.watches, hung_up: self.hung_up, loads };
        std::thread::Builder::new().name("reload".into()).spawn(move || watcher.serve(&to_log))?;
        Ok(())
    }
}

/// The command as it would start now.
type Loaded = Result<(Command, Configured), String>;

struct Reloader<F> {
    file: String,
    own_keys: &'static [&'static str],
    apply: F,
    first: Settings,
    /// What the file and the flags last put in force. An operator may have steered since.
    running: Settings,
    /// As `running` has them, in the controller's order.
    budgets: Vec<ScopedBudget>,
    overridden: Settings,
    loaded: Receiver<Loaded>,
    notes: Sender<Note>,
    reloads: u64,
    rejection: Option<String>,
    /// The keys that need a restart, each with any reason that is not plain.
    waiting: BTreeMap<String, Option<String>>,
    is_published: bool,
}

impl<F: Fn(&Command) + Send> Companion for Reloader<F> {
    fn before(&mut self, turn: &mut Turn) {
        if let Ok(loaded) = self.loaded.try_recv() {
            self.reloads += 1;
            self.rejection = match loaded {
                Ok((command, configured)) => self.take_up(turn, &command, configured).err(),
                Err(why) => Some(why),
            };
            if let Some(why) = &self.rejection {
                let _ = self.notes.send(Note::Warning(format!("not reloaded: {why}")));
            }
            self.is_published = false;
        }
        if !std::mem::replace(&mut self.is_published, true) {
            let waiting: Vec<&String> = self.waiting.keys().collect();
            let Self { file, reloads, rejection, .. } = &*self;
            let standing = json!({
                "file": file, "reloads": reloads, "rejected": rejection, "needs_restart": waiting,
            });
            turn.publish("config", standing);
        }
        if let Some(why) = &self.rejection {
            let message = format!("the running settings stay until the file is mended: {why}");
            turn.raise(Alarm { name: "config_rejected", message });
        }
        if !self.waiting.is_empty() {
            let message = format!("{}: {}", self.file, self.name_waiting());
            turn.raise(Alarm { name: "config_needs_restart", message });
        }
    }
}

impl<F: Fn(&Command)> Reloader<F> {
    fn take_up(&mut self, turn: &mut Turn, new: &Command, file: Configured) -> Result<(), String> {
        let control = new.control().ok_or("this command has no settings to reload")?;
        let controller = turn.controller.as_mut().ok_or("the controller has failed")?;
        let bounds = control.config(controller.config().tick_s);
        controller.set_bounds(&bounds).map_err(|error| error.to_string())?;
        (self.apply)(new);

        let mut changed = differing(&self.running, &file.settings);
        // A change that was taken up in part may since have been taken back.
        if !changed.iter().any(|key| key == "budget") && self.waiting.contains_key("budget") {
            changed.push("budget".into());
        }
        let mut applied = Vec::new();
        self.waiting.clear();
        for key in &changed {
            let texts = file.settings.get(key).cloned().unwrap_or_default();
            let words: Vec<_> = texts.iter().map(|text| text.to_string_lossy()).collect();
            let outcome = match (key.as_str(), hindrance(key, &self.first, &changed)) {
                (_, Some(why)) => Err(Some(why.to_owned())),
                ("budget", _) => self.steer_budgets(turn, &control.budgets).map_err(Some),
                ("shadow", _) => (turn.steer(Steer::Shadow(control.shadow), BY))
                    .map_err(|error| Some(error.to_string())),
                (key, _) if CONTROL_KEYS.contains(&key) || self.own_keys.contains(&key) => {
                    let value = json!({ "key": key, "value": words.first(), "by": BY });
                    turn.record(EventKind::Change { name: "setting".into(), value });
                    Ok(())
                }
                _ => Err(None),
            };
            if let Err(why) = outcome {
                self.waiting.insert(key.clone(), why);
            } else {
                let value = if words.is_empty() { "its default".into() } else { words.join(" ") };
                applied.push(format!("{key} is now {value}"));
                self.running.insert(key.clone(), texts);
            }
        }
        self.tell(&applied, &differing(&self.overridden, &file.overridden));
        self.overridden = file.overridden;
        Ok(())
    }

    fn steer_budgets(&mut self, turn: &Turn, wanted: &[ScopedBudget]) -> Result<(), String> {
        let (moves, is_whole) = budget_moves(&self.budgets, wanted);
        let mut outcome = is_whole.then_some(()).ok_or_else(|| {
            "one is added or removed; those that keep their scope and window have changed".into()
        });
        for (place, budget) in moves {
            match turn.steer(Steer::Budget { place, budget }, BY) {
                Ok(()) => self.budgets[place].budget = budget,
                Err(error) => outcome = Err(error.to_string()),
            }
        }
        outcome
    }

    fn tell(&self, applied: &[String], in_vain: &[String]) {
        let file = &self.file;
        let done =
            if applied.is_empty() { "no setting changed".into() } else { applied.join(", ") };
        let mut notes = vec![Note::News(format!("reloaded {file}: {done}"))];
        if !self.waiting.is_empty() {
            notes.push(Note::Warning(self.name_waiting()));
        }
        if !in_vain.is_empty() {
            let keys = in_vain.join(", ");
            notes.push(Note::Warning(format!(
                "changed in {file}, but overridden by a flag or the environment: {keys}"
            )));
        }
        for note in notes {
            let _ = self.notes.send(note);
        }
    }

    /// Without their values, which may hold a password.
    fn name_waiting(&self) -> String {
        let named = self.waiting.iter().map(|(key, why)| match why {
            Some(why) => format!("{key} ({why})"),
            None => key.clone(),
        });
        format!("only a restart changes {}", named.collect::<Vec<_>>().join(", "))
    }
}
