//! Bytes hold the same requests or replies however they are cut, and what the gate writes of them
//! reads back as just those.
#![no_main]
#![allow(dead_code, unused_imports, reason = "the gate's private modules are taken in whole")]

#[path = "../../crates/gate/src/wire"]
mod wire {
    pub mod buffers;
    mod error;
    mod fields;
    pub mod framing;
    pub mod head;
    mod hop;
    mod message;
    pub(crate) use {error::WireError, fields::Fields, framing::Framing, message::*};
}

use std::task::{Context, Waker};

use http::{HeaderValue, Method};
use wattgate_fuzz::cuts::however_cut;
use wire::buffers::Inbox;
use wire::framing::{LAST_CHUNK, write_piece};
use wire::head::{read_request, read_response, write_request, write_response};
use wire::{Framing, Request, Response, WireError};

const MOST_HEAD_BYTES: usize = 300;

/// A head as the gate would write it, and how its body is framed.
type Head = (Vec<u8>, Framing);
type Read = fn(&[u8]) -> Result<Option<(Head, usize)>, WireError>;

fn request(bytes: &[u8]) -> Result<Option<(Head, usize)>, WireError> {
    Ok(read_request(bytes)?.map(|(request, size)| {
        let (Request { mut head, body: terms }, mut out) = (request, Vec::new());
        // The gate refuses any other target.
        if !head.uri.path_and_query().is_some_and(|it| it.as_str().starts_with('/')) {
            head.uri = Default::default();
        }
        write_request(&mut out, &head, &HeaderValue::from_static("a"), terms.framing.length());
        ((out, terms.framing), size)
    }))
}

fn reply(bytes: &[u8]) -> Result<Option<(Head, usize)>, WireError> {
    Ok(read_response(bytes, &Method::GET)?.map(|(reply, size)| {
        let (Response { head, body: terms }, mut out) = (reply, Vec::new());
        let length = terms.framing.length();
        write_response(&mut out, &head, length, length.is_none());
        ((out, terms.framing), size)
    }))
}

/// Each whole message, written anew.
fn pass_on<'a>(pieces: impl Iterator<Item = &'a [u8]>, most: usize, read: Read) -> Vec<Vec<u8>> {
    let (mut inbox, mut passed) = (Inbox::default(), Vec::new());
    let (mut current, mut content, mut is_chunked) = (None, Vec::new(), false);
    for mut piece in pieces {
        let _ = inbox.poll_fill(&mut Context::from_waker(Waker::noop()), &mut piece);
        loop {
            if current.is_none() {
                let Ok(head) = inbox.take_head(most, read) else { return passed };
                is_chunked = head.as_ref().is_some_and(|(_, framing)| framing.length().is_none());
                current = head;
            }
            let Some((out, framing)) = &mut current else { break };
            if inbox.take_content(framing, &mut |piece| content.extend(piece)).is_err() {
                return passed;
            }
            if *framing != Framing::OVER {
                break;
            }
            write_piece(out, &std::mem::take(&mut content), is_chunked);
            out.extend(if is_chunked { LAST_CHUNK } else { b"" });
            passed.extend(current.take().map(|(out, _)| out));
        }
    }
    passed
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for read in [request as Read, reply] {
        let passed = however_cut(bytes, |pieces| pass_on(pieces, MOST_HEAD_BYTES, read));
        assert_eq!(pass_on([&passed.concat()[..]].into_iter(), usize::MAX, read), passed);
    }
});
