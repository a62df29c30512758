//! One address that takes requests, which is a pod or the upstream's own name, and the connections to it.
//!
//! `hyper-util`'s pool keeps a busy connection for ever, which behind a Service pins the load to the
//! first pod, and it does not give back a request that it never sent.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::time::{Instant, timeout};

use super::gauges::Counted;
use super::upload::Upload;

/// The most that is read at once from either side, and so the limit on a request's headers. A held
/// request with a long prompt keeps up to four times this in memory.
pub const BUFFER_BYTES: usize = 16 << 10;
/// A connection takes new requests for this long. New pods behind a Service then get their share, and none is used
/// just as the engine closes it for being idle, which vLLM and SGLang do after 5 s.
const REUSED_FOR: Duration = Duration::from_secs(2);
/// A Service with no pod may drop a connection and not refuse it, and so may a pod whose node is lost.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long an address that has failed is left alone, while others work.
const AVOIDED_FOR: Duration = Duration::from_secs(5);

pub struct Backend {
    pub address: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    idle: Vec<(SendRequest<Upload>, Instant)>,
    /// Set from a failure to connect until the next success.
    avoided_until: Option<Instant>,
}

impl Backend {
    pub fn new(address: String) -> Arc<Self> {
        Arc::new(Self { address, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_up(&self) -> bool {
        self.state().avoided_until.is_none()
    }

    /// Whether the caller may connect. Once an address has failed, one caller in each `AVOIDED_FOR` may.
    pub fn claim_attempt(&self) -> bool {
        let Some(until) = &mut self.state().avoided_until else { return true };
        let is_due = Instant::now() >= *until;
        if is_due {
            *until = Instant::now() + AVOIDED_FOR;
        }
        is_due
    }

    pub fn kept_connection(self: &Arc<Self>) -> Option<Connection> {
        let (now, idle) = (Instant::now(), &mut self.state().idle);
        idle.retain(|(sender, expires)| now < *expires && !sender.is_closed());
        // One whose request was answered before it was all sent is still sending it.
        let (sender, expires) = idle.swap_remove(idle.iter().rposition(|(sender, _)| sender.is_ready())?);
        Some(Connection { sender, expires, backend: self.clone() })
    }

    /// `socket` is kept until the connection has closed.
    pub async fn connect(self: &Arc<Self>, socket: Counted) -> Option<Connection> {
        let connect = async {
            let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(&self.address)).await??;
            stream.set_nodelay(true)?;
            let (reader, writer) = stream.into_split();
            let stream = TokioIo::new(tokio::io::join(reader, IgnoreWriteErrors(writer)));
            let (sender, connection) =
                http1::Builder::new().max_buf_size(BUFFER_BYTES).handshake(stream).await?;
            tokio::spawn(async move {
                let _socket = socket;
                connection.await
            });
            anyhow::Ok(Connection { sender, expires: Instant::now() + REUSED_FOR, backend: self.clone() })
        };
        let connected = connect.await;
        match (&connected, self.is_up()) {
            (Err(error), true) => tracing::info!("cannot connect to {}: {error}", self.address),
            (Ok(_), false) => tracing::info!("{} answers again", self.address),
            _ => {}
        }
        match connected {
            Ok(_) => self.state().avoided_until = None,
            Err(_) => {
                *self.state() = State { idle: Vec::new(), avoided_until: Some(Instant::now() + AVOIDED_FOR) }
            }
        }
        connected.ok()
    }
}

pub struct Connection {
    pub sender: SendRequest<Upload>,
    expires: Instant,
    backend: Arc<Backend>,
}

/// An engine may refuse a large request and close before it has read the body. `hyper` would report the failed write,
/// and lose the engine's reply. This leaves it to the reading side to find that reply, or the connection's end.
struct IgnoreWriteErrors(OwnedWriteHalf);

impl AsyncWrite for IgnoreWriteErrors {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.0).poll_write_vectored(context, slices));
        Poll::Ready(written.or_else(|_| Ok(slices.iter().map(|slice| slice.len()).sum())))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

/// A reply's body. Dropped before its end, it closes the connection, which cancels the request.
pub struct Download {
    body: Incoming,
    connection: Option<Connection>,
    has_ended: bool,
    _counted: Option<Counted>,
}

impl Download {
    pub fn new(body: Incoming, connection: Connection, counted: Option<Counted>) -> Self {
        Self { body, connection: Some(connection), has_ended: false, _counted: counted }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.has_ended = frame.is_none();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if (self.has_ended || self.body.is_end_stream())
            && let Some(Connection { sender, expires, backend }) = self.connection.take()
            && Instant::now() < expires
        {
            backend.state().idle.push((sender, expires));
        }
    }
}
