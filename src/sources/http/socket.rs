//! Plain HTTP to a pod, over a socket that is kept between rounds.
//!
//! A pooling client keeps a task and a read buffer as large as a page for every idle connection.
//! Here a pod costs only its socket between rounds.

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::stream;
use http::response::Parts;
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use url::{Host, Url};

use super::wire::Wire;
use super::{Request, Sink};
use crate::sources::Failure;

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
    /// It stays set if the exchange is given up while it waits for a connection.
    pub is_connecting: bool,
}

/// The right to one open socket, for one exchange or for as long as the slot lives.
pub struct Lease<'a>(Option<SemaphorePermit<'a>>);

impl Lease<'_> {
    pub fn keeps(&self) -> bool {
        self.0.is_none()
    }
}

impl SocketBudget {
    pub fn from_limit() -> Self {
        let open_file_limit = crate::net::raise_open_file_limit().min(1 << 24);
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
            None => {
                slot.is_connecting = true;
                let connected = TcpStream::connect(address).await;
                slot.is_connecting = false;
                connected.map_err(|error| Failure::of(&error))?
            }
        };
        let mut wire = Wire::new(&mut stream);
        let head = match wire.begin(url, request).await {
            // The server closed the connection while it was idle.
            Err(Failure::Connection(_)) if reused => continue,
            head => head?,
        };
        let parts = stream::try_unfold(&mut wire, |wire| async {
            Ok::<_, Failure>(wire.next().await?.map(|part| (Frame::data(part), wire)))
        });
        let head = {
            let body = pin!(StreamBody::new(parts));
            sink.drain(head.map(|()| body)).await?
        };
        if keep && wire.is_reusable() {
            slot.idle = Some((address, stream));
        }
        return Ok(head);
    }
}
