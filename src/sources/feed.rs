//! One request per pod or per workload, which serves every source that asks the same server.

use std::sync::Arc;
use std::time::Duration;

use super::addresses::EachAddress;
use super::credentials::CredentialCache;
use super::endpoint::Endpoint;
use super::metrics_api::{self, ByPod, Caller};
use super::orca::Probes;
use super::page::{Lookups, PodPages};
use super::{Context, Failure, Reply, prometheus};
use crate::api::{Access, PodEndpoint, Polling, PoolConfig, ResourceUnit, SourceKind};
use crate::cluster::{Member, Selector};
use crate::metrics::Query;

/// The most that a histogram's statistic looks back. The strategy's window then averages these, so
/// a longer span would count old requests twice over.
const HISTOGRAM_WINDOW: Duration = Duration::from_secs(30);
/// metrics-server has a new value every 15 s or so; asking every round would only load it.
const RESOURCE_ROUNDS: u32 = 5;

/// For each pod, or for the one server of a fleet total, one reply for each query.
pub type Rows = Vec<Vec<Reply>>;

pub struct Feed {
    reader: Reader,
    access: Access,
    polling: Polling,
    credentials: CredentialCache,
    pub queries: Vec<Query>,
}

enum Reader {
    Pod(PodEndpoint, PodPages),
    Orca(PodEndpoint, Probes),
    Endpoint(Endpoint),
    EachAddress(EachAddress),
    Resource { unit: ResourceUnit, reply: Result<ByPod, Failure>, at: Duration, rounds_left: u32 },
    Custom(Option<&'static str>),
    External,
}

/// What is being read in this round.
#[derive(Clone, Copy)]
pub struct Round<'a> {
    pub context: &'a Arc<Context>,
    pub namespace: &'a str,
    pub members: &'a [Member],
    pub selector: Option<&'a Selector>,
}

impl Feed {
    /// `places` are those of its sources in the spec.
    pub fn new(context: &Context, config: &PoolConfig, places: &[usize]) -> Self {
        let queries: Vec<_> = places.iter().map(|place| config.sources[*place].query.clone()).collect();
        let window = config.settings.window.min(HISTOGRAM_WINDOW);
        let first = &config.sources[places[0]];
        let at_endpoint = |url, lookups| match first.each_address {
            true => Reader::EachAddress(EachAddress::new(url, lookups)),
            false => Reader::Endpoint(Endpoint::new(super::http::Link::to_endpoint(url), lookups)),
        };
        let (access, reader) = match first.kind.clone() {
            SourceKind::Pod(endpoint) => {
                (endpoint.access.clone(), Reader::Pod(endpoint, PodPages::new(window)))
            }
            SourceKind::Orca(endpoint) => {
                (endpoint.access.clone(), Reader::Orca(endpoint, Probes::default()))
            }
            SourceKind::Page(url, access) => {
                (access, at_endpoint(url, Some(Arc::new(Lookups::of_endpoint(context, &queries, window)))))
            }
            SourceKind::Prometheus(url, access) => {
                (access, at_endpoint(prometheus::url(url, &first.query), None))
            }
            SourceKind::Resource(unit) => (
                Access::default(),
                Reader::Resource {
                    unit,
                    reply: Err(Failure::NotReported),
                    at: Duration::ZERO,
                    rounds_left: 0,
                },
            ),
            SourceKind::Custom => (Access::default(), Reader::Custom(None)),
            SourceKind::External => (Access::default(), Reader::External),
        };
        Self { reader, access, polling: first.polling, credentials: CredentialCache::default(), queries }
    }

    pub async fn read(&mut self, round: Round<'_>) -> Rows {
        let Round { context, namespace, members, .. } = round;
        let (queries, timeout) = (&self.queries, self.polling.timeout);
        let now = || context.started.elapsed();
        let total = |value| vec![vec![Reply::new(None, now(), value); queries.len()]];
        let terms =
            match (self.credentials.get(context, namespace, &self.access, timeout).await, &self.reader) {
                (Ok(terms), _) => terms,
                (Err(failure), Reader::Endpoint(_) | Reader::EachAddress(_)) => return total(Err(failure)),
                (Err(failure), _) => {
                    return members
                        .iter()
                        .map(|member| vec![Reply::failed(Some(member), failure.clone()); queries.len()])
                        .collect();
                }
            };
        let caller = Caller { api: &context.api, namespace, timeout: context.http.timeout_of(&terms) };
        let per_pod = |reply: &_, at, unit| {
            members
                .iter()
                .map(|member| vec![metrics_api::reply(reply, at, member, &queries[0], unit)])
                .collect()
        };
        match (&mut self.reader, round.selector.filter(|_| !members.is_empty())) {
            (Reader::Pod(endpoint, pages), _) => {
                pages.read(context, endpoint, &terms, queries, members).await
            }
            (Reader::Orca(endpoint, probes), _) => {
                probes.read(context, endpoint, &terms, queries, members).await
            }
            (Reader::Endpoint(endpoint), _) => vec![endpoint.read(context, &terms, queries).await],
            (Reader::EachAddress(all), _) => vec![all.read(context, &terms, queries).await],
            (Reader::External, _) => total(metrics_api::external(caller, &queries[0]).await),
            (Reader::Resource { unit, reply, at, rounds_left }, Some(pods)) => {
                if *rounds_left == 0 || self.polling.interval.is_some() {
                    *reply = metrics_api::resource(caller, pods, &queries[0]).await;
                    (*at, *rounds_left) = (now(), RESOURCE_ROUNDS);
                }
                *rounds_left -= 1;
                per_pod(reply, *at, Some(*unit))
            }
            (Reader::Custom(version), Some(pods)) => {
                per_pod(&metrics_api::custom(caller, pods, &queries[0], version).await, now(), None)
            }
            (Reader::Resource { .. } | Reader::Custom(_), None) => Vec::new(),
        }
    }
}
