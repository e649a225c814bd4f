//! Where the upstream is. Credentials in its URL are sent to it and shown nowhere.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use crate::GateError;

/// `http[s]://[user:password@]host[:port][/base]`. It displays without its credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UpstreamUrl {
    pub(super) is_https: bool,
    host: String,
    port: u16,
    pub(super) host_header: HeaderValue,
    basic_auth: Option<HeaderValue>,
    origin: String,
    base_path: String,
}

impl UpstreamUrl {
    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// A name that is the same for the usual ways of writing one server's URL.
    pub fn identity(&self) -> String {
        let host = if self.is_loopback() { "localhost" } else { &self.host };
        format!("{host}:{}{}", self.port, self.root_path())
    }

    /// Unlike [`identity`](Self::identity), it tells 127.0.0.2 from 127.0.0.1.
    pub(crate) fn is_same_server(&self, other: &Self) -> bool {
        let is_named = [self, other].iter().any(|url| url.host == "localhost");
        self.identity() == other.identity() && (is_named || self.host == other.host)
    }

    fn is_loopback(&self) -> bool {
        let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
        self.host == "localhost" || self.host.parse().is_ok_and(is_local)
    }

    pub(crate) fn is_served_by(&self, listener: SocketAddr) -> bool {
        let is_any_loopback = listener.ip().is_unspecified() || self.host == "localhost";
        self.port == listener.port()
            && (self.host.parse() == Ok(listener.ip()) || is_any_loopback && self.is_loopback())
    }

    pub(crate) fn basic_auth(&self) -> Option<&HeaderValue> {
        self.basic_auth.as_ref()
    }

    pub(crate) fn set_basic_auth(&mut self, header: HeaderValue) {
        self.basic_auth = Some(header);
    }

    pub(crate) fn origin(&self) -> &str {
        &self.origin
    }

    pub(crate) fn base_path(&self) -> &str {
        &self.base_path
    }

    /// The base path without the `/v1` that OpenAI clients put at the end of theirs.
    pub(crate) fn root_path(&self) -> &str {
        self.base_path.strip_suffix("/v1").unwrap_or(&self.base_path)
    }

    /// What to ask the upstream for, when a client asks the gate for `asked`.
    pub(crate) fn target(&self, asked: Uri) -> Option<Uri> {
        let target = asked.path_and_query().filter(|target| target.path().starts_with('/'))?;
        let base =
            if target.path().starts_with("/v1/") { self.root_path() } else { &self.base_path };
        if base.is_empty() && target.as_str().starts_with('/') {
            return Some(if asked.authority().is_none() { asked } else { target.clone().into() });
        }
        let query = target.query().map(|query| format!("?{query}")).unwrap_or_default();
        format!("{base}{}{query}", target.path()).parse().ok()
    }

    /// The gate's path for a redirect that points at the upstream itself.
    pub(crate) fn relative(&self, location: &str) -> Option<HeaderValue> {
        let is_path = location.starts_with('/') && !location.starts_with("//");
        let rest = location.strip_prefix(&self.origin).or(is_path.then_some(location))?;
        as_path(rest.strip_prefix(self.root_path())?)
    }

    /// As [`relative`](Self::relative), with the base path left in.
    pub(crate) fn without_origin(&self, location: &str) -> Option<HeaderValue> {
        as_path(location.strip_prefix(&self.origin)?)
    }
}

/// What is left of a URL, as a redirect that stays on the host that was asked.
fn as_path(rest: &str) -> Option<HeaderValue> {
    let opening = match rest.as_bytes() {
        [] | [b'?' | b'#', ..] => "/",
        // Clients would take what follows for another host.
        [b'/', b'/' | b'\\' | b'\t', ..] => "/.",
        [b'/', ..] => "",
        _ => return None,
    };
    format!("{opening}{rest}").parse().ok()
}

impl FromStr for UpstreamUrl {
    type Err = GateError;

    fn from_str(text: &str) -> Result<Self, GateError> {
        let unreadable =
            || GateError::Url("cannot be read (percent-encode a password's / ? # and @)");
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let scheme = scheme.to_ascii_lowercase();
        let (is_https, default_port) = match scheme.as_str() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return Err(GateError::Url("must begin with http:// or https://")),
        };
        if rest.contains(['?', '#']) {
            return Err(GateError::Url("cannot have a query or a fragment"));
        }
        let uri: Uri = format!("{scheme}://{rest}").parse().map_err(|_| unreadable())?;
        let authority =
            uri.authority().filter(|_| !uri.path().contains('@')).ok_or_else(unreadable)?;
        let (credentials, address) =
            authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        if host.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(GateError::Url("has no host"));
        }
        let port = match authority.port_u16() {
            None if address == authority.host() => default_port,
            None | Some(0) => return Err(GateError::Url("needs a port from 1 to 65535")),
            Some(port) => port,
        };
        Ok(Self {
            is_https,
            host,
            port,
            host_header: address.parse().map_err(|_| unreadable())?,
            basic_auth: basic_auth(credentials),
            origin: format!("{scheme}://{address}"),
            base_path: uri.path().trim_end_matches('/').to_owned(),
        })
    }
}

fn basic_auth(credentials: &str) -> Option<HeaderValue> {
    let mut pair: Vec<u8> = percent_decode_str(credentials).collect();
    if !credentials.contains(':') {
        pair.push(b':');
    }
    let mut header: HeaderValue = format!("Basic {}", BASE64_STANDARD.encode(pair)).parse().ok()?;
    header.set_sensitive(true);
    (!credentials.is_empty()).then_some(header)
}

impl fmt::Display for UpstreamUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.base_path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> UpstreamUrl {
        text.parse().unwrap()
    }

    #[test]
    fn credentials_are_never_shown() {
        let url = url("https://me:s%40cret@[::1]:8443/base/");
        assert_eq!(url.to_string(), "https://[::1]:8443/base");
        assert_eq!(url.basic_auth.as_ref().unwrap(), "Basic bWU6c0BjcmV0");
        assert!(!format!("{url:?}").contains("cret") && !format!("{url:?}").contains("bWU6"));
    }

    #[test]
    fn what_is_not_an_upstream_is_refused() {
        for text in
            ["", "8000", "ftp://a", "http://", "http://a:99999", "http://a?k=1", "http://a:1/b@c"]
        {
            assert!(text.parse::<UpstreamUrl>().is_err(), "{text}");
        }
        assert_eq!(url("localhost:8000").identity(), url("http://127.0.0.1:8000/v1").identity());
    }

    #[test]
    fn only_a_redirect_to_the_upstream_becomes_a_path_and_never_names_another_host() {
        for (upstream, location, path) in [
            ("http://a:1", "http://a:1", Some("/")),
            ("http://a:1", "http://a:1?x=1", Some("/?x=1")),
            ("http://a:1", "http://a:1//b/c", Some("/.//b/c")),
            ("http://a:1/b", "http://a:1/b#c", Some("/#c")),
            ("http://a:1/b", "/b/c", Some("/c")),
            ("http://a:1/b", "/bc", None),
            ("http://a:1", "http://a:12/b", None),
            ("http://a:1", "//b/c", None),
            ("http://a:1", "?x=1", None),
        ] {
            let found = url(upstream).relative(location);
            assert_eq!(found, path.map(HeaderValue::from_static), "{location}");
        }
    }

    #[test]
    fn the_base_path_goes_in_front_and_v1_is_not_doubled() {
        for (upstream, asked, target) in [
            ("http://a/", "/v1/models?x=%20", "/v1/models?x=%20"),
            ("http://a", "http://elsewhere/health", "/health"),
            ("http://a/b", "/v1/models?x", "/b/v1/models?x"),
            ("http://a/b/v1", "/v1/models", "/b/v1/models"),
            ("http://a/v1", "/models", "/v1/models"),
        ] {
            assert_eq!(url(upstream).target(asked.parse().unwrap()).unwrap(), target);
        }
    }
}
