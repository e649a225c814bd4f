//! The flags for the admin token, and the client that `status` and `steer` call a run with.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde_json::Value;
use wattgate_gate::{AdminToken, Dashboard};
use wattgate_meters::http::{Client, Credentials, Options, Url};

use crate::commands::gate::parse_address;

const TOKEN_VARIABLE: &str = "WATTGATE_ADMIN_TOKEN";
/// Longer than a run waits for a change to apply.
const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, clap::Args)]
pub struct TokenArgs {
    /// File with the token that changes need, or set WATTGATE_ADMIN_TOKEN; without either, a run on loopback makes its own, which `wattgate steer` finds
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
}

impl TokenArgs {
    /// For a run that will listen on `address`.
    pub fn read_for(&self, address: SocketAddr) -> anyhow::Result<Option<AdminToken>> {
        let token = self.read()?;
        Dashboard::check(address, token.as_ref())?;
        Ok(token)
    }

    fn read(&self) -> anyhow::Result<Option<AdminToken>> {
        let Some(file) = &self.admin_token_file else {
            let given = std::env::var_os(TOKEN_VARIABLE).filter(|text| !text.is_empty());
            let token = given.map(|text| text.to_string_lossy().parse()).transpose();
            return token.with_context(|| format!("cannot use {TOKEN_VARIABLE}"));
        };
        // What names no file may be the token itself, given in its place.
        let name = if file.exists() { format!(" {}", file.display()) } else { String::new() };
        let cannot = || format!("cannot use --admin-token-file{name}");
        let text = wattgate_text::read(file, wattgate_text::SETTINGS_BYTES).with_context(cannot)?;
        text.parse().map(Some).with_context(cannot)
    }
}

#[derive(Debug, clap::Args)]
pub struct RemoteArgs {
    /// The run's admin listener: a port, an address or a URL
    // Parsed later, because clap's error would repeat a password.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8101")]
    admin: String,
    #[command(flatten)]
    token: TokenArgs,
}

impl RemoteArgs {
    pub fn open(&self) -> anyhow::Result<Remote> {
        let port = self.admin.trim_start_matches(':').parse::<u16>();
        let mut text = port.map_or_else(|_| self.admin.clone(), |port| format!("127.0.0.1:{port}"));
        // A gate that listens on every address is called on loopback.
        match text.parse::<SocketAddr>().ok().filter(|address| address.ip().is_unspecified()) {
            Some(SocketAddr::V4(any)) => text = format!("127.0.0.1:{}", any.port()),
            Some(SocketAddr::V6(any)) => text = format!("[::1]:{}", any.port()),
            None => {}
        }
        let url = Url::parse(&text).context("cannot use --admin")?;
        let mut token = self.token.read()?;
        if token.is_none()
            && let Some(address) = local_address(&url)
            && let Some(left) = AdminToken::left_for(address)
        {
            // Only to that very address: someone else may listen on another that `localhost` means.
            (text, token) = (address.to_string(), Some(left));
        }
        let credentials = token.as_ref().map(|token| Credentials::Bearer(token.reveal().into()));
        let client =
            Client::new(&text, Options { credentials, timeout: TIMEOUT, ..Options::default() })?;
        Ok(Remote { client, token })
    }
}

fn local_address(url: &Url) -> Option<SocketAddr> {
    let (_, authority) = url.origin().split_once("://").filter(|_| url.is_loopback())?;
    parse_address(authority).ok()
}

pub struct Remote {
    client: Client,
    pub token: Option<AdminToken>,
}

/// The run understood, and its answer is no.
#[derive(Debug)]
pub struct Declined(pub String);

impl Remote {
    /// A GET, or a POST if there is a body.
    pub fn ask(
        &self,
        route: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<Result<Value, Declined>> {
        let (url, body) = (self.client.url(), body.map(Value::to_string));
        let method = if body.is_some() { "POST" } else { "GET" };
        let headers = [("content-type", "application/json")];
        let reply = (self.client)
            .send(method, &url.join(route, &[]), &headers, body.as_deref().map(str::as_bytes))
            .map_err(|error| {
                anyhow!("no wattgate answers ({error}); name its admin listener with --admin")
            })?;
        let json: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let why = json["error"].as_str().map(|why| why.replace(char::is_control, " "));
        let has_status = json.get("status").unwrap_or(&json)["budgets"].is_array();
        match (reply.status, why) {
            (200 | 202, _) if has_status => Ok(Ok(json)),
            (409, Some(why)) => Ok(Err(Declined(why))),
            (401, Some(_)) => bail!(
                "{url} {}; give the run's own with --admin-token-file or {TOKEN_VARIABLE}. A token that the run made itself is found only on its machine, by its user and with its WATTGATE_STATE_DIR",
                if self.token.is_some() {
                    "refuses this admin token"
                } else {
                    "needs the admin token"
                }
            ),
            (400 | 403 | 408 | 413, Some(why)) => bail!("{why}"),
            (code, _) => bail!(
                "{url} answers {code}, and not as wattgate's admin listener does; give --admin the address that the run prints after \"admin on\""
            ),
        }
    }
}
