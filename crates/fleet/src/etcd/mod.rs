//! etcd's JSON gateway, over whichever endpoint answers.

mod txn;

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wattgate_meters::http::{Client, Credentials, Options};

pub(crate) use self::txn::{Outcome, Txn};
use crate::{Access, Address, FleetError};

/// gRPC's status codes, which the gateway passes on.
const UNAUTHENTICATED: u32 = 16;
const PERMISSION_DENIED: u32 = 7;
const NO_SPACE: u32 = 8;
/// Cancelled, unknown, timed out, internal and unavailable: this endpoint, or the quorum, is down.
const PASSING: [u32; 5] = [1, 2, 4, 13, 14];

#[derive(Debug, Deserialize)]
struct Denial {
    code: u32,
    #[serde(default)]
    message: String,
}

pub(crate) struct Etcd {
    endpoints: Vec<Client>,
    /// The same with more time, for reading a whole pool. They connect only when used.
    patient: Vec<Client>,
    /// The one that last answered.
    current: usize,
    credentials: Option<Credentials>,
    token: Option<String>,
}

impl Etcd {
    /// `spread` picks the endpoint to try first, so that members do not all use one.
    pub(crate) fn new(
        address: &Address,
        access: &Access,
        timeout: Duration,
        spread: u64,
    ) -> Result<Self, FleetError> {
        let (ca_file, identity) = (access.ca_file.clone(), access.identity.clone());
        let options = Options { ca_file, identity, ..Options::default() };
        let clients = |timeout| {
            let options = Options { timeout, ..options.clone() };
            let each =
                address.endpoints.iter().map(|url| Client::new(url.origin(), options.clone()));
            each.collect::<Result<Vec<_>, _>>()
        };
        let (endpoints, patient) = (clients(timeout)?, clients(3 * timeout)?);
        let credentials = Credentials::find("WATTGATE_ETCD", access.credentials_file.as_deref())?;
        let token = match &credentials {
            Some(Credentials::Bearer(token)) => Some(token.clone()),
            _ => None,
        };
        Ok(Self {
            current: spread as usize % endpoints.len().max(1),
            endpoints,
            patient,
            credentials,
            token,
        })
    }

    /// One that timed out may have been stored all the same, and then fails its comparisons on the
    /// next endpoint. Callers read again when that happens.
    pub(crate) fn txn(&mut self, txn: &Txn) -> Result<Outcome, FleetError> {
        self.call("/v3/kv/txn", &json!(txn))
    }

    /// As [`txn`](Self::txn), for a large answer.
    pub(crate) fn large_txn(&mut self, txn: &Txn) -> Result<Outcome, FleetError> {
        std::mem::swap(&mut self.endpoints, &mut self.patient);
        let outcome = self.txn(txn);
        std::mem::swap(&mut self.endpoints, &mut self.patient);
        outcome
    }

    /// Drops all history before `revision`, of every key in this etcd.
    pub(crate) fn compact(&mut self, revision: u64) -> Result<(), FleetError> {
        match self.call::<Value>("/v3/kv/compaction", &json!({ "revision": revision.to_string() }))
        {
            Err(FleetError::Etcd(why)) if why.contains("revision") => Ok(()),
            done => done.map(drop),
        }
    }

    fn call<T: DeserializeOwned>(&mut self, path: &str, body: &Value) -> Result<T, FleetError> {
        let mut failures = Vec::new();
        for _ in 0..self.endpoints.len() {
            match self.call_current(path, body) {
                Err(FleetError::Unreachable(why)) => failures.push(why),
                answered => return answered,
            }
            self.current = (self.current + 1) % self.endpoints.len();
        }
        // A server that wants a client certificate may only hang up.
        let hung_up =
            |why: &String| ["pipe", "reset", "certificate"].iter().any(|it| why.contains(it));
        if self.endpoints.iter().any(|it| it.url().is_tls()) && failures.iter().any(hung_up) {
            failures.push("a client certificate goes in --etcd-cert and --etcd-key".into());
        }
        Err(FleetError::Unreachable(failures.join("; ")))
    }

    fn call_current<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: &Value,
    ) -> Result<T, FleetError> {
        let mut answer = self.post(path, body)?;
        if let (Err(denial), Some(Credentials::Basic { user, password })) =
            (&answer, &self.credentials)
            && denial.wants_a_token()
        {
            let login = json!({ "name": user, "password": password });
            self.token = None;
            let granted = self.post::<Value>("/v3/auth/authenticate", &login)?;
            let granted = granted.map_err(|denial| self.explain(&denial))?;
            self.token = granted["token"].as_str().map(str::to_owned);
            answer = self.post(path, body)?;
        }
        answer.map_err(|denial| self.explain(&denial))
    }

    fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &Value,
    ) -> Result<Result<T, Denial>, FleetError> {
        let client = &self.endpoints[self.current];
        let mut headers = vec![("content-type", "application/json")];
        headers.extend(self.token.as_deref().map(|token| ("authorization", token)));
        let reply = client.send("POST", path, &headers, Some(body.to_string().as_bytes()))?;
        if reply.status == 400 && reply.body.starts_with(b"CommonName") {
            return Err(FleetError::Setup(
                "with authentication on, etcd's JSON gateway refuses a client certificate that has a common name; make one without".into(),
            ));
        }
        let answer = match reply.status {
            200 => serde_json::from_slice(&reply.body).map(Ok),
            _ => serde_json::from_slice(&reply.body).map(Err),
        };
        answer.map_err(|_| {
            let (origin, status) = (client.url().origin(), reply.status);
            FleetError::Unreachable(format!(
                "{origin} answers {status}, but not as etcd's JSON gateway does; it needs etcd 3.4 or later, with enable-grpc-gateway on"
            ))
        })
    }

    fn explain(&self, denial: &Denial) -> FleetError {
        let message: String = denial.message.escape_debug().take(300).collect();
        let message = self.credentials.as_ref().map_or(message.clone(), |it| it.redact(&message));
        let hint = match denial.code {
            _ if denial.wants_a_token() => {
                "; set WATTGATE_ETCD_USER and WATTGATE_ETCD_PASSWORD, or give --etcd-credentials"
            }
            PERMISSION_DENIED => "; the user needs readwrite on the prefix wattgate/",
            NO_SPACE => "; compact and defragment etcd, then disarm its alarm",
            _ => "",
        };
        let text = format!("{} says: {message}{hint}", self.endpoints[self.current].url().origin());
        if PASSING.contains(&denial.code) {
            FleetError::Unreachable(text)
        } else {
            FleetError::Etcd(text)
        }
    }
}

impl Denial {
    fn wants_a_token(&self) -> bool {
        let words = ["user name is empty", "auth store is old", "invalid auth token"];
        self.code == UNAUTHENTICATED || words.iter().any(|words| self.message.contains(words))
    }
}
