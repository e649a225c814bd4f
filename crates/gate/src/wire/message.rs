//! Requests and replies as they cross the gate, without the fields that belong to one connection.

use http::{Method, StatusCode, Uri};

use super::Fields;

#[derive(Clone, Default)]
pub(crate) struct RequestHead {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) fields: Fields,
    /// It had a `Content-Length`, so one is sent even if that is 0.
    pub(crate) states_length: bool,
    /// No other upgrade passes: h2c would carry requests that the gate never sees.
    pub(crate) asks_for_websocket: bool,
}

pub(crate) struct Request<Body> {
    pub(crate) head: RequestHead,
    pub(crate) body: Body,
}

#[derive(Default)]
pub(crate) struct ResponseHead {
    pub(crate) status: StatusCode,
    /// The status line's words, where they are not the usual ones.
    pub(super) reason: Option<Box<str>>,
    pub(crate) fields: Fields,
    /// The reply to `HEAD` states the length of a body that it does not have.
    pub(crate) stated_length: Option<u64>,
}

pub(crate) struct Response<Body> {
    pub(crate) head: ResponseHead,
    pub(crate) body: Body,
}

impl<Body> Response<Body> {
    pub(crate) fn new(status: StatusCode, body: Body) -> Self {
        Self { head: ResponseHead { status, ..ResponseHead::default() }, body }
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.head.status
    }

    pub(crate) fn map<Other>(self, change: impl FnOnce(Body) -> Other) -> Response<Other> {
        Response { head: self.head, body: change(self.body) }
    }
}
