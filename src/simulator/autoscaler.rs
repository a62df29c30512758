//! The controller's part in a replay: sample the pods, ask the decision core, apply its answer.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::MAX_REPLICAS;
use super::cluster::Cluster;
use super::gauge::{Gauge, Metric};
use super::pod::{Latency, Pod};
use super::replay::Scaler;
use crate::api::Limits;
use crate::metrics::Statistic;
use crate::scaling::slo::{EngineSample, FirstTokens, Objective, Observation, Plan};
use crate::scaling::{Bounds, Decider, Fleet, Input, Settings, Signal, Strategy};
use crate::text::{duration, number};

/// The parts of a PodAutoscaler that a replay uses.
#[derive(Clone, Debug, PartialEq)]
pub struct Design {
    pub settings: Settings,
    pub sources: Vec<Source>,
    pub objective: Option<Objective>,
    pub min: u32,
    pub max: u32,
    pub may_reach_zero: bool,
    pub idlest_first: bool,
    /// Bounds that change with the time of day, and the time at which the load begins.
    pub schedules: Option<(Limits, Timestamp)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    pub metric: Metric,
    pub statistic: Statistic,
    pub target: f64,
}

impl Design {
    pub fn new(settings: Settings, min: u32, max: u32) -> Self {
        Self {
            settings,
            sources: Vec::new(),
            objective: None,
            min,
            max,
            may_reach_zero: false,
            idlest_first: false,
            schedules: None,
        }
    }

    /// What most manifests in the wild say: KPA on cache usage, with a target of 0.5.
    pub fn commonly_copied(min: u32, max: u32) -> Self {
        Self::new(Settings::defaults(Strategy::Kpa), min, max).with_source(Metric::Cache, 0.5)
    }

    pub fn pursuing(objective: Objective, min: u32, max: u32) -> Self {
        Self { objective: Some(objective), ..Self::new(Settings::defaults(Strategy::Slo), min, max) }
    }

    pub fn with_source(mut self, metric: Metric, target: f64) -> Self {
        self.sources.push(Source { metric, statistic: Statistic::default(), target });
        self
    }

    /// As a manifest spells it.
    pub fn strategy(&self) -> String {
        format!("{:?}", self.settings.strategy).to_uppercase()
    }

    fn bounds(&self, now: Duration) -> Bounds<'_> {
        let scheduled =
            self.schedules.as_ref().and_then(|(limits, start)| Some(limits.at(start.checked_add(now).ok()?)));
        scheduled.unwrap_or(Bounds {
            min: self.min,
            max: self.max,
            schedule: None,
            may_reach_zero: self.may_reach_zero,
        })
    }
}

/// "KPA, kv_cache_usage_perc 0.5, window 3m, cooldown 5m"
impl fmt::Display for Design {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(objective) = &self.objective {
            return write!(f, "SLO, {objective}");
        }
        write!(f, "{}", self.strategy())?;
        for source in &self.sources {
            write!(f, ", {} {}", source.metric.name(), number(source.target))?;
        }
        write!(
            f,
            ", window {}, cooldown {}",
            duration(self.settings.window),
            duration(self.settings.down.cooldown)
        )
    }
}

pub struct Autoscaler<'a> {
    design: &'a Design,
    initial: u32,
    decider: Decider,
    gauges: Vec<Gauge>,
    /// What the SLO strategy last worked out.
    pub plan: Option<Plan>,
}

impl<'a> Autoscaler<'a> {
    pub fn new(design: &'a Design, initial: u32) -> Self {
        let gauge = |source: &Source| Gauge::new(source.metric, source.statistic, 30.0);
        Self {
            design,
            initial: initial.min(design.max).max(design.min).min(MAX_REPLICAS),
            decider: Decider::new(design.settings.clone()),
            gauges: design.sources.iter().map(gauge).collect(),
            plan: None,
        }
    }
}

impl Scaler for Autoscaler<'_> {
    fn initial(&self) -> u32 {
        self.initial
    }

    fn decide(&mut self, seconds: f64, cluster: &Cluster) -> u32 {
        let (design, pods) = (self.design, cluster.ready());
        let (replicas, ready) = (cluster.replicas(), pods.len() as u32);
        let signal = |(source, gauge): (&Source, &mut Gauge)| Signal {
            name: source.metric.name(),
            target: source.target,
            reading: gauge.read(seconds, pods),
        };
        let signals: Vec<_> = design.sources.iter().zip(&mut self.gauges).map(signal).collect();
        let now = Duration::from_secs_f64(seconds);
        let samples: Vec<_> = design
            .objective
            .iter()
            .flat_map(|objective| pods.iter().filter_map(|pod| sample(pod, objective)))
            .collect();
        let engines = design.objective.as_ref().map(|objective| Observation {
            objective,
            samples: &samples,
            pods: ready,
            replicas: ready,
            startup: Some(Duration::from_secs_f64(cluster.startup_seconds())),
        });
        let input = Input {
            now,
            fleet: Fleet { replicas, ready, pending: 0, unready: replicas - ready },
            bounds: design.bounds(now),
            signals: &signals,
            engines,
        };
        let decision = self.decider.decide(&input);
        let desired = decision.desired.min(MAX_REPLICAS);
        if desired != replicas {
            self.decider.scaled(now, replicas, desired);
        }
        self.plan = decision.plan;
        desired
    }

    fn latencies(&self) -> Vec<Latency> {
        let read = self.design.sources.iter().filter_map(|source| match source.metric {
            Metric::Latency(latency) => Some(latency),
            _ => None,
        });
        read.chain(self.design.objective.map(|_| Latency::FirstToken)).collect()
    }

    fn removes_idlest_first(&self) -> bool {
        self.design.idlest_first
    }
}

fn sample(pod: &Pod, objective: &Objective) -> Option<EngineSample> {
    let histogram = pod.histogram(Latency::FirstToken)?;
    Some(EngineSample {
        pod: pod.id,
        running: pod.replica.running() as f64,
        waiting: pod.replica.waiting() as f64,
        cache_usage: pod.replica.cache_usage(),
        prompt_tokens: pod.replica.prompt_tokens(),
        generated_tokens: pod.replica.generated_tokens(),
        first_tokens: FirstTokens::around(objective, histogram.count(), histogram.buckets())?,
    })
}
