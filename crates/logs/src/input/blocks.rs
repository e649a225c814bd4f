//! Cuts a stream into blocks of whole lines.

use std::io::Read;

use super::Stream;
use crate::error::{Result, refuse};
use crate::limits;

const BLOCK_BYTES: usize = 256 << 10;

pub struct Blocks<'a> {
    stream: Stream<'a>,
    carried: Vec<u8>,
    end: u8,
}

impl<'a> Blocks<'a> {
    /// `end` is the byte that ends a line.
    pub fn new(stream: Stream<'a>, end: u8) -> Self {
        Self { stream, carried: Vec::new(), end }
    }

    /// Fills `block` with whole lines; false when there are none left.
    pub fn next(&mut self, block: &mut Vec<u8>) -> Result<bool> {
        block.clear();
        block.append(&mut self.carried);
        loop {
            let searched = block.len();
            block.reserve(BLOCK_BYTES);
            if self.stream.by_ref().take(BLOCK_BYTES as u64).read_to_end(block)? == 0 {
                let whole = memchr::memrchr(self.end, block).map_or(0, |at| at + 1);
                self.carried = block.split_off(whole);
                return Ok(whole > 0);
            }
            if let Some(at) = memchr::memrchr(self.end, &block[searched..]) {
                let whole = self.outside_quotes(block, searched + at) + 1;
                self.carried.extend_from_slice(&block[whole..]);
                block.truncate(whole);
                return Ok(true);
            }
            if block.len() > limits::LINE_BYTES {
                refuse!(
                    "has a line longer than {} MiB, which no log has",
                    limits::LINE_BYTES >> 20
                );
            }
        }
    }

    /// What followed the last line end, once [`Self::next`] has returned false.
    pub fn unfinished_line(&self) -> &[u8] {
        &self.carried
    }

    /// Calls `visit` with each line, and whether it was ended.
    pub fn for_each(mut self, mut visit: impl FnMut(&str, bool) -> Result<()>) -> Result<()> {
        let mut block = Vec::new();
        while self.next(&mut block)? {
            for line in String::from_utf8_lossy(&block).split_terminator(char::from(self.end)) {
                visit(line.trim_end(), true)?;
            }
        }
        match String::from_utf8_lossy(&self.carried).trim_end() {
            "" => Ok(()),
            line => visit(line, false),
        }
    }

    /// A line end at or shortly before `at` that is not inside a quoted cell.
    fn outside_quotes(&self, block: &[u8], at: usize) -> usize {
        let quotes = |bytes: &[u8]| memchr::memchr_iter(b'"', bytes).count();
        if quotes(&block[..at]) % 2 == 0 {
            return at;
        }
        let mut earlier = memchr::memrchr_iter(self.end, &block[..at]).take(16);
        earlier.find(|&before| quotes(&block[before..at]) % 2 == 1).unwrap_or(at)
    }
}
