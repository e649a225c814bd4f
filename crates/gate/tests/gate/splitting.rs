//! One request for a whole batch, sent in parts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use serde_json::{Value, json};
use wattgate_gate::{Dialect, Gate};

use crate::mock::wire::{Server, Wire, begin_post, hang_up, post};
use crate::mock::{COMPLETIONS, sleep_ms, wait_until};
use crate::{limit, start, wait_for_load};

#[derive(Default)]
struct Seen {
    running: AtomicU32,
    most_running: AtomicU32,
    hangups: AtomicU32,
}

/// Answers as vLLM does. The prompts `bad`, `drop` and `hold` do as they say.
fn vllm() -> (Server, Arc<Seen>) {
    let seen = Arc::new(Seen::default());
    let shared = Arc::clone(&seen);
    let server = Server::start(move |request, wire| {
        let asked = request.json();
        let (prompts, n) = (asked["prompt"].as_array().unwrap(), asked["n"].as_u64().unwrap_or(1));
        match prompts[0].as_str() {
            Some("bad") => return wire.reply(400, r#"{"error":{"message":"too long"}}"#),
            Some("drop") => return hang_up(),
            Some("hold") => {
                shared.hangups.fetch_add(wire.wait_for_hangup().into(), SeqCst);
                return hang_up();
            }
            _ => {}
        }
        let (sequences, seed) = (prompts.len() as u64 * n, asked["seed"].as_u64().unwrap_or(0));
        let running = shared.running.fetch_add(sequences as u32, SeqCst) + sequences as u32;
        shared.most_running.fetch_max(running, SeqCst);
        // Parts end out of order.
        sleep_ms(12 - seed % 3 * 5);
        shared.running.fetch_sub(sequences as u32, SeqCst);
        let choice = |index: u64| {
            let text = format!("{} {}", prompts[(index / n) as usize], seed + index % n);
            json!({"index": index, "text": text, "logprobs": {"token_logprobs": [-0.1, -1e-9]}})
        };
        let (prompt, completion) = (7 * prompts.len() as u64, 2 * sequences);
        let reply = json!({
            "id": request.header("x-request-id"),
            "choices": (0..sequences).map(choice).collect::<Value>(),
            "usage": {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion},
            "novel": asked["novel"],
        });
        wire.reply(200, reply.to_string())
    });
    (server, seen)
}

fn splitting(server: &Server, sequences: u32) -> Gate {
    let gate = start(&server.url(), |config| {
        (config.split, config.max_queue_requests) = (Some(Dialect::Vllm), 1);
    });
    limit(&gate, sequences);
    gate
}

#[test]
fn the_reply_is_the_whole_requests_byte_for_byte_and_the_limit_holds_within_it() {
    let (server, seen) = vllm();
    let gate = splitting(&server, 4);
    let body = r#"{"prompt":[[1,2],[3],[4],[5,6],[7]],"n":3,"seed":9,"novel":{"a":1}}"#;
    let ask = |address| {
        let mut wire = Wire::to(address);
        let head = format!("POST {COMPLETIONS} HTTP/1.1\r\nhost: gate\r\nx-request-id: r");
        wire.send_whole(&head, body).and_then(|()| wire.message()).unwrap()
    };
    let split = ask(gate.address());
    assert!((2..=4).contains(&seen.most_running.load(SeqCst)));
    let names: std::collections::HashSet<_> =
        server.seen().iter().map(|part| part.header("x-request-id").unwrap().to_owned()).collect();
    assert_eq!((names.len(), server.seen().len()), (15, 15));
    assert_eq!((split.status(), split.text()), (200, ask(server.address).text()));
    let traffic = gate.traffic();
    assert_eq!((traffic.admitted_requests, traffic.split_requests, traffic.sent_parts), (1, 1, 15));
    assert_eq!((gate.workload().load().tokens, gate.latencies().interactive.requests), (30, 1));
}

#[test]
fn an_error_in_one_part_is_the_answer_and_the_rest_are_not_sent() {
    for (prompt, status, said) in [("bad", 400, "too long"), ("drop", 502, "wattgate")] {
        let (server, _) = vllm();
        let gate = splitting(&server, 1);
        let body = json!({"prompt": ["a", prompt, "c", "d"]}).to_string();
        let reply = post(gate.address(), COMPLETIONS, body);
        assert!(reply.status() == status && reply.text().contains(said), "{}", reply.text());
        wait_for_load(&gate, 0, 0);
        assert_eq!((server.seen().len(), gate.latencies().interactive.requests), (2, 0));
    }
}

#[test]
fn a_client_that_leaves_ends_its_parts_and_they_never_filled_the_queue() {
    let (server, seen) = vllm();
    let gate = splitting(&server, 2);
    let client = begin_post(gate.address(), COMPLETIONS, r#"{"prompt":["hold"],"n":9}"#);
    wait_until("two parts arrive", || server.seen().len() == 2);
    let mut other = begin_post(gate.address(), COMPLETIONS, r#"{"prompt":["a"]}"#);
    wait_for_load(&gate, 2, 8);
    drop(client);
    assert_eq!(other.message().unwrap().status(), 200);
    wait_for_load(&gate, 0, 0);
    wait_until("every part that was sent is hung up on", || {
        seen.hangups.load(SeqCst) as usize == server.seen().len() - 1
    });
}

#[test]
fn a_stream_and_anything_in_shadow_mode_pass_whole() {
    let server = Server::echo();
    let gate = start(&server.url(), |config| config.split = Some(Dialect::Vllm));
    let body = r#"{"prompt": ["a", "b"]}"#;
    assert_eq!(post(gate.address(), COMPLETIONS, body).text(), body);
    limit(&gate, 1);
    let streamed = r#"{"prompt": ["a", "b"], "stream": true}"#;
    assert_eq!(post(gate.address(), COMPLETIONS, streamed).text(), streamed);
    // An echo is no completion.
    assert!(post(gate.address(), COMPLETIONS, body).text().contains("--split"));
}
