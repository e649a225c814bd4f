//! What crosses the gate, and what does not.

use std::io::Write;
use std::sync::{Arc, Barrier};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::mock::wait_until;
use crate::mock::wire::{Server, Wire, begin_post, get, hang_up, post};
use crate::{CHAT, EVENT, start, wait_for_load};

#[test]
fn bodies_pass_byte_for_byte_whatever_they_hold() {
    let server = Server::echo();
    let gate = start(&server.url(), |_| {});
    let binary: Vec<u8> = (0..3_000_000_u32).map(|at| (at % 251) as u8).collect();
    for body in
        [&b""[..], b"{ \"n\" : 1.0e0,\n\"unknown\":\"\\u00e9\" }", b"{\"messages\":", &binary]
    {
        for route in [CHAT, "/upload"] {
            assert!(post(gate.address(), route, body).body == body, "{route}");
        }
    }
    wait_for_load(&gate, 0, 0);
    assert_eq!(gate.workload().load().admitted_sequences, 4);
}

#[test]
fn chunked_and_expecting_requests_arrive_whole() {
    let server = Server::echo();
    let gate = start(&server.url(), |_| {});
    let mut client = Wire::to(gate.address());
    for first_line in ["POST /generate", "POST /tokenize", "GET /search"] {
        let headers = "host: a\r\nexpect: 100-continue\r\ntransfer-encoding: chunked";
        client.send(format!("{first_line} HTTP/1.1\r\n{headers}\r\n\r\n")).unwrap();
        assert_eq!(client.head().unwrap().status(), 100);
        ["{\"n\"", ":2}", ""].iter().for_each(|chunk| client.send_chunk(chunk).unwrap());
        assert_eq!(client.message().unwrap().text(), "{\"n\":2}");
    }
    assert_eq!(gate.workload().load().admitted_sequences, 2);
}

#[test]
fn each_event_arrives_before_the_next_is_sent_and_in_its_own_coding() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let gzipped = [(); 3].map(|()| {
        encoder.write_all(EVENT.as_bytes()).and_then(|()| encoder.flush()).unwrap();
        std::mem::take(encoder.get_mut())
    });
    for (coding, events) in [(None, [(); 3].map(|()| Vec::from(EVENT))), (Some("gzip"), gzipped)] {
        let in_step = Arc::new(Barrier::new(2));
        let (sent, servers_step) = (events.clone(), Arc::clone(&in_step));
        let server = Server::start(move |_, wire| {
            let coding =
                coding.map(|name| format!("content-encoding: {name}\r\n")).unwrap_or_default();
            wire.send(format!("HTTP/1.1 200 OK\r\n{coding}transfer-encoding: chunked\r\n\r\n"))?;
            for event in &sent {
                servers_step.wait();
                wire.send_chunk(event)?;
            }
            wire.send_chunk("")
        });
        let gate = start(&server.url(), |_| {});
        let mut client = Wire::to(gate.address());
        client.send_whole(&format!("POST {CHAT} HTTP/1.1\r\naccept-encoding: gzip"), "{}").unwrap();
        assert_eq!(client.head().unwrap().header("content-encoding"), coding);
        for (tokens, event) in (1..).zip(events) {
            in_step.wait();
            assert_eq!(client.chunk().unwrap(), event);
            assert_eq!(gate.workload().load().tokens, tokens);
        }
        assert!(client.chunk().unwrap().is_empty());
    }
}

#[test]
fn headers_pass_except_those_of_one_hop() {
    let server = Server::start(|_, wire| {
        let headers = "set-cookie: a\r\nset-cookie: b\r\nkeep-alive: timeout=5\r\nconnection: x-hop\r\nx-hop: 1";
        wire.send_whole(&format!("HTTP/1.1 418 Teapot\r\n{headers}"), "")
    });
    let gate = start(&format!("http://me:secret@{}/base/", server.address), |_| {});
    let mut client = Wire::to(gate.address());
    let headers = "host: gate\r\nauthorization: Bearer key\r\nconnection: upgrade, x-hop\r\nupgrade: h2c\r\nx-hop: 1";
    client.send_whole(&format!("POST {CHAT}?a=%2F HTTP/1.1\r\n{headers}"), "{}").unwrap();
    let mut reply = client.message().unwrap();
    reply.headers.sort();
    let headers: Vec<_> =
        reply.headers.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(headers, ["content-length=0", "set-cookie=a", "set-cookie=b"]);
    assert_eq!(reply.status(), 418);

    get(gate.address(), "/health");
    let [with_key, without] = &server.seen()[..] else { panic!() };
    assert_eq!(with_key.target(), "/base/v1/chat/completions?a=%2F");
    assert_eq!(with_key.header("host"), Some(server.address.to_string().as_str()));
    assert_eq!((with_key.header("authorization"), with_key.headers.len()), (Some("Bearer key"), 3));
    assert_eq!(without.header("authorization"), Some("Basic bWU6c2VjcmV0"));
    assert!(!get(gate.admin_address(), "/status").text().contains("secret"));
}

#[test]
fn replies_without_a_body_or_a_length_pass() {
    let server = Server::start(|request, wire| match request.target() {
        "/head" => wire.send("HTTP/1.1 200 OK\r\ncontent-length: 42\r\n\r\n"),
        CHAT => wire.send("HTTP/1.1 204 No Content\r\n\r\n"),
        _ => wire.send("HTTP/1.0 200 OK\r\n\r\nuntil the close").and(hang_up()),
    });
    let gate = start(&server.url(), |_| {});
    let mut client = Wire::to(gate.address());
    client.send("HEAD /head HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(client.head().unwrap().header("content-length"), Some("42"));
    client.send_whole(&format!("POST {CHAT} HTTP/1.1"), "{}").unwrap();
    assert_eq!(client.message().unwrap().status(), 204);
    client.send("GET /old HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(client.message().unwrap().text(), "until the close");
    wait_for_load(&gate, 0, 0);
}

#[test]
fn a_redirect_does_not_lead_around_the_gate() {
    let server = Server::start(|request, wire| {
        let location = format!("http://{}/base/generate", request.header("host").unwrap());
        wire.send_whole(&format!("HTTP/1.1 307 Moved\r\nlocation: {location}"), "")
    });
    let gate = start(&format!("{}/base", server.url()), |_| {});
    assert_eq!(post(gate.address(), "/generate/", "{}").header("location"), Some("/generate"));
}

#[test]
fn a_websocket_passes_both_ways() {
    let upgrade = "connection: Upgrade\r\nupgrade: websocket";
    let server = Server::start(move |request, wire| {
        assert_eq!(request.header("upgrade"), Some("websocket"));
        wire.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n\r\nhello"))?;
        let heard = wire.bytes(4)?;
        wire.send(heard).and(hang_up())
    });
    let gate = start(&server.url(), |_| {});
    let mut client = Wire::to(gate.address());
    client.send(format!("GET /v1/realtime HTTP/1.1\r\n{upgrade}\r\n\r\n")).unwrap();
    assert_eq!(client.head().unwrap().status(), 101);
    assert_eq!(client.bytes(5).unwrap(), b"hello");
    client.send("ping").unwrap();
    assert_eq!(client.bytes(4).unwrap(), b"ping");
    assert!(client.wait_for_hangup());
    drop(client);
    wait_until("the tunnel is closed", || gate.traffic().connections == 0);
}

#[test]
fn development_routes_are_closed_in_any_spelling_unless_opened() {
    let server = Server::echo();
    let targets = [
        "/pause?mode=abort",
        "//resume/",
        "/v1/../%73leep",
        "/../collective_rpc",
        "http://a/flush_cache",
    ];
    for base in ["", "/engine", "/v1"] {
        let gate = start(&format!("{}{base}", server.url()), |_| {});
        for target in targets {
            let refusal = post(gate.address(), target, vec![b'x'; 1 << 20]);
            assert_eq!(
                (refusal.status(), get(gate.address(), target).status()),
                (403, 403),
                "{target}"
            );
            assert!(refusal.text().contains("--trainer-routes"));
        }
    }
    assert!(server.seen().is_empty());

    let gate = start(&server.url(), |config| config.trainer_routes = true);
    crate::limit(&gate, 0);
    assert_eq!(begin_post(gate.address(), "/update_weights", "w").message().unwrap().text(), "w");
}

#[test]
fn the_admin_routes_are_only_on_the_admin_listener() {
    let server = Server::start(|_, wire| wire.reply(200, "the upstream's"));
    let gate = start(&server.url(), |_| {});
    for route in ["/", "/healthz", "/status", "/metrics"] {
        assert_eq!(get(gate.address(), route).text(), "the upstream's");
        assert_eq!(get(gate.admin_address(), route).status(), 200);
    }
    assert_eq!(get(gate.admin_address(), "/v1/models").status(), 404);
    assert!(!get(gate.admin_address(), "/").text().contains("://"));
    assert_eq!(server.seen().len(), 4);
}
