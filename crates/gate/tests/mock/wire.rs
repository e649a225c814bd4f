//! Just enough HTTP/1.1 for both ends.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use socket2::SockRef;

use super::{DEADLINE, sleep_ms};

#[derive(Debug, Clone, Default)]
pub struct Message {
    pub first_line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// A request's path and query.
    pub fn target(&self) -> &str {
        self.first_line.split(' ').nth(1).unwrap()
    }

    pub fn status(&self) -> u16 {
        self.target().parse().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub struct Wire<S = TcpStream>(pub BufReader<S>);

impl Wire {
    pub fn to(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    fn over(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(BufReader::new(stream))
    }
}

impl<S: Read + Write> Wire<S> {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    /// `head` is the first line and any headers, without the last line end.
    pub fn send_whole(&mut self, head: &str, body: impl AsRef<[u8]>) -> io::Result<()> {
        let head = format!("{head}\r\ncontent-length: {}\r\n\r\n", body.as_ref().len());
        self.send([head.as_bytes(), body.as_ref()].concat())
    }

    pub fn reply(&mut self, status: u16, body: impl AsRef<[u8]>) -> io::Result<()> {
        self.send_whole(&format!("HTTP/1.1 {status} Mock\r\ncontent-type: application/json"), body)
    }

    pub fn begin_stream(&mut self) -> io::Result<()> {
        self.send("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    }

    /// An empty chunk ends the body.
    pub fn send_chunk(&mut self, chunk: impl AsRef<[u8]>) -> io::Result<()> {
        let chunk = chunk.as_ref();
        self.send([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat())
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        match self.0.read_line(&mut line)? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(line.trim_end().to_owned()),
        }
    }

    pub fn head(&mut self) -> io::Result<Message> {
        let mut message = Message { first_line: self.line()?, ..Message::default() };
        while let Some((name, value)) = self.line()?.split_once(':') {
            message.headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        Ok(message)
    }

    pub fn bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn chunk(&mut self) -> io::Result<Vec<u8>> {
        let size = usize::from_str_radix(&self.line()?, 16).unwrap();
        let chunk = self.bytes(size)?;
        self.line().map(|_| chunk)
    }

    /// Reads the body that `message` announces.
    pub fn finish(&mut self, mut message: Message) -> io::Result<Message> {
        if let Some(length) = message.header("content-length") {
            message.body = self.bytes(length.parse().unwrap())?;
        } else if message.header("transfer-encoding").is_some() {
            while let chunk @ [_, ..] = &self.chunk()?[..] {
                message.body.extend(chunk);
            }
        }
        Ok(message)
    }

    pub fn message(&mut self) -> io::Result<Message> {
        let head = self.head()?;
        self.finish(head)
    }

    pub fn wait_for_hangup(&mut self) -> bool {
        matches!(self.0.fill_buf(), Ok([])) || self.0.get_mut().write_all(b"\r\n").is_err()
    }
}

/// Sends a POST and leaves the reply to be read.
pub fn begin_post(address: SocketAddr, target: &str, body: impl AsRef<[u8]>) -> Wire {
    let mut wire = Wire::to(address);
    wire.send_whole(&format!("POST {target} HTTP/1.1\r\nhost: gate"), body).unwrap();
    wire
}

pub fn post(address: SocketAddr, target: &str, body: impl AsRef<[u8]>) -> Message {
    begin_post(address, target, body).message().unwrap()
}

pub fn get(address: SocketAddr, target: &str) -> Message {
    let mut wire = Wire::to(address);
    wire.send(format!("GET {target} HTTP/1.1\r\nhost: gate\r\n\r\n")).unwrap();
    wire.message().unwrap()
}

/// Answers on a thread for each connection, and closes one when the handler fails.
pub struct Server {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<(SocketAddr, Message)>>>,
    listener: Arc<TcpListener>,
    open: Arc<Mutex<HashMap<SocketAddr, TcpStream>>>,
}

impl Server {
    pub fn start(
        handler: impl Fn(&Message, &mut Wire) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        // A port that was asked for by its number stays ours while nothing listens on it.
        let by_number = || {
            let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            TcpListener::bind(free).ok()
        };
        let listener = Arc::new(std::iter::repeat_with(by_number).flatten().next().unwrap());
        let (address, (seen, open)) = (listener.local_addr().unwrap(), Default::default());
        let server = Self { address, seen, listener: Arc::clone(&listener), open };
        let shared = Arc::new((handler, Arc::clone(&server.seen), Arc::clone(&server.open)));
        std::thread::spawn(move || {
            loop {
                let Ok((stream, peer)) = listener.accept() else {
                    sleep_ms(5);
                    continue;
                };
                shared.2.lock().unwrap().insert(peer, stream.try_clone().unwrap());
                let shared = Arc::clone(&shared);
                std::thread::spawn(move || {
                    let ((handler, seen, open), mut wire) = (&*shared, Wire::over(stream));
                    while let Ok(request) = wire.message() {
                        seen.lock().unwrap().push((peer, request.clone()));
                        if handler(&request, &mut wire).is_err() {
                            break;
                        }
                    }
                    open.lock().unwrap().remove(&peer);
                });
            }
        });
        server
    }

    /// Cuts its connections and refuses new ones, as a process that has died.
    pub fn go_down(&self) {
        SockRef::from(&*self.listener).shutdown(Shutdown::Both).unwrap();
        self.open.lock().unwrap().values().for_each(|open| drop(open.shutdown(Shutdown::Both)));
    }

    pub fn come_back(&self) {
        SockRef::from(&*self.listener).listen(128).unwrap();
    }

    /// Answers with the request's body.
    pub fn echo() -> Self {
        Self::start(|request, wire| wire.reply(200, &request.body))
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn seen(&self) -> Vec<Message> {
        self.seen.lock().unwrap().iter().map(|(_, request)| request.clone()).collect()
    }

    pub fn targets(&self) -> Vec<String> {
        self.seen().iter().map(|request| request.target().to_owned()).collect()
    }

    pub fn connections_used(&self) -> usize {
        let seen = self.seen.lock().unwrap();
        seen.iter().map(|(peer, _)| peer).collect::<HashSet<_>>().len()
    }
}

pub fn hang_up() -> io::Result<()> {
    Err(ErrorKind::ConnectionAborted.into())
}

/// An address that refuses connections, and that nothing else can take while the socket lives.
pub fn dead_address() -> (tokio::net::TcpSocket, SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}
