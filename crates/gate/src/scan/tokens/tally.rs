//! What a reply's JSON says of its tokens.
//!
//! Stream events, running counts for each choice and closing totals each give a lower bound on the
//! same number. The count is the greatest of them, so no token is counted twice.

use crate::scan::json::{Reader, Value};

/// Later choices share the last one's running count.
const MOST_CHOICES: u64 = 1 << 16;
/// More in one report is not a count of tokens.
const MOST_TOKENS: u64 = u32::MAX as u64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Key {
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
#[derive(Debug, Clone, Default)]
pub(super) struct Report {
    choices: u64,
    index: Figure,
    has_text: bool,
    /// Text outside any delta is new, unless the event has a type: then it repeats the deltas.
    has_bare_text: bool,
    has_type: bool,
    texts: u64,
    token_ids: u64,
    usage: Figure,
    predicted: Figure,
}

/// A number that matters for more than being there.
#[derive(Debug, Clone, Copy, Default)]
struct Figure {
    count: Option<u64>,
    /// Among the strings, numbers and literals of its line.
    place: Option<usize>,
}

fn count(value: Value<'_>) -> Option<u64> {
    value.count().filter(|count| *count <= MOST_TOKENS)
}

impl Report {
    pub(super) fn may_count(&self) -> bool {
        self.has_text
            || self.has_bare_text
            || self.texts + self.token_ids > 0
            || self.usage.count.or(self.predicted.count).is_some()
    }

    /// For another value at a `place`. False if it is a figure and not `bare`.
    pub(super) fn revise(&mut self, place: usize, bare: Option<&[u8]>) -> bool {
        let mut figures = [&mut self.index, &mut self.usage, &mut self.predicted].into_iter();
        let Some(figure) = figures.find(|figure| figure.place == Some(place)) else { return true };
        figure.count = bare.and_then(|bare| count(Value::Bare(bare)));
        bare.is_some()
    }
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) is_stream: bool,
    report: Report,
    listed_replies: u64,
    from_events: u64,
    by_choice: Vec<u64>,
    from_choices: u64,
    from_totals: u64,
    /// The strings, numbers and literals of the current line.
    pub(super) scalars: usize,
    /// How many reports have ended, and the last.
    pub(super) reports: u64,
    pub(super) last: Report,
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

    #[inline]
    fn value(&mut self, path: &[Key], value: Value<'_>) {
        let is_scalar = matches!(value, Value::Text { .. } | Value::Bare(_));
        if path.last() != Some(&Key::Other) {
            self.note(path, value, is_scalar.then_some(self.scalars));
        }
        self.scalars += usize::from(is_scalar);
    }
}

impl Tally {
    pub(super) fn total(&self) -> u64 {
        self.from_events.max(self.from_choices).max(self.from_totals)
    }

    fn note(&mut self, path: &[Key], value: Value<'_>, place: Option<usize>) {
        use Key::*;
        let (path, is_listed) = match path {
            [Item, rest @ ..] | [Predictions, Item, rest @ ..] => (rest, true),
            _ => (path, false),
        };
        let figure = || Figure { count: count(value), place };
        let report = &mut self.report;
        match (path, value) {
            ([], Value::Object | Value::Array) => *report = Report::default(),
            ([], Value::End) => self.close(is_listed),
            ([Choices, Item], Value::Object) => report.choices += 1,
            ([Choices, Item], Value::End) => {
                report.texts += u64::from(std::mem::take(&mut report.has_text));
            }
            ([Choices, Item, Index] | [Index], _) => report.index = figure(),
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
            ) => report.usage = figure(),
            ([Text], Value::Text { bytes: 1.., .. }) => report.has_bare_text = true,
            ([Type], _) => report.has_type = true,
            ([Timings, PredictedN], _) => report.predicted = figure(),
            _ => {}
        }
    }

    fn close(&mut self, is_listed: bool) {
        let mut report = std::mem::take(&mut self.report);
        if is_listed {
            report.index.count = Some(self.listed_replies);
            self.listed_replies += 1;
        }
        self.settle(&report);
        (self.reports, self.last) = (self.reports + 1, report);
    }

    pub(super) fn settle(&mut self, report: &Report) {
        let Some(tokens) = report.usage.count.or(report.predicted.count) else {
            let has_text = report.has_text || report.has_bare_text && !report.has_type;
            let texts = if self.is_stream { report.texts + u64::from(has_text) } else { 0 };
            self.from_events += report.token_ids.max(texts);
            return;
        };
        // llama.cpp reports on one choice, however many there are.
        let covers_one = report.predicted.count == Some(tokens);
        match (report.choices, report.index.count) {
            (2.., _) if covers_one => {
                self.from_totals = self.from_totals.max(tokens.saturating_mul(report.choices));
            }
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
