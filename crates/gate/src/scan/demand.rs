//! How many sequences a request asks for, and about how long its prompts are.

use wattgate_control::{Demand, Priority};

use super::json::{Reader, Scanner, Value};
use crate::priority;

const BYTES_PER_TOKEN: u64 = 4;
/// Far above what an engine takes, and low enough that sums of it do not overflow.
const MOST_SEQUENCES: u64 = 1 << 20;
const DATA_URLS: [&[u8]; 4] =
    [b"data:image/", b"data:audio/", b"data:video/", b"data:application/"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Key {
    Item,
    /// Sequences for each prompt.
    Copies,
    SamplingParams,
    Parameters,
    /// One prompt, or a list of them.
    Prompts,
    /// A list of objects here is one conversation; a list of anything else is a batch.
    Conversation,
    /// Read by the model, but never a batch.
    Context,
    /// Nothing under it is text for the model.
    NotText,
    ServiceTier,
    Background,
    Other,
}

/// The list under one top-level key.
#[derive(Debug, Default)]
struct List {
    prompts: u64,
    /// A list that holds token ids is one prompt, even with strings among them.
    has_token_ids: bool,
}

#[derive(Debug, Default)]
struct Asked {
    copies: u64,
    prompts: u64,
    list: List,
    text_bytes: u64,
    token_ids: u64,
    tier: Option<Priority>,
    is_background: bool,
}

impl Reader for Asked {
    type Key = Key;
    const ITEM: Key = Key::Item;

    fn key(name: &[u8]) -> Key {
        match name {
            b"n" | b"best_of" | b"n_cmpl" => Key::Copies,
            b"sampling_params" => Key::SamplingParams,
            b"parameters" => Key::Parameters,
            b"prompt" | b"prompts" | b"text" | b"texts" | b"input_ids" | b"token_ids"
            | b"instances" | b"documents" | b"items" | b"text_1" | b"text_2" | b"queries" => {
                Key::Prompts
            }
            b"messages" | b"input" | b"inputs" | b"content" => Key::Conversation,
            b"system" | b"instructions" | b"tools" | b"query" | b"suffix" | b"input_prefix"
            | b"input_suffix" | b"input_extra" => Key::Context,
            b"role" | b"type" | b"data" | b"image" | b"images" | b"image_url" | b"image_data"
            | b"image_embeds" | b"audio" | b"audio_url" | b"audio_data" | b"audio_embeds"
            | b"input_audio" | b"video_url" | b"video_data" | b"file_data" | b"input_embeds"
            | b"prompt_embeds" | b"multimodal_data" | b"encrypted_content" => Key::NotText,
            b"service_tier" => Key::ServiceTier,
            b"background" => Key::Background,
            _ => Key::Other,
        }
    }

    #[inline]
    fn value(&mut self, path: &[Key], value: Value<'_>) {
        if path != [Key::Other] || value == Value::End {
            self.note(path, value);
        }
    }
}

impl Asked {
    fn note(&mut self, path: &[Key], value: Value<'_>) {
        use Key::*;
        match (path, value) {
            ([Copies] | [SamplingParams | Parameters, .., Copies], _) => {
                self.copies = self.copies.max(value.count().unwrap_or(0));
            }
            ([ServiceTier], Value::Text { head, .. }) => {
                self.tier = priority::from_service_tier(head)
            }
            ([Background], Value::Bare(b"true")) => self.is_background = true,
            ([_], Value::End) => {
                let list = std::mem::take(&mut self.list);
                self.prompts = self.prompts.max(if list.has_token_ids { 1 } else { list.prompts });
            }
            ([Prompts | Conversation, Item], Value::Bare(_)) => self.list.has_token_ids = true,
            ([Prompts | Conversation, Item], Value::Text { .. } | Value::Array)
            | ([Prompts | SamplingParams, Item], Value::Object) => self.list.prompts += 1,
            _ => {}
        }
        if !matches!(path, [Prompts | Conversation | Context, ..]) || path.contains(&NotText) {
            return;
        }
        match value {
            Value::Text { bytes, head } if !DATA_URLS.iter().any(|url| head.starts_with(url)) => {
                self.text_bytes += bytes;
            }
            _ if value.is_number() && path.ends_with(&[Item]) => self.token_ids += 1,
            _ => {}
        }
    }
}

/// Reads a request body chunk by chunk. What is not JSON counts as one sequence.
pub(crate) struct DemandScanner {
    scanner: Scanner<Asked>,
    body_bytes: u64,
    /// How much of a byte order mark the body began with.
    mark_bytes: usize,
}

impl Default for DemandScanner {
    fn default() -> Self {
        Self { scanner: Scanner::new(Asked::default()), body_bytes: 0, mark_bytes: 0 }
    }
}

impl DemandScanner {
    pub(crate) fn feed(&mut self, chunk: &[u8]) {
        const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
        let mut marked = 0;
        if self.body_bytes == self.mark_bytes as u64 {
            let mark = &BYTE_ORDER_MARK[self.mark_bytes..];
            marked = chunk.iter().zip(mark).take_while(|(byte, mark)| byte == mark).count();
            self.mark_bytes += marked;
        }
        self.scanner.feed(&chunk[marked..]);
        self.body_bytes += chunk.len() as u64;
    }

    /// The class that the body asks for. Its `priority` is no guide: vLLM serves low numbers
    /// first, and SGLang high ones.
    pub(crate) fn priority(&self) -> Option<Priority> {
        let asked = &self.scanner.reader;
        asked.tier.or(asked.is_background.then_some(Priority::Batch))
    }

    /// A body that cannot be read is taken for a prompt of its size, unless it `is_upload`.
    pub(crate) fn demand(&self, is_upload: impl FnOnce() -> bool) -> Demand {
        let asked = if self.scanner.is_between_documents() {
            &self.scanner.reader
        } else {
            &Asked { text_bytes: if is_upload() { 0 } else { self.body_bytes }, ..Asked::default() }
        };
        let sequences = asked.prompts.max(1).saturating_mul(asked.copies.max(1));
        let prompt_tokens = asked.token_ids + asked.text_bytes.div_ceil(BYTES_PER_TOKEN);
        Demand {
            sequences: sequences.min(MOST_SEQUENCES) as u32,
            prompt_tokens: prompt_tokens.try_into().unwrap_or(u32::MAX),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demand(body: &str) -> Demand {
        let mut scanner = DemandScanner::default();
        body.as_bytes().chunks(2).for_each(|chunk| scanner.feed(chunk));
        scanner.demand(|| false)
    }

    #[test]
    fn sequences_are_prompts_times_copies_in_every_dialect() {
        for (body, sequences) in [
            (r#"{"messages":[{"role":"user","content":"a"},{"content":[{"text":"b"}]}]}"#, 1),
            (r#"{"messages":[{"content":"a","n":9}],"n":3,"metadata":{"n":7}}"#, 3),
            (r#"{"messages":[[{"content":"a"}],[{"content":"b"}]],"n":2}"#, 4),
            (r#"{"prompt":["a","b"],"n":2,"stop":["x","y","z"]}"#, 4),
            (r#"{"prompt":[1,2,3]}"#, 1),
            (r#"{"prompt":[1,"mixed",3,"in"]}"#, 1),
            (r#"{"prompt":[[1,2],[3],[4]],"n":8}"#, 24),
            (r#"{"prompt":"a","n":2,"best_of":5}"#, 5),
            (r#"{"prompt":[{"prompt_string":"a"},{"prompt_string":"b"}],"n_cmpl":3}"#, 6),
            (r#"{"text":["a","b"],"sampling_params":{"n":4}}"#, 8),
            (r#"{"input_ids":[[1],[2]],"sampling_params":[{"n":3},{"n":3}]}"#, 6),
            (r#"{"token_ids":[1,2,3],"sampling_params":{"n":2}}"#, 2),
            (
                r#"{"instances":[{"text":"a"},{"text":"b"}],"parameters":{"sampling_params":{"n":2}}}"#,
                4,
            ),
            (r#"{"input":[{"role":"user","content":"a"},{"role":"user","content":"b"}]}"#, 1),
            (r#"{"input":["a","b","c"]}"#, 3),
            (r#"{"query":"q","documents":["a",{"text":"b"}]}"#, 2),
            ("\u{feff}{\"n\":\"4\"}", 4),
            (r#"{"prompt":"\ud83d","top_p":NaN,"n":4.0}"#, 4),
        ] {
            assert_eq!(demand(body).sequences, sequences, "{body}");
        }
    }

    #[test]
    fn nonsense_is_one_sequence_and_absurd_values_saturate() {
        for body in ["", "plain", r#"{"n":5,"#, r#"{"n":-3}"#, r#"{"n":null}"#, r#"{"prompt":[]}"#]
        {
            assert_eq!(demand(body).sequences, 1, "{body}");
        }
        for body in [r#"{"n":1e300,"prompt":["a","b"]}"#, r#"{"n":99999999999999999999999}"#] {
            assert_eq!(u64::from(demand(body).sequences), MOST_SEQUENCES, "{body}");
        }
    }

    #[test]
    fn prompt_size_counts_text_and_token_ids_but_no_media() {
        let (text, blob) = ("word".repeat(100), "QUJD".repeat(10_000));
        let parts = format!(
            r#"{{"model":"a-long-model-name","messages":[{{"role":"user","content":[
                {{"type":"text","text":"{text}"}},
                {{"type":"image_url","image_url":{{"url":"data:image/png;base64,{blob}"}}}},
                {{"type":"input_audio","input_audio":{{"data":"{blob}"}}}},
                {{"type":"image","source":{{"data":"{blob}"}}}},
                {{"novel":"data:video\/mp4;base64,{blob}"}}]}}]}}"#
        );
        assert_eq!(demand(&parts).prompt_tokens, 100);
        assert_eq!(
            demand(r#"{"prompt":[[10001,2,3],[4,5]],"stop_token_ids":[1]}"#).prompt_tokens,
            5
        );
        assert_eq!(demand(r#"{"prompt":"\u00e9\u00e9\n\n\n\n"}"#).prompt_tokens, 2);
    }
}
