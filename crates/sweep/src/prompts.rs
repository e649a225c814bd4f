//! The user's own prompts, from a file.

use std::path::{Path, PathBuf};

use serde_json::Value;
use thiserror::Error;

use crate::client::Prompt;

const LARGEST_FILE_BYTES: u64 = 256 << 20;
const KEYS: [&str; 8] =
    ["messages", "prompt", "text", "question", "problem", "input_ids", "instruction", "body"];

#[derive(Debug, Error)]
#[error("cannot use the prompts in {}: {why}", path.display())]
pub struct PromptsError {
    path: PathBuf,
    why: String,
}

/// At least one prompt.
#[derive(Debug, Clone, PartialEq)]
pub struct Prompts(Vec<Prompt>);

impl Prompts {
    /// Reads plain text with one prompt a line, JSON Lines, or a JSON list.
    pub fn read(path: &Path) -> Result<Self, PromptsError> {
        let extension = path.extension().and_then(|it| it.to_str()).unwrap_or_default();
        let read = || match extension.to_lowercase().as_str() {
            "csv" | "tsv" | "xlsx" | "parquet" | "gz" | "zst" => {
                Err("save them as text with one prompt a line, or as JSON Lines".to_owned())
            }
            extension => {
                let text = wattgate_text::read_bytes(path, LARGEST_FILE_BYTES)
                    .and_then(|bytes| wattgate_text::decode_exactly(&bytes))
                    .map_err(|it| it.to_string())?;
                Self::parse(&text, extension)
            }
        };
        read().map_err(|why| PromptsError { path: path.to_owned(), why })
    }

    /// The prompts in turn, round and round.
    pub fn nth(&self, number: u64) -> &Prompt {
        &self.0[(number % self.0.len() as u64) as usize]
    }

    fn parse(text: &str, extension: &str) -> Result<Self, String> {
        let first = serde_json::Deserializer::from_str(text).into_iter::<Value>().next();
        let is_json = matches!(extension, "json" | "jsonl" | "ndjson")
            || matches!(first, Some(Ok(Value::Object(_))))
            || matches!(&first, Some(Ok(Value::Array(_))) if text.trim_end().ends_with(']'));
        let prompts: Vec<Prompt> = if is_json {
            from_json(text)?
        } else {
            let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
            lines.map(|line| Prompt::Text(line.to_owned())).collect()
        };
        if prompts.is_empty() { Err("it holds none".into()) } else { Ok(Self(prompts)) }
    }
}

fn from_json(text: &str) -> Result<Vec<Prompt>, String> {
    let values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut values = values
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| format!("it is not valid JSON: {error}"))?;
    if let [list @ Value::Array(_)] = &mut values[..]
        && prompt(list).is_none()
        && let Value::Array(items) = list.take()
    {
        values = items;
    }
    let one = |(index, value): (usize, &Value)| {
        prompt(value).ok_or_else(|| {
            format!("entry {} has no prompt under any of {}", index + 1, KEYS.join(", "))
        })
    };
    values.iter().enumerate().map(one).collect()
}

fn prompt(value: &Value) -> Option<Prompt> {
    match value {
        Value::String(text) if !text.trim().is_empty() => Some(Prompt::Text(text.clone())),
        Value::Array(items) if items.first()?["role"].is_string() => {
            // A data set's conversation ends with the answer, which is the server's to give.
            let asked = items.iter().rposition(|message| message["role"] != "assistant")?;
            Some(Prompt::Messages(items[..=asked].to_vec()))
        }
        Value::Array(items) => {
            items.iter().map(Value::as_u64).collect::<Option<_>>().map(Prompt::TokenIds)
        }
        Value::Object(fields) => KEYS.iter().find_map(|key| prompt(fields.get(*key)?)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<Prompt>, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        Prompts::read(&path).map(|prompts| prompts.0).map_err(|error| error.why)
    }

    #[test]
    fn every_way_of_saving_two_prompts_gives_the_same() {
        let expected = Ok(["[1] é?", "b"].map(|text| Prompt::Text(text.into())).to_vec());
        for text in [
            "[1] é?\nb",
            "\u{feff}[1] é?\r\n\r\nb \r\n",
            "{\"prompt\": \"[1] é?\", \"answer\": 1}\n\n{\"body\": {\"prompt\": \"b\"}}\n",
            "[\n \"[1] é?\",\n {\"question\": \"b\"}\n]",
        ] {
            assert_eq!(read("prompts", text), expected, "{text}");
            let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert_eq!(read("prompts", wide), expected, "{text}");
        }
    }

    #[test]
    fn conversations_lose_their_answer_and_token_ids_are_kept() {
        let asked = json!({"role": "user", "content": "a"});
        let talk = json!({"prompt": [asked, {"role": "assistant", "content": "b"}]});
        let expected = vec![Prompt::Messages(vec![asked]), Prompt::TokenIds(vec![1, 2])];
        assert_eq!(read("a.jsonl", format!("{talk}\n[1, 2]\n")), Ok(expected));
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause() {
        for (name, bytes, cause) in [
            ("a", &b" \n"[..], "holds none"),
            ("a", b"{\"prompt\": \"a\"}\n{\"prompt\": \"b", "line 2"),
            ("a", b"{\"prompt\": \"a\"}\n{\"name\": \"b\"}", "entry 2"),
            ("a", b"caf\xe9", "UTF-8"),
            ("a.csv", b"id,prompt\n1,a", "JSON Lines"),
        ] {
            let why = read(name, bytes).unwrap_err();
            assert!(why.contains(cause), "{why}");
        }
    }
}
