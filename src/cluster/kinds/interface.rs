//! What differs from one kind of target to the next.

use std::sync::Arc;

use kube::api::DynamicObject;
use serde_json::Value;

use crate::api::TargetRef;
use crate::cluster::workload::Roles;
use crate::cluster::{Pod, ReplicaTemplate, Selector, Workload};
use crate::core::Surge;

/// A kind states the fields in which it differs from `generic::KIND`.
#[derive(Debug)]
pub struct TargetKind {
    pub matches: fn(&TargetRef) -> bool,
    /// Whether it is part of Kubernetes, so that a failing watch of it is an outage of the controller.
    pub is_built_in: bool,
    pub needs_scale_subresource: bool,
    /// Whether its conditions say why pods cannot be created. If not, its events are searched.
    pub reports_creation_failure: bool,
    pub ownership: Ownership,
    /// Its replicas, if they are known without reading the `scale` subresource.
    pub replicas: fn(&Workload) -> Option<u32>,
    /// Selects all its pods, given the selector that the `scale` subresource publishes.
    /// If this gives nothing, the written one is used.
    pub selector: fn(&TargetRef, Option<Selector>) -> Option<Selector>,
    /// The selector that its spec gives, if the spec has this kind's shape.
    pub written_selector: fn(&Value) -> Option<Selector>,
    /// Whether a pod takes requests, and so has metrics to read.
    pub serves: fn(&Pod) -> bool,
    /// Groups the serving pods into what one more replica would add.
    pub group_pods: fn(&TargetRef, Pods) -> Vec<Pods>,
    pub removal: Removal,
    /// What a rollout may add, if the spec has this kind's shape.
    pub surge: fn(&Value) -> Option<Surge>,
    /// The pods of one replica, if the spec has this kind's shape. If no kind knows the shape,
    /// the devices of running pods are counted.
    pub template: fn(&Value) -> Option<ReplicaTemplate>,
    /// The parts that can be scaled separately, if the object has this kind's shape.
    pub roles: fn(&DynamicObject) -> Option<Roles>,
}

pub type Pods = Vec<Arc<Pod>>;

/// Which of the selected pods belong to a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    AllSelected,
    /// Those whose controller is the workload.
    Direct,
    /// Those whose controller is one of the workload's ReplicaSets.
    ThroughReplicaSets,
}

/// Which replicas go when a workload shrinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// Unplaced, Pending and unready pods; then by deletion cost; then from the node that has most of them.
    AsAReplicaSet,
    HighestOrdinal,
    Unknown,
}

/// The field `maxSurge` of a rolling update, which is a number or a percentage.
pub fn max_surge(update: &Value) -> Option<Surge> {
    match &update["maxSurge"] {
        Value::String(text) => text.strip_suffix('%')?.parse().ok().map(Surge::Percent),
        number => number.as_u64()?.try_into().ok().map(Surge::Replicas),
    }
}
