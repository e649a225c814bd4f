//! Who may read the status, and who may change the run.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};

use super::AdminToken;
use super::routes::Refusal;

/// The default lets nobody change anything.
#[derive(Debug, Default)]
pub(super) enum Access {
    #[default]
    ReadOnly,
    /// The run made it, for use on this machine.
    Made(AdminToken),
    Given(AdminToken),
}

impl Access {
    pub(super) fn token(&self) -> Option<&AdminToken> {
        match self {
            Self::ReadOnly => None,
            Self::Made(token) | Self::Given(token) => Some(token),
        }
    }

    pub(super) fn may_read(&self, headers: &HeaderMap, peer: IpAddr) -> Result<(), Refusal> {
        if peer.is_loopback() && names_this_machine(headers) {
            return Ok(());
        }
        self.check_token(headers, "from another machine, or under a domain name, this")
    }

    pub(super) fn may_change(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let why = match self {
            Self::ReadOnly => "this run has no admin token, so it takes no changes",
            _ if comes_from_another_page(headers) => "another web page may not make changes",
            Self::Made(_) if !names_this_machine(headers) => {
                "under a domain name, changes need a token that was given with --admin-token-file; or use 127.0.0.1"
            }
            _ => return self.check_token(headers, "a change"),
        };
        Err(Refusal::new(StatusCode::FORBIDDEN, why))
    }

    /// Only a header counts: a browser would add a cookie to another page's requests too.
    fn check_token(&self, headers: &HeaderMap, what: &str) -> Result<(), Refusal> {
        let offered = text(headers, AUTHORIZATION.as_str())
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let why = match (self.token(), offered) {
            (Some(token), Some((_, offered))) if token.matches(offered.trim()) => return Ok(()),
            (_, Some(_)) => "that is not this run's admin token".to_owned(),
            (_, None) => format!("{what} needs the admin token, as `Authorization: Bearer TOKEN`"),
        };
        Err(Refusal::new(StatusCode::UNAUTHORIZED, why))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Whoever owns a domain can point it at 127.0.0.1, and its pages then count as ours to a browser.
/// Nobody owns an address, `localhost` or a name without a dot.
fn names_this_machine(headers: &HeaderMap) -> bool {
    text(headers, HOST.as_str()).is_none_or(|host| {
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
            name.parse::<IpAddr>().is_ok() || !name.contains('.') || name.ends_with(".localhost")
        })
    })
}

/// A browser's own verdict comes first, since a proxy in between may have rewritten `Host`.
fn comes_from_another_page(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, ORIGIN.as_str())) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => origin
            .split_once("://")
            .zip(text(headers, HOST.as_str()))
            .is_none_or(|((_, origin), host)| !origin.eq_ignore_ascii_case(host)),
        (None, None) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "authorization: Bearer key";

    fn headers(lines: &[&str]) -> HeaderMap {
        let pairs = lines.iter().map(|line| line.split_once(": ").unwrap());
        pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn code(verdict: Result<(), Refusal>) -> u16 {
        verdict.map_or_else(|refusal| refusal.code.as_u16(), |()| 200)
    }

    #[test]
    fn reading_is_free_only_from_this_machine_under_a_name_that_nobody_owns() {
        let access = Access::Given("key".parse().unwrap());
        for (peer, lines, expected) in [
            ("127.0.0.1", &["host: 127.0.0.1:8101"][..], 200),
            ("::1", &["host: [::1]:8101"], 200),
            ("127.0.0.1", &["host: localhost:9000"], 200),
            ("127.0.0.1", &["host: rebound.example:8101"], 401),
            ("127.0.0.1", &["host: 127.0.0.1.example"], 401),
            ("192.0.2.7", &["host: localhost"], 401),
            ("192.0.2.7", &["host: gate.example", KEY], 200),
        ] {
            let verdict = access.may_read(&headers(lines), peer.parse().unwrap());
            assert_eq!(code(verdict), expected, "{peer} {lines:?}");
        }
    }

    #[test]
    fn a_change_needs_the_token_and_must_not_come_from_another_page() {
        let (here, token) = ("host: 127.0.0.1:8101", "key".parse::<AdminToken>().unwrap());
        let (made, given) = (Access::Made(token.clone()), Access::Given(token));
        let proxied = [here, KEY, "origin: https://gate.example", "sec-fetch-site: same-origin"];
        let named = ["host: gate.example", KEY, "origin: http://gate.example"];
        for (access, lines, expected) in [
            (&made, &[here, KEY][..], 200),
            (&made, &[here, KEY, "origin: http://127.0.0.1:8101"], 200),
            (&made, &[here], 401),
            (&made, &[here, "authorization: Bearer ke"], 401),
            (&made, &[here, "authorization: Basic key"], 401),
            (&made, &[here, KEY, "origin: http://127.0.0.1:3000"], 403),
            (&made, &[here, KEY, "origin: null"], 403),
            (&given, &[here, KEY, "sec-fetch-site: same-site"], 403),
            (&made, &named, 403),
            (&given, &named, 200),
            (&given, &proxied, 200),
            (&Access::ReadOnly, &[here, KEY], 403),
        ] {
            assert_eq!(code(access.may_change(&headers(lines))), expected, "{access:?} {lines:?}");
        }
    }
}
