//! A user of the gate: sends one request and checks that its reply arrives whole.

use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::json;
use wattgate_control::Priority;
use wattgate_sim::Request;

use crate::routes::{LAST_EVENTS, TOKEN, TOKEN_EVENT};

#[derive(Clone)]
pub(crate) struct GateClient {
    client: Client<HttpConnector, Full<Bytes>>,
    url: String,
}

impl GateClient {
    pub(crate) fn new(gate: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            url: format!("http://{gate}/v1/completions"),
        }
    }

    /// Whether the reply had every byte that the server should have sent.
    pub(crate) async fn complete(&self, request: Request, priority: Priority) -> bool {
        let expected = TOKEN_EVENT.len() * request.output_tokens as usize + LAST_EVENTS.len();
        self.reply_bytes(request, priority).await == Some(expected)
    }

    async fn reply_bytes(&self, request: Request, priority: Priority) -> Option<usize> {
        let prompt = TOKEN.repeat(request.prompt_tokens as usize);
        let tier = if priority == Priority::Batch { "batch" } else { "priority" };
        let body = json!({"model": "simulated", "service_tier": tier, "prompt": prompt, "max_tokens": request.output_tokens, "stream": true});
        let request = http::Request::post(&self.url).header("content-type", "application/json");
        let mut reply = self
            .client
            .request(request.body(body.to_string().into()).ok()?)
            .await
            .ok()?
            .into_body();
        let mut bytes = 0;
        while let Some(frame) = reply.frame().await {
            bytes += frame.ok()?.data_ref().map_or(0, Bytes::len);
        }
        Some(bytes)
    }
}
