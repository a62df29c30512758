//! Metrics pages: one scrape serves every query that wants something from it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::http::{Credentials, Link};
use super::{Context, Failure, Sample};
use crate::api::{PodEndpoint, Port};
use crate::cluster::{Member, Pod};
use crate::metrics::{Absence, Meter, Page, Plan, Query, Scanner, Snapshot, Wanted};

/// How some queries resolve on one engine.
pub struct Plans {
    plans: Vec<Plan>,
    wanted: Wanted,
    /// The span that a histogram's statistic covers.
    window: Duration,
}

impl Plans {
    pub fn new(context: &Context, queries: &[Query], engine: Option<&str>, window: Duration) -> Self {
        let plans: Vec<_> = queries.iter().map(|query| Plan::new(&context.table, query, engine)).collect();
        Self { wanted: Wanted::new(plans.iter().flat_map(Plan::names)), plans, window }
    }
}

/// One server's page, and what must be remembered between scrapes of it.
pub struct PageReader {
    link: Link,
    plans: Arc<Plans>,
    meters: Vec<Meter>,
    /// Listing a page's names costs a full parse, so it is done only while a metric may be missing.
    list_names: bool,
}

impl PageReader {
    pub fn new(link: Link, plans: Arc<Plans>) -> Self {
        Self { link, meters: vec![Meter::default(); plans.plans.len()], plans, list_names: true }
    }

    /// One sample for each query.
    pub async fn read(
        &mut self,
        context: &Context,
        credentials: &Credentials,
        member: Option<&Member>,
    ) -> Vec<Sample> {
        let began = Instant::now();
        let mut scanner = Scanner::new(&self.plans.wanted, self.list_names);
        let fetched =
            context.http.page(&mut self.link, credentials, &mut |bytes| Ok(scanner.feed(bytes)?)).await;
        let page = fetched.and_then(|()| Ok(scanner.finish()?));
        (context.on_scrape)(began.elapsed());
        let page = match page {
            Ok(page) => page,
            Err(failure) => return vec![Sample::new(member, Err(failure)); self.meters.len()],
        };
        let now = context.started.elapsed();
        let read = |(plan, meter)| sample(plan, meter, &page, member, self.plans.window, now);
        let samples: Vec<_> = self.plans.plans.iter().zip(&mut self.meters).map(read).collect();
        self.list_names = samples.iter().any(|sample| sample.via.is_none());
        samples
    }
}

fn sample(
    plan: &Plan,
    meter: &mut Meter,
    page: &Page,
    member: Option<&Member>,
    window: Duration,
    now: Duration,
) -> Sample {
    let Some(candidate) = plan.resolve(page) else {
        return Sample::new(member, Err(Absence::not_found(page.names.clone()).into()));
    };
    let snapshot = plan.snapshot(candidate, page);
    let largest = match &snapshot {
        Ok(Snapshot::Gauge(series)) => series.values().copied().fold(0.0, f64::max),
        _ => 0.0,
    };
    let kept = snapshot.as_ref().ok().filter(|_| plan.query.implied).cloned().map(Box::new);
    let value =
        snapshot.and_then(|snapshot| meter.read(candidate, snapshot, plan.query.statistic, window, now));
    Sample {
        via: Some((candidate.raw.clone(), candidate.found.clone())),
        largest,
        snapshot: kept,
        ..Sample::new(member, value.map_err(Failure::from))
    }
}

pub fn link_to(pod: &Arc<Pod>, endpoint: &PodEndpoint, path: &str) -> Result<Link, Failure> {
    let port = pod.port(&endpoint.port).ok_or_else(|| match &endpoint.port {
        Port::Name(name) => Failure::NoPort(format!("named {name}")),
        _ => Failure::NoPort("named metrics".into()),
    })?;
    Link::to_pod(pod, endpoint.https, port, path)
}

/// Something kept for each pod, for as long as the pod stays ready at one address with one engine.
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
    plans: HashMap<Option<String>, Arc<Plans>>,
    readers: PerPod<Result<PageReader, Failure>>,
}

impl PodPages {
    pub fn new(window: Duration) -> Self {
        Self { window, plans: HashMap::new(), readers: PerPod::default() }
    }

    /// For each member, one sample for each query. All pods are asked at once.
    pub async fn read(
        &mut self,
        context: &Context,
        endpoint: &PodEndpoint,
        credentials: &Credentials,
        queries: &[Query],
        members: &[Member],
    ) -> Vec<Vec<Sample>> {
        let readers = self.readers.align(members, |pod| {
            let engine = pod
                .engine()
                .or(context.default_engine.as_deref())
                .and_then(|label| context.table.engine(label));
            let plans = self.plans.entry(engine.map(str::to_owned));
            let plans = plans.or_insert_with(|| Arc::new(Plans::new(context, queries, engine, self.window)));
            Ok(PageReader::new(link_to(pod, endpoint, &endpoint.path)?, plans.clone()))
        });
        let reads = readers.zip(members).map(|(reader, member)| async move {
            match reader {
                Ok(reader) => reader.read(context, credentials, Some(member)).await,
                Err(failure) => vec![Sample::new(Some(member), Err(failure.clone())); queries.len()],
            }
        });
        join_all(reads.collect::<Vec<_>>()).await
    }
}
