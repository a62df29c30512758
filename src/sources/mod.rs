//! Where readings come from: pods, endpoints, the metrics APIs and Prometheus.
//!
//! A [`Collector`] reads all of one pool's sources, once a round, into a [`Survey`]: values or
//! named reasons for their absence, which the core gets as a snapshot.

mod addresses;
mod collector;
mod credentials;
mod endpoint;
mod failure;
mod feed;
mod guard;
pub mod http;
mod lengths;
mod metrics_api;
mod orca;
mod pace;
mod page;
mod prometheus;
mod replies;
mod survey;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

pub use collector::Collector;
pub use failure::Failure;
pub use guard::Guard;
pub use lengths::Lengths;
pub use replies::{Replies, Reply};
pub use survey::Survey;

use crate::cluster::Api;
use crate::metrics::Table;

/// What all collectors share.
pub struct Context {
    pub api: Api,
    pub http: http::Http,
    pub table: Table,
    /// The engine of pods that have no engine label.
    pub default_engine: Option<String>,
    /// Whether credentials may be read from Secrets and sent where a source says.
    pub send_tokens: bool,
    /// The origin of the times that rates are worked out from.
    pub started: Instant,
    /// Hears how long each scrape of a pod took.
    pub on_scrape: Box<dyn Fn(Duration) + Send + Sync>,
}
