//! The fields that belong to one connection. They are read here, and do not cross the gate.

use httparse::Header;

use super::fields::items;
use super::{Fields, WireError};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Request,
    Reply,
    /// The reply that switches protocols, after which both connections are one.
    Upgrade,
}

/// Counts of the `Transfer-Encoding` fields, and of their items.
#[derive(Clone, Copy, Default)]
pub(super) struct Codings {
    pub(super) fields: usize,
    pub(super) chunked: usize,
    /// `identity`, or empty.
    pub(super) idle: usize,
    pub(super) other: usize,
}

#[derive(Clone, Copy)]
pub(super) struct BadLength;

impl From<BadLength> for WireError {
    fn from(_: BadLength) -> Self {
        Self::Malformed("the Content-Length")
    }
}

pub(super) struct Hop {
    /// It may be repeated, if always the same.
    pub(super) length: Result<Option<u64>, BadLength>,
    pub(super) codings: Codings,
    pub(super) closes: bool,
    pub(super) stays_open: bool,
    pub(super) expects_continue: bool,
    pub(super) asks_for_websocket: bool,
}

fn lists(list: &[u8], word: &str) -> bool {
    items(list).any(|item| item.eq_ignore_ascii_case(word.as_bytes()))
}

impl Hop {
    /// Parts the fields of a head of `size` bytes into these and the others.
    pub(super) fn part(all: &[Header<'_>], size: usize, side: Side) -> (Self, Fields) {
        let mut hop = Self {
            length: Ok(None),
            codings: Codings::default(),
            closes: false,
            stays_open: false,
            expects_continue: false,
            asks_for_websocket: false,
        };
        let (mut others, mut named) = (Fields::with_capacity(size), Vec::new());
        for &Header { name, value } in all {
            let is = |known: &str| name.eq_ignore_ascii_case(known);
            if is("content-length") {
                hop.read_length(value);
                continue;
            } else if is("transfer-encoding") {
                hop.read_codings(value);
                continue;
            } else if is("connection") {
                hop.read_options(value, &mut named);
            } else if is("upgrade") {
                hop.asks_for_websocket |= lists(value, "websocket");
            } else if is("expect") {
                hop.expects_continue |= lists(value, "100-continue");
            } else if !(is("host") && side == Side::Request
                || is("te")
                || is("keep-alive")
                || is("proxy-connection")
                || is("proxy-authenticate")
                || is("proxy-authorization"))
            {
                others.push(name, value);
                continue;
            }
            if side == Side::Upgrade {
                others.push(name, value);
            }
        }
        if side != Side::Upgrade && !named.is_empty() {
            named.sort_unstable();
            for name in all.iter().map(|field| field.name.to_ascii_lowercase()) {
                if named.binary_search_by(|it| it[..].cmp(name.as_bytes())).is_ok() {
                    others.remove(&name);
                }
            }
        }
        (hop, others)
    }

    fn read_length(&mut self, value: &[u8]) {
        for digits in items(value) {
            let number = digits.iter().try_fold(0_u64, |number, digit| {
                number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
            });
            self.length = match (self.length, number.filter(|_| !digits.is_empty())) {
                (Ok(before), Some(number)) if before.is_none_or(|it| it == number) => {
                    Ok(Some(number))
                }
                _ => Err(BadLength),
            };
        }
    }

    fn read_codings(&mut self, value: &[u8]) {
        self.codings.fields += 1;
        for coding in items(value) {
            if coding.eq_ignore_ascii_case(b"chunked") {
                self.codings.chunked += 1;
            } else if coding.is_empty() || coding.eq_ignore_ascii_case(b"identity") {
                self.codings.idle += 1;
            } else {
                self.codings.other += 1;
            }
        }
    }

    /// Any other option names a field that is for this connection alone.
    fn read_options(&mut self, value: &[u8], named: &mut Vec<Vec<u8>>) {
        for option in items(value) {
            if option.eq_ignore_ascii_case(b"close") {
                self.closes = true;
            } else if option.eq_ignore_ascii_case(b"keep-alive") {
                self.stays_open = true;
            } else {
                named.push(option.to_ascii_lowercase());
            }
        }
    }
}
