//! The calls that pause, resume and question an engine.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Either, Limited};
use serde_json::Value;
use tokio::time::timeout;

use crate::GateError;
use crate::upstream::{Upstream, UpstreamBody, UpstreamError};
use crate::wire::{Request, RequestHead, Response};

const LARGEST_ANSWER_BYTES: usize = 4 << 20;
const QUERY_DEADLINE: Duration = Duration::from_secs(5);
/// SGLang's `/health` fails at once while it starts or stops, and hangs while it is paused.
const PROMPT_FAILURE: Duration = Duration::from_millis(500);

/// An engine that can be paused over HTTP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Vllm,
    Sglang,
}

/// A route, and the JSON to post to it.
pub(super) type Post = (&'static str, &'static str);

impl Engine {
    /// Without these parameters, both engines abort the requests that they are running.
    pub(super) fn pause(self) -> Post {
        match self {
            Self::Vllm => ("/pause?mode=keep&clear_cache=false", ""),
            Self::Sglang => ("/pause_generation", r#"{"mode":"in_place"}"#),
        }
    }

    pub(super) fn resume(self) -> Post {
        match self {
            Self::Vllm => ("/resume", ""),
            Self::Sglang => ("/continue_generation", r#"{"torch_empty_cache":false}"#),
        }
    }

    pub(super) fn state_route(self) -> &'static str {
        match self {
            Self::Vllm => "/is_paused",
            Self::Sglang => "/ready",
        }
    }

    /// Whether the engine's own OpenAPI description offers the pause that keeps work.
    pub(super) fn offers_to_keep_work(self, api: &Value) -> bool {
        let (mode, wanted) = match self {
            Self::Vllm => {
                let all = api["paths"]["/pause"]["post"]["parameters"].as_array();
                let mode = all.and_then(|all| all.iter().find(|one| one["name"] == "mode"));
                (mode.and_then(|mode| mode.get("schema")), "keep")
            }
            Self::Sglang => (
                api.pointer("/components/schemas/PauseGenerationReqInput/properties/mode"),
                "in_place",
            ),
        };
        mode.and_then(|mode| mode["enum"].as_array())
            .is_some_and(|all| all.contains(&wanted.into()))
    }

    pub(super) fn how_to_get_pause_route(self) -> &'static str {
        match self {
            Self::Vllm => "start vLLM with VLLM_SERVER_DEV_MODE=1",
            Self::Sglang => "upgrade SGLang",
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vllm => "vLLM",
            Self::Sglang => "SGLang",
        })
    }
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    /// Null if the body was not JSON.
    pub(crate) json: Value,
}

#[derive(Clone)]
pub(crate) struct EngineClient {
    upstream: Arc<Upstream>,
    authorization: Option<HeaderValue>,
}

impl EngineClient {
    pub(crate) fn new(upstream: Arc<Upstream>, api_key: Option<&str>) -> Result<Self, GateError> {
        let bearer = |key: &str| HeaderValue::try_from(format!("Bearer {}", key.trim()));
        let mut authorization = api_key.map(bearer).transpose().map_err(|_| GateError::ApiKey)?;
        authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        Ok(Self { upstream, authorization })
    }

    pub(super) async fn open(
        &self,
        method: Method,
        route: &str,
        json: String,
    ) -> Result<Response<UpstreamBody>, UpstreamError> {
        // A valid base path and a fixed route always make a valid target.
        let uri = format!("{}{route}", self.upstream.url.root_path()).parse().unwrap_or_default();
        let mut head = RequestHead { method, uri, ..RequestHead::default() };
        self.authorization.iter().for_each(|key| head.fields.set("authorization", key));
        if head.method == Method::POST {
            head.fields.set_text("content-type", "application/json");
        }
        let body = Either::Left(Bytes::from(json).into());
        self.upstream.send(Request { head, body }, None).await
    }

    pub(crate) async fn post(
        &self,
        (route, json): (&str, &str),
        deadline: Duration,
    ) -> Result<Answer, UpstreamError> {
        self.call(Method::POST, route, json, deadline).await
    }

    pub(crate) async fn get(&self, route: &str) -> Result<Answer, UpstreamError> {
        self.call(Method::GET, route, "", QUERY_DEADLINE).await
    }

    /// With the status of [`Engine::state_route`], which older engines lack.
    pub(super) async fn ask_if_paused(
        &self,
        engine: Engine,
    ) -> Result<(bool, StatusCode), UpstreamError> {
        let answer = self.get(engine.state_route()).await?;
        let is_paused = match engine {
            Engine::Vllm => answer.json["is_paused"] == true,
            Engine::Sglang if answer.status == StatusCode::SERVICE_UNAVAILABLE => {
                match self.call(Method::GET, "/health", "", PROMPT_FAILURE).await {
                    Ok(health) => health.status.is_success(),
                    Err(error) => matches!(error, UpstreamError::Silent(_)),
                }
            }
            Engine::Sglang => false,
        };
        Ok((is_paused, answer.status))
    }

    async fn call(
        &self,
        method: Method,
        route: &str,
        json: &str,
        deadline: Duration,
    ) -> Result<Answer, UpstreamError> {
        let call = async {
            let Response { head, body } = self.open(method, route, json.to_owned()).await?;
            let body = Limited::new(body, LARGEST_ANSWER_BYTES).collect().await.unwrap_or_default();
            let json = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
            Ok(Answer { status: head.status, json })
        };
        timeout(deadline, call)
            .await
            .unwrap_or(Err(UpstreamError::Silent("the time for a control call")))
    }
}
