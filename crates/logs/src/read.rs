//! From paths to one trace.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::collect::Collector;
use crate::combine::combine;
use crate::error::{Fault, Result, listed, refuse};
use crate::formats::{self, Origin};
use crate::input::Input;
use crate::resolve::{FileTrace, resolve};
use crate::series::Store;
use crate::{ReadError, ReadOptions, Trace, limits};

const STDIN: &str = "-";
const FOLDER_DEPTH: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// Counted as stored, before decompression.
    pub done_bytes: u64,
    /// `None` when an input is a pipe.
    pub total_bytes: Option<u64>,
}

struct Entry {
    path: PathBuf,
    /// Found in a folder, where other files may lie beside the logs.
    is_optional: bool,
}

/// Reads files, folders of files or `-` (standard input) into one trace.
pub fn read(
    paths: &[impl AsRef<Path>],
    options: &ReadOptions,
    progress: &(dyn Fn(Progress) + Sync),
) -> std::result::Result<Trace, ReadError> {
    let shown = |path: &Path| {
        if path == STDIN { "standard input".to_owned() } else { path.display().to_string() }
    };
    let mut entries = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        list(path, 0, &mut entries).map_err(|fault| fault.in_file(&shown(path)))?;
    }
    let size = |entry: &Entry| {
        entry.path.metadata().ok().filter(std::fs::Metadata::is_file).map(|file| file.len())
    };
    let (total_bytes, done_bytes) = (entries.iter().map(size).sum(), AtomicU64::new(0));
    let on_read = |bytes| {
        progress(Progress { done_bytes: done_bytes.fetch_add(bytes, Relaxed) + bytes, total_bytes })
    };

    let store = Arc::default();
    let (mut files, mut passed_over) = (Vec::new(), Vec::new());
    for Entry { path, is_optional } in &entries {
        match read_path(path, &store, options, &on_read) {
            Ok(mut file) => {
                file.source.path = shown(path);
                files.push(file);
            }
            Err(Fault::NotALog(cause)) if *is_optional => passed_over.push((shown(path), cause)),
            Err(fault) => return Err(fault.in_file(&shown(path))),
        }
    }
    let all = paths.iter().take(3).map(|path| shown(path.as_ref())).collect::<Vec<_>>().join(", ");
    if files.is_empty() {
        let example = passed_over
            .first()
            .map(|(path, cause)| format!(" ({path} {cause})"))
            .unwrap_or_default();
        return Err(Fault::NotALog(format!("holds no power log{example}")).in_file(&all));
    }
    let names = passed_over.iter().map(|(path, _)| path);
    let warning = (!passed_over.is_empty())
        .then(|| format!("Passed over for holding no power readings: {}.", listed(names)));
    combine(files, warning.into_iter().collect(), store, options)
        .map_err(|fault| fault.in_file(&all))
}

/// Reads one log that is not a file. `name` stands for it in messages.
pub fn read_from(
    log: impl Read + Send,
    name: &str,
    options: &ReadOptions,
) -> std::result::Result<Trace, ReadError> {
    let store = Arc::default();
    let trace = read_stream(log, Origin { name, seekable: None }, &store, options, &|_| ())
        .and_then(|mut file| {
            name.clone_into(&mut file.source.path);
            combine(vec![file], Vec::new(), store, options)
        });
    trace.map_err(|fault| fault.in_file(name))
}

fn list(path: &Path, depth: usize, entries: &mut Vec<Entry>) -> Result<()> {
    if entries.len() >= limits::FILES {
        refuse!("holds more than {} files", limits::FILES);
    }
    if path == STDIN || !path.is_dir() {
        // A pipe or a device that lies in a folder would block for ever.
        if depth == 0 || path.is_file() {
            entries.push(Entry { path: path.to_owned(), is_optional: depth > 0 });
        }
        return Ok(());
    }
    if depth > 0 && path.is_symlink() {
        return Ok(());
    }
    if depth > FOLDER_DEPTH {
        refuse!(
            "has folders more than {FOLDER_DEPTH} deep, such as {}; name the logs' own folders",
            path.display()
        );
    }
    let mut children =
        path.read_dir()?.map(|child| Ok(child?.path())).collect::<Result<Vec<_>>>()?;
    children.retain(|child| {
        !child.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    });
    children.sort();
    children.iter().try_for_each(|child| list(child, depth + 1, entries))
}

fn read_path(
    path: &Path,
    store: &Arc<Store>,
    options: &ReadOptions,
    on_read: &(dyn Fn(u64) + Sync),
) -> Result<FileTrace> {
    let name = &path.file_name().unwrap_or_default().to_string_lossy();
    if path == STDIN {
        return read_stream(
            std::io::stdin(),
            Origin { name, seekable: None },
            store,
            options,
            on_read,
        );
    }
    let file = File::open(path)?;
    let seekable = if file.metadata()?.is_file() { Some(file.try_clone()?) } else { None };
    read_stream(file, Origin { name, seekable }, store, options, on_read)
}

fn read_stream(
    log: impl Read + Send,
    origin: Origin,
    store: &Arc<Store>,
    options: &ReadOptions,
    on_read: &(dyn Fn(u64) + Sync),
) -> Result<FileTrace> {
    let mut collector = Collector::new(store);
    formats::read(Input::open(log, on_read)?, origin, options, &mut collector)?;
    resolve(&collector, options)
}
