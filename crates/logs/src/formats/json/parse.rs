//! A streaming JSON parser that accepts what loggers really write: `NaN`, comments, trailing
//! commas, and a last value that was never finished.

use std::io::{BufRead, BufReader};

use crate::error::{Fault, Result, refuse};
use crate::input::Stream;
use crate::limits;

/// Only the start of a longer string is kept.
const KEPT_BYTES: usize = 1000;

#[derive(Debug)]
pub enum Node {
    /// A string, number or word, as written.
    Scalar(String),
    Array(Vec<Node>),
    Object(Vec<(String, Node)>),
}

impl Node {
    pub fn scalar(&self) -> Option<&str> {
        if let Self::Scalar(text) = self { Some(text) } else { None }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    pub fn members(&self) -> &[(String, Self)] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.members().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Token {
    Punctuation(u8),
    Scalar(String),
    /// A string that its line or the file cut off.
    Torn,
    End,
}

pub struct Lexer<'a> {
    stream: BufReader<Stream<'a>>,
    /// Whether nothing, not even a space, lies between a line end and the last token.
    pub at_line_start: bool,
    after_line_end: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(stream: Stream<'a>) -> Self {
        Self {
            stream: BufReader::with_capacity(64 << 10, stream),
            at_line_start: true,
            after_line_end: true,
        }
    }

    pub fn next(&mut self) -> Result<Token> {
        loop {
            let space = self.take_while(|byte| byte <= b' ')?;
            self.at_line_start = space.last.map_or(self.after_line_end, |last| last == b'\n');
            self.after_line_end = false;
            return Ok(match self.peek()? {
                None => Token::End,
                Some(b'/') => {
                    self.take_while(|byte| byte != b'\n')?;
                    continue;
                }
                Some(byte @ (b'{' | b'}' | b'[' | b']' | b',' | b':')) => {
                    self.stream.consume(1);
                    Token::Punctuation(byte)
                }
                Some(b'"') => self.string()?,
                Some(_) => {
                    let word =
                        self.take_while(|byte| byte > b' ' && !b"{}[],:\"".contains(&byte))?;
                    if self.peek()?.is_none() { Token::Torn } else { Token::Scalar(word.text()) }
                }
            });
        }
    }

    /// Passes over text between documents, up to a line end or the next document.
    pub fn text_between(&mut self) -> Result<Option<String>> {
        self.take_while(|byte| byte <= b' ' || byte == b',')?;
        Ok(match self.peek()? {
            None | Some(b'{' | b'[') => None,
            Some(_) => Some(self.take_while(|byte| byte != b'\n' && byte != b'{')?.text()),
        })
    }

    pub fn skip_line(&mut self) -> Result<()> {
        self.take_while(|byte| byte != b'\n').map(drop)
    }

    fn string(&mut self) -> Result<Token> {
        self.stream.consume(1);
        let mut escaped = false;
        let inside = self.take_while(|byte| {
            let was_escaped = std::mem::replace(&mut escaped, false);
            escaped = byte == b'\\' && !was_escaped;
            byte != b'\n' && (was_escaped || byte != b'"')
        })?;
        if self.peek()? != Some(b'"') {
            return Ok(Token::Torn);
        }
        self.stream.consume(1);
        let text = inside.text();
        let unescaped =
            text.contains('\\').then(|| serde_json::from_str(&format!("\"{text}\"")).ok());
        Ok(Token::Scalar(unescaped.flatten().unwrap_or(text)))
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.stream.fill_buf().map_err(Fault::from)?.first().copied())
    }

    fn take_while(&mut self, mut wanted: impl FnMut(u8) -> bool) -> Result<Run> {
        let (mut run, mut total) = (Run { kept: Vec::new(), last: None }, 0);
        loop {
            let buffer = self.stream.fill_buf()?;
            let len = buffer.iter().position(|&byte| !wanted(byte)).unwrap_or(buffer.len());
            let is_done = len < buffer.len() || buffer.is_empty();
            run.last = buffer[..len].last().copied().or(run.last);
            if run.last > Some(b' ') || buffer.first() > Some(&b' ') {
                run.kept.extend_from_slice(&buffer[..len.min(KEPT_BYTES - run.kept.len())]);
            }
            self.stream.consume(len);
            total += len;
            if total > limits::LINE_BYTES {
                refuse!(
                    "has a value or a blank longer than {} MiB, which no log has",
                    limits::LINE_BYTES >> 20
                );
            }
            if is_done {
                return Ok(run);
            }
        }
    }
}

struct Run {
    kept: Vec<u8>,
    last: Option<u8>,
}

impl Run {
    fn text(self) -> String {
        String::from_utf8(self.kept).unwrap_or_else(|error| crate::cell::text(error.as_bytes()))
    }
}
