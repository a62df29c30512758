//! Keeps the activator's sockets within the limit on open files.
//!
//! A process at that limit can neither accept a client, to refuse it, nor connect to the upstream, to release one.

use prometheus_client::metrics::gauge::Gauge;

use super::gauges::Counted;

/// For the metrics port, the watches, name look-ups and the runtime.
const RESERVED: i64 = 48;
/// For the clients that are being refused.
const SPARE: i64 = 32;

#[derive(Clone)]
pub struct Sockets {
    open: Gauge,
    most: i64,
    most_for_requests: i64,
}

impl Sockets {
    pub fn within(file_limit: u64) -> Self {
        let limit = i64::try_from(file_limit).unwrap_or(i64::MAX);
        let most = limit - RESERVED.min(limit / 2);
        Self { open: Gauge::default(), most, most_for_requests: most - SPARE.min(most / 4) }
    }

    /// How many requests fit. Each has its client's socket, and either the upstream's or a second handle on the first.
    pub fn capacity(&self) -> i64 {
        self.most_for_requests / 2
    }

    pub fn count_one(&self) -> Counted {
        Counted::new(&self.open)
    }

    /// Whether those that are left must be kept for refusing clients.
    pub fn are_scarce(&self) -> bool {
        self.open.get() >= self.most_for_requests
    }

    pub fn are_used_up(&self) -> bool {
        self.open.get() >= self.most
    }
}
