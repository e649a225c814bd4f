//! From a job as it is written to one that can be planned.

use std::path::Path;

use anyhow::{bail, ensure};
use wattgate_plan::{Job, JobEntry, Settings};

use super::{recording, scenario};
use crate::read_args::ReadArgs;
use crate::scenario_arg;

/// Reads `PATH[:COPIES[:GPUS]]`. A path may hold colons too, so the longest that exists wins.
pub fn parse(text: &str) -> Result<JobEntry, String> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let (mut path, mut counts) = (text, Vec::new());
    while counts.len() < 2 && !Path::new(path).exists() && !scenario_arg::is_named(path) {
        match path.rsplit_once(':') {
            Some((rest, count))
                if is_number(count) || Path::new(rest).exists() || scenario_arg::is_named(rest) =>
            {
                let parsed = count.parse::<u32>().ok().filter(|count| *count > 0);
                counts.insert(
                    0,
                    parsed.ok_or(format!("`{count}` is not a whole number from 1 to a billion"))?,
                );
                path = rest;
            }
            _ => break,
        }
    }
    let (copies, gpus) = (counts.first().copied(), counts.get(1).copied());
    Ok(JobEntry { path: path.to_owned(), copies, gpus, ..JobEntry::default() })
}

pub struct Loader<'a> {
    pub read: &'a ReadArgs,
    pub settings: &'a Settings,
    pub with_control: bool,
    /// Whether the tree limits single GPUs.
    pub single_gpus: bool,
}

impl Loader<'_> {
    /// `folder` is where a relative path starts.
    pub fn load(
        &self,
        entry: &JobEntry,
        folder: &Path,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Job> {
        ensure!(
            entry.from_s.zip(entry.until_s).is_none_or(|(from_s, until_s)| from_s < until_s),
            "`from` must come before `to`"
        );
        let name = entry.name.as_ref().unwrap_or(&entry.path);
        let is_stdin = entry.path == "-";
        let path = if is_stdin { entry.path.clone().into() } else { folder.join(&entry.path) };
        let is_toml = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
        let job = if is_toml {
            scenario::simulate(&scenario_arg::load(&path.to_string_lossy())?, entry, self)?
        } else if is_stdin || (path.exists() && !entry.path.is_empty()) {
            let (job, notes) = recording::read(path, entry, self)?;
            warnings.extend(notes.into_iter().map(|note| format!("{name}: {note}")));
            job
        } else if scenario_arg::is_named(&entry.path) {
            scenario::simulate(&scenario_arg::load(&entry.path)?, entry, self)?
        } else {
            bail!(
                "there is no such log, run or scenario; a scenario is a {}",
                scenario_arg::forms()
            );
        };
        Ok(Job {
            name: name.clone(),
            copies: entry.copies.unwrap_or(1),
            scale: entry.scale.unwrap_or(1),
            level: entry.level.clone(),
            ..job
        })
    }
}
