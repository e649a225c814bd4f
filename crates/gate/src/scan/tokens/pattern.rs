//! A stream's events differ in little but their text. One that has the form of an earlier event says
//! the same but for its figures, and comparing the two is several times as fast as scanning it.

use std::ops::Range;

use super::tally::Report;
use crate::scan::json::{head_of, is_bare};

/// Each open stream keeps one line.
const LONGEST_BYTES: usize = 2048;

/// A line of JSON in which only figures matter, the kinds of values, and whether strings are empty.
#[derive(Default)]
pub(super) struct Pattern {
    line: Vec<u8>,
    /// Where its strings, numbers and literals stand, in order. Keys are not among them.
    values: Vec<Range<usize>>,
    report: Report,
}

impl Pattern {
    /// `line` must have been scanned without fault, and have given just this `report`.
    pub(super) fn learn(&mut self, line: &[u8], report: &Report) {
        if !report.may_count() || line.len() > LONGEST_BYTES {
            return;
        }
        line.clone_into(&mut self.line);
        self.values.clear();
        self.report.clone_from(report);
        let mut at = 0;
        while at < line.len() {
            let Some((size, _)) = value(&line[at..]) else {
                at += 1;
                continue;
            };
            if !line[at + size..].trim_ascii_start().starts_with(b":") {
                self.values.push(at..at + size);
            }
            at += size;
        }
    }

    /// `None` if `line` has another form.
    pub(super) fn report_of(&self, mut line: &[u8]) -> Option<Report> {
        let (mut at, mut values) = (0, self.values.iter().enumerate());
        let mut report = self.report.clone();
        loop {
            let same = common_bytes(&self.line[at..], line);
            if same == line.len() && at + same == self.line.len() {
                return Some(report);
            }
            // A number that has grown differs only just past its end.
            let (place, known) = values.find(|(_, known)| at + same <= known.end)?;
            line = line.get(Some(known.start - at).filter(|start| *start <= same)?..)?;
            let ((size, kind), (_, known_kind)) = (value(line)?, value(&self.line[known.start..])?);
            let bare = (kind == Kind::Bare).then(|| head_of(&line[..size]));
            if kind != known_kind || !report.revise(place, bare) {
                return None;
            }
            (line, at) = (&line[size..], known.end);
        }
    }
}

#[derive(PartialEq)]
enum Kind {
    Bare,
    Text,
    EmptyText,
}

/// The size and kind of the value that `bytes` begins with, if any.
fn value(bytes: &[u8]) -> Option<(usize, Kind)> {
    if bytes.first() != Some(&b'"') {
        let size = bytes.iter().take_while(|byte| is_bare(**byte)).count();
        return (size > 0).then_some((size, Kind::Bare));
    }
    // Sized as the scanner does, for which half an escape may come to nothing.
    let (mut at, mut text_bytes) = (1, 0_isize);
    loop {
        let (step, worth) = match &bytes[at..] {
            [b'"', ..] if text_bytes > 0 => return Some((at + 1, Kind::Text)),
            [b'"', ..] => return Some((at + 1, Kind::EmptyText)),
            [b'\\', b'u', ..] => (2, -2),
            [b'\\', _, ..] => (2, 1),
            [_, ..] => (1, 1),
            [] => return None,
        };
        (at, text_bytes) = (at + step, text_bytes + worth);
    }
}

fn common_bytes(one: &[u8], other: &[u8]) -> usize {
    let words = one.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0);
    let same = 8 * words.take_while(|(one, other)| one == other).count();
    same + one[same..].iter().zip(&other[same..]).take_while(|(one, other)| one == other).count()
}
