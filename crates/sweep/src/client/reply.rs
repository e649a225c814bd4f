//! Counts the tokens of a reply, streamed or whole.

use std::io::{BufRead, BufReader, Read};

use serde_json::Value;

use super::ClientError;

const LARGEST_REPLY_BYTES: u64 = 1 << 30;
const QUOTED_CHARACTERS: usize = 300;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Completion {
    /// `None` if the server does not say.
    pub prompt_tokens: Option<u64>,
    /// The server's count, or else the number of events that held text.
    pub tokens: u64,
}

struct Tally<'a> {
    on_tokens: &'a mut dyn FnMut(u64) -> bool,
    completion: Completion,
    events: u64,
    is_finished: bool,
}

pub(super) fn read(
    body: impl Read,
    on_tokens: &mut dyn FnMut(u64) -> bool,
) -> Result<Completion, ClientError> {
    let mut tally =
        Tally { on_tokens, completion: Completion::default(), events: 0, is_finished: false };
    // Some servers answer in one piece, whatever they are asked.
    let mut whole = Vec::new();
    for line in BufReader::new(body.take(LARGEST_REPLY_BYTES)).split(b'\n') {
        let line = match line {
            Ok(line) => line,
            Err(_) if tally.is_finished => break,
            Err(error) => return Err(ClientError::Reply(format!("a reply broke off: {error}"))),
        };
        match line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
            Some(b"[DONE]") => tally.is_finished = true,
            Some(data) => tally.take(&serde_json::from_slice(data).unwrap_or_default())?,
            None => whole.extend(line),
        }
    }
    if let Ok(reply @ Value::Object(_)) = serde_json::from_slice(&whole) {
        tally.take(&reply)?;
        tally.is_finished |= reply["choices"].is_array();
    }
    if !tally.is_finished {
        return Err(ClientError::Reply("a reply ended without a whole completion".into()));
    }
    Ok(tally.completion)
}

impl Tally<'_> {
    fn take(&mut self, event: &Value) -> Result<(), ClientError> {
        let choice = &event["choices"][0];
        if !event["error"].is_null() || event["object"] == "error" {
            let why = complaint(event).unwrap_or_default();
            return Err(ClientError::Reply(format!("the server gave up on a request: {why}")));
        }
        if choice["finish_reason"] == "abort" {
            return Err(ClientError::Reply("the server aborted a request".into()));
        }
        self.is_finished |= choice["finish_reason"].is_string();
        let said = if choice["delta"].is_null() { &choice["message"] } else { &choice["delta"] };
        let texts =
            [&choice["text"], &said["content"], &said["reasoning"], &said["reasoning_content"]];
        let has_text = texts.iter().any(|text| text.as_str().is_some_and(|text| !text.is_empty()));
        self.events += u64::from(has_text || said["tool_calls"].is_array());

        let completion = &mut self.completion;
        let usage = &event["usage"];
        completion.prompt_tokens = usage["prompt_tokens"].as_u64().or(completion.prompt_tokens);
        let reported = usage["completion_tokens"].as_u64().filter(|it| *it <= u32::MAX.into());
        let new = reported.unwrap_or(0).max(self.events).saturating_sub(completion.tokens);
        completion.tokens += new;
        if (self.on_tokens)(new) { Ok(()) } else { Err(ClientError::Cancelled) }
    }
}

/// The message in an error, in any engine's shape, made safe for a terminal.
pub(super) fn complaint(reply: &Value) -> Option<String> {
    let places = [&reply["error"]["message"], &reply["error"], &reply["message"], &reply["detail"]];
    let message = places.into_iter().find_map(Value::as_str)?;
    Some(message.chars().filter(|it| !it.is_control()).take(QUOTED_CHARACTERS).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(reply: &str) -> Result<u64, ClientError> {
        let mut told = 0;
        let mut count = |new| {
            told += new;
            true
        };
        let completion = read(reply.as_bytes(), &mut count)?;
        assert_eq!(told, completion.tokens);
        Ok(told)
    }

    const EVENT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"ab\"}}]}\r\n\r\n";

    #[test]
    fn usage_corrects_the_count_of_events() {
        let usage = "data:{\"choices\":[],\"usage\":{\"completion_tokens\":5}}\n\n";
        assert_eq!(tokens(&format!(": ping\n\n{EVENT}{EVENT}data: [DONE]\n\n")), Ok(2));
        assert_eq!(tokens(&format!("{EVENT}{EVENT}{usage}data: [DONE]")), Ok(5));
        let whole = "{\n\"choices\": [{\"text\": \"a\"}],\n\"usage\": {\"completion_tokens\": 7}}";
        assert_eq!(tokens(whole), Ok(7));
    }

    #[test]
    fn a_reply_that_is_cut_aborted_or_foreign_is_an_error() {
        let aborted = "data: {\"choices\":[{\"finish_reason\":\"abort\"}]}\n\ndata: [DONE]\n";
        let failed = "data: {\"error\":{\"message\":\"out of memory\"}}\n\ndata: [DONE]\n";
        for reply in [EVENT, aborted, failed, "<html>", "{}", ""] {
            assert!(matches!(tokens(reply), Err(ClientError::Reply(_))), "{reply}");
        }
    }
}
