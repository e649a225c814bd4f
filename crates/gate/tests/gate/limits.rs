//! The stated limits on what a client may send, and how slowly. The queue's are in `admission`.

use std::io::Read;
use std::time::Duration;

use crate::mock::wire::{Server, Wire, begin_post, post};
use crate::mock::{sleep_ms, wait_until};
use crate::{CHAT, limit, start, wait_for_load};

const BRIEF: Duration = Duration::from_millis(300);

#[test]
fn a_body_past_its_limit_is_refused_unsent() {
    let server = Server::echo();
    let gate = start(&server.url(), |config| config.max_body_bytes = 1000);
    assert_eq!(post(gate.address(), CHAT, vec![b' '; 8 << 20]).status(), 413);
    let mut chunked = Wire::to(gate.address());
    chunked.send(format!("POST {CHAT} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n")).unwrap();
    chunked.send_chunk([b' '; 1001]).unwrap();
    assert_eq!(chunked.message().unwrap().status(), 413);
    let mut asking = Wire::to(gate.address());
    let headers = "expect: 100-continue\r\ncontent-length: 1001";
    asking.send(format!("POST {CHAT} HTTP/1.1\r\n{headers}\r\n\r\n")).unwrap();
    assert_eq!(asking.message().unwrap().status(), 413);
    assert!(server.seen().is_empty());

    assert_eq!(post(gate.address(), CHAT, [b' '; 1000]).status(), 200);
    wait_until("no bytes are held", || gate.traffic().queued_bytes == 0);
}

#[test]
fn headers_are_taken_up_to_their_limits_and_no_further() {
    let server = Server::echo();
    let (usual, strict) =
        (start(&server.url(), |_| {}), start(&server.url(), |it| it.max_header_bytes = 100));
    let of_size = |bytes: usize| format!("x: {}\r\n", "y".repeat(bytes - 23));
    for (gate, fields, status) in [
        (&usual, of_size(64 << 10), 200),
        (&usual, of_size((64 << 10) + 1), 431),
        (&usual, of_size(4 << 20), 431),
        (&usual, "x: y\r\n".repeat(100), 200),
        (&usual, "x: y\r\n".repeat(101), 431),
        (&strict, of_size(100), 200),
        (&strict, of_size(101), 431),
    ] {
        let mut client = Wire::to(gate.address());
        client.send(format!("GET / HTTP/1.1\r\n{fields}\r\n")).unwrap();
        assert_eq!(client.message().unwrap().status(), status, "{}", fields.len());
    }
    assert_eq!(server.seen().len(), 3);
}

#[test]
fn connections_past_the_limit_wait_until_one_closes() {
    let server = Server::echo();
    let gate = start(&server.url(), |config| config.max_connections = Some(2));
    let mut idle = vec![Wire::to(gate.address()), Wire::to(gate.address())];
    let mut third = begin_post(gate.address(), CHAT, "{}");
    wait_until("two are accepted", || gate.traffic().connections == 2);
    sleep_ms(100);
    assert!(server.seen().is_empty());
    idle.pop();
    assert_eq!(third.message().unwrap().header("connection"), Some("close"));
}

#[test]
fn a_sender_that_stops_or_trickles_gets_408_and_an_idle_one_is_closed() {
    let server = Server::echo();
    let gate = start(&server.url(), |config| config.client_timeout = BRIEF);
    let mut idle = Wire::to(gate.address());
    let body_of = |route| format!("POST {route} HTTP/1.1\r\ncontent-length: 99999\r\n\r\n");
    let begin = |opening: &String| {
        let mut client = Wire::to(gate.address());
        client.send(opening).map(|()| client).unwrap()
    };
    let openings = ["GET / HTTP/1.1\r\nx: ".into(), body_of(CHAT), body_of("/upload")];
    let (silent, mut trickling) = (openings.each_ref().map(begin), openings.each_ref().map(begin));
    wait_until("all six are cut off", || {
        trickling.iter_mut().for_each(|client| client.send("a").unwrap());
        sleep_ms(20);
        gate.traffic().slow_clients == 6
    });
    let codes = ["headers_stalled", "body_stalled", "body_stalled"].into_iter().cycle();
    for (mut client, code) in silent.into_iter().chain(trickling).zip(codes) {
        let reply = client.message().unwrap();
        assert!(reply.status() == 408 && reply.text().contains(code), "{}", reply.text());
    }
    assert_eq!(idle.0.read(&mut [0]).unwrap(), 0);
    assert!(server.seen().is_empty());
    assert_eq!(gate.traffic().upstream_errors, 0);
}

#[test]
fn a_sender_that_keeps_the_rate_may_take_longer_than_the_timeout() {
    let server = Server::echo();
    let gate = start(&server.url(), |config| config.client_timeout = Duration::from_secs(1));
    let mut client = Wire::to(gate.address());
    client.send(format!("POST {CHAT} HTTP/1.1\r\ncontent-length: 30000\r\n\r\n")).unwrap();
    for _ in 0..30 {
        sleep_ms(50);
        client.send([b' '; 1000]).unwrap();
    }
    assert_eq!(client.message().unwrap().body.len(), 30_000);
}

#[test]
fn a_reader_that_stops_or_trickles_loses_its_slot() {
    let server = Server::start(|request, wire| {
        if request.body.is_empty() {
            return wire.reply(200, "");
        }
        wire.begin_stream()?;
        loop {
            wire.send_chunk([b':'; 1 << 16])?;
        }
    });
    for bytes_at_a_time in [0, 1 << 16] {
        let gate = start(&server.url(), |config| {
            (config.client_timeout, config.min_client_bytes_per_s) = (BRIEF, 1 << 30);
        });
        limit(&gate, 1);
        let mut slow = begin_post(gate.address(), CHAT, "endless");
        slow.head().unwrap();
        let mut next = begin_post(gate.address(), CHAT, "");
        wait_until("the reader is cut off", || {
            drop(slow.bytes(bytes_at_a_time));
            sleep_ms(20);
            gate.traffic().slow_clients > 0
        });
        assert_eq!(next.message().unwrap().status(), 200);
        wait_for_load(&gate, 0, 0);
    }
}
