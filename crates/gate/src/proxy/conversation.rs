//! One client's connection from start to end: a request, its answer, and the next.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::{Answer, Proxy, Refusal, Reply};
use crate::server::Open;
use crate::upstream::UpstreamBody;
use crate::wire::{Client, Response, WireError};

/// A connection as it was accepted.
pub(crate) struct Arrival {
    pub(crate) stream: TcpStream,
    /// A drain leaves it open until then, so that it can begin its request.
    pub(crate) grace_ends: Instant,
    /// After the drain began.
    pub(crate) came_late: bool,
    pub(crate) open: Open,
}

impl Proxy {
    pub(crate) async fn converse(
        self: Arc<Self>,
        arrival: Arrival,
        draining: watch::Receiver<bool>,
    ) {
        let Arrival { stream, grace_ends, came_late, open: _open } = arrival;
        let mut client = Client::new(stream, &self.config);
        let mut closing = pin!(async {
            drop(draining.clone().wait_for(|draining| *draining).await);
            sleep_until(grace_ends).await;
        });
        loop {
            let next = poll_fn(|context| match client.poll_request(context) {
                Poll::Pending if client.is_idle() => {
                    closing.as_mut().poll(context).map(|()| Err(WireError::Closed))
                }
                next => next,
            });
            let response = match next.await {
                Ok(request) => {
                    let mut answer = pin!(self.answer(request, came_late));
                    let unless_gone = poll_fn(|context| match answer.as_mut().poll(context) {
                        Poll::Pending => client.poll_gone(context).map(|()| None),
                        answered => answered.map(Some),
                    });
                    let Some(response) = unless_gone.await else { return };
                    response
                }
                Err(_) if client.is_idle() => break,
                Err(WireError::Closed | WireError::Io(_)) => return,
                Err(error) => self.refuse(&Refusal::of_head(error, &self.config)),
            };
            // An idle connection would keep a place from the clients that wait to be accepted.
            let is_last = *draining.borrow() || self.is_crowded();
            let sent = match begin(&mut client, response, is_last) {
                Answer::Whole(body) => {
                    client.put(&body);
                    finish(&mut client).await
                }
                Answer::Passed(reply) => relay(&self, reply, &mut client).await,
                Answer::Tunnel(body, open) => return Box::pin(tunnel(client, body, open)).await,
            };
            if let Err(error) = sent {
                if matches!(error, WireError::Slow) {
                    self.counters.slow_client();
                }
                return client.cut(&error);
            }
            if !client.keeps_alive() {
                break;
            }
        }
        Box::pin(client.close()).await;
    }
}

fn begin(client: &mut Client, response: Response<Answer>, is_last: bool) -> Answer {
    let Response { head, body: answer } = response;
    let length = match &answer {
        Answer::Whole(body) => Some(body.len() as u64),
        Answer::Passed(reply) => reply.length(),
        Answer::Tunnel(..) => None,
    };
    client.begin_reply(head, length, is_last);
    answer
}

async fn finish(client: &mut Client) -> Result<(), WireError> {
    client.end_reply();
    poll_fn(|context| client.poll_flush(context)).await
}

/// Reads no more from the upstream until the client has taken what came before.
async fn relay(proxy: &Proxy, mut reply: Box<Reply>, client: &mut Client) -> Result<(), WireError> {
    // The head shares a write with whatever came with it.
    let mut came =
        poll_fn(|context| Poll::Ready(reply.poll_content(context, |it| client.put(it)))).await;
    while matches!(came, Poll::Pending | Poll::Ready(Ok(false))) {
        poll_fn(|context| client.poll_flush(context)).await?;
        let next = poll_fn(|context| match reply.poll_content(context, |it| client.put(it)) {
            Poll::Pending => client.poll_gone(context).map(|()| Err(WireError::Closed)),
            came => Poll::Ready(Ok(came)),
        });
        came = next.await?;
    }
    // The slot is free before the client can learn that its reply is over.
    drop(reply);
    if matches!(came, Poll::Ready(Ok(true))) {
        proxy.gather_writes().await;
        return finish(client).await;
    }
    poll_fn(|context| client.poll_flush(context)).await?;
    Err(WireError::Closed)
}

/// Either side's failure closes the other, which is how it learns of it.
async fn tunnel(mut client: Client, body: UpstreamBody, _open: Open) {
    let server = body.into_stream();
    if finish(&mut client).await.is_ok()
        && let Some((mut server, from_server)) = server
        && let Some((mut client, from_client)) = client.into_stream()
        && client.write_all(from_server.bytes()).await.is_ok()
        && server.write_all(from_client.bytes()).await.is_ok()
        && server.flush().await.is_ok()
    {
        let _ = copy_bidirectional(&mut server, &mut client).await;
    }
}
