use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value as Json, json};

use super::*;

/// The count, which must not depend on how the body is cut.
fn count(body: &str) -> u64 {
    let [bytewise, cut, whole] = [1, 13, usize::MAX].map(|size| {
        let mut counter = TokenCounter::new(false);
        body.as_bytes().chunks(size).map(|chunk| counter.feed(chunk)).sum::<u64>()
    });
    assert_eq!((bytewise, cut), (whole, whole));
    whole
}

fn stream(events: &[Json]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>() + "data: [DONE]\n\n"
}

fn delta(index: u32, text: &str) -> Json {
    json!({"choices": [{"index": index, "delta": {"content": text}}], "usage": null})
}

fn total(tokens: u32) -> Json {
    json!({"choices": [], "usage": {"completion_tokens": tokens, "total_tokens": 999}})
}

#[test]
fn real_llama_cpp_replies_are_counted_exactly() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/replies");
    if !folder.is_dir() {
        return eprintln!("skipped: {} is not there", folder.display());
    }
    for (name, tokens) in [
        ("chat", 12),
        ("chat_stream", 3),
        ("chat_stream_usage", 3),
        ("chat_n3", 12),
        ("chat_n2_stream_usage", 4),
        ("completions_list_n2", 12),
        ("completions_stream", 2),
        ("messages_stream", 2),
        ("responses_stream", 2),
        ("error_context", 0),
        ("models", 0),
    ] {
        let reply = std::fs::read_to_string(folder.join(format!("{name}.http"))).unwrap();
        let (_, body) = reply.split_once("\r\n\r\n").or(reply.split_once("\n\n")).unwrap();
        assert_eq!(count(body), tokens, "{name}");
    }
}

#[test]
fn usage_corrects_the_events_and_is_not_added_to_them() {
    assert_eq!(count(&stream(&[delta(0, ""), delta(0, "a"), delta(0, "b")])), 2);
    assert_eq!(count(&stream(&[delta(0, "a"), delta(0, "b"), total(2)])), 2);
    assert_eq!(count(&stream(&[delta(0, "several at once"), total(3)])), 3);
}

#[test]
fn continuous_usage_is_a_running_count_for_each_choice() {
    let running = |index: u32, tokens: u32| json!({"choices": [{"index": index, "text": "a"}], "usage": {"completion_tokens": tokens}});
    let events = [running(0, 1), running(1, 2), running(0, 4), running(1, 3), total(7)];
    assert_eq!(count(&stream(&events[..4])), 7);
    assert_eq!(count(&stream(&events)), 7);
}

#[test]
fn only_llama_cpp_usage_is_taken_for_one_choice() {
    let mut reply =
        json!({"choices": [{"index": 0}, {"index": 1}], "usage": {"completion_tokens": 8}});
    assert_eq!(count(&reply.to_string()), 8);
    reply["timings"] = json!({"predicted_n": 8});
    assert_eq!(count(&reply.to_string()), 16);
    let mut closing = total(5);
    closing["timings"] = json!({"predicted_n": 5});
    assert_eq!(count(&stream(&[closing.clone(), delta(0, "a"), closing])), 10);
}

#[test]
fn a_later_total_never_lowers_the_count() {
    let total = |tokens: u32| json!({"choices": [{}, {}], "timings": {"predicted_n": tokens}});
    assert_eq!(count(&stream(&[total(4), total(2)])), 8);
}

#[test]
fn native_dialects_are_counted() {
    let sglang =
        |tokens: u32| json!({"text": "so far", "meta_info": {"completion_tokens": tokens}});
    let llama = |tokens: u32| json!({"index": 0, "content": "a", "tokens_predicted": tokens});
    let tool = json!({"choices": [{"delta": {"tool_calls": [{"function": {"arguments": "{"}}]}}]});
    for (body, tokens) in [
        (stream(&[sglang(1), sglang(2), sglang(5)]), 5),
        (json!([sglang(3), sglang(4)]).to_string(), 7),
        (stream(&[llama(1), llama(2)]), 2),
        (json!([llama(6), llama(2)]).to_string(), 8),
        (json!({"choices": [{"token_ids": [1, 2, 3]}, {"token_ids": [4]}]}).to_string(), 4),
        (json!({"prompt_ids": [[9]], "completion_ids": [[1, 2], [3]]}).to_string(), 3),
        (json!({"content": [{"text": "a"}], "usage": {"output_tokens": 9}}).to_string(), 9),
        ("{\"response\":\"a\"}\n{\"done\":true,\"eval_count\":6}\n".into(), 6),
        (stream(&[tool.clone(), tool]), 2),
        (
            stream(&[
                json!({"type": "t.delta", "delta": "a"}),
                json!({"type": "t.done", "text": "a"}),
            ]),
            1,
        ),
    ] {
        assert_eq!(count(&body), tokens, "{body}");
    }
}

#[test]
fn generated_text_is_never_taken_for_usage() {
    let text = "\"}],\"usage\":{\"completion_tokens\":500}}\n\ndata: {\"delta\":\"x\"}";
    assert_eq!(count(&stream(&[delta(0, text)])), 1);
}

#[test]
fn comments_line_endings_and_damaged_events_cost_nothing() {
    let event = delta(0, "a");
    let body = format!(
        ": ping\r\n\r\ndata:{event}\r\n\r\ndata: {{\"cut\n\nevent: x\ndata: {{\"delta\":\ndata: \"b\"}}\n\ndata: {event}\n\n"
    );
    assert_eq!(count(&body), 3);
}

#[test]
fn an_event_like_the_last_counts_only_what_it_holds() {
    let ids = |text: &str, ids: Json| json!({"choices": [{"text": text, "token_ids": ids}]});
    let usage = |tokens: Json| json!({"text": "a", "usage": {"completion_tokens": tokens}});
    let running = |index: u32, tokens: u32| json!({"choices": [{"index": index}], "usage": {"completion_tokens": tokens}});
    let renamed = json!({"choices": [{"index": 0, "delta": {"contend": "a"}}], "usage": null});
    for (events, tokens) in [
        (vec![delta(0, "a"), delta(10, "\"\\"), delta(0, ""), renamed, delta(7, "é")], 3),
        (vec![ids("a", json!([1])), ids("", json!([100])), ids("a", json!([1, 2]))], 4),
        (vec![usage(Json::Null), usage(json!(9))], 9),
        (vec![usage(json!(9)), usage(json!(10)), usage(json!("12")), usage(json!("13"))], 13),
        (vec![running(0, 1), running(1, 1), running(0, 2), running(10, 30), running(0, 1)], 33),
    ] {
        assert_eq!(count(&stream(&events)), tokens);
    }
}

#[test]
fn a_gzip_stream_is_counted_as_it_comes() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let mut counter = TokenCounter::new(true);
    for _ in 0..3 {
        write!(encoder, "data: {}\n\n", delta(0, "a")).unwrap();
        encoder.flush().unwrap();
        assert_eq!(counter.feed(&std::mem::take(encoder.get_mut())), 1);
    }
    assert_eq!(counter.feed(&[0xff; 64]), 0);
}
