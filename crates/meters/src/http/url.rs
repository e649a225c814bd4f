//! A server's address, safe to show.

use std::fmt;
use std::net::IpAddr;

use http::Uri;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::HttpError;

/// Shown without its query, which may hold a key.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    origin: String,
    host: String,
    path: String,
    query: Option<String>,
}

impl Url {
    /// Without a scheme it is plain HTTP. A user name or password in it is refused.
    pub fn parse(text: &str) -> Result<Self, HttpError> {
        let refuse = |why: &str| Err(HttpError::Setup(why.into()));
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let scheme = scheme.to_ascii_lowercase();
        if scheme != "http" && scheme != "https" {
            return refuse("the URL must begin with http:// or https://");
        }
        // A password may hold any character, so an `@` anywhere could end one.
        if rest.contains('@') {
            return refuse(
                "a URL must not hold credentials, which other users could see; give them in a file or the environment (write any other @ as %40)",
            );
        }
        let uri = format!("{scheme}://{rest}").parse::<Uri>().ok();
        let Some((uri, authority)) = uri.as_ref().and_then(|uri| Some((uri, uri.authority()?)))
        else {
            return refuse("that is not a URL; write one such as https://host:port/path");
        };
        let has_port = authority.as_str() != authority.host();
        if authority.host().is_empty() || (has_port && authority.port().is_none()) {
            return refuse("the URL needs a host, and a port up to 65535 if it has one");
        }
        Ok(Self {
            origin: format!("{scheme}://{authority}"),
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            path: uri.path().to_owned(),
            query: uri.query().map(str::to_owned),
        })
    }

    /// Such as `https://host:8443`.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Such as `host:8443`.
    pub(crate) fn authority(&self) -> &str {
        self.origin.rsplit('/').next().unwrap_or_default()
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    pub fn is_tls(&self) -> bool {
        self.origin.starts_with("https:")
    }

    /// The target for this URL's path followed by `path`, with its query and `pairs`, encoded.
    pub fn join(&self, path: &str, pairs: &[(&str, &str)]) -> String {
        let base = if path.is_empty() { &self.path } else { self.path.trim_end_matches('/') };
        let encoded = pairs
            .iter()
            .map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        let query: Vec<String> = self.query.iter().cloned().chain(encoded).collect();
        let mark = if query.is_empty() { "" } else { "?" };
        format!("{base}{path}{mark}{}", query.join("&"))
    }

    /// The target that a link means, unless it leads to another server.
    pub(crate) fn target_of(&self, link: &str) -> Option<String> {
        let target = link.strip_prefix(&self.origin).unwrap_or(link);
        let target = target.split('#').next()?;
        (target.starts_with('/') && !target.starts_with("//")).then(|| target.to_owned())
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.path.trim_end_matches('/'))
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_password_nor_a_query_is_ever_shown() {
        for text in ["https://me:secret@bmc", "me:se/cret@bmc", "http://bmc:secret", "secret://x"] {
            assert!(!Url::parse(text).unwrap_err().to_string().contains("cret"), "{text}");
        }
        let url = Url::parse("prom:9090/base/?key=secret").unwrap();
        assert_eq!(url.to_string(), "http://prom:9090/base");
        assert_eq!(url.join("/q", &[("query", "a&b")]), "/base/q?key=secret&query=a%26b");
    }

    #[test]
    fn links_to_other_servers_are_not_followed() {
        let url = Url::parse("https://bmc").unwrap();
        assert_eq!(url.target_of("https://bmc/a#/b").as_deref(), Some("/a"));
        for link in ["https://bmc.example/a", "//other/a", "http://bmc/a", "https://bmc:1/a"] {
            assert_eq!(url.target_of(link), None, "{link}");
        }
    }
}
