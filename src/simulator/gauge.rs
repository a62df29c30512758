//! Reads one metric from the simulated pods, as the controller would from their pages.

use std::collections::VecDeque;

use super::pod::{Latency, Pod};
use crate::metrics::{Histogram, Statistic};
use crate::scaling::{PodTally, Reading};

/// The metrics that the engine model has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Running,
    Waiting,
    Cache,
    PromptTokens,
    GeneratedTokens,
    Requests,
    Latency(Latency),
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
    ("request_queue_time_seconds", Metric::Latency(Latency::Queue)),
    ("e2e_request_latency_seconds", Metric::Latency(Latency::EndToEnd)),
];

impl Metric {
    pub fn name(self) -> &'static str {
        METRICS.iter().find(|(_, metric)| *metric == self).map_or("", |(name, _)| name)
    }
}

pub struct Gauge {
    metric: Metric,
    statistic: Statistic,
    window_seconds: f64,
    /// By pod, in the cluster's order.
    pasts: Vec<Past>,
}

#[derive(Default)]
struct Past {
    id: u64,
    counter: Option<(f64, f64)>,
    histograms: VecDeque<(f64, Histogram)>,
}

impl Gauge {
    /// `statistic` and `window_seconds` apply to a latency.
    pub fn new(metric: Metric, statistic: Statistic, window_seconds: f64) -> Self {
        Self { metric, statistic, window_seconds, pasts: Vec::new() }
    }

    pub fn read(&mut self, now: f64, pods: &[Pod]) -> Reading {
        if !self.pasts.iter().map(|past| past.id).eq(pods.iter().map(|pod| pod.id)) {
            self.pasts.retain(|past| pods.binary_search_by_key(&past.id, |pod| pod.id).is_ok());
            self.pasts
                .extend(pods[self.pasts.len()..].iter().map(|pod| Past { id: pod.id, ..Past::default() }));
        }
        let (mut sum, mut tally) = (0.0, PodTally::default());
        for (pod, past) in pods.iter().zip(&mut self.pasts) {
            let value = match self.metric {
                Metric::Running => Some(pod.replica.running() as f64),
                Metric::Waiting => Some(pod.replica.waiting() as f64),
                Metric::Cache => Some(pod.replica.cache_usage()),
                Metric::PromptTokens => past.rate(now, pod.replica.prompt_tokens()),
                Metric::GeneratedTokens => past.rate(now, pod.replica.generated_tokens()),
                Metric::Requests => past.rate(now, pod.finished),
                Metric::Latency(latency) => {
                    let recent =
                        pod.histogram(latency).and_then(|h| past.gain(now, h.export(), self.window_seconds));
                    let figure = |h: Histogram| self.statistic.quantile().map_or(h.mean(), |q| h.quantile(q));
                    // A pod that had no requests is idle, not missing.
                    recent.map(|recent| figure(recent).unwrap_or(0.0))
                }
            };
            match value {
                Some(value) => (sum, tally.answered) = (sum + value, tally.answered + 1),
                None => tally.warming += 1,
            }
        }
        Reading::Pods { sum, pods: tally }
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
