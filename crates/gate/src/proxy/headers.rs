//! The headers that belong to one connection and must not cross the gate.

use http::header::{CONNECTION, EXPECT, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::wire::tokens;

static HOP_BY_HOP: [HeaderName; 9] = [
    CONNECTION,
    TRANSFER_ENCODING,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    HeaderName::from_static("proxy-authenticate"),
    PROXY_AUTHORIZATION,
    TE,
    UPGRADE,
    // The gate has already told the client to go on.
    EXPECT,
];

pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<HeaderName> = tokens(headers, CONNECTION)
        .filter(|name| headers.contains_key(*name))
        .filter_map(|name| name.parse().ok())
        .collect();
    let is_of_one_hop = |name: &&HeaderName| HOP_BY_HOP.contains(name) || named.contains(name);
    while let Some(name) = headers.keys().find(is_of_one_hop).cloned() {
        headers.remove(name);
    }
}

/// No other upgrade passes: h2c would carry requests that the gate never sees.
pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    tokens(headers, UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case("websocket"))
}

pub(super) fn add_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}
