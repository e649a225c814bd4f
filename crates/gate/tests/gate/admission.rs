//! Who waits, and when a slot is freed.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::mock::wait_until;
use crate::mock::wire::{Server, begin_post, get, hang_up, post};
use crate::{CHAT, EVENT, limit, start, wait_for_load};

/// Sends two events for a body that says `hold`, then waits for the hangup and counts it.
fn holding_server() -> (Server, Arc<AtomicU32>) {
    let hangups = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&hangups);
    let server = Server::start(move |request, wire| {
        if !request.text().contains("hold") {
            return wire.reply(200, &request.body);
        }
        if !request.text().contains("silently") {
            wire.begin_stream()?;
            wire.send_chunk(EVENT.repeat(2))?;
        }
        counter.fetch_add(wire.wait_for_hangup().into(), SeqCst);
        hang_up()
    });
    (server, hangups)
}

#[test]
fn a_disconnect_frees_the_slot_and_closes_the_upstream_request() {
    let (server, hangups) = holding_server();
    let gate = start(&server.url(), |_| {});
    limit(&gate, 1);
    for _ in 0..100 {
        let mut client = begin_post(gate.address(), CHAT, "hold");
        client.head().unwrap();
        assert_eq!(client.bytes(EVENT.len() * 2).unwrap().len(), EVENT.len() * 2);
    }
    wait_for_load(&gate, 0, 0);
    wait_until("every upstream request is closed", || hangups.load(SeqCst) == 100);
    assert_eq!(gate.workload().load().tokens, 200);
}

#[test]
fn a_disconnect_while_queued_or_before_the_headers_leaves_nothing_behind() {
    let (server, hangups) = holding_server();
    let gate = start(&server.url(), |_| {});
    limit(&gate, 1);
    let running = begin_post(gate.address(), CHAT, "hold silently");
    wait_until("it arrives", || server.seen().len() == 1);
    for _ in 0..100 {
        let queued = begin_post(gate.address(), CHAT, "never sent");
        wait_for_load(&gate, 1, 1);
        drop(queued);
        wait_for_load(&gate, 1, 0);
    }
    drop(running);
    wait_for_load(&gate, 0, 0);
    wait_until("the upstream request is closed", || hangups.load(SeqCst) == 1);
    wait_until("no bytes are held", || gate.traffic().queued_bytes == 0);
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn sequences_queue_in_order_while_other_routes_pass() {
    let (server, _) = holding_server();
    let gate = start(&server.url(), |_| {});
    limit(&gate, 4);
    let running = begin_post(gate.address(), CHAT, r#"{"n":3,"prompt":"hold"}"#);
    wait_for_load(&gate, 3, 0);
    let mut large = begin_post(gate.address(), "/v1/completions", r#"{"prompt":["a","b"],"n":8}"#);
    wait_for_load(&gate, 3, 16);
    let mut small = begin_post(gate.address(), "/v1/embeddings", r#"{"input":"a"}"#);
    wait_for_load(&gate, 3, 17);

    let status = get(gate.admin_address(), "/status").json();
    assert_eq!([&status["in_flight"], &status["queued"], &status["queued_requests"]], [3, 17, 2]);
    assert!(get(gate.admin_address(), "/metrics").text().contains("wattgate_queued_sequences 17"));
    wait_until("the first arrives", || server.seen().len() == 1);
    assert_eq!(post(gate.address(), "/tokenize", "{}").status(), 200);

    drop(running);
    assert_eq!((small.message().unwrap().status(), large.message().unwrap().status()), (200, 200));
    assert_eq!(server.targets(), [CHAT, "/tokenize", "/v1/completions", "/v1/embeddings"]);
    wait_for_load(&gate, 0, 0);
}

#[test]
fn a_queue_full_of_requests_or_of_bytes_answers_429() {
    let (server, _) = holding_server();
    let gate = start(&server.url(), |config| {
        (config.max_queue_requests, config.max_queue_bytes) = (2, 1000)
    });
    limit(&gate, 1);
    let _running = begin_post(gate.address(), CHAT, "hold");
    wait_for_load(&gate, 1, 0);
    let mut first = begin_post(gate.address(), CHAT, "first");
    wait_for_load(&gate, 1, 1);
    let too_many_bytes = post(gate.address(), CHAT, vec![b' '; 4 << 20]);
    let mut second = begin_post(gate.address(), CHAT, "second");
    wait_for_load(&gate, 1, 2);
    for refusal in [too_many_bytes, post(gate.address(), CHAT, "third")] {
        assert_eq!((refusal.status(), refusal.header("retry-after")), (429, Some("1")));
        assert_eq!(refusal.json()["error"]["type"], "rate_limit_error");
    }
    limit(&gate, 3);
    assert_eq!(
        [&mut first, &mut second].map(|wire| wire.message().unwrap().text()),
        ["first", "second"]
    );
    assert_eq!(gate.traffic().refused_queue_full, 2);
}

#[test]
fn a_drain_serves_the_queue_under_the_limit_and_takes_nothing_new() {
    let (server, _) = holding_server();
    let gate = start(&server.url(), |_| {});
    limit(&gate, 1);
    let mut idle = begin_post(gate.address(), CHAT, "done");
    idle.message().unwrap();
    wait_for_load(&gate, 0, 0);
    let running = begin_post(gate.address(), CHAT, "hold");
    wait_for_load(&gate, 1, 0);
    let mut queued = begin_post(gate.address(), CHAT, "queued");
    wait_for_load(&gate, 1, 1);

    gate.drain();
    assert!(idle.wait_for_hangup());
    wait_until("the listener is closed", || TcpStream::connect(gate.address()).is_err());
    assert_eq!(get(gate.admin_address(), "/healthz").status(), 503);
    wait_for_load(&gate, 1, 1);
    assert!(!gate.is_drained());
    drop(running);
    assert_eq!(queued.message().unwrap().text(), "queued");
    wait_until("it is drained", || gate.is_drained());
}
