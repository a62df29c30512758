//! The controller: watches feed caches, and one task for each autoscaler runs its rounds.
//!
//! ```text
//! watches -> caches -> supervisor -> worker: read each pool -> plan -> scale -> publish
//!                          ^                                            |         |
//!                        leader ------------------ gate ----------------+---------+
//! ```

mod autoscaler;
mod budgets;
mod cache;
mod capacity;
mod census;
mod condition;
mod deletion_cost;
mod draining;
mod events;
mod gate;
mod hardware;
mod latency;
mod leader;
mod node_wait;
mod pool;
mod publisher;
mod report;
mod roster;
mod series;
mod server;
mod shadow;
mod status_diff;
mod store;
mod supervisor;
mod target;
mod telemetry;
mod usage;
mod watch;
mod watches;
mod worker;
mod writers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use self::gate::{Gate, Term};
pub use self::leader::Election;
use self::telemetry::Telemetry;
use self::watches::Watches;
use crate::cluster::Connection;
use crate::core::NameHash;
use crate::metrics::Table;
use crate::sources::{Context, http::Http};

/// Those of the AWS Node Termination Handler, of Karpenter and of GKE.
const NOTICE_TAINTS: [&str; 3] = [
    "aws-node-termination-handler/spot-itn",
    "karpenter.sh/disrupted",
    "cloud.google.com/impending-node-termination",
];

pub struct Options {
    pub connection: Connection,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub listen: Option<SocketAddr>,
    pub interval: Duration,
    pub http: Http,
    pub table: Table,
    pub default_engine: Option<String>,
    pub election: Option<Election>,
    pub shadow: bool,
    pub free_nodes: bool,
    /// Beside the usual ones.
    pub notice_taints: Vec<String>,
}

/// What every worker shares.
struct Shared {
    context: Arc<Context>,
    watches: Watches,
    ledgers: budgets::Ledgers,
    roster: roster::Roster,
    telemetry: Arc<Telemetry>,
    gate: Gate,
    /// Statuses queue here, so that a thousand at once neither open a thousand connections nor hold up a scale.
    status_writes: Semaphore,
    interval: Duration,
    shadow: bool,
    free_nodes: bool,
    /// The keys of the taints that say that a node is about to go.
    notice_taints: Vec<NameHash>,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let telemetry = Arc::new(Telemetry::new());
    let (counting, timing) = (telemetry.clone(), telemetry.clone());
    let api = options.connection.connect_counting(move |method| counting.api_request(method)).await?;
    let context = Arc::new(Context {
        api: api.clone(),
        http: options.http,
        table: options.table,
        default_engine: options.default_engine,
        send_tokens: true,
        started: tokio::time::Instant::now(),
        on_scrape: Box::new(move |took| timing.scraped(took)),
    });
    let (watches, changes) = Watches::start(&api, &options.namespaces);
    let gate = Gate::new(match (options.shadow, &options.election) {
        (false, None) => Term::Forever,
        _ => Term::Closed,
    });
    let shared = Arc::new(Shared {
        context,
        watches,
        ledgers: budgets::Ledgers::default(),
        roster: roster::Roster::default(),
        free_nodes: options.free_nodes,
        notice_taints: NOTICE_TAINTS
            .into_iter()
            .chain(options.notice_taints.iter().map(String::as_str))
            .map(NameHash::of)
            .collect(),
        telemetry,
        gate,
        status_writes: Semaphore::new(4),
        interval: options.interval,
        shadow: options.shadow,
    });

    let mut tasks = JoinSet::new();
    if let Some(address) = options.listen {
        let listener = crate::net::bind(address);
        tasks.spawn(server::serve(
            listener.with_context(|| format!("cannot listen on {address}; change --listen"))?,
            shared.clone(),
        ));
    }
    let lease = options.election.map(|election| leader::Lease::new(api, election));
    if let Some(lease) = lease.clone() {
        tasks.spawn(lease.campaign(shared.gate.clone()));
    }
    tasks.spawn(budgets::tend_ledgers(shared.clone()));
    tasks.spawn(budgets::status::keep(shared.clone()));
    tasks.spawn(supervisor::supervise(shared.clone(), changes));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), shadow = options.shadow, "started");

    let ended = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        ended = tasks.join_next() => Err(anyhow::anyhow!("a core task ended: {ended:?}")),
    };
    tasks.shutdown().await;
    shared.gate.set(Term::Closed);
    if let Some(lease) = lease {
        lease.release().await;
    }
    tracing::info!("stopped");
    ended
}

/// A panic elsewhere must not take every autoscaler down with a poisoned lock.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
