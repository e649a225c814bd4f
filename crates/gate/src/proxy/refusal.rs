//! The answers that the gate gives itself, in OpenAI's error shape.

use bytes::Bytes;
use http::StatusCode;
use serde_json::json;
use thiserror::Error;
use wattgate_live::PauseError;

use crate::GateConfig;
use crate::admission::QueueFull;
use crate::replicas::SendError;
use crate::traffic::Counters;
use crate::upstream::UpstreamError;
use crate::wire::{Response, WireError};

#[derive(Debug, Error)]
pub(super) enum Refusal {
    #[error("the request's target is not one of the upstream's routes")]
    BadTarget,
    #[error("{0}")]
    BadHead(WireError),
    #[error("the request's headers are over {0} bytes; send less or raise --max-header")]
    HeadTooLarge(u64),
    #[error("{}; send fewer, since no flag raises that limit", WireError::TooManyFields)]
    TooManyFields,
    #[error("the request's headers came too slowly; see --client-timeout and --min-client-rate")]
    HeadStalled,
    #[error("the request's body broke off: {0}")]
    BadBody(WireError),
    #[error(
        "the engine's development routes are closed; start the gate with --trainer-routes to open them"
    )]
    Forbidden,
    #[error("the request's body came too slowly; see --client-timeout and --min-client-rate")]
    Stalled,
    #[error("the request's body is over {0} bytes; send less at once or raise --max-body")]
    TooLarge(u64),
    #[error("the X-Wattgate-Priority header must be interactive or batch")]
    BadPriority,
    #[error("the upstream broke off its reply to one part of the split request")]
    BrokenPart,
    #[error(
        "the replies to the parts of the split request do not fit together; check that --split names this engine"
    )]
    UnfitPart,
    #[error("the queue is full; try again, or raise --max-queue or --max-queue-bytes")]
    QueueFull,
    #[error("the gate is shutting down")]
    Draining,
    #[error("the call was not sent, because the gate could not step aside for it: {0}")]
    InTheWay(PauseError),
    #[error(transparent)]
    Upstream(UpstreamError),
    #[error(transparent)]
    Replicas(#[from] SendError),
}

impl From<QueueFull> for Refusal {
    fn from(_: QueueFull) -> Self {
        Self::QueueFull
    }
}

impl From<UpstreamError> for Refusal {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::Broken(WireError::Request(error)) => Self::of_body(*error),
            error => Self::Upstream(error),
        }
    }
}

impl Refusal {
    pub(super) fn of_head(error: WireError, config: &GateConfig) -> Self {
        match error {
            WireError::Slow => Self::HeadStalled,
            WireError::TooManyFields => Self::TooManyFields,
            WireError::HeadTooLarge => Self::HeadTooLarge(config.max_header_bytes),
            error => Self::BadHead(error),
        }
    }

    pub(super) fn of_body(error: WireError) -> Self {
        if matches!(error, WireError::Slow) { Self::Stalled } else { Self::BadBody(error) }
    }

    pub(super) fn count(&self, counters: &Counters) {
        match self {
            Self::Forbidden => counters.refused_forbidden.add(1),
            Self::TooLarge(_) | Self::HeadTooLarge(_) | Self::TooManyFields => {
                counters.refused_too_large.add(1)
            }
            Self::Stalled | Self::HeadStalled => counters.slow_client(),
            Self::QueueFull => counters.refused_queue_full.add(1),
            Self::InTheWay(_) | Self::Upstream(_) | Self::UnfitPart => {
                counters.upstream_error(self)
            }
            Self::Replicas(error) if error.status().0.is_server_error() => {
                counters.upstream_error(self)
            }
            // Counted as it broke.
            Self::BrokenPart => {}
            Self::BadTarget
            | Self::BadHead(_)
            | Self::BadBody(_)
            | Self::BadPriority
            | Self::Replicas(_)
            | Self::Draining => {}
        }
    }

    pub(super) fn response(&self) -> Response<Bytes> {
        let (status, code) = match self {
            Self::BadTarget => (StatusCode::BAD_REQUEST, "bad_target"),
            Self::BadHead(_) => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::HeadTooLarge(_) | Self::TooManyFields => {
                (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "headers_too_large")
            }
            Self::BadBody(_) => (StatusCode::BAD_REQUEST, "bad_body"),
            Self::BadPriority => (StatusCode::BAD_REQUEST, "bad_priority"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "route_closed"),
            Self::Stalled => (StatusCode::REQUEST_TIMEOUT, "body_stalled"),
            Self::HeadStalled => (StatusCode::REQUEST_TIMEOUT, "headers_stalled"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large"),
            Self::QueueFull => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
            Self::Draining => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
            Self::Replicas(error) => error.status(),
            Self::Upstream(UpstreamError::Silent(_)) => {
                (StatusCode::GATEWAY_TIMEOUT, "upstream_timeout")
            }
            Self::Upstream(_) | Self::InTheWay(_) | Self::BrokenPart | Self::UnfitPart => {
                (StatusCode::BAD_GATEWAY, "upstream_error")
            }
        };
        let kind = match self {
            Self::QueueFull => "rate_limit_error",
            Self::Forbidden => "permission_error",
            _ if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        let message = format!("wattgate: {self}");
        let body =
            json!({"error": {"message": message, "type": kind, "param": null, "code": code}});
        let mut response = Response::new(status, Bytes::from(body.to_string()));
        response.head.fields.set_text("content-type", "application/json");
        if matches!(self, Self::QueueFull | Self::Draining) {
            response.head.fields.set_text("retry-after", "1");
        }
        response
    }
}
