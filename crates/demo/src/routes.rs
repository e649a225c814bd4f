//! The simulated server's HTTP face: streamed completions, and pause routes like vLLM's.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc::UnboundedReceiver;
use wattgate_sim::Request;

use crate::plant::{Bunch, Plant};

/// Every simulated token is this text.
pub(crate) const TOKEN: &str = " tok";
pub(crate) const TOKEN_EVENT: &str = "data: {\"choices\":[{\"index\":0,\"text\":\" tok\"}]}\n\n";
pub(crate) const LAST_EVENTS: &str = "data: {\"choices\":[{\"index\":0,\"text\":\"\",\"finish_reason\":\"length\"}]}\n\ndata: [DONE]\n\n";
const GLANCE: Duration = Duration::from_millis(1);

type Reply = http::Response<Either<Full<Bytes>, Events>>;

struct Events(UnboundedReceiver<Bunch>);

impl Body for Events {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|bunch| {
            let Bunch { tokens, is_last } = bunch?;
            let events =
                TOKEN_EVENT.repeat(tokens as usize) + if is_last { LAST_EVENTS } else { "" };
            Some(Ok(Frame::data(events.into())))
        })
    }
}

pub(crate) async fn serve(listener: TcpListener, plant: Plant) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(GLANCE).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let plant = plant.clone();
        let service = service_fn(move |request| answer(request, plant.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn answer(request: http::Request<Incoming>, plant: Plant) -> Result<Reply, hyper::Error> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let (status, json) = match head.uri.path() {
        "/v1/completions" => match read_request(&body) {
            Some(request) => {
                return Ok(reply(
                    "text/event-stream",
                    Either::Right(Events(plant.now().submit(request))),
                ));
            }
            None => (
                StatusCode::BAD_REQUEST,
                json!({"error": {"message": "prompt and max_tokens are needed"}}),
            ),
        },
        "/v1/models" => (StatusCode::OK, json!({"data": [{"id": "simulated"}]})),
        "/is_paused" => (StatusCode::OK, json!({"is_paused": plant.now().server.is_paused()})),
        "/pause" => {
            plant.now().server.set_paused(true);
            while plant.now().server.is_pausing() {
                tokio::time::sleep(GLANCE).await;
            }
            (StatusCode::OK, json!({"status": "paused"}))
        }
        "/resume" => {
            plant.now().server.set_paused(false);
            (StatusCode::OK, json!({"status": "resumed"}))
        }
        _ => (StatusCode::NOT_FOUND, json!({"error": {"message": "no such route"}})),
    };
    let mut reply = reply("application/json", Either::Left(json.to_string().into()));
    *reply.status_mut() = status;
    Ok(reply)
}

fn read_request(body: &[u8]) -> Option<Request> {
    let json: Value = serde_json::from_slice(body).ok()?;
    Some(Request {
        prompt_tokens: u32::try_from(json["prompt"].as_str()?.len() / TOKEN.len()).ok()?,
        output_tokens: u32::try_from(json["max_tokens"].as_u64()?).ok()?,
    })
}

fn reply(content_type: &'static str, body: Either<Full<Bytes>, Events>) -> Reply {
    let mut reply = Reply::new(body);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
