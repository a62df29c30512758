//! Connections to the upstream, and the line of requests that wait for one.
//!
//! `hyper-util`'s pool keeps a busy connection for ever, which behind a Service pins the load to the
//! first pod, and it does not give back a request that it never sent.

use std::fmt;
use std::pin::Pin;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use url::{Position, Url};

use super::gauges::Counted;
use super::upload::Upload;

/// The most that is read at once from either side, and so the limit on a request's headers. A held
/// request with a long prompt keeps up to four times this in memory.
pub const BUFFER_BYTES: usize = 16 << 10;
/// A connection takes new requests for this long. New pods then get their share, and none is used just
/// as the engine closes it for being idle, which vLLM and SGLang do after 5 s.
const REUSED_FOR: Duration = Duration::from_secs(2);
/// A Service with no pod may drop a connection and not refuse it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(100);

/// Where requests go.
#[derive(Clone, Debug)]
pub struct Origin {
    address: String,
    pub host: HeaderValue,
    /// Put before each request's path. It has no slash at its end.
    pub prefix: String,
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text.trim()).ok().filter(|url| url.scheme() == "http");
        let url = url.ok_or("write an http URL, such as http://chat.prod.svc:8000")?;
        if !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some() {
            return Err(
                "leave out credentials and any query; a client's own Authorization is passed on".into()
            );
        }
        Ok(Self {
            address: format!(
                "{}:{}",
                &url[Position::BeforeHost..Position::AfterHost],
                url.port().unwrap_or(80)
            ),
            host: url[Position::BeforeHost..Position::AfterPort]
                .parse()
                .map_err(|_| "its host cannot stand in a header")?,
            prefix: url.path().trim_end_matches('/').to_owned(),
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.address, self.prefix)
    }
}

type Idle = Arc<Mutex<Vec<(SendRequest<Upload>, Instant)>>>;

pub struct Connection {
    pub sender: SendRequest<Upload>,
    expires: Instant,
    idle: Idle,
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
            && let Some(Connection { sender, expires, idle }) = self.connection.take()
            && Instant::now() < expires
        {
            idle.lock().unwrap_or_else(PoisonError::into_inner).push((sender, expires));
        }
    }
}

pub struct Upstream {
    address: String,
    idle: Idle,
    /// While it is, only the first in line tries to connect.
    is_down: AtomicBool,
    /// Tokio's lock serves in order of arrival. It holds when the next request may be released.
    line: tokio::sync::Mutex<Instant>,
    between_releases: Duration,
}

impl Upstream {
    pub fn new(origin: &Origin, release_rate: u32) -> Self {
        Self {
            address: origin.address.clone(),
            idle: Idle::default(),
            is_down: AtomicBool::new(false),
            line: Instant::now().into(),
            between_releases: Duration::from_secs(1) / release_rate.max(1),
        }
    }

    /// A connection, if one is to be had without waiting in line.
    pub async fn at_once(&self) -> Option<Connection> {
        if self.is_down.load(Relaxed) && self.line.try_lock().is_err() {
            return None;
        }
        let now = Instant::now();
        let kept = {
            let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            idle.retain(|(sender, expires)| now < *expires && !sender.is_closed());
            // One whose request was answered before it was all sent is still sending it.
            idle.iter().rposition(|(sender, _)| sender.is_ready()).map(|place| idle.swap_remove(place))
        };
        match kept {
            Some((sender, expires)) => Some(Connection { sender, expires, idle: self.idle.clone() }),
            None => Box::pin(self.connect()).await,
        }
    }

    pub async fn in_turn(&self) -> Connection {
        let mut next_release = self.line.lock().await;
        sleep_until(*next_release).await;
        loop {
            if let Some(connection) = self.connect().await {
                // Counted from when it was due, so that a timer's lateness does not slow the pace.
                *next_release =
                    (*next_release + self.between_releases).max(Instant::now() + self.between_releases / 2);
                return connection;
            }
            sleep(RETRY).await;
        }
    }

    async fn connect(&self) -> Option<Connection> {
        let connect = async {
            let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(&self.address)).await??;
            stream.set_nodelay(true)?;
            let (sender, connection) =
                http1::Builder::new().max_buf_size(BUFFER_BYTES).handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            anyhow::Ok(Connection { sender, expires: Instant::now() + REUSED_FOR, idle: self.idle.clone() })
        };
        let connected = connect.await;
        match (&connected, self.is_down.swap(connected.is_err(), Relaxed)) {
            (Err(error), false) => {
                tracing::info!("holding requests: cannot connect to {}: {error}", self.address)
            }
            (Ok(_), true) => tracing::info!("{} answers; releasing requests", self.address),
            _ => {}
        }
        connected.ok()
    }
}
