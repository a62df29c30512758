//! A client or an engine on a plain socket, and an activator to put between them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use testbed::activator::Activator;
use testbed::{free_port, wait_for};

pub const BINARY: &str = env!("CARGO_BIN_EXE_inferscale");
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok";
pub const STREAM: &str =
    "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nkeep-alive: timeout=5\r\n\r\n5\r\nfirst\r\n";

/// An activator, and the address of its upstream, where nothing listens yet.
pub fn cold(arguments: &[&str]) -> (Activator, String) {
    let upstream = format!("127.0.0.1:{}", free_port().unwrap());
    (before(&upstream, arguments), upstream)
}

pub fn before(upstream: &str, arguments: &[&str]) -> Activator {
    Activator::start(BINARY.as_ref(), upstream, arguments).unwrap()
}

pub struct Peer(pub BufReader<TcpStream>);

impl Peer {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn send(activator: &Activator, text: &str) -> Self {
        let mut client = Self::new(TcpStream::connect(&activator.address).unwrap());
        client.write(text);
        client
    }

    pub fn post(activator: &Activator, body: &str) -> Self {
        Self::send(
            activator,
            &format!(
                "POST /v1/completions HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            ),
        )
    }

    pub fn get(activator: &Activator, path: &str) -> Self {
        Self::send(activator, &format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n"))
    }

    pub fn accept(upstream: &TcpListener) -> Self {
        Self::new(upstream.accept().unwrap().0)
    }

    pub fn write(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    pub fn until(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            assert_ne!(self.0.read_line(&mut text).unwrap(), 0, "it ended after {text:?}");
        }
        text
    }

    /// A head, and a body of the length that it states.
    pub fn message(&mut self) -> (String, String) {
        let head = self.until("\r\n\r\n");
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = String::new();
        self.0.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
        (head, body)
    }

    #[track_caller]
    pub fn gets(&mut self, status: u16) -> String {
        let (head, body) = self.message();
        assert!(
            head.starts_with(&format!("HTTP/1.1 {status}"))
                && head.contains("retry-after") == (status == 503),
            "{head}{body}"
        );
        body
    }

    pub fn rest(&mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }
}

#[track_caller]
pub fn counts(activator: &Activator, expected: [u32; 2]) {
    wait_for(&format!("{expected:?}"), PATIENCE, || Ok(activator.counts()? == expected.map(f64::from)))
        .unwrap();
}
