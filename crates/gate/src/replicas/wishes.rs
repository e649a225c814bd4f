//! Which requests belong on one replica, because of what it remembers, and which on all.

use std::collections::{HashMap, VecDeque};

use http::Method;
use memchr::memmem;

use super::board::Wish;
use crate::wire::RequestHead;

/// In a request it names the replica to use, and in a reply the one that answered.
pub(super) const REPLICA_HEADER: &str = "x-wattgate-replica";
const MOST_RESPONSES: usize = 100_000;
/// A response's id comes well within this much of its reply.
const OPENING_BYTES: usize = 4096;
const LONGEST_ID_BYTES: usize = 128;
/// They continue an SGLang session and a llama.cpp slot.
const STATEFUL_KEYS: [&str; 2] = ["\"session_params\"", "\"id_slot\""];

/// The replica that keeps each of the latest stored responses.
#[derive(Default)]
pub(super) struct Responses {
    places: HashMap<Box<[u8]>, usize>,
    oldest_first: VecDeque<Box<[u8]>>,
}

impl Responses {
    /// Adds `piece` to a reply's `opening`. True once its id has been kept, or will not come.
    pub(super) fn learn(&mut self, opening: &mut Vec<u8>, piece: &[u8], place: usize) -> bool {
        opening.extend(piece.iter().take(OPENING_BYTES - opening.len()));
        let Some(id) = values(opening, "\"id\"").find_map(string) else {
            return opening.len() == OPENING_BYTES;
        };
        if self.places.insert(id.into(), place).is_none() {
            self.oldest_first.push_back(id.into());
        }
        if self.places.len() > MOST_RESPONSES {
            self.oldest_first.pop_front().map(|oldest| self.places.remove(&oldest));
        }
        true
    }

    pub(super) fn wish(&self, tie: Option<Tie>) -> Wish {
        match tie {
            None => Wish::Any,
            Some(Tie::Home) => Wish::Home,
            Some(Tie::Response(id)) => self.places.get(id).map_or(Wish::Home, |it| Wish::Only(*it)),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Tie<'a> {
    Home,
    Response(&'a [u8]),
}

pub(super) fn tie<'a>(path: &'a str, body: &'a [u8], generates: bool) -> Option<Tie<'a>> {
    if !generates {
        let id = path.split_once("/responses/").and_then(|(_, rest)| rest.split('/').next());
        return Some(id.map_or(Tie::Home, |id| Tie::Response(id.as_bytes())));
    }
    if stores_a_response(path)
        && let Some(id) = values(body, "\"previous_response_id\"").find_map(string)
    {
        return Some(Tie::Response(id));
    }
    let is_set = |value: &[u8]| !value.starts_with(b"null") && !value.starts_with(b"-1");
    STATEFUL_KEYS.iter().any(|key| values(body, key).any(is_set)).then_some(Tie::Home)
}

pub(super) fn stores_a_response(path: &str) -> bool {
    last_segment(path) == "responses"
}

/// llama.cpp's routes that change a server, and that are open to every client.
pub(super) fn changes_settings(head: &RequestHead) -> bool {
    head.method == Method::POST
        && matches!(last_segment(head.uri.path()), "lora-adapters" | "props" | "load" | "unload")
}

/// Its body gives the engine its ranks, so the same one sent to two replicas would hang both.
pub(super) fn joins_a_group(path: &str) -> bool {
    last_segment(path).starts_with("init_")
}

pub(super) fn replaces_weights(path: &str) -> bool {
    let name = last_segment(path);
    name.starts_with("update_weight") && name != "update_weight_version"
        || name == "update_named_param"
}

fn last_segment(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

/// What follows each use of a quoted `key`. Inside a JSON string its quotes would be escaped.
fn values<'a>(json: &'a [u8], key: &'a str) -> impl Iterator<Item = &'a [u8]> {
    memmem::find_iter(json, key).filter_map(move |at| {
        Some(json[at + key.len()..].trim_ascii_start().strip_prefix(b":")?.trim_ascii_start())
    })
}

fn string(value: &[u8]) -> Option<&[u8]> {
    let text = value.strip_prefix(b"\"")?;
    Some(&text[..text.iter().take(LONGEST_ID_BYTES).position(|byte| *byte == b'"')?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_is_continued_where_it_began_however_its_reply_was_cut() {
        let (mut responses, mut opening) = (Responses::default(), Vec::new());
        let reply = br#"data: {"type":"response.created","response":{"id": "resp_1","output":[]}}"#;
        assert!(reply.chunks(3).any(|piece| responses.learn(&mut opening, piece, 2)));
        let wish =
            |path, body: &str, generates| responses.wish(tie(path, body.as_bytes(), generates));
        assert_eq!(
            wish("/v1/responses", r#"{"previous_response_id" :"resp_1"}"#, true),
            Wish::Only(2)
        );
        assert_eq!(wish("/v1/responses/resp_1/cancel", "", false), Wish::Only(2));
        assert_eq!(wish("/v1/responses/resp_2", "", false), Wish::Home);
        assert_eq!(wish("/v1/responses", r#"{"previous_response_id":null}"#, true), Wish::Any);
    }

    #[test]
    fn only_a_key_that_is_set_ties_a_request_down() {
        let tie = |body: &'static str| tie("/completion", body.as_bytes(), true);
        assert_eq!(tie(r#"{"id_slot": 0}"#), Some(Tie::Home));
        assert_eq!(tie(r#"{"id_slot":-1,"session_params":null}"#), None);
        assert_eq!(tie(r#"{"prompt":"\"id_slot\": 1","stop":["id_slot"]}"#), None);
    }
}
