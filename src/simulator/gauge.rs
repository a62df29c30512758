//! Reads one metric from the simulated pods, as the controller would from their pages.

use std::collections::VecDeque;
use std::time::Duration;

use super::cluster::Cluster;
use super::pod::{Latency, Pod};
use super::proxy::ProxyGauge;
use super::query::{Aggregate, QueryResults};
use crate::core::{Gap, Reading, Readings, Sample, Tail};
use crate::metrics::{Histogram, Statistic};

/// The span of a latency's statistic, as in the controller.
const WINDOW_SECONDS: f64 = 30.0;

/// The metrics that the engine model has, and those of a proxy in front of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Running,
    Waiting,
    Cache,
    PromptTokens,
    GeneratedTokens,
    Requests,
    /// The count of a histogram, which only an objective reads.
    Steps,
    Latency(Latency),
    Proxy(ProxyGauge),
}

/// By logical name. Where a metric has two, the first is the one to write.
pub const METRICS: &[(&str, Metric)] = &[
    ("num_requests_running", Metric::Running),
    ("num_requests_waiting", Metric::Waiting),
    ("kv_cache_usage_perc", Metric::Cache),
    ("prompt_tokens_total", Metric::PromptTokens),
    ("avg_prompt_throughput_toks_per_s", Metric::PromptTokens),
    ("generation_tokens_total", Metric::GeneratedTokens),
    ("avg_generation_throughput_toks_per_s", Metric::GeneratedTokens),
    ("request_success_total", Metric::Requests),
    ("time_to_first_token_seconds", Metric::Latency(Latency::FirstToken)),
    ("time_per_output_token_seconds", Metric::Latency(Latency::PerToken)),
    ("output_token_seconds", Metric::Latency(Latency::PerToken)),
    ("request_queue_time_seconds", Metric::Latency(Latency::Queue)),
    ("request_prefill_time_seconds", Metric::Latency(Latency::Prefill)),
    ("e2e_request_latency_seconds", Metric::Latency(Latency::EndToEnd)),
];

impl Metric {
    pub fn named(logical: &str) -> Option<Self> {
        METRICS.iter().find(|(name, _)| *name == logical).map(|(_, metric)| *metric)
    }

    /// As [`Self::named`], for what a strategy reads of its own accord.
    pub fn needed(logical: &str) -> Option<Self> {
        Self::named(logical).or((logical == "iteration_tokens_total").then_some(Self::Steps))
    }

    pub fn name(self) -> &'static str {
        if let Self::Proxy(gauge) = self {
            return gauge.name();
        }
        METRICS.iter().find(|(_, metric)| *metric == self).map_or("", |(name, _)| name)
    }
}

pub struct Gauge {
    metric: Metric,
    statistic: Statistic,
    limit: Option<f64>,
    interval: Duration,
    /// When the pods are next read.
    due: Duration,
    /// By pod, in the cluster's order.
    pasts: Vec<Past>,
    /// The fleet total that stands until the next poll.
    total: Sample,
    /// The proxy's count of requests at the last poll.
    arrivals: u64,
    query: Option<(Aggregate, QueryResults)>,
}

#[derive(Default)]
struct Past {
    id: u64,
    /// What stands until the next poll.
    reading: Option<Reading>,
    counter: Option<(f64, f64)>,
    /// The observations within the bounds either side of the limit.
    within: [f64; 2],
    sum: f64,
    histograms: VecDeque<(f64, Histogram)>,
}

impl Gauge {
    /// A latency gives its `statistic`, or with a `limit` its requests and how many were slow.
    pub fn new(metric: Metric, statistic: Statistic, limit: Option<f64>) -> Self {
        Self {
            metric,
            statistic,
            limit,
            interval: Duration::ZERO,
            due: Duration::ZERO,
            pasts: Vec::new(),
            total: Sample::default(),
            arrivals: 0,
            query: None,
        }
    }

    /// With a source's own `interval`.
    pub fn every(self, interval: Option<Duration>) -> Self {
        Self { interval: interval.unwrap_or_default(), ..self }
    }

    /// With a source that is a query.
    pub fn through(self, aggregate: Option<Aggregate>) -> Self {
        Self { query: aggregate.map(|aggregate| (aggregate, QueryResults::default())), ..self }
    }

    pub fn latency(&self) -> Option<Latency> {
        match self.metric {
            Metric::Latency(latency) => Some(latency),
            _ => None,
        }
    }

    pub fn read(&mut self, at: Duration, cluster: &Cluster) -> Readings {
        let Metric::Proxy(gauge) = self.metric else {
            let readings = self.read_pods(at, cluster.ready(), cluster.replicas() as usize);
            let (Some((aggregate, results)), Readings::Pods(pods)) = (&mut self.query, &readings) else {
                return readings;
            };
            let samples = || pods.iter().flatten();
            let polled = samples().map(|sample| sample.at).max().unwrap_or(at);
            return Readings::Total(results.read(
                *aggregate,
                polled,
                samples().map(|sample| sample.value).sum(),
                samples().count(),
            ));
        };
        if at >= self.due {
            let has_counted = std::mem::replace(&mut self.arrivals, cluster.arrivals()) < self.arrivals;
            let shows_requests = has_counted || ProxyGauge::All.read(cluster) > 0.0;
            self.total = Sample { shows_requests, ..Sample::new(at, gauge.read(cluster)) };
            self.due = at + self.interval;
        }
        Readings::Total(Ok(self.total))
    }

    /// Of `all` pods, those after the ready `pods` are starting.
    fn read_pods(&mut self, at: Duration, pods: &[Pod], all: usize) -> Readings {
        let now = at.as_secs_f64();
        if !self.pasts.iter().map(|past| past.id).eq(pods.iter().map(|pod| pod.id)) {
            let before = self.pasts.len();
            self.pasts.retain(|past| pods.binary_search_by_key(&past.id, |pod| pod.id).is_ok());
            // As in the controller: the load of a pod that left has gone to the others.
            if self.pasts.len() < before || before == 0 {
                self.due = at;
            }
            self.pasts
                .extend(pods[self.pasts.len()..].iter().map(|pod| Past { id: pod.id, ..Past::default() }));
        }
        let mut readings = Vec::with_capacity(all);
        if at < self.due {
            readings.extend(self.pasts.iter().map(|past| past.reading.unwrap_or(Err(Gap::Pending))));
            readings.resize(all, Err(Gap::Refusing));
            return Readings::Pods(readings);
        }
        self.due = at + self.interval;
        for (pod, past) in pods.iter().zip(&mut self.pasts) {
            let mut tail = Tail::default();
            let value = match self.metric {
                Metric::Proxy(_) => None,
                Metric::Running => Some(pod.replica.running() as f64),
                Metric::Waiting => Some(pod.replica.waiting() as f64),
                Metric::Cache => Some(pod.replica.cache_usage()),
                Metric::PromptTokens => past.rate(now, pod.replica.prompt_tokens()),
                Metric::GeneratedTokens => past.rate(now, pod.replica.generated_tokens()),
                Metric::Steps => past.rate(now, pod.replica.all_steps()),
                Metric::Requests => past.rate(now, pod.finished),
                Metric::Latency(latency) if let Some(limit) = self.limit => {
                    let page = pod.histogram(latency);
                    let (count, bounds) = page.map(|page| page.around(limit)).unwrap_or_default();
                    let sum = page.map_or(0.0, |page| page.sum);
                    let seconds = sum - std::mem::replace(&mut past.sum, sum);
                    let gained = count - past.counter.map_or(0.0, |(_, before)| before);
                    let before = std::mem::replace(&mut past.within, bounds.map(|(_, within)| within));
                    let gains = bounds
                        .into_iter()
                        .zip(before)
                        .map(|((bound, within), before)| (bound, within - before));
                    tail = Tail::around(limit, gained, seconds, gains).unwrap_or_default();
                    past.rate(now, count)
                }
                Metric::Latency(latency) => {
                    let recent =
                        pod.histogram(latency).and_then(|h| past.gain(now, h.export(), WINDOW_SECONDS));
                    let figure = |h: Histogram| self.statistic.quantile().map_or(h.mean(), |q| h.quantile(q));
                    // A pod that had no requests is idle, not missing.
                    recent.map(|recent| figure(recent).unwrap_or(0.0))
                }
            };
            let reading = value.map(|value| Sample { tail, ..Sample::new(at, value) }).ok_or(Gap::Pending);
            readings.push(*past.reading.insert(reading));
        }
        readings.resize(all, Err(Gap::Refusing));
        Readings::Pods(readings)
    }
}

impl Past {
    fn rate(&mut self, now: f64, total: f64) -> Option<f64> {
        self.counter.replace((now, total)).map(|(then, before)| (total - before) / (now - then))
    }

    fn gain(&mut self, now: f64, total: Histogram, window: f64) -> Option<Histogram> {
        while self.histograms.get(1).is_some_and(|(at, _)| at + window <= now) {
            self.histograms.pop_front();
        }
        let gain = self.histograms.front().map(|(_, oldest)| total.since(oldest));
        self.histograms.push_back((now, total));
        gain
    }
}
