//! Where full chunks of samples live: in memory at first, then in an unlinked temporary file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

const MEMORY_BYTES: u64 = 48 << 20;

#[derive(Debug, Clone)]
pub(super) enum Place {
    Memory(Arc<[u8]>),
    Spilled { offset: u64, len: usize },
}

/// Shared by all the series of one trace.
#[derive(Debug)]
pub(crate) struct Store {
    memory_limit_bytes: u64,
    offered_bytes: AtomicU64,
    file: OnceLock<Option<File>>,
    file_bytes: AtomicU64,
    failure: OnceLock<String>,
}

impl Default for Store {
    fn default() -> Self {
        Self::with_memory(MEMORY_BYTES)
    }
}

impl Store {
    pub(crate) fn with_memory(memory_limit_bytes: u64) -> Self {
        Self {
            memory_limit_bytes,
            offered_bytes: AtomicU64::new(0),
            file: OnceLock::new(),
            file_bytes: AtomicU64::new(0),
            failure: OnceLock::new(),
        }
    }

    /// Without a usable temporary directory the chunk stays in memory: slower to fail, never lossy.
    pub(super) fn put(&self, bytes: &[u8]) -> Place {
        let len = bytes.len();
        if self.offered_bytes.fetch_add(len as u64, Relaxed) >= self.memory_limit_bytes
            && let Some(file) = self.file.get_or_init(|| tempfile::tempfile().ok())
        {
            let offset = self.file_bytes.fetch_add(len as u64, Relaxed);
            if file.write_all_at(bytes, offset).is_ok() {
                return Place::Spilled { offset, len };
            }
        }
        Place::Memory(bytes.into())
    }

    /// Leaves `into` empty when the chunk is lost; [`Self::check`] then says why.
    pub(super) fn load(&self, place: &Place, into: &mut Vec<u8>) {
        into.clear();
        match place {
            Place::Memory(bytes) => into.extend_from_slice(bytes),
            Place::Spilled { offset, len } => {
                into.resize(*len, 0);
                if let Some(Some(file)) = self.file.get()
                    && let Err(error) = file.read_exact_at(into, *offset)
                {
                    self.failure.get_or_init(|| error.to_string());
                    into.clear();
                }
            }
        }
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |cause| {
            Err(io::Error::other(format!(
                "cannot read back the temporary file of samples: {cause}"
            )))
        })
    }
}
