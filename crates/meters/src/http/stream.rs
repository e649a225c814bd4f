//! Replies that are read as they come.

use std::io::{self, Read};
use std::time::Duration;

use http::HeaderMap;
use ureq::BodyReader;

use super::{Client, HttpError};

/// A reply of any status, whose body is yet to be read. Dropping it early hangs up.
pub struct Streaming {
    pub status: u16,
    headers: HeaderMap,
    body: BodyReader<'static>,
}

impl Streaming {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl Read for Streaming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}

impl Client {
    /// Follows no redirect. `timeout` takes the place of the client's, and there is no size limit.
    pub fn post_streaming(
        &self,
        target: &str,
        headers: &[(&str, &str)],
        body: &[u8],
        timeout: Duration,
    ) -> Result<Streaming, HttpError> {
        let request = self.request("POST", target.trim_start_matches('/'), headers);
        let request = request.body(body).map_err(|_| self.unsendable(""))?;
        let request = self.agent.configure_request(request).timeout_global(Some(timeout)).build();
        let (head, body) = self.agent.run(request).map_err(|it| self.explain(it))?.into_parts();
        Ok(Streaming {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.into_reader(),
        })
    }
}
