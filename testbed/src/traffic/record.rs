//! What happened to requests and to engines. The client keeps the record, so that it is all on one clock.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// Since the client started.
    pub seconds: f64,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The client began to send a request.
    Sent {
        request: u64,
    },
    /// An engine began to generate a reply.
    Started {
        request: u64,
        pod: String,
    },
    /// The client got every token that it asked for.
    Completed {
        request: u64,
    },
    Failed {
        request: u64,
        cause: String,
    },
    /// An engine got SIGTERM while this many requests were running.
    Signalled {
        pod: String,
        running: usize,
    },
    /// An engine is about to stop listening.
    Exited {
        pod: String,
    },
}

/// The header that carries a request's number to the engine.
pub(super) const REQUEST_ID: &str = "x-request-id";

/// It opens a connection for each request, so that a Service balances each one anew.
pub(super) fn http_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).build()
}
