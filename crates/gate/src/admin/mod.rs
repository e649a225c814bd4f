//! The admin listener. It only reads.

mod metrics;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::Full;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::sync::watch;
use wattgate_live::{Status, Workload};

use crate::proxy::Proxy;
use crate::traffic::Warning;
use crate::{Traffic, server, socket};

const TEXT: &str = "text/plain; charset=utf-8";
const PAGE: &str = include_str!("page.html");
const PAGE_POLICY: &str = "default-src 'none'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub(crate) struct Admin {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) draining: watch::Receiver<bool>,
    pub(crate) status: Box<dyn Fn() -> Status + Send + Sync>,
}

#[derive(Serialize)]
struct Snapshot {
    #[serde(flatten)]
    status: Status,
    upstream: String,
    #[serde(flatten)]
    traffic: Traffic,
}

impl Admin {
    pub(crate) async fn serve(self, listener: TcpListener) {
        let (admin, warning) = (Arc::new(self), Warning::default());
        loop {
            let stream = server::accept(&listener, &warning).await;
            socket::tune(&stream);
            let (admin, http1) =
                (Arc::clone(&admin), server::http1(admin.proxy.config.client_timeout));
            let service = service_fn(move |request| {
                let response = admin.answer(request.method(), request.uri().path());
                std::future::ready(Ok::<_, Infallible>(response))
            });
            tokio::spawn(http1.serve_connection(TokioIo::new(stream), service));
        }
    }

    fn answer(&self, method: &Method, path: &str) -> Response<Full<Bytes>> {
        let failed = |error: String| (StatusCode::INTERNAL_SERVER_ERROR, TEXT, error);
        let (status, content_type, body) = match path {
            _ if method != Method::GET && method != Method::HEAD => {
                (StatusCode::METHOD_NOT_ALLOWED, TEXT, "the admin listener only reads\n".into())
            }
            "/" => (StatusCode::OK, "text/html; charset=utf-8", PAGE.into()),
            "/healthz" if *self.draining.borrow() => {
                (StatusCode::SERVICE_UNAVAILABLE, TEXT, "draining\n".into())
            }
            "/healthz" => (StatusCode::OK, TEXT, "ok\n".into()),
            "/status" => match serde_json::to_string_pretty(&self.snapshot()) {
                Ok(json) => (StatusCode::OK, "application/json", json + "\n"),
                Err(error) => failed(error.to_string()),
            },
            "/metrics" => match metrics::encode(&self.snapshot()) {
                Ok(text) => (StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text),
                Err(error) => failed(error.to_string()),
            },
            _ => (StatusCode::NOT_FOUND, TEXT, "try /, /healthz, /status or /metrics\n".into()),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        let headers = [
            (CONTENT_TYPE, content_type),
            (CACHE_CONTROL, "no-store"),
            (CONTENT_SECURITY_POLICY, PAGE_POLICY),
            (ALLOW, "GET, HEAD"),
        ];
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }

    /// The loop's status is up to a tick old, so the queue is asked directly.
    fn snapshot(&self) -> Snapshot {
        let mut status = (self.status)();
        let load = self.proxy.admission.load();
        (status.in_flight, status.queued, status.tokens) =
            (load.in_flight, load.queued, load.tokens);
        let traffic = Traffic::of(&self.proxy, *self.draining.borrow());
        Snapshot { status, upstream: self.proxy.config.upstream.to_string(), traffic }
    }
}
