//! Broken and slow upstreams.

use std::sync::mpsc;
use std::time::Duration;

use crate::mock::sleep_ms;
use crate::mock::wire::{Server, begin_post, dead_address, hang_up, post};
use crate::{CHAT, EVENT, limit, start, wait_for_load};

const BRIEF: Duration = Duration::from_millis(300);

#[test]
fn an_unreachable_upstream_gives_502_and_frees_the_slot() {
    let (_reserved, address) = dead_address();
    let gate = start(&format!("http://{address}"), |_| {});
    limit(&gate, 1);
    for route in [CHAT, CHAT, "/tokenize"] {
        let reply = post(gate.address(), route, "{}");
        assert_eq!(
            (reply.status(), &reply.json()["error"]["code"]),
            (502, &"upstream_error".into())
        );
    }
    wait_for_load(&gate, 0, 0);
    assert_eq!(gate.traffic().upstream_errors, 3);
}

#[test]
fn a_request_that_the_upstream_took_is_never_sent_again() {
    let server = Server::start(|request, wire| match request.text().as_str() {
        "drop" => hang_up(),
        "babble" => wire.send("not HTTP\r\n\r\n"),
        _ => wire.reply(200, ""),
    });
    let gate = start(&server.url(), |_| {});
    let bodies = ["drop", "fine", "drop", "fine", "babble"];
    assert_eq!(
        bodies.map(|body| post(gate.address(), CHAT, body).status()),
        [502, 200, 502, 200, 502]
    );
    assert_eq!(server.seen().len(), bodies.len());
    wait_for_load(&gate, 0, 0);
}

#[test]
fn connections_are_reused_and_one_closed_while_idle_causes_no_502() {
    let server = Server::echo();
    let gate = start(&server.url(), |_| {});
    (0..50).for_each(|_| assert_eq!(post(gate.address(), CHAT, "{}").status(), 200));
    assert!(server.connections_used() < 25);

    let (closed, has_closed) = mpsc::channel();
    let server = Server::start(move |_, wire| {
        wire.reply(200, "")?;
        sleep_ms(3);
        wire.0.get_ref().shutdown(std::net::Shutdown::Both)?;
        closed.send(()).unwrap();
        hang_up()
    });
    let gate = start(&server.url(), |_| {});
    for _ in 0..50 {
        assert_eq!(post(gate.address(), CHAT, "{}").status(), 200);
        has_closed.recv().unwrap();
    }
    assert_eq!(server.seen().len(), 50);
}

#[test]
fn a_reply_that_breaks_reaches_the_client_as_far_as_it_came_and_then_breaks() {
    let server = Server::start(|request, wire| {
        let framing = match request.text().as_str() {
            "stream" => {
                format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n{EVENT}\r\n", EVENT.len())
            }
            _ => format!("content-length: 1000\r\n\r\n{EVENT}"),
        };
        wire.send(format!("HTTP/1.1 200 OK\r\n{framing}")).and(hang_up())
    });
    let gate = start(&server.url(), |_| {});
    let mut client = begin_post(gate.address(), CHAT, "stream");
    assert_eq!(client.head().unwrap().status(), 200);
    assert_eq!(client.chunk().unwrap(), EVENT.as_bytes());
    assert!(client.chunk().is_err());
    assert!(begin_post(gate.address(), CHAT, "whole").message().is_err());
    wait_for_load(&gate, 0, 0);
    assert_eq!(gate.traffic().upstream_errors, 2);
}

/// Its body is the wait before the headers and the gaps between events, in milliseconds.
fn slow_server() -> Server {
    Server::start(|request, wire| {
        let waits: Vec<u64> = serde_json::from_slice(&request.body).unwrap();
        sleep_ms(waits[0]);
        wire.begin_stream()?;
        for gap in &waits[1..] {
            sleep_ms(*gap);
            wire.send_chunk(EVENT)?;
        }
        wire.send_chunk("")
    })
}

#[test]
fn no_timeout_but_its_own_cuts_a_slow_reply() {
    let server = slow_server();
    let timeout = Duration::from_secs(1);
    let steady = format!("[1500{}]", ",30".repeat(50));
    let all_but_first_byte = start(&server.url(), |config| {
        (config.connect_timeout, config.client_timeout) = (timeout, timeout);
        config.idle_timeout = Some(timeout);
    });
    let first_byte = start(&server.url(), |config| config.first_byte_timeout = Some(timeout));
    let mut halting = begin_post(first_byte.address(), CHAT, "[0,1500,0]");
    assert_eq!(post(all_but_first_byte.address(), CHAT, steady).text(), EVENT.repeat(50));
    assert_eq!(halting.message().unwrap().text(), EVENT.repeat(2));
}

#[test]
fn each_timeout_ends_its_own_kind_of_wait() {
    let server = slow_server();
    let gate = start(&server.url(), |config| config.first_byte_timeout = Some(BRIEF));
    assert_eq!(post(gate.address(), CHAT, "[20000]").status(), 504);
    wait_for_load(&gate, 0, 0);

    let gate = start(&server.url(), |config| config.idle_timeout = Some(BRIEF));
    assert!(begin_post(gate.address(), CHAT, "[0,0,20000]").message().is_err());
    wait_for_load(&gate, 0, 0);

    // A plain server that is asked for TLS and never answers.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let ca = crate::tls::Identity::self_signed("localhost");
    let gate = start(&format!("https://{}", mute.local_addr().unwrap()), |config| {
        (config.connect_timeout, config.upstream_ca) = (BRIEF, Some(ca.trusted.path().into()));
    });
    let reply = post(gate.address(), CHAT, "{}");
    assert!(reply.status() == 502 && reply.text().contains("--connect-timeout"));
}
