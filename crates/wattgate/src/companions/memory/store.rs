//! One file for each thing that has been controlled. A write replaces it whole.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use wattgate_control::Memory;

use crate::explain;
use crate::scenario_arg::read_text;

const VERSION: u64 = 1;
/// Drivers, engines and traffic all change in time.
const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);

pub struct Recalled {
    pub memory: Memory,
    pub saved_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Page {
    version: u64,
    saved_at: Timestamp,
    model: String,
    memory: Memory,
    /// Of `memory`, since a wrong digit would still parse.
    sha256: String,
}

pub struct Store {
    folder: PathBuf,
    path: PathBuf,
}

impl Store {
    /// Only a hash of `key` is kept, since a command line may hold secrets.
    pub fn for_key(key: &str) -> anyhow::Result<Self> {
        let user = nix::unistd::geteuid();
        let folder = wattgate_host::state_dir()?.join(format!("memory-{user}"));
        Ok(Self { path: folder.join(format!("{:.32}.json", sha256(key.as_bytes()))), folder })
    }

    /// The model that it was learned of, and the memory.
    pub fn load(&self) -> anyhow::Result<Option<(String, Recalled)>> {
        if !self.path.exists() {
            return Ok(None);
        }
        self.check_folder()?;
        let shown = self.path.display();
        let damaged = || format!("{shown}, which holds what was learned, is damaged");
        let stored: Value = read_text(&self.path)
            .and_then(|text| Ok(serde_json::from_str(&text)?))
            .with_context(damaged)?;
        let other_version = || format!("{shown} is from another version of wattgate");
        ensure!(stored["version"].as_u64().is_none_or(|it| it == VERSION), other_version());
        let page: Page = serde_json::from_value(stored).with_context(damaged)?;
        ensure!(page.memory.is_current(), other_version());
        ensure!(page.sha256 == sha256(&serde_json::to_vec(&page.memory)?), damaged());
        let age = Timestamp::now().duration_since(page.saved_at).unsigned_abs();
        let recalled = Recalled { memory: page.memory, saved_at: page.saved_at };
        Ok((age < KEPT_FOR).then_some((page.model, recalled)))
    }

    pub fn save(&self, model: &str, memory: Memory) -> anyhow::Result<()> {
        let is_first = !self.path.exists();
        self.check_folder()?;
        let sha256 = sha256(&serde_json::to_vec(&memory)?);
        let (saved_at, model) = (Timestamp::now(), model.to_owned());
        let bytes =
            serde_json::to_vec(&Page { version: VERSION, saved_at, model, memory, sha256 })?;
        explain::replace(&self.path, |file| {
            file.write_all(&bytes)?;
            Ok(file.sync_data()?)
        })?;
        if is_first {
            self.remove_old_pages();
        }
        Ok(())
    }

    fn check_folder(&self) -> anyhow::Result<()> {
        wattgate_host::make_private(&self.folder)
            .with_context(|| format!("cannot use {}", self.folder.display()))
    }

    fn remove_old_pages(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let written = entry.metadata().and_then(|file| file.modified());
            if written.is_ok_and(|written| written.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

/// Reads one file of what was learned, and says whether it would be recalled.
pub fn rehearse_memory(path: &Path) -> anyhow::Result<bool> {
    let store = Store { folder: path.with_file_name(""), path: path.to_owned() };
    Ok(store.load()?.is_some())
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
