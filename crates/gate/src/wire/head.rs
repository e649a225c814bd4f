//! Reading and writing the heads of messages, by the rules of RFC 9112.

use std::io::Write;
use std::mem::MaybeUninit;

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version};
use http::{request, response};
use httparse::{ParserConfig, Status};

use super::{Framing, WireError};

pub(super) const MOST_FIELDS: usize = 100;
/// Room for those that the gate adds.
const SPARE_FIELDS: usize = 2;

/// What a head says of its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) framing: Framing,
    pub(crate) keeps_alive: bool,
}

/// A status line's words, where they are not the usual ones.
#[derive(Clone)]
struct Reason(String);

/// A head and its size, or `None` while it is incomplete.
type Read<Head> = Result<Option<(Head, usize)>, WireError>;

/// A request whose length is in any doubt is refused.
pub(crate) fn read_request(bytes: &[u8]) -> Read<Request<Terms>> {
    let mut fields = [MaybeUninit::uninit(); MOST_FIELDS];
    let mut parsed = httparse::Request::new(&mut []);
    let Status::Complete(size) = parsed.parse_with_uninit_headers(bytes, &mut fields)? else {
        return Ok(None);
    };
    let (headers, version) = (header_map(parsed.headers)?, version(parsed.version));
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    let framing = match (codings.next(), codings.next(), content_length(&headers)?) {
        (None, _, length) => Framing::Length(length.unwrap_or(0)),
        (Some(only), None, None) if is_chunked(only.as_bytes()) && version == Version::HTTP_11 => {
            Framing::BeforeChunk
        }
        (Some(_), _, Some(_)) => return Err(WireError::TwoFramings),
        _ => return Err(WireError::Malformed("the Transfer-Encoding")),
    };
    let mut request = Request::new(Terms { framing, keeps_alive: keeps_alive(&headers, version) });
    let (method, target) = (parsed.method.unwrap_or_default(), parsed.path.unwrap_or_default());
    *request.method_mut() = method.parse().map_err(|_| WireError::Malformed("the method"))?;
    *request.uri_mut() = target.parse().map_err(|_| WireError::Malformed("the target"))?;
    (*request.version_mut(), *request.headers_mut()) = (version, headers);
    Ok(Some((request, size)))
}

pub(crate) fn read_response(bytes: &[u8], to: &Method) -> Read<Response<Terms>> {
    let mut fields = [MaybeUninit::uninit(); MOST_FIELDS];
    let (mut parsed, parser) = (httparse::Response::new(&mut []), ParserConfig::default());
    let outcome = parser.parse_response_with_uninit_headers(&mut parsed, bytes, &mut fields)?;
    let Status::Complete(size) = outcome else { return Ok(None) };
    let status = StatusCode::from_u16(parsed.code.unwrap_or_default())
        .map_err(|_| WireError::Malformed("the status"))?;
    let (headers, version) = (header_map(parsed.headers)?, version(parsed.version));
    let framing = if has_body(status, to) { reply_framing(&headers)? } else { Framing::OVER };
    let keeps_alive = keeps_alive(&headers, version) && framing != Framing::UntilClose;
    let mut response = Response::new(Terms { framing, keeps_alive });
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    if let Some(reason) = parsed.reason.filter(|_| parsed.reason != status.canonical_reason()) {
        response.extensions_mut().insert(Reason(reason.into()));
    }
    Ok(Some((response, size)))
}

/// The header does not cross the gate, so a body in any other coding would pass for plain.
fn reply_framing(headers: &HeaderMap) -> Result<Framing, WireError> {
    let values = headers.get_all(TRANSFER_ENCODING).into_iter();
    let mut codings = (values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')))
        .map(<[u8]>::trim_ascii)
        .filter(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"));
    match (codings.next(), codings.next()) {
        (None, _) => Ok(content_length(headers)?.map_or(Framing::UntilClose, Framing::Length)),
        (Some(only), None) if is_chunked(only) => Ok(Framing::BeforeChunk),
        _ => Err(WireError::OtherCoding),
    }
}

pub(crate) fn has_body(status: StatusCode, to: &Method) -> bool {
    to != Method::HEAD && !matches!(status.as_u16(), 100..200 | 204 | 304)
}

/// A body without a `length` is to be sent in chunks.
pub(crate) fn write_request(out: &mut Vec<u8>, head: &request::Parts, length: Option<u64>) {
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    for text in [head.method.as_str(), " ", target, " HTTP/1.1\r\n"] {
        out.extend_from_slice(text.as_bytes());
    }
    let is_plainly_empty = length == Some(0)
        && !head.headers.contains_key(CONTENT_LENGTH)
        && !matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
    write_fields(out, &head.headers, length.filter(|_| !is_plainly_empty), length.is_none());
}

pub(crate) fn write_response(
    out: &mut Vec<u8>,
    head: &response::Parts,
    length: Option<u64>,
    is_chunked: bool,
) {
    let reason = head.extensions.get().map(|Reason(reason)| reason.as_str());
    let reason = reason.or(head.status.canonical_reason()).unwrap_or_default();
    for text in ["HTTP/1.1 ", head.status.as_str(), " ", reason, "\r\n"] {
        out.extend_from_slice(text.as_bytes());
    }
    write_fields(out, &head.headers, length, is_chunked);
}

fn write_fields(out: &mut Vec<u8>, headers: &HeaderMap, length: Option<u64>, is_chunked: bool) {
    for (name, value) in headers {
        if name != CONTENT_LENGTH && name != TRANSFER_ENCODING {
            for bytes in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"] {
                out.extend_from_slice(bytes);
            }
        }
    }
    if is_chunked {
        out.extend_from_slice(b"transfer-encoding: chunked\r\n");
    } else if let Some(length) = length {
        // Writing to memory cannot fail.
        let _ = write!(out, "content-length: {length}\r\n");
    }
    out.extend_from_slice(b"\r\n");
}

/// The items of a header that is a list.
pub(crate) fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim_ascii)
}

/// It may be repeated, if always the same.
pub(crate) fn content_length(headers: &HeaderMap) -> Result<Option<u64>, WireError> {
    let mut length = None;
    let values = headers.get_all(CONTENT_LENGTH).into_iter();
    for digits in values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')) {
        let digits = str::from_utf8(digits.trim_ascii()).unwrap_or_default();
        let number = digits.parse().ok().filter(|_| !digits.starts_with('+'));
        if number.is_none() || length.is_some() && length != number {
            return Err(WireError::Malformed("the Content-Length"));
        }
        length = number;
    }
    Ok(length)
}

fn is_chunked(coding: &[u8]) -> bool {
    coding.trim_ascii().eq_ignore_ascii_case(b"chunked")
}

fn keeps_alive(headers: &HeaderMap, version: Version) -> bool {
    let says = |word| tokens(headers, CONNECTION).any(|token| token.eq_ignore_ascii_case(word));
    !says("close") && (version == Version::HTTP_11 || says("keep-alive"))
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 }
}

fn header_map(fields: &[httparse::Header<'_>]) -> Result<HeaderMap, WireError> {
    let mut headers = HeaderMap::with_capacity(fields.len() + SPARE_FIELDS);
    for field in fields {
        let name = HeaderName::from_bytes(field.name.as_bytes()).ok();
        let (name, value) = (name.zip(HeaderValue::from_bytes(field.value).ok()))
            .ok_or(WireError::Malformed("a header"))?;
        headers.append(name, value);
    }
    Ok(headers)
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
