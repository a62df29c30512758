//! Plain HTTP to a pod, over a socket that is kept between rounds.
//!
//! A pooling client keeps a task and a read buffer as large as a page for every idle connection.
//! Here `hyper` borrows the socket for one exchange, and between rounds a pod costs only the socket.

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::{Either, select};
use http::response::Parts;
use http::{Version, header};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use url::{Host, Position, Url};

use super::{Request, Sink};
use crate::sources::Failure;

/// Takes a typical page in one read, and bounds the size of a reply's headers.
const READ_BUFFER: usize = 64 << 10;

/// Shares out the open files, so that a large fleet cannot take those that the API server needs.
pub struct SocketBudget {
    kept: Arc<Semaphore>,
    passing: Semaphore,
    pub open_file_limit: u64,
    /// Requests that had to open a connection of their own.
    pub overflow: AtomicU64,
}

#[derive(Default)]
pub struct Slot {
    place: Option<OwnedSemaphorePermit>,
    idle: Option<(SocketAddr, TcpStream)>,
}

/// The right to one open socket, for one exchange or for as long as the slot lives.
pub struct Lease<'a>(Option<SemaphorePermit<'a>>);

impl Lease<'_> {
    pub fn keeps(&self) -> bool {
        self.0.is_none()
    }
}

impl SocketBudget {
    /// Raises the soft limit to the hard one first, as Go programs do.
    pub fn from_limit() -> Self {
        let most = getrlimit(Resource::Nofile).maximum;
        // Where that is refused, the present limit is simply the one to live within.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let open_file_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24);
        let limit = open_file_limit as usize;
        let (reserved, passing) = ((limit / 4).min(1024), (limit / 4).clamp(1, 2048));
        let kept = Arc::new(Semaphore::new(limit.saturating_sub(reserved + passing)));
        Self { kept, passing: Semaphore::new(passing), open_file_limit, overflow: AtomicU64::new(0) }
    }

    pub(super) async fn lease(&self, slot: &mut Slot) -> Lease<'_> {
        slot.place = slot.place.take().or_else(|| self.kept.clone().try_acquire_owned().ok());
        if slot.place.is_some() {
            return Lease(None);
        }
        if self.overflow.fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::warn!(
                limit = self.open_file_limit,
                "more pods than the open-file limit has room for: the rest get a new connection for every scrape; raise the limit"
            );
        }
        Lease(self.passing.acquire().await.ok())
    }
}

pub(super) async fn send(
    url: &Url,
    slot: &mut Slot,
    keep: bool,
    request: &Request,
    sink: &mut Sink<'_>,
) -> Result<Parts, Failure> {
    let ip: IpAddr = match url.host() {
        Some(Host::Ipv4(ip)) => ip.into(),
        Some(Host::Ipv6(ip)) => ip.into(),
        _ => return Err(Failure::NoAddress),
    };
    let address = SocketAddr::new(ip, url.port().unwrap_or(80));
    let mut idle = slot.idle.take().filter(|(to, _)| *to == address);
    loop {
        let reused = idle.is_some();
        let mut stream = match idle.take() {
            Some((_, stream)) => stream,
            None => TcpStream::connect(address).await.map_err(|error| Failure::of(&error))?,
        };
        let mut answered = false;
        match exchange(&mut stream, url, request, sink, &mut answered).await {
            Ok(head) => {
                let closes = head
                    .headers
                    .get(header::CONNECTION)
                    .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close"));
                if keep && !closes && head.version == Version::HTTP_11 && sink.wants(&head) {
                    slot.idle = Some((address, stream));
                }
                return Ok(head);
            }
            // The server closed the connection while it was idle.
            Err(_) if reused && !answered => {}
            Err(failure) => return Err(failure),
        }
    }
}

async fn exchange(
    stream: &mut TcpStream,
    url: &Url,
    request: &Request,
    sink: &mut Sink<'_>,
    answered: &mut bool,
) -> Result<Parts, Failure> {
    let mut message = http::Request::builder()
        .method(&request.method)
        .uri(&url[Position::BeforePath..Position::AfterQuery]);
    if let Some(headers) = message.headers_mut() {
        headers.clone_from(&request.headers);
    }
    let message = message.header(header::HOST, &url[Position::BeforeHost..Position::AfterPort]);
    let message = message.body(Full::new(request.body.clone())).map_err(|error| Failure::of(&error))?;

    let handshake = hyper::client::conn::http1::Builder::new()
        .read_buf_exact_size(Some(READ_BUFFER))
        .handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(|error| Failure::of(&error))?;
    // `sender` outlives the exchange: hyper would shut the socket down when it goes.
    let reply = sender.send_request(message);
    let reading = pin!(async {
        let response = reply.await.map_err(|error| Failure::of(&error))?;
        *answered = true;
        sink.drain(response).await
    });
    match select(connection, reading).await {
        Either::Left((_, reading)) => reading.await,
        Either::Right((head, _)) => head,
    }
}
