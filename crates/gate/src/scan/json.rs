//! A JSON scanner that is fed chunks and keeps no values, so its memory does not grow with a body.
//!
//! serde_json needs a whole document or a blocking reader, and refuses the `NaN` and the lone
//! surrogates that Python writes and reads.

const DEEPEST: usize = 256;
/// Enough for any key or number that matters, and to recognise a data URL.
const HEAD_BYTES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Value<'a> {
    Object,
    Array,
    /// The object or array at this path is over.
    End,
    /// A string's size with its escapes read, and its first bytes.
    Text {
        bytes: u64,
        head: &'a [u8],
    },
    /// A number, `true`, `false` or `null`.
    Bare(&'a [u8]),
}

impl Value<'_> {
    /// A count, in any spelling that an engine takes: `4`, `4.0` or `"4"`. It saturates.
    pub(super) fn count(self) -> Option<u64> {
        let (Self::Bare(digits) | Self::Text { head: digits, .. }) = self else { return None };
        if (1..=15).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) {
            return Some(digits.iter().fold(0, |sum, digit| 10 * sum + u64::from(digit - b'0')));
        }
        let number: f64 = str::from_utf8(digits).ok()?.trim().parse().ok()?;
        (number >= 0.0).then_some(number as u64)
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self, Self::Bare([b'0'..=b'9' | b'-', ..]))
    }
}

/// Is told each value, with the keys that lead to it.
pub(super) trait Reader {
    type Key: Copy + PartialEq;
    /// The step into an array. [`Reader::key`] never gives it.
    const ITEM: Self::Key;
    fn key(name: &[u8]) -> Self::Key;
    fn value(&mut self, path: &[Self::Key], value: Value<'_>);
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    BeforeValue,
    BeforeKey,
    BeforeColon,
    AfterValue,
    InText { is_key: bool, escaped: bool },
    InBare,
    Malformed,
}

/// Reads any number of documents, one after another.
pub(super) struct Scanner<R: Reader> {
    pub(super) reader: R,
    state: State,
    path: Vec<R::Key>,
    head: [u8; HEAD_BYTES],
    head_len: usize,
    text_bytes: i64,
}

impl<R: Reader> Scanner<R> {
    pub(super) fn new(reader: R) -> Self {
        let (state, path) = (State::BeforeValue, Vec::new());
        Self { reader, state, path, head: [0; HEAD_BYTES], head_len: 0, text_bytes: 0 }
    }

    pub(super) fn is_between_documents(&self) -> bool {
        self.state == State::BeforeValue && self.path.is_empty()
    }

    pub(super) fn is_malformed(&self) -> bool {
        self.state == State::Malformed
    }

    pub(super) fn restart(&mut self) {
        self.state = State::BeforeValue;
        self.path.clear();
    }

    pub(super) fn feed(&mut self, mut bytes: &[u8]) {
        while let [byte, rest @ ..] = bytes {
            bytes = match self.state {
                State::Malformed => return,
                State::InText { is_key, escaped: false } => self.text(bytes, is_key),
                State::InText { is_key, escaped: true } => {
                    // The four digits of a \u escape follow, and stand for about two bytes.
                    self.text_bytes += if *byte == b'u' { -2 } else { 1 };
                    self.keep(&[*byte]);
                    self.state = State::InText { is_key, escaped: false };
                    rest
                }
                State::InBare => self.bare(bytes),
                State::BeforeKey if let Some(key) = plain_key(bytes) => self.plain_members(key),
                _ => {
                    self.state = self.punctuation(*byte);
                    rest
                }
            };
        }
    }

    /// A short cut through members that have come whole and without escapes, from the first's key.
    fn plain_members<'a>(&mut self, (mut name, mut rest): (&'a [u8], &'a [u8])) -> &'a [u8] {
        loop {
            self.path.pop();
            self.path.push(R::key(head_of(name)));
            let Some((value, after)) = plain_value(rest) else {
                self.state = State::BeforeValue;
                return rest;
            };
            self.reader.value(&self.path, value);
            let Some(next) = after.strip_prefix(b",").and_then(plain_key) else {
                self.state = State::AfterValue;
                return after;
            };
            (name, rest) = next;
        }
    }

    fn text<'a>(&mut self, bytes: &'a [u8], is_key: bool) -> &'a [u8] {
        let end = plain_bytes(bytes);
        self.keep(&bytes[..end]);
        self.text_bytes += end as i64;
        let [stop, rest @ ..] = &bytes[end..] else { return &[] };
        let head = &self.head[..self.head_len];
        self.state = if *stop == b'\\' {
            State::InText { is_key, escaped: true }
        } else if is_key {
            self.path.pop();
            self.path.push(R::key(head));
            State::BeforeColon
        } else {
            let bytes = self.text_bytes.max(0) as u64;
            self.reader.value(&self.path, Value::Text { bytes, head });
            self.after_value()
        };
        rest
    }

    fn bare<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let end = bytes.iter().position(|byte| !is_bare(*byte)).unwrap_or(bytes.len());
        self.keep(&bytes[..end]);
        if end < bytes.len() {
            self.reader.value(&self.path, Value::Bare(&self.head[..self.head_len]));
            self.state = self.after_value();
        }
        &bytes[end..]
    }

    fn punctuation(&mut self, byte: u8) -> State {
        let in_array = self.path.last() == Some(&R::ITEM);
        match (self.state, byte) {
            (state, b' ' | b'\t' | b'\r' | b'\n') => state,
            (State::BeforeValue | State::BeforeKey, b'"') => {
                (self.head_len, self.text_bytes) = (0, 0);
                State::InText { is_key: self.state == State::BeforeKey, escaped: false }
            }
            (State::BeforeColon, b':') => State::BeforeValue,
            (State::AfterValue, b',') if in_array => State::BeforeValue,
            (State::AfterValue, b',') => State::BeforeKey,
            (State::BeforeValue, b'{') if self.path.len() < DEEPEST => {
                self.reader.value(&self.path, Value::Object);
                self.path.push(R::key(b""));
                State::BeforeKey
            }
            (State::BeforeValue, b'[') if self.path.len() < DEEPEST => {
                self.reader.value(&self.path, Value::Array);
                self.path.push(R::ITEM);
                State::BeforeValue
            }
            (State::BeforeValue | State::AfterValue, b']') if in_array => self.close(),
            (State::BeforeKey | State::AfterValue, b'}') if !in_array => self.close(),
            (State::BeforeValue, _) if is_bare(byte) && !self.path.is_empty() => {
                (self.head[0], self.head_len) = (byte, 1);
                State::InBare
            }
            _ => State::Malformed,
        }
    }

    fn close(&mut self) -> State {
        self.path.pop();
        self.reader.value(&self.path, Value::End);
        self.after_value()
    }

    fn after_value(&self) -> State {
        if self.path.is_empty() { State::BeforeValue } else { State::AfterValue }
    }

    fn keep(&mut self, bytes: &[u8]) {
        let kept = bytes.len().min(HEAD_BYTES - self.head_len);
        self.head[self.head_len..][..kept].copy_from_slice(&bytes[..kept]);
        self.head_len += kept;
    }
}

pub(super) fn head_of(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(HEAD_BYTES)]
}

/// How many bytes come before the first quote or backslash.
#[inline]
fn plain_bytes(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // Most strings end sooner than a call to memchr has got going.
    for (place, word) in head_of(bytes).as_chunks::<8>().0.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let holds = |byte: u8| {
            let others = word ^ (ONES * u64::from(byte));
            others.wrapping_sub(ONES) & !others & (ONES << 7)
        };
        if let found @ 1.. = holds(b'"') | holds(b'\\') {
            return 8 * place + found.trailing_zeros() as usize / 8;
        }
    }
    memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len())
}

/// The string that `bytes` begin with, after a space at most, and what follows it.
#[inline]
fn plain_text(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let ([b'"', inside @ ..] | [b' ', b'"', inside @ ..]) = bytes else { return None };
    let (text, rest) = inside.split_at(plain_bytes(inside));
    Some((text, rest.strip_prefix(b"\"")?))
}

#[inline]
fn plain_key(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, rest) = plain_text(bytes)?;
    Some((name, rest.strip_prefix(b":")?))
}

#[inline]
fn plain_value(bytes: &[u8]) -> Option<(Value<'_>, &[u8])> {
    if let Some((text, rest)) = plain_text(bytes) {
        return Some((Value::Text { bytes: text.len() as u64, head: head_of(text) }, rest));
    }
    let bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
    let (bare, rest) = bytes.split_at(bytes.iter().position(|byte| !is_bare(*byte))?);
    (!bare.is_empty()).then(|| (Value::Bare(head_of(bare)), rest))
}

pub(super) fn is_bare(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value as Json;

    use super::*;

    /// Each value as its depth and its kind.
    struct Outline(Vec<(usize, char)>);

    impl Reader for Outline {
        type Key = bool;
        const ITEM: bool = true;
        fn key(_: &[u8]) -> bool {
            false
        }
        fn value(&mut self, path: &[bool], value: Value<'_>) {
            let kind = match value {
                Value::Object => '{',
                Value::Array => '[',
                Value::End => '.',
                Value::Text { .. } => 't',
                Value::Bare(_) => 'b',
            };
            self.0.push((path.len(), kind));
        }
    }

    fn outline(json: &Json, depth: usize) -> Vec<(usize, char)> {
        let (kind, children): (_, Vec<_>) = match json {
            Json::Object(map) => ('{', map.values().collect()),
            Json::Array(items) => ('[', items.iter().collect()),
            Json::String(_) => return vec![(depth, 't')],
            _ => return vec![(depth, 'b')],
        };
        let inner = children.into_iter().flat_map(|child| outline(child, depth + 1));
        [(depth, kind)].into_iter().chain(inner).chain([(depth, '.')]).collect()
    }

    fn documents() -> impl Strategy<Value = Json> {
        let text = r#"[a-c"\\{}\[\],:é\n\x01]{0,40}"#;
        let leaf = prop_oneof![any::<f64>().prop_map(Json::from), text.prop_map(Json::from)];
        let tree = leaf.prop_recursive(4, 40, 5, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Json::from),
                prop::collection::vec((text, inner), 0..5).prop_map(Json::from_iter),
            ]
        });
        tree.prop_map(|tree| Json::from(vec![tree]))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn agrees_with_serde_json_however_a_document_is_cut(json in documents(), size in 1..50usize) {
            let mut scanner = Scanner::new(Outline(Vec::new()));
            format!("{json:#}").as_bytes().chunks(size).for_each(|chunk| scanner.feed(chunk));
            prop_assert!(scanner.is_between_documents());
            prop_assert_eq!(scanner.reader.0, outline(&json, 0));
        }

        #[test]
        fn noise_gives_the_same_values_however_it_is_cut(noise in r#"[\[\]{}",:\\u1 ]{0,60}"#) {
            let mut whole = Scanner::new(Outline(Vec::new()));
            let mut cut = Scanner::new(Outline(Vec::new()));
            whole.feed(noise.as_bytes());
            noise.bytes().for_each(|byte| cut.feed(&[byte]));
            prop_assert_eq!((whole.state, whole.reader.0), (cut.state, cut.reader.0));
        }
    }

    #[test]
    fn endless_nesting_is_malformed() {
        let mut scanner = Scanner::new(Outline(Vec::new()));
        scanner.feed(&[b'['; 100_000]);
        assert!(scanner.is_malformed());
        assert_eq!(scanner.path.len(), DEEPEST);
    }
}
