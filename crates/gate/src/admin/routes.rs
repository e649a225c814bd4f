//! What each admin route answers.

use std::net::IpAddr;

use bytes::Bytes;
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use serde::Serialize;
use serde_json::json;

use super::dashboard::Shown;
use super::{Dashboard, Snapshot, metrics, steer};

const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const POLICY: &str = "default-src 'none'; connect-src 'self'; img-src data:; style-src 'self'; script-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const STYLE: &str = concat!(
    include_str!("../../../report/assets/uplot/uPlot.min.css"),
    include_str!("../../../report/assets/report.css"),
    include_str!("page/dashboard.css")
);
const UPLOT: &str = concat!(
    "/*\n",
    include_str!("../../../report/assets/uplot/LICENSE"),
    "*/\n",
    include_str!("../../../report/assets/uplot/uPlot.iife.min.js")
);
/// They hold no figures, so anyone may have them.
const PAGE_FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page/style.css", "text/css; charset=utf-8", STYLE),
    ("/page/uplot.js", SCRIPT, UPLOT),
    ("/page/charts.js", SCRIPT, include_str!("page/charts.js")),
    ("/page/glance.js", SCRIPT, include_str!("page/glance.js")),
    ("/page/main.js", SCRIPT, include_str!("page/main.js")),
    ("/page/steer.js", SCRIPT, include_str!("page/steer.js")),
    ("/page/tables.js", SCRIPT, include_str!("page/tables.js")),
    ("/page/text.js", SCRIPT, include_str!("page/text.js")),
];

type Reply = Response<Full<Bytes>>;

#[derive(Debug)]
pub(super) struct Refusal {
    pub(super) code: StatusCode,
    pub(super) why: String,
}

impl Refusal {
    pub(super) fn new(code: StatusCode, why: impl ToString) -> Self {
        Self { code, why: why.to_string() }
    }

    fn reply(self) -> Reply {
        let mut reply =
            reply(self.code, "application/json", json!({ "error": self.why }).to_string() + "\n");
        if self.code == StatusCode::UNAUTHORIZED {
            reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        reply
    }
}

pub(super) struct Routes {
    pub(super) dashboard: Dashboard,
    pub(super) snapshot: Box<dyn Fn() -> Snapshot + Send + Sync>,
}

impl Routes {
    pub(super) async fn answer(&self, request: Request<Incoming>, peer: IpAddr) -> Reply {
        let (is_steer, method) = (request.uri().path() == "/steer", request.method().clone());
        let answer = match method {
            Method::POST if is_steer => self.change(request, peer).await,
            Method::GET | Method::HEAD if !is_steer => self.read(&request, peer),
            _ => {
                let allowed = if is_steer { "POST" } else { "GET, HEAD" };
                let why = format!("this route takes {allowed}");
                let mut reply = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, why).reply();
                reply.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
                Ok(reply)
            }
        };
        answer.unwrap_or_else(Refusal::reply)
    }

    fn shown(&self) -> Shown {
        self.dashboard.add_to((self.snapshot)())
    }

    fn read(&self, request: &Request<Incoming>, peer: IpAddr) -> Result<Reply, Refusal> {
        let guarded = || self.dashboard.access().may_read(request.headers(), peer);
        match request.uri().path() {
            "/healthz" if (self.snapshot)().traffic.draining => {
                Ok(reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "draining\n"))
            }
            "/healthz" => Ok(reply(StatusCode::OK, TEXT, "ok\n")),
            "/metrics" => {
                let text = metrics::encode(&self.shown()).map_err(failure)?;
                Ok(reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text))
            }
            "/status" => {
                guarded()?;
                json_reply(StatusCode::OK, serde_json::to_string_pretty(&self.shown()))
            }
            "/history" => {
                guarded()?;
                let query = request.uri().query().unwrap_or_default();
                let (span_s, from_s) = (seconds(query, "span_s")?, seconds(query, "from_s")?);
                json_reply(
                    StatusCode::OK,
                    serde_json::to_string(&self.dashboard.past(span_s, from_s)),
                )
            }
            path => match PAGE_FILES.iter().find(|(name, ..)| *name == path) {
                Some(&(_, content_type, text)) => Ok(reply(StatusCode::OK, content_type, text)),
                None => Err(Refusal::new(
                    StatusCode::NOT_FOUND,
                    "try /, /healthz, /status, /history, /metrics or POST /steer",
                )),
            },
        }
    }

    async fn change(&self, request: Request<Incoming>, peer: IpAddr) -> Result<Reply, Refusal> {
        #[derive(Serialize)]
        struct Answer {
            applied: bool,
            changes: Vec<String>,
            status: Shown,
        }
        let allowed = self.dashboard.access().may_change(request.headers());
        allowed.inspect_err(|_| self.dashboard.count_refusal())?;
        let (changes, applied) =
            steer::carry_out(request.into_body(), peer, &self.dashboard).await?;
        let code = if applied { StatusCode::OK } else { StatusCode::ACCEPTED };
        json_reply(
            code,
            serde_json::to_string_pretty(&Answer { applied, changes, status: self.shown() }),
        )
    }
}

/// Zero if the query does not have it.
fn seconds(query: &str, name: &str) -> Result<f64, Refusal> {
    let given = query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let seconds = given.map_or(Some(0.0), |text| text.parse().ok().filter(|s: &f64| s.is_finite()));
    seconds.ok_or_else(|| {
        Refusal::new(StatusCode::BAD_REQUEST, format!("{name} must be a number of seconds"))
    })
}

fn failure(error: impl ToString) -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error)
}

fn json_reply(code: StatusCode, json: serde_json::Result<String>) -> Result<Reply, Refusal> {
    Ok(reply(code, "application/json", json.map_err(failure)? + "\n"))
}

fn reply(code: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = code;
    let headers = [
        (CONTENT_TYPE, content_type),
        (CACHE_CONTROL, "no-store"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    reply
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}
