//! Hands an input to a loader.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// False where `fuzz/run` asks for the loader alone, without the use of what it accepts.
pub fn goes_on_to_use() -> bool {
    static IS_USED: LazyLock<bool> = LazyLock::new(|| std::env::var("FUZZ_LOAD_ONLY").is_err());
    *IS_USED
}

/// Writes `bytes` for a reader that takes only files. Each name has one file for the whole run.
pub fn file_of(name: &str, bytes: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    let path = FOLDER.path().join(name);
    overwrite(&path, bytes);
    path
}

/// Quicker than emptying the file first, which frees its page.
pub fn overwrite(path: &Path, bytes: &[u8]) {
    let file = File::options().write(true).create(true).truncate(false).open(path).unwrap();
    file.write_all_at(bytes, 0).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
}

/// The text of a file of settings, as the binary decodes it.
pub fn text_of(bytes: &[u8]) -> Option<String> {
    wattgate_text::decode(bytes).ok()
}

/// A refusal must say something.
pub fn accepted<T, E: std::fmt::Display>(result: Result<T, E>) -> Option<T> {
    result.map_err(|error| assert!(!error.to_string().trim().is_empty())).ok()
}
