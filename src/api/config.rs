//! A resource's spec and annotations, checked and parsed once.
//!
//! Every rule of the CRD is repeated here, because AIBrix's CRD has few of them and a file has none.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::pools::{self, PoolSpec};
use super::spec::Spec;
use super::{Findings, Problem, Source, TargetRef, annotations, behavior, controls, objective, target};
use crate::core::{Limits, MAIN_POOL, Objective, Phase, Policy, Purchase, Settings, Signal, StrategyKind};
use crate::metrics::Table;
use crate::text::{clip, duration};

const MAX_SOURCES: usize = 16;

/// The parts of a resource's metadata that bear on its meaning.
#[derive(Clone, Debug, Default, Hash)]
pub struct Metadata {
    /// Where it is known.
    pub namespace: Option<String>,
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
}

impl Metadata {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let [annotations, labels] =
            [&metadata.annotations, &metadata.labels].map(|map| map.clone().unwrap_or_default());
        Self { namespace: metadata.namespace.clone(), annotations, labels }
    }

    /// What cannot be read is left out; the check of a manifest's shape reports it.
    pub fn of_json(metadata: &Value) -> Self {
        let [annotations, labels] =
            ["annotations", "labels"].map(|key| BTreeMap::deserialize(&metadata[key]).unwrap_or_default());
        Self { namespace: metadata["namespace"].as_str().map(str::to_owned), annotations, labels }
    }
}

/// A whole model: one PodAutoscaler.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The main one comes first.
    pools: Vec<PoolConfig>,
}

/// One workload: what to scale, where to read, and the rules to go by.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolConfig {
    pub name: String,
    /// The field that holds its target and bounds, such as `spec`.
    pub field: String,
    pub phase: Phase,
    pub target: TargetRef,
    pub settings: Settings,
    /// With an objective, the metrics that the strategy reads for it come first.
    pub sources: Vec<Source>,
    pub objective: Option<Objective>,
    pub limits: Limits,
    pub remove_idlest_first: bool,
    /// For the main pool and the variants of a model that has any.
    pub purchase: Option<Purchase>,
    /// Of one replica, for an hour, where the spec gives it.
    pub price: Option<f64>,
    /// It decides and reports, and moves nothing.
    pub is_shadow: bool,
}

impl Config {
    /// A config if the findings hold no error.
    pub fn parse(metadata: &Metadata, spec: &Value) -> (Option<Self>, Findings) {
        let mut findings = Findings::default();
        let config = match serde_path_to_error::deserialize::<_, Spec>(spec) {
            Ok(spec) => Self::from_spec(metadata, &spec, &mut findings),
            Err(error) => {
                let field = format!("spec.{}", error.path());
                findings.error(field.trim_end_matches('.'), clip(&error.inner().to_string(), 200));
                None
            }
        };
        findings.errors.dedup();
        (config.filter(|_| findings.errors.is_empty()), findings)
    }

    fn from_spec(metadata: &Metadata, spec: &Spec, findings: &mut Findings) -> Option<Self> {
        let mut parsed: Vec<PoolConfig> = Vec::new();
        for written in pools::of(spec, findings) {
            let mut own = Findings::default();
            let pool = PoolConfig::from_spec(metadata, &written, &mut own);
            written.report(own, findings);
            let mut pool = pool?;
            if let Some(twin) = parsed.iter().find(|other| other.target.replicas() == pool.target.replicas())
            {
                findings.error(&pool.field, format!(
                    "has the same replicas as the {} pool; name another workload, or another role of a StormService in pool mode",
                    twin.name
                ));
            }
            // A pin is a size for the main pool.
            pool.limits.pin.take_if(|_| !parsed.is_empty());
            parsed.push(pool);
        }
        Some(Self { pools: parsed })
    }

    /// The name and target of each pool whose target is valid, whatever else is wrong with the spec.
    pub fn targets(metadata: &Metadata, spec: &Value) -> Vec<(String, TargetRef)> {
        let Ok(spec) = Spec::deserialize(spec) else { return Vec::new() };
        let (settings, ignored) = (&mut Settings::defaults(spec.scaling_strategy), &mut Findings::default());
        let replica_mode = annotations::apply(&metadata.annotations, settings, ignored).storm_replica_mode;
        let valid = |pool: PoolSpec| {
            let mut findings = Findings::default();
            let target =
                target::parse(metadata.namespace.as_deref(), &pool.spec, replica_mode, &mut findings);
            findings.errors.is_empty().then_some((pool.name, target))
        };
        pools::of(&spec, ignored).into_iter().filter_map(valid).collect()
    }

    pub fn main(&self) -> &PoolConfig {
        &self.pools[0]
    }

    pub fn pools(&self) -> std::slice::Iter<'_, PoolConfig> {
        self.pools.iter()
    }
}

impl PoolConfig {
    fn from_spec(metadata: &Metadata, pool: &PoolSpec, findings: &mut Findings) -> Option<Self> {
        let PoolSpec { name, field, phase, spec, purchase, price } = pool;
        let mut settings = Settings::defaults(spec.scaling_strategy);
        let extras = annotations::apply(&metadata.annotations, &mut settings, findings);
        annotations::warn_of_labels(&metadata.labels, findings);
        set_windows(spec, extras.panic_window, &mut settings, findings);
        if let Some(behavior) = &spec.behavior {
            behavior::apply(behavior, &mut settings, findings);
        }
        let (objective, mut sources) = objective::parse(spec, *phase, findings);
        if !settings.strategy.takes_objective() || spec.metrics_sources.is_some() {
            sources.extend(written_sources(spec, settings.strategy, findings));
        }
        let stands_alone = *name == MAIN_POOL
            && spec.variants.iter().flatten().all(|one| one.min_replicas.unwrap_or(0) == 0);
        let limits = controls::limits(spec, &sources, &extras, stands_alone, findings);
        let target = target::parse(metadata.namespace.as_deref(), spec, extras.storm_replica_mode, findings);

        if spec.predictive.is_some() {
            findings.warn("spec.predictive", "is accepted and not acted on; to order ahead of the load, use scalingStrategy SLO or a schedule");
        }
        let remove_idlest_first = spec.remove_idlest_first.unwrap_or(false);
        if remove_idlest_first && !target.heeds_deletion_cost() {
            findings.warn(
                "spec.removeIdlestFirst",
                "only a Deployment or ReplicaSet heeds a pod's deletion cost",
            );
        } else if remove_idlest_first && sources.iter().all(|source| source.kind.is_fleet_total()) {
            findings.warn("spec.removeIdlestFirst", "has no effect without a source that is read per pod");
        }
        Some(Self {
            name: name.clone(),
            field: field.clone(),
            phase: *phase,
            target,
            settings,
            sources,
            objective,
            limits: limits?,
            purchase: *purchase,
            price: *price,
            is_shadow: extras.is_shadow,
            remove_idlest_first,
        })
    }

    /// Something else that sets its replicas is an error, unless it is a shadow and so sets none itself.
    pub fn note_rival(&self, message: String, findings: &mut Findings) {
        let field = format!("{}.scaleTargetRef", self.field);
        let (problems, message) = match self.is_shadow {
            true => (&mut findings.warnings, format!("before it goes live: {message}")),
            false => (&mut findings.errors, message),
        };
        if problems.iter().all(|known| known.message != message) {
            problems.push(Problem { field, message });
        }
    }

    /// The part that the core goes by.
    pub fn policy(&self, table: &Table) -> Policy {
        Policy {
            settings: self.settings.clone(),
            signals: self
                .sources
                .iter()
                .map(|source| Signal {
                    is_extra: self.objective.is_some() && !source.query.implied,
                    ..source.signal(table)
                })
                .collect(),
            objective: self.objective,
            limits: self.limits.clone(),
            purchase: self.purchase,
        }
    }
}

fn set_windows(
    spec: &Spec,
    annotated_panic: Option<Duration>,
    settings: &mut Settings,
    findings: &mut Findings,
) {
    let mut window = |field, seconds: Option<i64>| {
        Some(Duration::from_secs(findings.within(field, seconds?, 1..=3600)?.into()))
    };
    settings.window =
        window("spec.observeWindowSeconds", spec.observe_window_seconds).unwrap_or(settings.window);
    let panic = window("spec.panicWindowSeconds", spec.panic_window_seconds).or(annotated_panic);
    settings.panic_window = panic.unwrap_or(settings.panic_window.min(settings.window));
    if settings.strategy.has_panic_window && settings.panic_window > settings.window {
        let message = format!(
            "is longer than the stable window of {}, so it catches no burst sooner",
            duration(settings.window)
        );
        findings.warn("spec.panicWindowSeconds", message);
    }
}

fn written_sources(spec: &Spec, strategy: StrategyKind, findings: &mut Findings) -> Vec<Source> {
    let specs = spec.metrics_sources.as_deref().unwrap_or_default();
    if specs.is_empty() {
        findings.error("spec.metricsSources", "needs at least one source");
    } else if specs.len() > MAX_SOURCES {
        findings
            .error("spec.metricsSources", format!("has {} sources; the limit is {MAX_SOURCES}", specs.len()));
    }
    let parse =
        |(index, source)| Source::parse(&format!("spec.metricsSources[{index}]"), source, strategy, findings);
    specs.iter().take(MAX_SOURCES).enumerate().filter_map(parse).collect()
}
