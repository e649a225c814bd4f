//! Counts generated tokens in a reply, whole or streamed, in any engine's dialect.
//!
//! Stream events, running counts for each choice and closing totals each give a lower bound on the
//! same number. The count is the greatest of them, so no token is counted twice.

mod pattern;

use std::io::{self, Write};

use flate2::write::GzDecoder;

use self::pattern::Pattern;
use super::json::{Reader, Scanner, Value};

/// Later choices share the last one's running count.
const MOST_CHOICES: u64 = 1 << 16;
/// More in one report is not a count of tokens.
const MOST_TOKENS: u64 = u32::MAX as u64;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Key {
    Item,
    Choices,
    Index,
    Delta,
    Text,
    TokenIds,
    /// TRL's own server: a list of token-id lists.
    CompletionIds,
    Usage,
    Tokens,
    OutputTokens,
    /// A count that stands outside `usage`.
    Generated,
    /// Only llama.cpp sends these.
    Timings,
    PredictedN,
    Response,
    Predictions,
    Type,
    Other,
}

/// One whole reply, one stream event, or one element of a list of replies.
#[derive(Debug, Default)]
struct Report {
    choices: u64,
    index: Option<u64>,
    has_text: bool,
    /// Text outside any delta is new, unless the event has a type: then it repeats the deltas.
    has_bare_text: bool,
    has_type: bool,
    texts: u64,
    token_ids: u64,
    usage: Option<u64>,
    predicted: Option<u64>,
}

#[derive(Debug, Default)]
struct Tally {
    is_stream: bool,
    report: Report,
    listed_replies: u64,
    from_events: u64,
    by_choice: Vec<u64>,
    from_choices: u64,
    from_totals: u64,
    /// The current line has a number or a place in a list that matters, so it makes no pattern.
    has_counts: bool,
}

impl Reader for Tally {
    type Key = Key;
    const ITEM: Key = Key::Item;

    fn key(name: &[u8]) -> Key {
        match name {
            b"choices" => Key::Choices,
            b"index" => Key::Index,
            b"delta" => Key::Delta,
            b"text" | b"content" | b"reasoning" | b"reasoning_content" | b"thinking"
            | b"refusal" | b"arguments" | b"partial_json" => Key::Text,
            b"token_ids" => Key::TokenIds,
            b"completion_ids" => Key::CompletionIds,
            b"usage" | b"meta_info" => Key::Usage,
            b"tokens" => Key::Tokens,
            b"completion_tokens" | b"output_tokens" => Key::OutputTokens,
            b"tokens_predicted" | b"eval_count" => Key::Generated,
            b"timings" => Key::Timings,
            b"predicted_n" => Key::PredictedN,
            b"response" => Key::Response,
            b"predictions" => Key::Predictions,
            b"type" => Key::Type,
            _ => Key::Other,
        }
    }

    fn value(&mut self, path: &[Key], value: Value<'_>) {
        use Key::*;
        let (path, is_listed) = match path {
            [Item, rest @ ..] | [Predictions, Item, rest @ ..] => (rest, true),
            _ => (path, false),
        };
        let count = || value.count().filter(|count| *count <= MOST_TOKENS);
        let report = &mut self.report;
        match (path, value) {
            ([], Value::Object | Value::Array) => *report = Report::default(),
            ([], Value::End) => self.settle(is_listed),
            ([Choices, Item], Value::Object) => report.choices += 1,
            ([Choices, Item], Value::End) => {
                report.texts += u64::from(std::mem::take(&mut report.has_text));
            }
            ([Choices, Item, Index] | [Index], _) => report.index = count(),
            (
                [Choices, Item, Text] | [Choices, Item, Delta, .., Text],
                Value::Text { bytes: 1.., .. },
            )
            | ([Delta] | [Delta, .., Text], Value::Text { bytes: 1.., .. }) => {
                report.has_text = true;
            }
            ([Choices, Item, TokenIds, Item] | [CompletionIds, Item, Item], Value::Bare(_)) => {
                report.token_ids += 1;
            }
            (
                [Generated]
                | [Usage, OutputTokens]
                | [Response, Usage, OutputTokens]
                | [Usage, Tokens, OutputTokens]
                | [Delta, Usage, Tokens, OutputTokens],
                _,
            ) => (report.usage, self.has_counts) = (count(), true),
            ([Text], Value::Text { bytes: 1.., .. }) => report.has_bare_text = true,
            ([Type], _) => report.has_type = true,
            ([Timings, PredictedN], _) => (report.predicted, self.has_counts) = (count(), true),
            _ => {}
        }
    }
}

impl Tally {
    fn settle(&mut self, is_listed: bool) {
        let mut report = std::mem::take(&mut self.report);
        if is_listed {
            report.index = Some(self.listed_replies);
            self.listed_replies += 1;
            self.has_counts = true;
        }
        let Some(tokens) = report.usage.or(report.predicted) else {
            let has_text = report.has_text || report.has_bare_text && !report.has_type;
            let texts = if self.is_stream { report.texts + u64::from(has_text) } else { 0 };
            self.from_events += report.token_ids.max(texts);
            return;
        };
        // llama.cpp reports on one choice, however many there are.
        let covers_one = report.predicted == Some(tokens);
        match (report.choices, report.index) {
            (2.., _) if covers_one => self.from_totals = tokens.saturating_mul(report.choices),
            (0, None) if covers_one => self.from_totals = self.from_totals.saturating_add(tokens),
            (2.., _) | (0, None) => self.from_totals = self.from_totals.max(tokens),
            (_, index) => {
                let index = index.unwrap_or(0).min(MOST_CHOICES) as usize;
                self.by_choice.resize(self.by_choice.len().max(index + 1), 0);
                self.from_choices += tokens.saturating_sub(self.by_choice[index]);
                self.by_choice[index] = self.by_choice[index].max(tokens);
            }
        }
    }
}

const DATA_FIELD: &[u8] = b"data:";

/// Where the next byte stands. The first one tells JSON from server-sent events.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Place {
    Start,
    Json,
    /// This much of [`DATA_FIELD`] has begun the line.
    FieldName(usize),
    Data,
    OtherField,
}

struct Reply {
    place: Place,
    scanner: Scanner<Tally>,
    pattern: Pattern,
}

impl Reply {
    fn feed(&mut self, mut bytes: &[u8]) {
        while let [byte, rest @ ..] = bytes {
            (self.place, bytes) = match (self.place, *byte) {
                (Place::Json, _) => return self.scanner.feed(bytes),
                (Place::Start, b'{' | b'[') => (Place::Json, bytes),
                (Place::Start, _) if !byte.is_ascii_graphic() => (Place::Start, rest),
                (Place::Start, _) => {
                    self.scanner.reader.is_stream = true;
                    (Place::FieldName(0), bytes)
                }
                (Place::FieldName(0), b'\r') => (self.place, rest),
                (Place::FieldName(0), b'\n') => {
                    self.scanner.restart();
                    (self.place, rest)
                }
                (Place::FieldName(0), b'd') if let Some(rest) = self.whole_line(bytes) => {
                    (self.place, rest)
                }
                (Place::FieldName(seen), _) => match DATA_FIELD.get(seen) {
                    None => (Place::Data, bytes),
                    Some(expected) if expected == byte => (Place::FieldName(seen + 1), rest),
                    Some(_) => (Place::OtherField, bytes),
                },
                (Place::Data | Place::OtherField, _) => {
                    let end = memchr::memchr(b'\n', bytes);
                    if self.place == Place::Data {
                        self.scanner.feed(&bytes[..end.unwrap_or(bytes.len())]);
                    }
                    let Some(end) = end else { return };
                    if self.scanner.is_malformed() {
                        self.scanner.restart();
                    }
                    (Place::FieldName(0), &bytes[end + 1..])
                }
            };
        }
    }

    /// Reads a data line that has come in one piece, and gives what follows it.
    fn whole_line<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let data =
            bytes.strip_prefix(DATA_FIELD).filter(|_| self.scanner.is_between_documents())?;
        let end = memchr::memchr(b'\n', data)?;
        let (line, tally) = (&data[..end], &mut self.scanner.reader);
        if let Some(tokens) = self.pattern.tokens_of(line) {
            tally.from_events += tokens;
            return Some(&data[end + 1..]);
        }
        let before = tally.from_events;
        tally.has_counts = false;
        self.scanner.feed(line);
        if self.scanner.is_malformed() {
            self.scanner.restart();
        } else if self.scanner.is_between_documents() && !self.scanner.reader.has_counts {
            self.pattern.learn(line, self.scanner.reader.from_events - before);
        }
        Some(&data[end + 1..])
    }
}

impl Write for Reply {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

enum Coding {
    Plain(Box<Reply>),
    Gzip(Box<GzDecoder<Reply>>),
}

pub(crate) struct TokenCounter {
    coding: Coding,
    counted: u64,
}

impl TokenCounter {
    pub(crate) fn new(is_gzip: bool) -> Self {
        let (scanner, pattern) = (Scanner::new(Tally::default()), Pattern::default());
        let reply = Reply { place: Place::Start, scanner, pattern };
        let coding = if is_gzip {
            Coding::Gzip(Box::new(GzDecoder::new(reply)))
        } else {
            Coding::Plain(Box::new(reply))
        };
        Self { coding, counted: 0 }
    }

    pub(crate) fn is_stream(&self) -> bool {
        match &self.coding {
            Coding::Plain(reply) => reply.scanner.reader.is_stream,
            Coding::Gzip(decoder) => decoder.get_ref().scanner.reader.is_stream,
        }
    }

    /// The tokens that this chunk adds.
    pub(crate) fn feed(&mut self, chunk: &[u8]) -> u64 {
        let reply = match &mut self.coding {
            Coding::Plain(reply) => {
                reply.feed(chunk);
                &**reply
            }
            Coding::Gzip(decoder) => {
                // Damaged compression is the client's to find; what came before it still counts.
                let _ = decoder.write_all(chunk).and_then(|()| decoder.flush());
                decoder.get_ref()
            }
        };
        let tally = &reply.scanner.reader;
        let total = tally.from_events.max(tally.from_choices).max(tally.from_totals);
        let added = total.saturating_sub(self.counted);
        self.counted += added;
        added
    }
}

#[cfg(test)]
mod tests;
