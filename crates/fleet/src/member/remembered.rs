//! A note on this machine that the pool counts a member, so that it can restart while etcd is away.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wattgate_pool::Terms;

use crate::Address;
use crate::records::FORMAT;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Remembered {
    pub(super) format: u32,
    /// The process that wrote it, whose place the next one may take without waiting.
    pub(super) instance: u64,
    pub(super) terms: Terms,
    pub(super) window_s: f64,
}

/// Without a state folder nothing is remembered, which only makes a restart wait for etcd.
pub(super) struct SeatFile(Option<PathBuf>);

impl SeatFile {
    pub(super) fn of(address: &Address, member: &str) -> Self {
        let hash = Sha256::digest(format!("{address} {member}"));
        let folder = wattgate_host::state_dir().ok().map(|state| state.join("pools"));
        Self(folder.map(|folder| folder.join(format!("{hash:.32x}.json"))))
    }

    pub(super) fn read(&self) -> Option<Remembered> {
        let bytes = std::fs::read(self.0.as_ref()?).ok()?;
        serde_json::from_slice::<Remembered>(&bytes).ok().filter(|it| it.format == FORMAT)
    }

    pub(super) fn write(&self, remembered: &Remembered) -> io::Result<()> {
        let Some((path, folder)) = self.0.as_ref().and_then(|it| Some((it, it.parent()?))) else {
            return Ok(());
        };
        std::fs::create_dir_all(folder)?;
        wattgate_host::replace_file(path, &serde_json::to_vec(remembered)?)
    }

    pub(super) fn forget(&self) {
        if let Some(path) = &self.0 {
            let _ = std::fs::remove_file(path);
        }
    }
}
