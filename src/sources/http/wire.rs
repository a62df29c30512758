//! One HTTP/1.1 exchange on a borrowed socket, with `httparse` for the syntax.
//!
//! `hyper` reserves a read buffer while it waits for a reply, so ten thousand slow pods cost it
//! hundreds of megabytes. Here a buffer exists only from the moment that bytes have arrived until the
//! scanner has seen them.

use bytes::{Buf, Bytes};
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use tokio::io::{AsyncWriteExt, ErrorKind};
use tokio::net::TcpStream;
use url::{Position, Url};

use super::Request;
use crate::sources::Failure;

/// Takes a typical page in one read.
const READ: usize = 64 << 10;
/// Of a reply's head, and of a line between chunks.
const MAX_HEAD: usize = 32 << 10;
const MALFORMED: Failure = Failure::Malformed("valid HTTP/1.1; check port and protocolType");

pub struct Wire<'a> {
    stream: &'a mut TcpStream,
    unread: Bytes,
    body: Framing,
    keep_alive: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    /// The bytes that are left.
    Length(u64),
    /// The bytes that are left of this chunk, and whether there has been one.
    Chunked(u64, bool),
    UntilClosed,
}

impl<'a> Wire<'a> {
    pub fn new(stream: &'a mut TcpStream) -> Self {
        Self { stream, unread: Bytes::new(), body: Framing::UntilClosed, keep_alive: false }
    }

    /// Sends the request, and reads the reply's head.
    pub async fn begin(&mut self, url: &Url, request: &Request) -> Result<Response<()>, Failure> {
        self.stream.write_all(&encode(url, request)).await.map_err(|error| Failure::of(&error))?;
        loop {
            match self.head()? {
                Some(head) if head.status().is_informational() => {}
                Some(head) => return Ok(head),
                None => self.need_more().await?,
            }
        }
    }

    /// Whether the reply has been read to its end, and the socket can carry another.
    pub fn is_reusable(&self) -> bool {
        self.keep_alive && self.body == Framing::Length(0) && self.unread.is_empty()
    }

    fn head(&mut self) -> Result<Option<Response<()>>, Failure> {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = parsed.parse(&self.unread).map_err(|_| MALFORMED)? else {
            return Ok(None);
        };
        let mut head = Response::new(());
        *head.status_mut() = parsed.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(MALFORMED)?;
        for field in parsed.headers.iter() {
            let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| MALFORMED)?;
            head.headers_mut().append(name, HeaderValue::from_bytes(field.value).map_err(|_| MALFORMED)?);
        }
        let is = |name, word: &str| {
            head.headers()
                .get(name)
                .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(word.as_bytes()))
        };
        self.keep_alive = parsed.version == Some(1) && !is(header::CONNECTION, "close");
        self.body = match head.headers().get(header::CONTENT_LENGTH) {
            _ if head.status() == StatusCode::NO_CONTENT => Framing::Length(0),
            _ if is(header::TRANSFER_ENCODING, "chunked") => Framing::Chunked(0, false),
            Some(length) => {
                Framing::Length(length.to_str().ok().and_then(|text| text.parse().ok()).ok_or(MALFORMED)?)
            }
            None => Framing::UntilClosed,
        };
        self.unread.advance(length);
        Ok(Some(head))
    }

    /// The next part of the body. A body that is cut short is an error, not a shorter page.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        if let Framing::Chunked(0, after_one) = self.body {
            self.body = self.next_chunk(after_one).await?;
        }
        let left = match &mut self.body {
            Framing::Length(0) => return Ok(None),
            Framing::Length(left) | Framing::Chunked(left, _) => *left,
            Framing::UntilClosed => {
                let more = !self.unread.is_empty() || self.read().await?;
                return Ok(more.then(|| std::mem::take(&mut self.unread)));
            }
        };
        if self.unread.is_empty() {
            self.need_more().await?;
        }
        let part = self.unread.split_to(left.min(self.unread.len() as u64) as usize);
        if let Framing::Length(left) | Framing::Chunked(left, _) = &mut self.body {
            *left -= part.len() as u64;
        }
        Ok(Some(part))
    }

    async fn next_chunk(&mut self, after_one: bool) -> Result<Framing, Failure> {
        if after_one && self.line().await? != "\r\n" {
            return Err(MALFORMED);
        }
        match httparse::parse_chunk_size(&self.line().await?) {
            Ok(httparse::Status::Complete((_, 0))) => {
                while self.line().await? != "\r\n" {}
                Ok(Framing::Length(0))
            }
            Ok(httparse::Status::Complete((_, size))) => Ok(Framing::Chunked(size, true)),
            _ => Err(MALFORMED),
        }
    }

    async fn line(&mut self) -> Result<Bytes, Failure> {
        loop {
            match memchr::memchr(b'\n', &self.unread) {
                Some(end) => return Ok(self.unread.split_to(end + 1)),
                None => self.need_more().await?,
            }
        }
    }

    async fn need_more(&mut self) -> Result<(), Failure> {
        if self.unread.len() > MAX_HEAD {
            return Err(MALFORMED);
        }
        self.read()
            .await?
            .then_some(())
            .ok_or_else(|| Failure::Connection("closed before the reply was complete".into()))
    }

    /// False at the end of the stream.
    async fn read(&mut self) -> Result<bool, Failure> {
        // Copied, so that a few bytes do not keep the last buffer alive through the wait.
        let kept = std::mem::take(&mut self.unread).to_vec();
        loop {
            // A server that never pauses must still let the timeout and other workloads run.
            tokio::task::coop::consume_budget().await;
            self.stream.readable().await.map_err(|error| Failure::of(&error))?;
            let mut buffer = Vec::with_capacity(kept.len() + READ);
            buffer.extend_from_slice(&kept);
            match self.stream.try_read_buf(&mut buffer) {
                Ok(count) => {
                    self.unread = buffer.into();
                    return Ok(count > 0);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(Failure::of(&error)),
            }
        }
    }
}

/// `Url` and `HeaderValue` hold no line breaks, so nothing of a user's can start a new header.
fn encode(url: &Url, request: &Request) -> Vec<u8> {
    let (path, host) =
        (&url[Position::BeforePath..Position::AfterQuery], &url[Position::BeforeHost..Position::AfterPort]);
    let mut message = Vec::with_capacity(256);
    let mut add = |parts: &[&[u8]]| parts.iter().for_each(|part| message.extend_from_slice(part));
    add(&[
        request.method.as_str().as_bytes(),
        b" ",
        path.as_bytes(),
        b" HTTP/1.1\r\nhost: ",
        host.as_bytes(),
        b"\r\n",
    ]);
    for (name, value) in &request.headers {
        add(&[name.as_ref(), b": ", value.as_bytes(), b"\r\n"]);
    }
    if !request.body.is_empty() {
        add(&[b"content-length: ", request.body.len().to_string().as_bytes(), b"\r\n"]);
    }
    add(&[b"\r\n", &request.body]);
    message
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    /// The body of `reply`, sent `piece` bytes at a time, and whether the socket could be used again.
    async fn receive(reply: &'static str, piece: usize) -> Result<(String, bool), Failure> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
            for bytes in reply.as_bytes().chunks(piece) {
                let _ = stream.write_all(bytes).await;
                tokio::task::yield_now().await;
            }
        });
        let mut stream = TcpStream::connect(address).await.unwrap();
        let mut wire = Wire::new(&mut stream);
        wire.begin(&format!("http://{address}/metrics").parse().unwrap(), &Request::get("*/*")).await?;
        let mut body = Vec::new();
        while let Some(part) = wire.next().await? {
            body.extend(part);
        }
        Ok((String::from_utf8(body).unwrap(), wire.is_reusable()))
    }

    #[tokio::test]
    async fn every_framing_gives_the_same_body_in_any_pieces() {
        let cases = [
            ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nq 10\n", true),
            (
                "HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 5\r\nConnection: Close\r\n\r\nq 10\n",
                false,
            ),
            (
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3;x=y\r\nq 1\r\n2\r\n0\n\r\n0\r\nTrailer: 1\r\n\r\n",
                true,
            ),
            ("HTTP/1.0 200 OK\r\n\r\nq 10\n", false),
        ];
        for (reply, reusable) in cases {
            for piece in [1, 2, 7, 1000] {
                assert_eq!(receive(reply, piece).await, Ok(("q 10\n".into(), reusable)), "{reply}");
            }
        }
    }

    #[tokio::test]
    async fn a_reply_that_is_cut_short_or_is_not_http_is_a_failure() {
        let cases = [
            ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nq 1", "ConnectionFailed"),
            ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nq 1\r\n", "ConnectionFailed"),
            ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nq 1\r\n0\r\n\r\n", "MalformedReply"),
            ("HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", "MalformedReply"),
            ("SSH-2.0-OpenSSH\r\n", "MalformedReply"),
            (format!("HTTP/1.1 200 OK\r\nx: {}", "y".repeat(200_000)).leak(), "MalformedReply"),
        ];
        for (reply, reason) in cases {
            assert_eq!(receive(reply, 4096).await.unwrap_err().reason(), reason, "{:.60}", reply);
        }
    }
}
