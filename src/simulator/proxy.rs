//! The gauges of a proxy in front of the pods, the activator or a gateway, which outlast the last pod.

use super::cluster::Cluster;
use super::pod::Pod;
use super::query::SimpleQuery;
use crate::metrics::Table;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProxyGauge {
    /// The requests that wait for any pod to be ready.
    Held,
    /// Those, and the ones on the pods.
    All,
}

impl ProxyGauge {
    /// From a metric's name, or a query that only selects and sums it.
    pub fn named(query: &str, table: &Table) -> Option<Self> {
        let query = SimpleQuery::parse(query)
            .filter(|query| !query.is_rate && !query.aggregate.is_mean && query.aggregate.range.is_zero())?;
        match table.meaning(query.metric)? {
            "gateway_requests_waiting" => Some(Self::Held),
            "gateway_requests_in_flight" => Some(Self::All),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Held => "inferscale_activator_held_requests",
            Self::All => "inferscale_activator_requests",
        }
    }

    pub fn read(self, cluster: &Cluster) -> f64 {
        let passed_on = match self {
            Self::Held => 0,
            Self::All => cluster.ready().iter().map(Pod::in_flight).sum(),
        };
        (cluster.held() + passed_on) as f64
    }
}
