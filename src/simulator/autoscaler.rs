//! The controller's part in a replay: sample the pods, ask the decision core, apply its answer.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::MAX_REPLICAS;
use super::cluster::Cluster;
use super::gauge::{Gauge, Metric};
use super::pod::Latency;
use super::replay::Scaler;
use crate::api::status::SloStatus;
use crate::core::{
    self, Claim, Limits, Objective, OscillationDetector, Partner, Phase, Policy, Proposal, Settings, Signal,
    Snapshot, State, StrategyKind, step,
};
use crate::metrics::Statistic;
use crate::text::{duration, number};

/// The parts of a PodAutoscaler that a replay uses.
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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    pub metric: Metric,
    pub statistic: Statistic,
    pub target: f64,
    pub interval: Option<Duration>,
    pub activation: Option<f64>,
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
        });
        self
    }

    /// With the sources that wake `other` from zero.
    pub fn woken_like(mut self, other: &Self) -> Self {
        self.sources.extend(other.sources.iter().copied().filter(Source::is_proxy));
        self
    }

    /// The policy, and a gauge for each of its signals.
    fn wiring(&self) -> (Policy, Vec<Gauge>) {
        // The model has no prefix cache and refuses nothing, and so lacks the optional metrics.
        let needed = self.settings.strategy.needs.iter().filter_map(|need| {
            let limit = need.under(self.objective.as_ref()?)?.map(|limit| limit.as_secs_f64());
            Some((
                Signal::new(need.name, need.usual),
                Gauge::new(Metric::named(need.name)?, Statistic::default(), limit),
            ))
        });
        let own = self.sources.iter().map(|source| {
            (
                Signal {
                    activation: source.activation,
                    is_extra: self.objective.is_some(),
                    ..Signal::new(source.metric.name(), source.target)
                },
                Gauge::new(source.metric, source.statistic, None).every(source.interval),
            )
        });
        let (signals, gauges) = needed.chain(own).unzip();
        let (settings, limits) = (self.settings.clone(), self.limits.clone());
        (Policy { settings, signals, objective: self.objective, limits }, gauges)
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

pub struct Autoscaler<'a> {
    design: &'a Design,
    initial: u32,
    policy: Policy,
    gauges: Vec<Gauge>,
    state: State,
    snapshot: Snapshot,
    last: Option<Proposal>,
    oscillations: OscillationDetector,
    /// The first time that the controller would have reported `Oscillating`, its message.
    pub oscillation: Option<String>,
}

impl<'a> Autoscaler<'a> {
    pub fn new(design: &'a Design, initial: u32) -> Self {
        let (policy, gauges) = design.wiring();
        let initial = initial.min(design.limits.max).max(design.limits.min).min(MAX_REPLICAS);
        Self {
            design,
            initial,
            policy,
            gauges,
            state: State::default(),
            snapshot: Snapshot::default(),
            last: None,
            oscillations: OscillationDetector::default(),
            oscillation: None,
        }
    }

    /// What the last round asks of a budget, in replicas.
    pub fn claim(&self) -> Option<Claim> {
        Some(self.last.as_ref()?.claim(&self.policy))
    }

    /// Cuts the last round's answer down to what a budget allows.
    pub fn limit(&mut self, replicas: u32) {
        self.last.iter_mut().for_each(|proposal| self.state.limit(proposal, replicas));
    }

    /// Takes in the other pool's last round.
    pub fn hear(&mut self, other: &Self) {
        self.snapshot.partner = other.last.as_ref().map_or(Partner::UNKNOWN, Proposal::as_partner);
    }

    /// What a strategy with an objective last worked out.
    pub fn plan(&self) -> Option<SloStatus> {
        Some(SloStatus::of(self.last.as_ref()?.slo_sizing()?, &self.policy))
    }
}

impl Scaler for Autoscaler<'_> {
    fn initial(&self) -> u32 {
        self.initial
    }

    fn decide(&mut self, seconds: f64, cluster: &Cluster) -> u32 {
        let (snapshot, ready, setup) = (&mut self.snapshot, cluster.ready(), cluster.setup);
        snapshot.now = Duration::from_secs_f64(seconds);
        snapshot.date = self.design.start.checked_add(snapshot.now).unwrap_or(Timestamp::MAX);
        snapshot.interval = Duration::from_secs_f64(setup.interval_seconds);
        snapshot.workload.replicas = cluster.replicas();
        snapshot.workload.startup = Some(Duration::from_secs_f64(setup.startup_seconds));
        self.oscillations.record(snapshot.now, cluster.replicas());
        if self.oscillation.is_none() {
            self.oscillation = self.oscillations.diagnosis(&self.policy, snapshot.workload.startup);
        }
        // Pods become ready in the order of their ids.
        let starting = (cluster.next_id()..).map(|id| (id, false));
        let pods = ready.iter().map(|pod| (pod.id, true)).chain(starting).take(cluster.replicas() as usize);
        snapshot.pods.clear();
        snapshot.pods.extend(pods.enumerate().map(|(replica, (id, ready))| core::Pod {
            id,
            replica,
            ready,
            been_ready: ready,
        }));
        snapshot.readings.clear();
        snapshot.readings.extend(self.gauges.iter_mut().map(|gauge| gauge.read(snapshot.now, cluster)));
        self.last.insert(step(&mut self.state, &self.policy, snapshot)).desired.min(MAX_REPLICAS)
    }

    fn latencies(&self) -> Vec<Latency> {
        self.gauges.iter().filter_map(Gauge::latency).collect()
    }

    fn removes_idlest_first(&self) -> bool {
        self.design.idlest_first
    }

    fn has_proxy(&self) -> bool {
        self.design.sources.iter().any(Source::is_proxy)
    }

    fn phase(&self) -> Phase {
        self.design.phase
    }
}
