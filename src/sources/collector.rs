//! Reads all of one autoscaler's sources together, as one round.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::credentials::CredentialCache;
use super::http::Link;
use super::metrics_api::{self, ByPod};
use super::orca::Probes;
use super::page::{PageReader, PerPod, Plans, PodPages};
use super::{Context, Failure, Observation, Sample, prometheus};
use crate::api::{Access, PodEndpoint, Policy, ResourceUnit, Source, SourceKind, Target};
use crate::cluster::{Member, Members, Selector};
use crate::metrics::{Absence, Plan, Query, orca::Report};
use crate::scaling::Decision;
use crate::text::number;

/// The most that a histogram's statistic looks back. The strategy's window then averages these, so
/// a longer span would count old requests twice over.
const HISTOGRAM_WINDOW: Duration = Duration::from_secs(30);
/// metrics-server has a new value every 15 s or so; asking every round would only load it.
const RESOURCE_ROUNDS: u32 = 5;

pub struct Collector {
    context: Arc<Context>,
    namespace: String,
    sources: Vec<Tracked>,
    feeds: Vec<Feed>,
}

/// A source, and what has been learnt about it.
struct Tracked {
    source: Source,
    ratio: bool,
    /// Stays set: an idle server that reports percentages is also under 2.
    reports_percent: bool,
    has_answered: PerPod<bool>,
}

/// One request per pod or per workload, which serves every source that asks the same server.
struct Feed {
    reader: Reader,
    access: Access,
    credentials: CredentialCache,
    /// The places of its sources in the spec, and their queries.
    places: Vec<usize>,
    queries: Vec<Query>,
}

enum Reader {
    Pod(PodEndpoint, PodPages),
    Orca(PodEndpoint, Probes),
    Page(PageReader),
    Prometheus(Link, f64),
    Resource { unit: ResourceUnit, reply: Result<ByPod, Failure>, rounds_left: u32 },
    Custom(Option<&'static str>),
    External,
}

/// What is being read in this round.
#[derive(Clone, Copy)]
struct Round<'a> {
    context: &'a Arc<Context>,
    namespace: &'a str,
    members: &'a Members,
    selector: Option<&'a Selector>,
}

impl Collector {
    pub fn new(context: Arc<Context>, namespace: &str, policy: &Policy) -> Self {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (place, source) in policy.sources.iter().enumerate() {
            let shares =
                matches!(source.kind, SourceKind::Pod(_) | SourceKind::Orca(_) | SourceKind::Page(..));
            match groups.iter_mut().find(|group| shares && policy.sources[group[0]].kind == source.kind) {
                Some(group) => group.push(place),
                None => groups.push(vec![place]),
            }
        }
        Self {
            feeds: groups.into_iter().map(|places| Feed::new(&context, policy, places)).collect(),
            sources: policy.sources.iter().map(|source| Tracked::new(&context, source)).collect(),
            namespace: namespace.to_owned(),
            context,
        }
    }

    /// Takes over what an earlier decision on the same spec had learnt about its targets.
    pub fn resume(&mut self, earlier: &Decision) {
        for (tracked, advice) in self.sources.iter_mut().zip(&earlier.sources) {
            tracked.reports_percent = advice.target == tracked.source.target.value(tracked.ratio, true);
        }
    }

    /// One observation for each source, in the order of the spec.
    pub async fn collect(&mut self, members: &Members, selector: Option<&Selector>) -> Vec<Observation> {
        let round = Round { context: &self.context, namespace: &self.namespace, members, selector };
        let replies = join_all(self.feeds.iter_mut().map(|feed| feed.read(round))).await;
        let mut samples = vec![Vec::new(); self.sources.len()];
        for (feed, servers) in self.feeds.iter().zip(replies) {
            for (place, sample) in servers.into_iter().flat_map(|server| feed.places.iter().zip(server)) {
                samples[*place].push(sample);
            }
        }
        self.sources
            .iter_mut()
            .zip(samples)
            .map(|(tracked, samples)| tracked.observe(&members.ready, samples))
            .collect()
    }
}

impl Tracked {
    fn new(context: &Context, source: &Source) -> Self {
        let ratio = Plan::new(&context.table, &Query::named(Report::bare(&source.query.name)), None).ratio;
        Self { source: source.clone(), ratio, reports_percent: false, has_answered: PerPod::default() }
    }

    fn observe(&mut self, members: &[Member], mut samples: Vec<Sample>) -> Observation {
        // A fleet's total passes 2 whenever it has three busy pods, which says nothing of its unit.
        if !self.source.kind.is_fleet_total() {
            self.reports_percent |= samples.iter().any(|sample| sample.largest > 2.0);
            for (sample, has_answered) in samples.iter_mut().zip(self.has_answered.align(members, |_| false))
            {
                let first = sample.value == Err(Failure::Absent(Absence::FirstSample));
                sample.warming =
                    first || (!*has_answered && sample.value.as_ref().is_err_and(Failure::fits_a_new_pod));
                *has_answered |= sample.value.is_ok();
            }
        }
        let target = self.source.target.value(self.ratio, self.reports_percent);
        let note = match self.source.target {
            Target::Plain(written) if written != target => Some(format!(
                "targetValue {0} is read as a percentage, {0}% = {1}, because {2} runs from 0 to 1",
                number(written),
                number(target),
                self.source.query.name
            )),
            _ => None,
        };
        Observation::new(&self.source, target, samples, note)
    }
}

impl Feed {
    fn new(context: &Context, policy: &Policy, places: Vec<usize>) -> Self {
        let queries: Vec<_> = places.iter().map(|place| policy.sources[*place].query.clone()).collect();
        let window = policy.settings.window.min(HISTOGRAM_WINDOW);
        let first = &policy.sources[places[0]];
        let (access, reader) = match first.kind.clone() {
            SourceKind::Pod(endpoint) => {
                (endpoint.access.clone(), Reader::Pod(endpoint, PodPages::new(window)))
            }
            SourceKind::Orca(endpoint) => {
                (endpoint.access.clone(), Reader::Orca(endpoint, Probes::default()))
            }
            SourceKind::Page(url, access) => {
                let plans = Arc::new(Plans::new(context, &queries, None, window));
                (access, Reader::Page(PageReader::new(Link::to_endpoint(url), plans)))
            }
            SourceKind::Prometheus(url, access) => (
                access,
                Reader::Prometheus(prometheus::link(url, &first.query), first.target.value(false, false)),
            ),
            SourceKind::Resource(unit) => (
                Access::default(),
                Reader::Resource { unit, reply: Err(Failure::NotReported), rounds_left: 0 },
            ),
            SourceKind::Custom => (Access::default(), Reader::Custom(None)),
            SourceKind::External => (Access::default(), Reader::External),
        };
        Self { reader, access, credentials: CredentialCache::default(), places, queries }
    }

    /// For each pod, or for the one server of a fleet total, one sample for each query.
    async fn read(&mut self, round: Round<'_>) -> Vec<Vec<Sample>> {
        let Round { context, namespace, .. } = round;
        let (queries, members) = (&self.queries, &round.members.ready);
        let total = |value| vec![vec![Sample::new(None, value); queries.len()]];
        let credentials = match (self.credentials.get(context, namespace, &self.access).await, &self.reader) {
            (Ok(credentials), _) => credentials,
            (Err(failure), Reader::Page(_) | Reader::Prometheus(..)) => return total(Err(failure)),
            (Err(failure), _) => {
                return members
                    .iter()
                    .map(|member| vec![Sample::new(Some(member), Err(failure.clone())); queries.len()])
                    .collect();
            }
        };
        let per_pod = |reply: &_, unit| {
            members.iter().map(|member| vec![metrics_api::sample(reply, member, &queries[0], unit)]).collect()
        };
        match (&mut self.reader, round.selector.filter(|_| !members.is_empty())) {
            (Reader::Pod(endpoint, pages), _) => {
                pages.read(context, endpoint, &credentials, queries, members).await
            }
            (Reader::Orca(endpoint, probes), _) => {
                probes.read(context, endpoint, &credentials, queries, members).await
            }
            (Reader::Page(page), _) => vec![page.read(context, &credentials, None).await],
            (Reader::Prometheus(link, target), _) => {
                let capacity = *target * f64::from(round.members.fleet.replicas);
                total(prometheus::read(&context.http, link, &credentials, &queries[0]).await.and_then(
                    |answer| match answer.warnings {
                        Some(detail) if answer.total <= capacity => Err(Failure::Partial { detail }),
                        _ => Ok(answer.total),
                    },
                ))
            }
            (Reader::External, _) => total(metrics_api::external(context, namespace, &queries[0]).await),
            (Reader::Resource { unit, reply, rounds_left }, Some(pods)) => {
                if *rounds_left == 0 {
                    *reply = metrics_api::resource(context, namespace, pods, &queries[0]).await;
                    *rounds_left = RESOURCE_ROUNDS;
                }
                *rounds_left -= 1;
                per_pod(reply, Some(*unit))
            }
            (Reader::Custom(version), Some(pods)) => {
                per_pod(&metrics_api::custom(context, namespace, pods, &queries[0], version).await, None)
            }
            (Reader::Resource { .. } | Reader::Custom(_), None) => Vec::new(),
        }
    }
}
