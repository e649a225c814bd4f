//! HTTP/1.1 on the proxy's two sides, over httparse.
//!
//! A general HTTP library hands each event between two state machines and keeps 32 KiB of buffers
//! for each stream, which doubles a request's cost. Here one task reads, scans and writes. Every
//! head and every chunk is written anew, so the two sides cannot disagree on where a message ends.

mod buffers;
mod client;
mod error;
mod fields;
mod framing;
mod head;
mod hop;
mod message;
mod patience;

pub(crate) use buffers::{Inbox, Outbox};
pub(crate) use client::{Client, Incoming};
pub(crate) use error::WireError;
pub(crate) use fields::Fields;
pub(crate) use framing::{Framing, LAST_CHUNK, write_piece};
pub(crate) use head::{Terms, read_response, write_request};
pub(crate) use message::{Request, RequestHead, Response, ResponseHead};
pub(crate) use patience::Patience;
