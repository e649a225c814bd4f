//! One stream's numbered files. Each holds whole lines only, unless a crash tore the last.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::folder;

const PART_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub(crate) struct Stream {
    dir: PathBuf,
    name: &'static str,
    part_bytes: u64,
    parts: u64,
    file: Option<File>,
    length: u64,
    unsynced: bool,
    lines: Vec<u8>,
}

impl Stream {
    pub(crate) fn new(dir: &Path, name: &'static str) -> Self {
        Self {
            dir: dir.to_owned(),
            name,
            part_bytes: PART_BYTES,
            parts: 0,
            file: None,
            length: 0,
            unsynced: false,
            lines: Vec::new(),
        }
    }

    /// Writes all of `rows` or none.
    pub(crate) fn append(&mut self, rows: &[impl Serialize]) -> io::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.lines.clear();
        for row in rows {
            serde_json::to_writer(&mut self.lines, row)?;
            self.lines.push(b'\n');
        }
        if self.length >= self.part_bytes {
            self.close();
        }
        match self.write_lines() {
            // A limit on the size of a file leaves room for another file.
            Err(error) if error.kind() == ErrorKind::FileTooLarge && self.length > 0 => {
                self.close();
                self.write_lines()
            }
            written => written,
        }
    }

    pub(crate) fn sync(&mut self) -> io::Result<()> {
        match &self.file {
            Some(file) if std::mem::take(&mut self.unsynced) => file.sync_data(),
            _ => Ok(()),
        }
    }

    fn write_lines(&mut self) -> io::Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => self.next_part()?,
        };
        let written = file.write_all_at(&self.lines, self.length);
        if written.is_ok() {
            self.length += self.lines.len() as u64;
            self.unsynced = true;
        } else if file.set_len(self.length).is_err() {
            // Half a line is stuck at the end of this file, so go on in a new one.
            self.length = 0;
            return written;
        }
        self.file = Some(file);
        written
    }

    fn next_part(&mut self) -> io::Result<File> {
        loop {
            match File::create_new(folder::part(&self.dir, self.name, self.parts + 1)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.parts += 1,
                created => {
                    let file = created?;
                    self.parts += 1;
                    // Not every file system can sync a folder.
                    let _ = File::open(&self.dir).and_then(|dir| dir.sync_all());
                    return Ok(file);
                }
            }
        }
    }

    fn close(&mut self) {
        // A failing disk shows itself at the next write.
        let _ = self.sync();
        self.file = None;
        self.length = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotates_between_lines_and_keeps_their_order() {
        let dir = tempfile::tempdir().unwrap();
        let mut stream = Stream { part_bytes: 10, ..Stream::new(dir.path(), "samples") };
        for row in 100..130 {
            stream.append(&[row]).unwrap();
        }
        let parts = folder::parts(dir.path(), "samples").unwrap();
        assert_eq!(parts.len(), 10);
        let text: String =
            parts.iter().map(|part| std::fs::read_to_string(part).unwrap()).collect();
        assert_eq!(text, (100..130).map(|row| format!("{row}\n")).collect::<String>());
    }
}
