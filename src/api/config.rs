//! A resource's spec and annotations, checked and parsed once.
//!
//! Every rule of the CRD is repeated here, because AIBrix's CRD has few of them and a file has none.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::spec::Spec;
use super::{Findings, Source, annotations, behavior, controls, objective, prefill};
use crate::core::{Kind, Limits, Objective, Policy, Pool, Settings, Signal};
use crate::metrics::Table;
use crate::text::{clip, duration};

const MAX_SOURCES: usize = 16;
const USUAL_KINDS: [&str; 6] =
    ["Deployment", "StatefulSet", "ReplicaSet", "LeaderWorkerSet", "RayClusterFleet", "StormService"];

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

/// What to scale, where to read, and the rules to go by.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub target: TargetRef,
    pub settings: Settings,
    /// With an objective, the metrics that the strategy reads for it come first.
    pub sources: Vec<Source>,
    pub objective: Option<Objective>,
    pub limits: Limits,
    pub remove_idlest_first: bool,
    /// The same for a prefill pool, whose decode pool this then is.
    pub prefill: Option<Box<Self>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetRef {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    /// The StormService role whose pods are read.
    pub role: Option<String>,
    /// Whether the role's replicas are set, and not the whole workload's.
    pub scales_role: bool,
}

impl TargetRef {
    /// As it is meant for a StormService whose `spec.mode`, if it has one, overrides the annotation.
    pub fn under(&self, replica_mode: Option<bool>) -> Self {
        let scales_role = replica_mode.map_or(self.scales_role, |whole| self.role.is_some() && !whole);
        Self { scales_role, ..self.clone() }
    }

    /// The same for two references to the same replicas.
    pub fn replicas(&self) -> (&str, &str, &str, Option<&str>) {
        (&self.group, &self.kind, &self.name, self.scaled_role())
    }

    /// The role whose replicas are set.
    pub fn scaled_role(&self) -> Option<&str> {
        self.role.as_deref().filter(|_| self.scales_role)
    }
}

impl fmt::Display for TargetRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)?;
        self.scaled_role().map_or(Ok(()), |role| write!(f, " role {role}"))
    }
}

impl Config {
    /// A config if the findings hold no error.
    pub fn parse(metadata: &Metadata, spec: &Value) -> (Option<Self>, Findings) {
        let mut findings = Findings::default();
        let config = match serde_path_to_error::deserialize::<_, Spec>(spec) {
            Ok(spec) => prefill::with_pools(&spec, &mut findings, |spec, pool, findings| {
                Self::from_spec(metadata, spec, pool, findings)
            }),
            Err(error) => {
                let field = format!("spec.{}", error.path());
                findings.error(field.trim_end_matches('.'), clip(&error.inner().to_string(), 200));
                None
            }
        };
        findings.errors.dedup();
        (config.filter(|_| findings.errors.is_empty()), findings)
    }

    fn from_spec(metadata: &Metadata, spec: &Spec, pool: Pool, findings: &mut Findings) -> Option<Self> {
        let mut settings = Settings::defaults(spec.scaling_strategy);
        let extras = annotations::apply(&metadata.annotations, &mut settings, findings);
        annotations::warn_of_labels(&metadata.labels, findings);
        set_windows(spec, extras.panic_window, &mut settings, findings);
        if let Some(behavior) = &spec.behavior {
            behavior::apply(behavior, &mut settings, findings);
        }
        let (objective, mut sources) = objective::parse(spec, pool, findings);
        if !settings.strategy.takes_objective() || spec.metrics_sources.is_some() {
            sources.extend(written_sources(spec, settings.strategy, findings));
        }
        let limits = controls::limits(spec, &sources, &extras, findings);
        let target = target(metadata.namespace.as_deref(), spec, extras.storm_replica_mode, findings);

        if spec.predictive.is_some() {
            findings.warn("spec.predictive", "is accepted and not acted on; to order ahead of the load, use scalingStrategy SLO or a schedule");
        }
        let remove_idlest_first = spec.remove_idlest_first.unwrap_or(false);
        if remove_idlest_first && !matches!(spec.scale_target_ref.kind.as_str(), "Deployment" | "ReplicaSet")
        {
            findings.warn(
                "spec.removeIdlestFirst",
                "only a Deployment or ReplicaSet heeds a pod's deletion cost",
            );
        } else if remove_idlest_first && sources.iter().all(|source| source.kind.is_fleet_total()) {
            findings.warn("spec.removeIdlestFirst", "has no effect without a source that is read per pod");
        }
        Some(Self {
            target,
            settings,
            sources,
            objective,
            limits: limits?,
            remove_idlest_first,
            prefill: None,
        })
    }

    /// The main target's, and then the prefill pool's.
    pub fn pools(&self) -> impl DoubleEndedIterator<Item = &Self> {
        [self].into_iter().chain(self.prefill.as_deref())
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

fn written_sources(spec: &Spec, strategy: Kind, findings: &mut Findings) -> Vec<Source> {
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

fn target(namespace: Option<&str>, spec: &Spec, replica_mode: bool, findings: &mut Findings) -> TargetRef {
    let target = &spec.scale_target_ref;
    let api_version = target.api_version.as_deref().filter(|text| !text.is_empty()).unwrap_or("apps/v1");
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    if object_name(version).is_err() || (!group.is_empty() && object_name(group).is_err()) {
        let message =
            format!("`{}` is not a group and version; write one like apps/v1", clip(api_version, 80));
        findings.error("spec.scaleTargetRef.apiVersion", message);
    }
    if target.kind.is_empty() || !target.kind.chars().all(|c| c.is_ascii_alphanumeric()) {
        findings.error(
            "spec.scaleTargetRef.kind",
            format!("`{}` is not a kind; write one like Deployment", clip(&target.kind, 80)),
        );
    }
    if let Some(kind) =
        USUAL_KINDS.iter().find(|kind| kind.eq_ignore_ascii_case(&target.kind) && **kind != target.kind)
    {
        findings.warn_gravely(
            "spec.scaleTargetRef.kind",
            format!("`{}` is in the wrong letter case; write {kind}", target.kind),
        );
    }
    findings.take("spec.scaleTargetRef.name", object_name(&target.name));
    if let Some((own, other)) =
        namespace.zip(target.namespace.as_deref()).filter(|(own, other)| !other.is_empty() && own != other)
    {
        let message = format!(
            "`{}` is not this resource's namespace, {own}; create the PodAutoscaler beside its target",
            clip(other, 63)
        );
        findings.error("spec.scaleTargetRef.namespace", message);
    }

    let role =
        spec.sub_target_selector.as_ref().map(|selector| selector.role_name.clone().unwrap_or_default());
    if role.is_some() && target.kind != "StormService" {
        findings.error("spec.subTargetSelector", "is only for a StormService; remove it");
    } else if role.as_ref().is_some_and(String::is_empty) {
        findings
            .error("spec.subTargetSelector.roleName", "is empty; name a role, or remove subTargetSelector");
    }
    let [group, version, kind, name] = [group, version, &target.kind, &target.name].map(str::to_owned);
    TargetRef { group, version, kind, name, scales_role: role.is_some() && !replica_mode, role }
}

/// Names become parts of API paths, so they must be what Kubernetes itself allows.
pub fn object_name(name: &str) -> Result<(), String> {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = name.len() <= 253
        && name.starts_with(edge)
        && name.ends_with(edge)
        && name.chars().all(|c| edge(c) || c == '-' || c == '.');
    valid.then_some(()).ok_or_else(|| {
        format!("`{}` is not a Kubernetes name; use lower-case letters, digits, - and .", clip(name, 80))
    })
}
