//! The addresses that take requests, and the line of requests that wait for one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::backend::{Backend, Connection};
use super::endpoints::ReadyPods;
use super::sockets::Sockets;
use super::wake::WhileAsleep;

const RETRY: Duration = Duration::from_millis(100);
/// How long a request that can be answered without the upstream waits for a connection to it.
const BRIEF_WAIT: Duration = Duration::from_millis(100);

/// Why no connection is to be had at once.
pub enum Unavailable {
    Down,
    NoSocket,
}

pub struct Upstream {
    /// The upstream's own name, for when its pods are not known.
    by_name: Arc<Backend>,
    /// A pod that leaves this list takes its kept connections with it.
    backends: Mutex<Vec<Arc<Backend>>>,
    next: AtomicUsize,
    sockets: Sockets,
    /// Tokio's lock serves in order of arrival. It holds when the next request may be released.
    line: tokio::sync::Mutex<Instant>,
    between_releases: Duration,
}

impl Upstream {
    pub fn new(address: String, release_rate: u32, sockets: Sockets) -> Self {
        let by_name = Backend::new(address);
        Self {
            backends: vec![by_name.clone()].into(),
            by_name,
            next: fastrand::usize(..1 << 16).into(),
            sockets,
            line: Instant::now().into(),
            between_releases: Duration::from_secs(1) / release_rate.max(1),
        }
    }

    fn backends(&self) -> MutexGuard<'_, Vec<Arc<Backend>>> {
        self.backends.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn route_to(&self, pods: &ReadyPods) {
        let mut backends = self.backends();
        let backend = |address: String| {
            let known = backends.iter().find(|backend| backend.address == address);
            known.cloned().unwrap_or_else(|| Backend::new(address))
        };
        *backends = match pods {
            Ok(pods) => pods.iter().map(ToString::to_string).map(backend).collect(),
            Err(_) => vec![self.by_name.clone()],
        };
    }

    fn is_up(&self) -> bool {
        self.backends().iter().any(|backend| backend.is_up())
    }

    /// The next in rotation that `accepts` takes.
    fn choose(&self, accepts: impl Fn(&Backend) -> bool) -> Option<Arc<Backend>> {
        let backends = self.backends();
        let mut rotation =
            backends.iter().map(|_| &backends[self.next.fetch_add(1, Relaxed) % backends.len()]);
        rotation.find(|backend| accepts(backend)).cloned()
    }

    /// A connection, if one is to be had without waiting in line.
    pub async fn at_once(&self) -> Result<Connection, Unavailable> {
        while self.is_up()
            && let Some(backend) = self.choose(Backend::claim_attempt)
        {
            if let Some(connection) = backend.kept_connection() {
                return Ok(connection);
            }
            if self.sockets.are_scarce() {
                return Err(Unavailable::NoSocket);
            }
            if let Some(connection) = Box::pin(self.connect(backend)).await {
                return Ok(connection);
            }
        }
        Err(Unavailable::Down)
    }

    /// For a request that is never held. It waits only briefly if the upstream was down when it was last tried, or if
    /// the activator has an answer of its own. The attempt goes on without it, so that the next request knows the outcome.
    pub async fn without_holding(
        self: &Arc<Self>,
        otherwise: &WhileAsleep,
    ) -> Result<Connection, Unavailable> {
        if self.is_up() && !matches!(otherwise, WhileAsleep::Answer(_)) {
            return self.at_once().await;
        }
        let this = self.clone();
        let attempt = tokio::spawn(async move {
            if this.is_up() {
                return this.at_once().await;
            }
            // Whoever has the line is already trying.
            let _line = this.line.try_lock().map_err(|_| Unavailable::Down)?;
            this.connect_to_any().await.ok_or(Unavailable::Down)
        });
        timeout(BRIEF_WAIT, attempt).await.ok().and_then(Result::ok).unwrap_or(Err(Unavailable::Down))
    }

    pub async fn in_turn(&self) -> Connection {
        let mut next_release = self.line.lock().await;
        sleep_until(*next_release).await;
        loop {
            if let Some(connection) = self.connect_to_any().await {
                // Counted from when it was due, so that a timer's lateness does not slow the pace.
                *next_release =
                    (*next_release + self.between_releases).max(Instant::now() + self.between_releases / 2);
                return connection;
            }
            sleep(RETRY).await;
        }
    }

    async fn connect_to_any(&self) -> Option<Connection> {
        self.connect(self.choose(Backend::claim_attempt).or_else(|| self.choose(|_| true))?).await
    }

    async fn connect(&self, backend: Arc<Backend>) -> Option<Connection> {
        let connection = backend.connect(self.sockets.count_one()).await?;
        // The pod may have begun to terminate meanwhile.
        self.backends().iter().any(|current| Arc::ptr_eq(current, &backend)).then_some(connection)
    }
}
