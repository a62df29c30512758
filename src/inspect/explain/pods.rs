//! Each pod's state and speed, whatever its autoscaler scales on.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde::Serialize;

use crate::api::{Config, PoolConfig, Source, SourceKind};
use crate::cluster::{Members, Pod};
use crate::core::{Objective, Progress};
use crate::metrics::{Histogram, Query};
use crate::sources::{Collector, Context, Failure, Reply, Survey};

/// Several pages, so that one long step of an engine does not pass for a slow pod.
const PAGES: u32 = 3;
const BETWEEN_PAGES: Duration = Duration::from_millis(1500);
/// By logical name. The last two are histograms.
const METRICS: [&str; 7] = [
    "num_requests_running",
    "num_requests_waiting",
    "kv_cache_usage_perc",
    "prompt_tokens_total",
    "generation_tokens_total",
    "time_to_first_token_seconds",
    "time_per_output_token_seconds",
];

/// From the worst to the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum PodState {
    Failing,
    Unplaced,
    /// It was Ready, and is not now.
    NotReady,
    /// It is Ready, and its page cannot be read.
    Silent,
    /// It shows requests, and got nothing done while it was watched.
    NoProgress,
    Asleep,
    Starting,
    #[default]
    Serving,
}

/// The figures are means over a few seconds.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRow {
    pub name: String,
    pub pool: String,
    pub state: PodState,
    /// Why it is in that state, where that is known.
    pub detail: Option<String>,
    pub age_seconds: Option<u32>,
    pub ready_seconds: Option<u32>,
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    pub cache_usage: Option<f64>,
    pub requests_per_second: Option<f64>,
    pub prompt_tokens_per_second: Option<f64>,
    /// Generated ones.
    pub tokens_per_second: Option<f64>,
    pub first_token_seconds: Option<f64>,
    pub output_token_seconds: Option<f64>,
}

/// The pods of every pool that can be found.
pub async fn examine(context: &Arc<Context>, namespace: &str, config: &Config) -> Vec<PodRow> {
    let each = config.pools().map(|pool| examine_pool(context, namespace, pool));
    join_all(each).await.into_iter().flatten().flatten().collect()
}

async fn examine_pool(context: &Arc<Context>, namespace: &str, config: &PoolConfig) -> Option<Vec<PodRow>> {
    let (_, members) = Members::list(&context.api, namespace, &config.target).await.ok()?;
    let surveys = read_pages(context, namespace, config, &members).await;
    let now = Timestamp::now();
    let servers = members.servers.iter().enumerate();
    let servers =
        servers.map(|(place, member)| PodRow::new(&member.pod, config, now).with_pages(&surveys, place));
    // A group's worker has no page, but its trouble stops the whole replica.
    let is_worker = |pod: &&Arc<Pod>| members.servers.iter().all(|server| server.pod.uid != pod.uid);
    let workers = members.all.iter().filter(is_worker).map(|pod| PodRow::new(pod, config, now));
    Some(servers.chain(workers.filter(|row| row.state < PodState::Starting)).collect())
}

/// In the way of the first source that reads pods' pages. Nothing if there is none.
async fn read_pages(
    context: &Arc<Context>,
    namespace: &str,
    config: &PoolConfig,
    members: &Members,
) -> Vec<Survey> {
    let like = config.sources.iter().find(|source| matches!(source.kind, SourceKind::Pod(_)));
    let Some(like) = like.filter(|_| members.fleet.ready > 0) else { return Vec::new() };
    let source = |name: &str| {
        let limit = name.ends_with("_seconds").then_some(Objective::LONGEST);
        Source { query: Query { implied: true, limit, ..Query::named(name) }, ..like.clone() }
    };
    let config = PoolConfig { sources: METRICS.map(source).into(), ..config.clone() };
    let (mut collector, mut surveys) =
        (Collector::new(context.clone(), namespace, &config).unpaced(), Vec::new());
    let mut ticks = tokio::time::interval(BETWEEN_PAGES);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for _ in 0..PAGES {
        ticks.tick().await;
        surveys.push(collector.collect(members.clone(), None).await);
    }
    surveys
}

impl PodRow {
    fn new(pod: &Pod, config: &PoolConfig, now: Timestamp) -> Self {
        let (state, detail) = match (&pod.failure, &pod.unplaced) {
            (Some(failure), _) => {
                (PodState::Failing, Some(format!("{}, {}", failure.reason, failure.detail)))
            }
            (_, Some(unplaced)) => (PodState::Unplaced, Some(unplaced.message.clone())),
            _ if pod.ready => (PodState::Serving, None),
            _ if pod.been_ready => (PodState::NotReady, None),
            _ => (PodState::Starting, None),
        };
        let [age_seconds, ready_seconds] = [pod.created, pod.ready_since]
            .map(|time| Some(now.duration_since(time?).as_secs().try_into().unwrap_or(0)));
        Self {
            name: pod.name.clone(),
            pool: config.name.clone(),
            state,
            detail,
            age_seconds,
            ready_seconds,
            ..Self::default()
        }
    }

    /// `place` is the pod's among the servers.
    fn with_pages(mut self, surveys: &[Survey], place: usize) -> Self {
        let replies: [Vec<&Reply>; METRICS.len()] = std::array::from_fn(|metric| {
            surveys.iter().filter_map(|survey| survey.sources.get(metric)?.all.get(place)).collect()
        });
        let mean = |replies: &Vec<&Reply>| {
            let values: Vec<_> = replies.iter().filter_map(|reply| Some(reply.reading.ok()?.value)).collect();
            (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
        };
        let latency = |replies: &[&Reply]| {
            let mut all = Histogram::default();
            replies.iter().flat_map(|reply| &reply.timed).for_each(|timed| all.add(timed));
            all.mean()
        };
        [
            self.running,
            self.waiting,
            self.cache_usage,
            self.prompt_tokens_per_second,
            self.tokens_per_second,
            self.requests_per_second,
            _,
        ] = replies.each_ref().map(mean);
        let by_gauge = self
            .running
            .filter(|running| *running >= 1.0)
            .zip(self.tokens_per_second.filter(|rate| *rate > 0.0));
        self.first_token_seconds = latency(&replies[5]);
        self.output_token_seconds =
            latency(&replies[6]).or(by_gauge.map(|(running, tokens)| running / tokens));

        let (pages, Some(last)) = (&replies[0], replies[0].last()) else { return self };
        let unread = last.value.as_ref().err().filter(|failure| !matches!(failure, Failure::Absent(_)));
        (self.state, self.detail) = match (self.state, unread) {
            (PodState::Serving, Some(failure)) => (PodState::Silent, Some(failure.to_string())),
            (PodState::Serving, _) if last.progress == Progress::Asleep => (PodState::Asleep, None),
            (PodState::Serving, _) if pages[1..].iter().all(|page| page.progress == Progress::Frozen) => {
                (PodState::NoProgress, None)
            }
            _ => return self,
        };
        self
    }

    /// Its requests, running or waiting.
    pub fn load(&self) -> Option<f64> {
        self.running.into_iter().chain(self.waiting).reduce(|a, b| a + b)
    }
}

/// The pod that the diagnosis `names` comes first.
pub fn sort_worst_first(rows: &mut [PodRow], names: Option<&str>) {
    rows.sort_by_key(|row| {
        // The bits of a number that is not negative are in the order of the numbers.
        let figures = [row.waiting.map(f64::floor), row.first_token_seconds, row.load()]
            .map(|figure| figure.map(f64::to_bits));
        (names != Some(&row.name), row.state, Reverse(figures))
    });
}
