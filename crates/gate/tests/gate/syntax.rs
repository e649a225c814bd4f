//! The corners of HTTP/1.1.

use std::io::Read;
use std::net::TcpListener;

use crate::mock::wire::{Server, Wire, begin_post, hang_up, post};
use crate::{CHAT, EVENT, start, wait_for_load};

#[test]
fn a_request_whose_end_is_in_doubt_is_refused_and_nothing_after_it_is_read() {
    let server = Server::echo();
    let gate = start(&server.url(), |_| {});
    for rest in [
        "1.1\r\ncontent-length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        "1.1\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\n{}",
        "1.1\r\ncontent-length: +2\r\n\r\n{}",
        "1.1\r\ncontent-length: -1\r\n\r\n",
        "1.1\r\ncontent-length: 99999999999999999999\r\n\r\n",
        "1.1\r\ncontent-length : 2\r\n\r\n{}",
        "1.1\r\nx: y\r\n content-length: 2\r\n\r\n{}",
        "1.1\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "1.1\r\ntransfer-encoding: chunked\r\n\r\n2\r\n{}}\r\n0\r\n\r\n",
        "1.0\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        "2.0\r\n\r\n",
    ] {
        let mut client = Wire::to(gate.address());
        client.send(format!("POST {CHAT} HTTP/{rest}GET /next HTTP/1.1\r\n\r\n")).unwrap();
        assert_eq!(client.message().unwrap().status(), 400, "{rest}");
        assert_eq!(client.0.read(&mut [0]).unwrap(), 0, "{rest}");
    }
    assert!(server.seen().is_empty());
}

#[test]
fn pipelined_requests_are_answered_in_order_and_no_body_is_taken_for_a_request() {
    let server = Server::echo();
    let gate = start(&server.url(), |_| {});
    let inner = "GET /inner HTTP/1.1\r\n\r\n";
    let whole = |route| {
        let headers = format!("connection: content-length\r\ncontent-length: {}", inner.len());
        format!("POST {route} HTTP/1.1\r\n{headers}\r\n\r\n{inner}")
    };
    let chunked =
        "PUT /b HTTP/1.1\r\ntransfer-encoding: Chunked\r\n\r\n1;x\r\nb\r\n0\r\ny: z\r\n\r\n";
    let mut client = Wire::to(gate.address());
    client.send([&whole(CHAT), "\r\n", &whole("/pause"), chunked, &whole("/c")].concat()).unwrap();
    let replies = [(); 4].map(|()| client.message().unwrap());
    assert_eq!(replies.each_ref().map(|reply| reply.status()), [200, 403, 200, 200]);
    assert_eq!([0, 2, 3].map(|place| replies[place].text()), [inner, "b", inner]);
    assert_eq!(server.targets(), [CHAT, "/b", "/c"]);
}

#[test]
fn an_http_1_0_client_gets_no_chunks_and_can_tell_a_broken_stream() {
    let server = Server::start(|request, wire| {
        if request.body.is_empty() {
            return wire.reply(200, "whole");
        }
        wire.begin_stream().and_then(|()| wire.send_chunk(EVENT))?;
        if request.text() == "breaks" { hang_up() } else { wire.send_chunk("") }
    });
    let gate = start(&server.url(), |_| {});
    let head = format!("POST {CHAT} HTTP/1.0\r\nconnection: Keep-Alive");
    for (body, expected) in [("ends", Some(EVENT)), ("breaks", None)] {
        let mut client = Wire::to(gate.address());
        client.send_whole(&head, "").unwrap();
        assert_eq!(client.message().unwrap().header("connection"), Some("keep-alive"));
        client.send_whole(&head, body).unwrap();
        let mut all = String::new();
        let content = client.0.read_to_string(&mut all).ok().and(all.split_once("close\r\n\r\n"));
        assert_eq!(content.map(|(_, content)| content), expected);
    }
}

#[test]
fn interim_replies_are_skipped_and_leftovers_never_reach_the_next_client() {
    let server = Server::start(|request, wire| match request.text().as_str() {
        "hints" => wire.send_whole("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 Fine", "hints"),
        "twice" => wire.send("HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\ntwice".repeat(2)),
        "both" => {
            let headers = "content-length: 1\r\ntransfer-encoding: chunked";
            wire.send(format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n4\r\nboth\r\n0\r\n\r\n"))
        }
        _ => wire.send("HTTP/1.1 101 Switching Protocols\r\n\r\n"),
    });
    let gate = start(&server.url(), |_| {});
    for body in ["twice", "hints", "both", "hints"] {
        assert_eq!(post(gate.address(), CHAT, body).text(), body);
    }
    assert_eq!(post(gate.address(), CHAT, "hints").first_line, "HTTP/1.1 200 Fine");
    assert_eq!(post(gate.address(), CHAT, "upgrade").status(), 502);
}

#[test]
fn an_upstream_may_answer_before_it_has_read_the_request() {
    const BYTES: usize = 8 << 20;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let gate = start(&format!("http://{}", listener.local_addr().unwrap()), |_| {});
    let accept = || {
        let mut server = Wire(std::io::BufReader::new(listener.accept().unwrap().0));
        server.head().map(|_| server).unwrap()
    };
    let mut client = begin_post(gate.address(), CHAT, vec![b' '; BYTES]);
    let mut deaf = accept();
    deaf.reply(413, "too long").unwrap();
    assert_eq!(client.message().unwrap().text(), "too long");

    client.send("POST /upload HTTP/1.1\r\ncontent-length: 4\r\n\r\n").unwrap();
    let mut eager = accept();
    eager.begin_stream().unwrap();
    let head = client.head().unwrap();
    client.send("late").unwrap();
    let heard = eager.bytes(4).unwrap();
    eager.send_chunk(heard).and_then(|()| eager.send_chunk("")).unwrap();
    assert_eq!(client.finish(head).unwrap().text(), "late");
    wait_for_load(&gate, 0, 0);
}

#[test]
fn a_reply_in_a_coding_that_the_gate_cannot_read_gives_502() {
    let server = Server::start(|request, wire| {
        let head = format!("HTTP/1.1 200 OK\r\ntransfer-encoding: {}", request.text());
        wire.send(format!("{head}\r\n\r\n1\r\na\r\n0\r\n\r\n"))
    });
    let gate = start(&server.url(), |_| {});
    for coding in ["gzip", "gzip, chunked", "gzip\r\ntransfer-encoding: chunked"] {
        let reply = post(gate.address(), CHAT, coding);
        assert!(reply.status() == 502 && reply.text().contains("Transfer-Encoding"), "{coding}");
    }
    assert_eq!(post(gate.address(), CHAT, "Chunked").text(), "a");
}

#[test]
fn a_refused_head_is_told_its_own_fault() {
    let server = Server::echo();
    let gate = start(&server.url(), |_| {});
    for (fields, words) in [
        ("x: y\r\n".repeat(101), "more than 100 header fields"),
        ("content-length: 1\r\ntransfer-encoding: chunked\r\n".into(), "Content-Length beside"),
    ] {
        let mut client = Wire::to(gate.address());
        client.send(format!("POST / HTTP/1.1\r\n{fields}\r\n")).unwrap();
        assert!(client.message().unwrap().text().contains(words), "{words}");
    }
}
