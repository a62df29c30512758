//! The parts of a PodAutoscaler that a replay uses.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::gauge::{Gauge, Metric};
use super::query::Aggregate;
use crate::core::{Limits, Objective, Phase, Policy, Purchase, Settings, Signal, StrategyKind};
use crate::metrics::Statistic;
use crate::text::{duration, number};

#[derive(Clone, Debug, PartialEq)]
pub struct Design {
    pub settings: Settings,
    pub sources: Vec<Source>,
    pub objective: Option<Objective>,
    pub limits: Limits,
    pub idlest_first: bool,
    /// When the load begins, for schedules.
    pub start: Timestamp,
    pub phase: Phase,
    /// The same for a prefill pool, whose decode pool this then is.
    pub prefill: Option<Box<Self>>,
    /// For the main pool and each variant of a model that has any.
    pub purchase: Option<Purchase>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    pub metric: Metric,
    pub statistic: Statistic,
    pub target: f64,
    pub interval: Option<Duration>,
    pub activation: Option<f64>,
    /// Where the pods are read through a query, and not one by one.
    pub aggregate: Option<Aggregate>,
}

impl Source {
    pub fn is_proxy(&self) -> bool {
        matches!(self.metric, Metric::Proxy(_))
    }
}

impl Design {
    pub fn new(strategy: StrategyKind, min: u32, max: u32) -> Self {
        let Policy { settings, limits, .. } = Policy::new(strategy, min, max);
        Self {
            settings,
            sources: Vec::new(),
            objective: None,
            limits,
            idlest_first: false,
            start: Timestamp::UNIX_EPOCH,
            phase: Phase::Whole,
            prefill: None,
            purchase: None,
        }
    }

    /// What most manifests in the wild say: KPA on cache usage, with a target of 0.5.
    pub fn commonly_copied(min: u32, max: u32) -> Self {
        Self::new(StrategyKind::named("KPA").expect("a released strategy"), min, max)
            .with_source(Metric::Cache, 0.5)
    }

    pub fn pursuing(objective: Objective, min: u32, max: u32) -> Self {
        Self {
            objective: Some(objective),
            phase: objective.phase,
            ..Self::new(StrategyKind::for_objectives(), min, max)
        }
    }

    pub fn with_source(mut self, metric: Metric, target: f64) -> Self {
        self.sources.push(Source {
            metric,
            statistic: Statistic::default(),
            target,
            interval: None,
            activation: None,
            aggregate: None,
        });
        self
    }

    /// With the sources that wake `other` from zero.
    pub fn woken_like(mut self, other: &Self) -> Self {
        self.sources.extend(other.sources.iter().copied().filter(Source::is_proxy));
        self
    }

    /// The policy, and a gauge for each of its signals.
    pub(super) fn wiring(&self) -> (Policy, Vec<Gauge>) {
        // The model has no prefix cache and refuses nothing, and so lacks the metrics for those.
        let needed = self.settings.strategy.needs.iter().filter_map(|need| {
            let limit = need.under(self.objective.as_ref()?)?.map(|limit| limit.as_secs_f64());
            Some((
                Signal::new(need.name, need.usual),
                Gauge::new(Metric::needed(need.name)?, Statistic::default(), limit),
            ))
        });
        let own = self.sources.iter().map(|source| {
            (
                Signal {
                    activation: source.activation,
                    is_level: source.aggregate.is_some_and(|aggregate| aggregate.is_level),
                    is_extra: self.objective.is_some(),
                    is_relative: matches!(source.metric, Metric::Cache | Metric::Latency(_)),
                    ..Signal::new(source.metric.name(), source.target)
                },
                Gauge::new(source.metric, source.statistic, None)
                    .every(source.interval)
                    .through(source.aggregate),
            )
        });
        let (signals, gauges) = needed.chain(own).unzip();
        let (settings, limits) = (self.settings.clone(), self.limits.clone());
        (Policy { settings, signals, objective: self.objective, limits, purchase: self.purchase }, gauges)
    }
}

/// "KPA, kv_cache_usage_perc 0.5, window 3m, cooldown 5m"
impl fmt::Display for Design {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.settings.strategy.name)?;
        if let Some(objective) = &self.objective {
            write!(f, ", {objective}")?;
        }
        for source in &self.sources {
            write!(f, ", {} {}", source.metric.name(), number(source.target))?;
        }
        if self.objective.is_some() {
            return Ok(());
        }
        write!(
            f,
            ", window {}, cooldown {}",
            duration(self.settings.window),
            duration(self.settings.down.cooldown)
        )
    }
}
