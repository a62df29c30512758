//! The status. Its first six fields are AIBrix's; AIBrix's CRD prunes the rest.

mod decision;
pub mod history;
pub mod hold;
mod mix;
mod plan;
mod stored;
mod usage;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::decision::{Advice, Decision, PodReplies, Rule, Step};
pub use self::mix::MixStatus;
pub use self::plan::SloStatus;
pub use self::usage::UsageRecord;
use super::PREFILL_POOL;
use super::budget::Share;
use crate::core::Bounds;

/// AIBrix's CRD refuses a longer history.
pub const HISTORY_LENGTH: usize = 5;
/// Every watcher of the resource gets the whole status at each write.
const MOST_BYTES: usize = 16_000;

/// What the autoscaler sees and does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The replicas that the workload has been told to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actual_scale: Option<i32>,
    /// The replicas that the last decision asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub desired_scale: Option<i32>,
    /// When the autoscaler last changed the replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_scale_time: Option<Time>,
    /// ValidSpec, AbleToScale, ScalingActive, ScalingLimited, SoleWriter, CapacityAvailable, PodsHealthy, Steady and Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The last five changes of the replicas, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5))]
    pub scaling_history: Vec<ScalingEvent>,
    /// The bounds in force, where the spec has schedules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled_bounds: Option<ScheduledBounds>,
    /// Each source's load per replica against its target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metrics: Option<String>,
    /// The arithmetic of the last recorded decision. It is written when the replicas or a condition
    /// change, and otherwise at most once a minute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    /// When that decision was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision_time: Option<Time>,
    /// The workload's accelerators, with those of its prefill pool and its variants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Gpus>,
    /// Its part of the GPUBudget that it is in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Membership>,
    /// The prefill pool, where the spec has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefill: Option<PoolStatus>,
    /// The replicas, capacity and cost of each pool, where the spec has variants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mix: Option<MixStatus>,
    /// Up to 40 changes of the replicas in the last week, oldest first. The smallest go first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<history::Change>,
    /// GPU time, cost and requests for each of the last 62 days, in a versioned form that `inferscale report` reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub usage: Option<serde_json::Value>,
    /// AIBrix's forecast. It is accepted, and cleared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub predictive: Option<serde_json::Value>,
    /// What the autoscaler must remember through a restart, in a versioned form of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub checkpoint: Option<serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingEvent {
    /// When the change was tried.
    pub timestamp: Time,
    /// The replicas before.
    pub previous_scale: i32,
    /// The replicas asked for.
    pub new_scale: i32,
    /// The arithmetic behind it.
    pub reason: String,
    /// Whether the API server took the change.
    pub success: bool,
    /// Why it did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduledBounds {
    /// The schedule whose window is open, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_schedule: Option<String>,
    /// The fewest replicas now.
    pub effective_min_replicas: i32,
    /// The most replicas now.
    pub effective_max_replicas: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gpus {
    /// By its pods, terminating ones included, and not those that find no node.
    pub held: u32,
    /// For the replicas that it has been told to run.
    pub ordered: u32,
    /// For one replica, all pods of a group counted.
    pub per_replica: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Membership {
    /// The GPUBudget's.
    pub name: String,
    #[serde(flatten)]
    pub share: Share,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    /// The replicas that it has been told to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actual_scale: Option<i32>,
    /// The arithmetic of its last recorded decision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

impl Status {
    /// The status of a stored resource. One that cannot be read is rewritten, and only its usage is kept.
    pub fn of(resource: &serde_json::Value) -> Self {
        let usage = || Self { usage: resource["status"].get("usage").cloned(), ..Self::default() };
        Self::deserialize(&resource["status"]).unwrap_or_else(|_| usage())
    }

    /// Keeps the status under [`MOST_BYTES`], by leaving out the arithmetic of the oldest changes.
    pub fn fit(&mut self) {
        let bytes = serde_json::to_vec(self).map_or(0, |json| json.len());
        history::shorten(&mut self.changes, bytes.saturating_sub(MOST_BYTES));
    }

    /// Where a CRD prunes `changes`, or an earlier release wrote the status, the last five stand in.
    pub fn known_changes(&self) -> Vec<history::Change> {
        let last = self.scaling_history.iter().filter(|event| event.success).map(Into::into);
        if self.changes.is_empty() { last.collect() } else { self.changes.clone() }
    }

    /// The pools beside the main one, by name.
    pub fn other_pools(&self) -> impl Iterator<Item = (&'static str, &PoolStatus)> {
        self.prefill.iter().map(|pool| (PREFILL_POOL, pool))
    }

    pub fn set_other_pools<'a>(&mut self, mut pools: impl Iterator<Item = (&'a str, PoolStatus)>) {
        self.prefill = pools.find(|(name, _)| *name == PREFILL_POOL).map(|(_, pool)| pool);
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }
}

impl From<&Bounds> for ScheduledBounds {
    fn from(bounds: &Bounds) -> Self {
        let [effective_min_replicas, effective_max_replicas] =
            [bounds.min, bounds.max].map(|bound| bound.try_into().unwrap_or(i32::MAX));
        Self {
            active_schedule: bounds.schedule.as_deref().map(str::to_owned),
            effective_min_replicas,
            effective_max_replicas,
        }
    }
}
