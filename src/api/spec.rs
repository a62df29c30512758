//! The spec as users write it. The doc comments here are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::objective_spec::ObjectiveSpec;
use super::source_spec::MetricSource;
use super::status::Status;
use crate::core::StrategyKind;

/// What to scale, on which metrics, and within which bounds.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "autoscaling.aibrix.ai",
    version = "v1alpha1",
    kind = "PodAutoscaler",
    namespaced,
    shortname = "ipa",
    status = "Status"
)]
#[kube(doc = "Sets a workload's replicas from the metrics of its inference servers.")]
#[kube(printcolumn = r#"{"name":"Strategy","type":"string","jsonPath":".spec.scalingStrategy"}"#)]
#[kube(printcolumn = r#"{"name":"Min","type":"integer","jsonPath":".spec.minReplicas"}"#)]
#[kube(printcolumn = r#"{"name":"Max","type":"integer","jsonPath":".spec.maxReplicas"}"#)]
#[kube(printcolumn = r#"{"name":"Current","type":"integer","jsonPath":".status.actualScale"}"#)]
#[kube(printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".status.desiredScale"}"#)]
#[kube(printcolumn = r#"{"name":"Metric/Target","type":"string","jsonPath":".status.metrics"}"#)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"GPUs","type":"integer","jsonPath":".status.gpus.held","priority":1}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[x_kube(validation = Rule::new("!has(self.minReplicas) || self.minReplicas <= self.maxReplicas")
    .message("minReplicas must not be above maxReplicas").field_path(".minReplicas"))]
#[x_kube(validation = Rule::new("has(self.metricsSources) || self.scalingStrategy == 'SLO'")
    .message("metricsSources needs at least one source").field_path(".metricsSources"))]
#[x_kube(validation = Rule::new("self.scalingStrategy == 'SLO' ? has(self.objective) : !has(self.objective)")
    .message("SLO needs an objective, and no other strategy takes one").field_path(".objective"))]
#[x_kube(validation = Rule::new("!has(self.subTargetSelector) || self.scaleTargetRef.kind == 'StormService'")
    .message("subTargetSelector is only for a StormService; remove it").field_path(".subTargetSelector"))]
#[x_kube(validation = Rule::new("!has(self.prefill) || self.scalingStrategy == 'SLO'")
    .message("prefill needs scalingStrategy SLO").field_path(".prefill"))]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The workload to scale: any kind with a scale subresource, in this namespace.
    pub scale_target_ref: ScaleTargetRef,
    /// Picks one role of a StormService.
    pub sub_target_selector: Option<SubTargetSelector>,
    /// The fewest replicas. 0 takes effect only with a fleet-total source, a schedule that raises
    /// it, or the scale-to-zero annotation.
    #[schemars(range(min = 0), extend("default" = 1))]
    pub min_replicas: Option<i32>,
    /// The most replicas.
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
    /// KPA follows a long window and panics on a short one. APA follows a long window, with
    /// tolerances. HPA is Kubernetes' algorithm over a short window. SLO keeps a latency objective.
    pub scaling_strategy: StrategyKind,
    /// The metrics to scale on. The one that asks for the most replicas wins. Under SLO they are
    /// optional, and can wake the workload.
    #[schemars(length(min = 1, max = 16))]
    pub metrics_sources: Option<Vec<MetricSource>>,
    /// The latency to keep, under SLO.
    pub objective: Option<ObjectiveSpec>,
    /// The window that readings are averaged over. Defaults to 180, and to 15 under HPA.
    #[schemars(range(min = 1, max = 3600))]
    pub observe_window_seconds: Option<i64>,
    /// KPA's short window. Defaults to 60, or to observeWindowSeconds if that is shorter.
    #[schemars(range(min = 1, max = 3600))]
    pub panic_window_seconds: Option<i64>,
    /// Other bounds for set times of day. Where windows overlap, the first listed applies.
    #[schemars(length(min = 1, max = 64))]
    pub schedules: Option<Vec<Schedule>>,
    /// Stabilisation windows and rate limits, as in autoscaling/v2. They override the annotations.
    pub behavior: Option<Behavior>,
    /// Before shrinking a Deployment, mark the least busy pods to go first.
    pub remove_idlest_first: Option<bool>,
    /// Makes scaleTargetRef the decode pool, and scales this one beside it. It needs SLO.
    pub prefill: Option<Prefill>,
    /// What one replica costs an hour, in quotes, such as "2.95". It prices the report, and is required with variants.
    #[schemars(regex(pattern = "^[0-9]{1,9}([.][0-9]{1,9})?$"))]
    pub price_per_hour: Option<String>,
    /// Other workloads that serve the same model behind the same Service or gateway. The model is sized once, and
    /// that capacity is bought as cheaply as it can be had.
    #[schemars(length(max = 7))]
    pub variants: Option<Vec<Variant>>,
    /// The percentage of the needed capacity that interruptible variants may give. Defaults to 50.
    #[schemars(range(min = 0, max = 100))]
    pub max_interruptible_share: Option<i32>,
    /// The replicas to raise the workload to when every source has been blind for a while.
    pub fallback: Option<Fallback>,
    /// AIBrix's field. It is accepted and not acted on; the SLO strategy has a forecast of its own.
    pub predictive: Option<Predictive>,
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("!has(self.minReplicas) || self.minReplicas <= self.maxReplicas")
    .message("minReplicas must not be above maxReplicas").field_path(".minReplicas"))]
#[serde(rename_all = "camelCase")]
pub struct Prefill {
    /// The workload that reads prompts. Defaults to the main target, for another role of a StormService.
    pub scale_target_ref: Option<ScaleTargetRef>,
    /// Picks its role of a StormService.
    pub sub_target_selector: Option<SubTargetSelector>,
    /// The port of its engines' metrics page, where that is not the objective's.
    pub port: Option<IntOrString>,
    /// Its fewest replicas. Defaults to 1.
    #[schemars(range(min = 1))]
    pub min_replicas: Option<i32>,
    /// Its most replicas.
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("!has(self.minReplicas) || self.minReplicas <= self.maxReplicas")
    .message("minReplicas must not be above maxReplicas").field_path(".minReplicas"))]
#[serde(rename_all = "camelCase")]
pub struct Variant {
    /// Names the pool in the status.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Its workload.
    pub scale_target_ref: ScaleTargetRef,
    /// Its fewest replicas. Defaults to 0.
    #[schemars(range(min = 0))]
    pub min_replicas: Option<i32>,
    /// Its most replicas.
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
    /// What one of its replicas costs an hour, in quotes.
    #[schemars(regex(pattern = "^[0-9]{1,9}([.][0-9]{1,9})?$"))]
    pub price_per_hour: String,
    /// What one of its replicas serves, in replicas of the main pool and in quotes. Defaults to 1, and SLO learns it.
    #[schemars(regex(pattern = "^[0-9]{1,9}([.][0-9]{1,9})?$"))]
    pub capacity: Option<String>,
    /// Whether its nodes can be taken away, as spot nodes can.
    pub interruptible: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fallback {
    /// The fewest replicas while blind. It never lowers the workload, and maxReplicas still applies.
    #[schemars(range(min = 1))]
    pub replicas: i32,
    /// How long every source must have had no value, such as 90s. Defaults to 1m.
    #[schemars(length(min = 1, max = 32))]
    pub after: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Predictive {
    /// Accepted and not acted on.
    pub mode: Option<PredictiveMode>,
    /// Accepted and not acted on.
    #[schemars(range(min = 1))]
    pub horizon_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum PredictiveMode {
    Preview,
    Auto,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
#[serde(rename_all = "camelCase")]
pub struct ScaleTargetRef {
    /// The workload's group and version. Defaults to apps/v1.
    pub api_version: Option<String>,
    /// The workload's kind, such as Deployment.
    pub kind: String,
    /// The workload's name.
    pub name: String,
    /// If given, it must be this resource's own namespace.
    pub namespace: Option<String>,
    /// Accepted and ignored.
    pub field_path: Option<String>,
    /// Accepted and ignored.
    pub resource_version: Option<String>,
    /// Accepted and ignored.
    pub uid: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubTargetSelector {
    /// The role whose pods are read and, unless storm-service-mode is replica, whose replicas are set.
    pub role_name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.startTime) == has(self.endTime) && (has(self.startTime) || has(self.startDate) || has(self.endDate))")
    .message("give startTime and endTime; only a schedule with a date may leave both out"))]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// Names the schedule in the status.
    #[schemars(length(min = 1), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// When the window opens, as HH:MM.
    #[schemars(regex(pattern = "^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start_time: Option<String>,
    /// When it closes, as HH:MM. At or before startTime, it closes on the next day.
    #[schemars(regex(pattern = "^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub end_time: Option<String>,
    /// The first day on which the window opens, as YYYY-MM-DD in its time zone.
    #[schemars(regex(pattern = "^[0-9]{4}-[0-9]{2}-[0-9]{2}$"))]
    pub start_date: Option<String>,
    /// The last day on which it opens.
    #[schemars(regex(pattern = "^[0-9]{4}-[0-9]{2}-[0-9]{2}$"))]
    pub end_date: Option<String>,
    /// An IANA time zone, such as Europe/Paris. Defaults to UTC.
    pub timezone: Option<String>,
    /// The days on which the window opens, Mon to Sun. Defaults to every day.
    #[schemars(length(min = 1))]
    pub days_of_week: Option<Vec<String>>,
    /// Replaces spec.minReplicas while the window is open.
    pub min_replicas: Option<i32>,
    /// Replaces spec.maxReplicas while the window is open.
    pub max_replicas: Option<i32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Behavior {
    /// The rules for adding replicas.
    pub scale_up: Option<ScalingRules>,
    /// The rules for removing replicas.
    pub scale_down: Option<ScalingRules>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingRules {
    /// How long a recommendation must stand before it is followed.
    #[schemars(range(min = 0, max = 3600))]
    pub stabilization_window_seconds: Option<i32>,
    /// Max follows the policy that allows the most change, Min the least; Disabled allows none.
    pub select_policy: Option<SelectPolicy>,
    /// Limits on the pace of change.
    #[schemars(length(min = 1))]
    pub policies: Option<Vec<ScalingPolicy>>,
    /// How far the load may stray from the target before anything moves, such as "0.05".
    pub tolerance: Option<IntOrString>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum SelectPolicy {
    Max,
    Min,
    Disabled,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingPolicy {
    /// Whether value counts replicas, or percent of the replicas at the period's start.
    pub r#type: PolicyType,
    /// The most change in one period.
    #[schemars(range(min = 1))]
    pub value: i32,
    /// The length of the period.
    #[schemars(range(min = 1, max = 1800))]
    pub period_seconds: i32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum PolicyType {
    Pods,
    Percent,
}
