//! Logs in to a server and fetches its events.

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use wattgate_meters::http::{Client, Credentials, HttpError, Options, Reply};

use super::{Server, text};
use crate::event::Event;
use crate::file::tidy;

const VARIABLES: &str = "WATTGATE_OPENADR";
/// The most that a server need accept.
const PAGE: usize = 50;
const MOST_EVENTS: usize = 10_000;
const MOST_LISTED_BYTES: usize = 32 << 20;
const MOST_REPLY_BYTES: u64 = 8 << 20;
/// A token is renewed when this much of its life is spent.
const TOKEN_LIFE_USED: f64 = 0.8;
const JSON: (&str, &str) = ("accept", "application/json");
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

type Listed = BTreeMap<String, Value>;

pub(super) struct Vtn {
    server: Server,
    client: Client,
    token: Option<Token>,
}

struct Token {
    secret: String,
    renew_at: Option<Instant>,
}

impl Vtn {
    pub(super) fn new(server: &Server) -> Result<Self, HttpError> {
        credentials(server)?;
        let client = connect(server, &server.url, None)?;
        Ok(Self { server: server.clone(), client, token: None })
    }

    /// Every event that the server shows us, by id.
    pub(super) fn events(&mut self, known: &[Event]) -> Result<Listed, HttpError> {
        let mut listed = Listed::new();
        let pages = self.list_all(&mut listed)?;
        // A deletion between two pages moves another event out of sight, as if it were cancelled.
        if pages > 1 && known.iter().any(|event| !listed.contains_key(&event.id)) {
            self.list_all(&mut listed)?;
        }
        Ok(listed)
    }

    /// Gives the most pages that a listing had.
    fn list_all(&mut self, listed: &mut Listed) -> Result<usize, HttpError> {
        let Server { program, targets, .. } = self.server.clone();
        let mut query = Vec::from_iter(program.as_deref().map(|id| ("programID", id)));
        let pages = self.list(&query, listed)?;
        if targets.is_empty() {
            return Ok(pages);
        }
        // A 3.1 server may show targeted events only when asked. A 3.0 server has shown them.
        query.extend(targets.iter().map(|target| ("targets", target.as_str())));
        match self.list(&query, listed) {
            Err(HttpError::Status { status: 400 | 422, .. }) => Ok(pages),
            targeted => Ok(pages.max(targeted?)),
        }
    }

    /// A short page may not be the last, since a server may cap the limit.
    fn list(&mut self, query: &[(&str, &str)], listed: &mut Listed) -> Result<usize, HttpError> {
        let (mut found, mut skip, mut bytes, mut pages) = (Listed::new(), 0, 0, 0);
        loop {
            let (from, limit) = (skip.to_string(), PAGE.to_string());
            let query = [query, &[("skip", from.as_str()), ("limit", limit.as_str())]].concat();
            let reply = self.get("/events", &query)?;
            let page: Vec<Value> = serde_json::from_slice(&reply.body).map_err(|_| {
                let url = self.client.url();
                HttpError::Transport(format!("{url}/events gives no list of events; check `url`"))
            })?;
            (skip, bytes) = (skip + page.len(), bytes + reply.body.len());
            if skip > MOST_EVENTS || bytes > MOST_LISTED_BYTES {
                return Err(HttpError::TooLarge(
                    "the server lists over 10,000 events or 32 MiB; set `program`".into(),
                ));
            }
            let before = found.len();
            for event in page {
                let id = text(&event["id"]).ok_or_else(|| {
                    HttpError::Transport("the server lists an event without an id".into())
                })?;
                found.insert(tidy(&id), event);
            }
            if found.len() == before {
                listed.append(&mut found);
                return Ok(pages);
            }
            pages += 1;
        }
    }

    /// Null if the server does not show it.
    pub(super) fn program(&mut self, id: &str) -> Result<Value, String> {
        match self.get(&format!("/programs/{}", encoded(id).replace("%2D", "-")), &[]) {
            Ok(reply) => Ok(serde_json::from_slice(&reply.body).unwrap_or_default()),
            Err(HttpError::Status { status: 400..=405 | 501, .. }) => Ok(Value::Null),
            Err(error) => Err(error.to_string()),
        }
    }

    fn get(&mut self, path: &str, query: &[(&str, &str)]) -> Result<Reply, HttpError> {
        self.token.take_if(|token| token.renew_at.is_some_and(|at| at <= Instant::now()));
        let had_token = self.token.is_some();
        if !had_token {
            self.token = self.log_in()?;
        }
        let bearer = self.token.as_ref().map(|token| format!("Bearer {}", token.secret));
        let mut headers = vec![JSON];
        headers.extend(bearer.as_deref().map(|bearer| ("authorization", bearer)));
        let reply =
            self.client.send("GET", &self.client.url().join(path, query), &headers, None)?;
        let status = reply.status;
        if matches!(status, 401 | 403) {
            self.token = None;
            if had_token {
                return self.get(path, query);
            }
        }
        self.client.checked(reply).map_err(|error| match status {
            401 | 403 if bearer.is_none() => HttpError::Status {
                status,
                message: format!(
                    "{error}; set {VARIABLES}_CLIENT_ID and {VARIABLES}_CLIENT_SECRET"
                ),
            },
            _ => error,
        })
    }

    /// The credentials are read afresh, since they may have been rotated.
    fn log_in(&self) -> Result<Option<Token>, HttpError> {
        let (id, secret) = match credentials(&self.server)? {
            None => return Ok(None),
            Some(Credentials::Bearer(secret)) => return Ok(Some(Token { secret, renew_at: None })),
            Some(Credentials::Basic { user, password }) => (user, password),
        };
        let own = format!("{}/auth/token", self.client.url());
        let url = self.server.token_url.as_ref().unwrap_or(&own);
        match self.ask_for_token(url, &id, &secret) {
            Err(error @ HttpError::Status { status: 404 | 405 | 501, .. }) if *url == own => {
                self.ask_for_token(&self.named_token_url()?.ok_or(error)?, &id, &secret).map(Some)
            }
            token => token.map(Some),
        }
    }

    /// A 3.1 server names its token server. The secret goes to another host only if the user says.
    fn named_token_url(&self) -> Result<Option<String>, HttpError> {
        let reply = self.client.get(&self.client.url().join("/auth/server", &[]))?;
        let named: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        match text(&named["tokenURL"]) {
            Some(url) if !url.starts_with(&format!("{}/", self.client.url().origin())) => {
                Err(HttpError::Setup(format!(
                    "the server has its tokens issued by {}; if that is right, give it as `token_url`",
                    tidy(&url)
                )))
            }
            url => Ok(url),
        }
    }

    /// OpenADR puts the client's secret in the form; other OAuth servers want it in a header.
    fn ask_for_token(&self, url: &str, id: &str, secret: &str) -> Result<Token, HttpError> {
        let scope = self.server.scope.as_deref().map(|it| format!("&scope={}", encoded(it)));
        let grant = format!("grant_type=client_credentials{}", scope.unwrap_or_default());
        let asked_at = Instant::now();
        let post = |credentials, form: &str| {
            let client = connect(&self.server, url, credentials)?;
            client.checked(client.send(
                "POST",
                client.url().path(),
                &[JSON, FORM],
                Some(form.as_bytes()),
            )?)
        };
        let form = format!("{grant}&client_id={}&client_secret={}", encoded(id), encoded(secret));
        let reply = match post(None, &form) {
            Err(HttpError::Status { status: 400 | 401, .. }) => {
                post(Some(Credentials::Basic { user: id.into(), password: secret.into() }), &grant)?
            }
            reply => reply?,
        };
        let answer: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let life_s = text(&answer["expires_in"]).and_then(|seconds| seconds.parse::<f64>().ok());
        let life = life_s.and_then(|it| Duration::try_from_secs_f64(TOKEN_LIFE_USED * it).ok());
        Ok(Token {
            secret: text(&answer["access_token"]).ok_or_else(|| {
                HttpError::Transport("the token server's reply holds no access_token".into())
            })?,
            renew_at: life.and_then(|life| asked_at.checked_add(life)),
        })
    }
}

fn connect(
    server: &Server,
    url: &str,
    credentials: Option<Credentials>,
) -> Result<Client, HttpError> {
    let ca_file = server.ca_file.clone();
    Client::new(
        url,
        Options { credentials, ca_file, most_bytes: MOST_REPLY_BYTES, ..Options::default() },
    )
}

fn credentials(server: &Server) -> Result<Option<Credentials>, HttpError> {
    let variable = |name| env::var(format!("{VARIABLES}_{name}")).ok().filter(|it| !it.is_empty());
    match (&server.credentials, variable("CLIENT_ID"), variable("CLIENT_SECRET")) {
        (None, Some(user), Some(password)) => Ok(Some(Credentials::Basic { user, password })),
        (file @ Some(_), ..) | (file, None, None) => Credentials::find(VARIABLES, file.as_deref()),
        _ => Err(HttpError::Setup(format!(
            "set both {VARIABLES}_CLIENT_ID and {VARIABLES}_CLIENT_SECRET"
        ))),
    }
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
