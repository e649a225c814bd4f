//! JSON of any shape: one document, many, or one a line.

mod flatten;
mod parse;

use flatten::{Context, Flattener};
use parse::{Lexer, Node, Token};

use super::{check_barren, stamp_line};
use crate::error::{Result, refuse};
use crate::input::Stream;
use crate::limits;
use crate::table::Records;

/// Once a document holds this many values, the finished items of its lists are handed on early.
const HELD_BY_CHOICE: usize = 100_000;

pub fn opens_document(line: &[u8]) -> bool {
    let mut bytes = line.iter().filter(|byte| **byte > b' ');
    line.starts_with(b":::MLL")
        || matches!(
            [bytes.next(), bytes.next()],
            [Some(b'{'), None | Some(b'"' | b'}')]
                | [Some(b'['), None | Some(b'{' | b'[' | b'"' | b']')]
        )
}

/// A list or object that has not been closed yet.
struct Open {
    node: Node,
    /// In an object, the key that awaits its value.
    key: Option<String>,
    held_before: usize,
}

struct Reader<'a, 'r> {
    records: &'a mut Records<'r>,
    flattener: Flattener,
    open: Vec<Open>,
    held: usize,
    /// From a line between the documents that is only a time.
    time: String,
}

pub fn read(stream: Stream, records: &mut Records) -> Result<()> {
    let mut lexer = Lexer::new(stream);
    let mut reader = Reader {
        records,
        flattener: Flattener::default(),
        open: Vec::new(),
        held: 0,
        time: String::new(),
    };
    let mut barren_bytes = 0;
    loop {
        while reader.open.is_empty()
            && let Some(text) = lexer.text_between()?
        {
            barren_bytes += text.len() + 1;
            check_barren(barren_bytes)?;
            stamp_line(&text).into_iter().for_each(|stamp| stamp.clone_into(&mut reader.time));
        }
        barren_bytes = 0;
        match lexer.next()? {
            Token::End => return reader.abandon(),
            Token::Torn => reader.abandon()?,
            Token::Scalar(text) => reader.add(Node::Scalar(text))?,
            Token::Punctuation(b',' | b':') => {}
            Token::Punctuation(bracket @ (b'{' | b'[')) => {
                // A document that starts a line where a value cannot stand follows a torn one.
                let in_object =
                    reader.open.last().filter(|open| matches!(open.node, Node::Object(_)));
                if in_object.is_some_and(|open| {
                    open.key.is_none()
                        || lexer.at_line_start
                            && reader.open.len() == 1
                            && reader.flattener.has_begun()
                }) {
                    reader.abandon()?;
                }
                if reader.open.len() >= limits::NESTING {
                    refuse!("is nested more than {} levels deep", limits::NESTING);
                }
                let node = if bracket == b'{' {
                    Node::Object(Vec::new())
                } else {
                    Node::Array(Vec::new())
                };
                reader.open.push(Open { node, key: None, held_before: reader.held });
            }
            Token::Punctuation(_) => match reader.open.pop() {
                Some(closed) => reader.add(closed.node)?,
                None => lexer.skip_line()?,
            },
        }
    }
}

impl Reader<'_, '_> {
    fn add(&mut self, node: Node) -> Result<()> {
        self.held += 1;
        if self.held > limits::JSON_VALUES {
            refuse!(
                "has more than {} values in one JSON object; split the query, or save it as JSON \
                 Lines or CSV",
                limits::JSON_VALUES
            );
        }
        let is_object = matches!(node, Node::Object(_));
        match self.open.last_mut() {
            None => {
                self.held = 0;
                let context = Context::at(&self.time);
                self.flattener.flatten(&node, "", &context, self.records)
            }
            Some(Open { node: Node::Object(members), key, .. }) => {
                match (key.take(), node) {
                    (Some(key), node) => members.push((key, node)),
                    (None, Node::Scalar(text)) => *key = Some(text),
                    (None, _) => {}
                }
                Ok(())
            }
            Some(Open { node: Node::Array(items), held_before, .. }) => {
                items.push(node);
                // A short list inside a record waits for the rest of the record.
                if is_object && self.held - *held_before > HELD_BY_CHOICE {
                    self.hand_on(self.open.len() - 1)
                } else {
                    Ok(())
                }
            }
            Some(_) => Ok(()),
        }
    }

    /// Flattens the items so far of the open list at `depth`, with what its parents have said.
    fn hand_on(&mut self, depth: usize) -> Result<()> {
        let mut context = Context::at(&self.time);
        for parent in &self.open[..depth] {
            context = self.flattener.inherit(&parent.node, &context);
        }
        let key = depth
            .checked_sub(1)
            .and_then(|parent| self.open[parent].key.clone())
            .unwrap_or_default();
        let list = &mut self.open[depth];
        self.held = list.held_before;
        let items = std::mem::replace(&mut list.node, Node::Array(Vec::new()));
        self.flattener.flatten(&items, &key, &context, self.records)
    }

    /// Gives up an unfinished document, keeping the whole items of its outermost list.
    fn abandon(&mut self) -> Result<()> {
        if self.open.is_empty() {
            return Ok(());
        }
        let list =
            self.open.iter().position(|open| matches!(open.node.items(), [Node::Object(_), ..]));
        if let Some(depth) = list.filter(|&depth| depth == 0 || !self.flattener.has_begun()) {
            self.hand_on(depth)?;
        }
        self.records.collector.tally.reject(b"an unfinished JSON value");
        self.open.clear();
        self.held = 0;
        Ok(())
    }
}
