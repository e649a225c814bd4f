//! Reading and writing the heads of messages, by the rules of RFC 9112.

use std::mem::MaybeUninit;

use http::{HeaderValue, Method, StatusCode};
use httparse::{ParserConfig, Status};

use super::hop::{Codings, Hop, Side};
use super::{Fields, Framing, Request, RequestHead, Response, ResponseHead, WireError};

pub(super) const MOST_FIELDS: usize = 100;

/// What a head says of its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) framing: Framing,
    pub(crate) keeps_alive: bool,
    pub(super) is_http_11: bool,
    pub(super) awaits_continue: bool,
}

/// A head and its size, or `None` while it is incomplete.
type Read<Head> = Result<Option<(Head, usize)>, WireError>;

/// A request whose length is in any doubt is refused.
pub(crate) fn read_request(bytes: &[u8]) -> Read<Request<Terms>> {
    let mut room = [MaybeUninit::uninit(); MOST_FIELDS];
    let mut parsed = httparse::Request::new(&mut []);
    let Status::Complete(size) = parsed.parse_with_uninit_headers(bytes, &mut room)? else {
        return Ok(None);
    };
    let (hop, fields) = Hop::part(parsed.headers, size, Side::Request);
    let (length, is_http_11) = (hop.length?, parsed.version == Some(1));
    let framing = match (hop.codings, length) {
        (Codings { fields: 0, .. }, _) => Framing::Length(length.unwrap_or(0)),
        (_, Some(_)) => return Err(WireError::TwoFramings),
        (Codings { fields: 1, chunked: 1, idle: 0, other: 0 }, None) if is_http_11 => {
            Framing::BeforeChunk
        }
        _ => return Err(WireError::Malformed("the Transfer-Encoding")),
    };
    let (method, target) = (parsed.method.unwrap_or_default(), parsed.path.unwrap_or_default());
    let head = RequestHead {
        method: method.parse().map_err(|_| WireError::Malformed("the method"))?,
        uri: target.parse().map_err(|_| WireError::Malformed("the target"))?,
        fields,
        states_length: length.is_some(),
        asks_for_websocket: hop.asks_for_websocket,
    };
    let keeps_alive = !hop.closes && (is_http_11 || hop.stays_open);
    let awaits_continue = is_http_11 && hop.expects_continue;
    let body = Terms { framing, keeps_alive, is_http_11, awaits_continue };
    Ok(Some((Request { head, body }, size)))
}

pub(crate) fn read_response(bytes: &[u8], to: &Method) -> Read<Response<Terms>> {
    let mut room = [MaybeUninit::uninit(); MOST_FIELDS];
    let (mut parsed, parser) = (httparse::Response::new(&mut []), ParserConfig::default());
    let outcome = parser.parse_response_with_uninit_headers(&mut parsed, bytes, &mut room)?;
    let Status::Complete(size) = outcome else { return Ok(None) };
    let status = StatusCode::from_u16(parsed.code.unwrap_or_default())
        .map_err(|_| WireError::Malformed("the status"))?;
    let side = if status == StatusCode::SWITCHING_PROTOCOLS { Side::Upgrade } else { Side::Reply };
    let (hop, fields) = Hop::part(parsed.headers, size, side);
    let stated_length = hop.length.unwrap_or_default();
    let framing = match hop.codings {
        _ if !has_body(status, to) => Framing::OVER,
        Codings { chunked: 0, other: 0, .. } => {
            hop.length?.map_or(Framing::UntilClose, Framing::Length)
        }
        Codings { chunked: 1, other: 0, .. } => Framing::BeforeChunk,
        // The field does not cross the gate, so a body in any other coding would pass for plain.
        _ => return Err(WireError::OtherCoding),
    };
    let reason = parsed.reason.filter(|_| parsed.reason != status.canonical_reason());
    let head = ResponseHead { status, reason: reason.map(Box::from), fields, stated_length };
    let is_http_11 = parsed.version == Some(1);
    let keeps_alive =
        !hop.closes && (is_http_11 || hop.stays_open) && framing != Framing::UntilClose;
    let body = Terms { framing, keeps_alive, is_http_11, awaits_continue: false };
    Ok(Some((Response { head, body }, size)))
}

pub(super) fn has_body(status: StatusCode, to: &Method) -> bool {
    to != Method::HEAD && !matches!(status.as_u16(), 100..200 | 204 | 304)
}

/// A body without a `length` is to be sent in chunks.
pub(crate) fn write_request(
    out: &mut Vec<u8>,
    head: &RequestHead,
    host: &HeaderValue,
    length: Option<u64>,
) {
    out.extend_from_slice(head.method.as_str().as_bytes());
    out.push(b' ');
    out.extend_from_slice(head.uri.path_and_query().map_or("/", |it| it.as_str()).as_bytes());
    out.extend_from_slice(b" HTTP/1.1\r\nhost: ");
    out.extend_from_slice(host.as_bytes());
    let is_plainly_empty = length == Some(0)
        && !head.states_length
        && !matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
    end_head(out, &head.fields, length.filter(|_| !is_plainly_empty), length.is_none());
}

pub(crate) fn write_response(
    out: &mut Vec<u8>,
    head: &ResponseHead,
    length: Option<u64>,
    is_chunked: bool,
) {
    let reason = head.reason.as_deref().or(head.status.canonical_reason()).unwrap_or_default();
    out.extend_from_slice(b"HTTP/1.1 ");
    out.extend_from_slice(head.status.as_str().as_bytes());
    out.push(b' ');
    out.extend_from_slice(reason.as_bytes());
    end_head(out, &head.fields, length, is_chunked);
}

fn end_head(out: &mut Vec<u8>, fields: &Fields, length: Option<u64>, is_chunked: bool) {
    out.extend_from_slice(b"\r\n");
    out.extend_from_slice(fields.bytes());
    if is_chunked {
        out.extend_from_slice(b"transfer-encoding: chunked\r\n");
    } else if let Some(length) = length {
        out.extend_from_slice(b"content-length: ");
        out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        out.extend_from_slice(b"\r\n");
    }
    out.extend_from_slice(b"\r\n");
}

impl From<httparse::Error> for WireError {
    fn from(error: httparse::Error) -> Self {
        match error {
            httparse::Error::TooManyHeaders => Self::TooManyFields,
            httparse::Error::HeaderName | httparse::Error::HeaderValue => {
                Self::Malformed("a header")
            }
            _ => Self::Malformed("the first line"),
        }
    }
}
