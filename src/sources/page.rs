//! Metrics pages: one scrape serves every query that wants something from it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::http::{Link, Terms};
use super::{Context, Failure, Reply};
use crate::api::{PodEndpoint, Port};
use crate::cluster::{Member, Pod};
use crate::metrics::{Absence, Lookup, Meter, ProgressMeter, ProgressSeries, Query, Scanner, Wanted};

/// How some queries resolve on one engine.
pub struct Lookups {
    lookups: Vec<Lookup>,
    progress: ProgressSeries,
    wanted: Wanted,
    /// The span that a histogram's statistic covers.
    window: Duration,
}

impl Lookups {
    /// `engine` is the one that the pod's label names.
    pub fn of_pod(context: &Context, queries: &[Query], engine: Option<&str>, window: Duration) -> Self {
        let spelt_for = engine.or_else(|| Some(engine_by_spelling(context, queries)?.0));
        Self::new(context, queries, engine, ProgressSeries::of_pod(&context.table, spelt_for), window)
    }

    pub fn of_endpoint(context: &Context, queries: &[Query], window: Duration) -> Self {
        let progress = engine_by_spelling(context, queries)
            .map(|(engine, query)| ProgressSeries::of_proxy(&context.table, engine, &query.match_labels));
        Self::new(context, queries, None, progress.unwrap_or_default(), window)
    }

    fn new(
        context: &Context,
        queries: &[Query],
        engine: Option<&str>,
        progress: ProgressSeries,
        window: Duration,
    ) -> Self {
        let lookups: Vec<_> =
            queries.iter().map(|query| Lookup::new(&context.table, query, engine)).collect();
        let wanted = Wanted::new(lookups.iter().flat_map(Lookup::names).chain(progress.names()));
        Self { wanted, lookups, progress, window }
    }
}

/// The first of the user's queries that is in one engine's own spelling, with that engine.
fn engine_by_spelling<'a>(context: &'a Context, queries: &'a [Query]) -> Option<(&'a str, &'a Query)> {
    let mut written = queries.iter().filter(|query| !query.implied);
    written.find_map(|query| Some((context.table.logical_name(&query.name)?.1, query)))
}

/// One server's page, and what must be remembered between scrapes of it.
pub struct PageReader {
    link: Link,
    lookups: Arc<Lookups>,
    meters: Vec<Meter>,
    progress: ProgressMeter,
    /// Listing a page's names costs a full parse, so it is done only while a metric may be missing.
    list_names: bool,
}

impl PageReader {
    pub fn new(link: Link, lookups: Arc<Lookups>) -> Self {
        let meters = vec![Meter::default(); lookups.lookups.len()];
        Self { link, meters, progress: ProgressMeter::default(), lookups, list_names: true }
    }

    /// One reply for each query.
    pub async fn read(&mut self, context: &Context, terms: &Terms, member: Option<&Member>) -> Vec<Reply> {
        let began = Instant::now();
        let mut scanner = Scanner::new(&self.lookups.wanted, self.list_names);
        let fetched =
            context.http.page_on(&mut self.link, terms, &mut |bytes| Ok(scanner.feed(bytes)?)).await;
        let took = began.elapsed();
        (context.on_scrape)(took);
        // A process that was frozen finds its reply waiting, and cannot say when that was sampled.
        let in_time = fetched.and_then(|()| {
            if took > 2 * context.http.timeout_of(terms) { Err(Failure::Timeout) } else { Ok(()) }
        });
        let page = match in_time.and_then(|()| Ok(scanner.finish()?)) {
            Ok(page) => page,
            Err(failure) => return vec![Reply::failed(member, failure); self.meters.len()],
        };
        let (now, window) = (context.started.elapsed(), self.lookups.window);
        // Whether a page is good enough to vouch for an absence shows only in its names.
        self.list_names = self.lookups.lookups.iter().any(|lookup| lookup.query.absent_is_zero);
        let read = |(lookup, meter): (&Lookup, &mut Meter)| {
            let (candidate, figures) = match lookup.resolve(&page) {
                Some(candidate) => (candidate, lookup.figures(candidate, &page)),
                None if let Some(figures) = lookup.zero(&page, &self.lookups.lookups[0]) => {
                    let measure = meter.read(lookup.exact(), figures, &lookup.query, window, now);
                    return Reply::measured(member, now, measure);
                }
                None => {
                    self.list_names = true;
                    let Some((candidate, figures)) = lookup.unborn(&page) else {
                        return Reply::failed(member, Absence::not_found(page.names.clone()).into());
                    };
                    (candidate, Ok(figures))
                }
            };
            let measure =
                figures.and_then(|figures| meter.read(candidate, figures, &lookup.query, window, now));
            let reply = Reply::measured(member, now, measure);
            Reply { via: Some((candidate.raw.clone(), candidate.found.clone())), ..reply }
        };
        let progress = self.progress.read(&self.lookups.progress, &page);
        let finished = self.lookups.progress.finished(&page);
        let replies = self.lookups.lookups.iter().zip(&mut self.meters).map(read);
        replies.map(|reply| Reply { progress, finished, ..reply }).collect()
    }
}

pub fn link_to(pod: &Arc<Pod>, endpoint: &PodEndpoint, path: &str) -> Result<Link, Failure> {
    let port = pod.port(&endpoint.port).ok_or_else(|| match &endpoint.port {
        Port::Name(name) => Failure::NoPort(format!("named {name}")),
        _ => Failure::NoPort("named metrics".into()),
    })?;
    Link::to_pod(pod, endpoint.https, port, path)
}

/// Something kept for each pod, for as long as the pod stays at one address with one engine.
pub struct PerPod<T>(Vec<(Arc<Pod>, T)>);

impl<T> Default for PerPod<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerPod<T> {
    /// The kept things, in the order of `members`; `new` makes one for a pod that has none.
    pub fn align(
        &mut self,
        members: &[Member],
        mut new: impl FnMut(&Arc<Pod>) -> T,
    ) -> impl Iterator<Item = &mut T> {
        let same = |a: &Pod, b: &Pod| a.uid == b.uid && a.ip == b.ip && a.engine() == b.engine();
        let unchanged = self.0.len() == members.len()
            && self.0.iter().zip(members).all(|((pod, _), member)| same(pod, &member.pod));
        if !unchanged {
            let mut old: HashMap<_, _> = self.0.drain(..).map(|entry| (entry.0.uid.clone(), entry)).collect();
            let entry = |Member { pod, .. }: &Member| {
                old.remove(&pod.uid)
                    .filter(|(known, _)| same(known, pod))
                    .unwrap_or_else(|| (pod.clone(), new(pod)))
            };
            self.0 = members.iter().map(entry).collect();
        }
        self.0.iter_mut().map(|(_, kept)| kept)
    }
}

/// The same page on every pod of a workload.
pub struct PodPages {
    window: Duration,
    lookups: HashMap<Option<String>, Arc<Lookups>>,
    readers: PerPod<Result<PageReader, Failure>>,
}

impl PodPages {
    pub fn new(window: Duration) -> Self {
        Self { window, lookups: HashMap::new(), readers: PerPod::default() }
    }

    /// For each member, one reply for each query. All pods are asked at once.
    pub async fn read(
        &mut self,
        context: &Context,
        endpoint: &PodEndpoint,
        terms: &Terms,
        queries: &[Query],
        members: &[Member],
    ) -> Vec<Vec<Reply>> {
        let readers = self.readers.align(members, |pod| {
            let engine = pod
                .engine()
                .or(context.default_engine.as_deref())
                .and_then(|label| context.table.engine(label));
            let lookups = self.lookups.entry(engine.map(str::to_owned));
            let lookups =
                lookups.or_insert_with(|| Arc::new(Lookups::of_pod(context, queries, engine, self.window)));
            Ok(PageReader::new(link_to(pod, endpoint, &endpoint.path)?, lookups.clone()))
        });
        let reads = readers.zip(members).map(|(reader, member)| async move {
            match reader {
                Ok(reader) => reader.read(context, terms, Some(member)).await,
                Err(failure) => vec![Reply::failed(Some(member), failure.clone()); queries.len()],
            }
        });
        join_all(reads.collect::<Vec<_>>()).await
    }
}
