//! The kinds of target, one in each file. A new kind is a file here and an entry in `ALL`.

mod deployment;
mod generic;
mod groups;
mod interface;
mod leader_worker_set;
mod ray_cluster_fleet;
mod replica_set;
mod role_adapter;
mod stateful_set;
mod storm_service;

pub use groups::{group_of, set_of};
pub use interface::{Ownership, Pods, Removal, TargetKind};
use kube::api::DynamicObject;

use super::Workload;
use crate::api::TargetRef;

/// The first that fits is used, so the generic kind comes last.
const ALL: &[TargetKind] = &[
    deployment::KIND,
    replica_set::KIND,
    stateful_set::KIND,
    leader_worker_set::KIND,
    storm_service::KIND,
    ray_cluster_fleet::KIND,
    role_adapter::KIND,
    generic::KIND,
];

impl TargetKind {
    pub fn of(target: &TargetRef) -> &'static Self {
        ALL.iter().find(|kind| (kind.matches)(target)).unwrap_or(&generic::KIND)
    }
}

/// Every kind is offered the object, so that an unknown kind is understood if it is shaped like a known one.
impl From<DynamicObject> for Workload {
    fn from(object: DynamicObject) -> Self {
        Self {
            template: ALL.iter().find_map(|kind| (kind.template)(&object.data["spec"])),
            selector: ALL.iter().find_map(|kind| (kind.written_selector)(&object.data["spec"])),
            surge: ALL.iter().find_map(|kind| (kind.surge)(&object.data["spec"])),
            roles: ALL.iter().find_map(|kind| (kind.roles)(&object)).unwrap_or_default(),
            ..Self::from_common_fields(object)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_replica_of_any_kind_has_the_gpus_of_all_its_pods() {
        let container = |gpus: Value| json!({"resources": {"limits": {"nvidia.com/gpu": gpus, "rdma/ib": 1, "nvidia.com/gpumem": 3000}, "requests": {"nvidia.com/gpu": gpus}}});
        let pod = |gpus: u32| json!({"spec": {"containers": [container(json!(gpus.to_string()))]}});
        let with_init = json!({"spec": {"containers": [container(json!(1)), container(json!(2))], "initContainers": [container(json!(2))]}});
        let roles = json!([{"replicas": 2, "podGroupSize": 2, "template": pod(8)}, {"replicas": 1, "template": pod(4)}]);
        let ray = json!({"headGroupSpec": {"template": pod(1)}, "workerGroupSpecs": [{"replicas": 3, "template": pod(2)}, {"minReplicas": 2, "template": pod(4)}]});
        for (spec, gpus) in [
            (json!({"template": with_init}), Some(3)),
            (json!({"leaderWorkerTemplate": {"size": 4, "workerTemplate": pod(8)}}), Some(32)),
            (
                json!({"leaderWorkerTemplate": {"size": 3, "leaderTemplate": pod(0), "workerTemplate": pod(8)}}),
                Some(16),
            ),
            (json!({"template": {"spec": {"roles": roles}}}), Some(36)),
            (json!({"template": {"spec": ray}}), Some(15)),
            (json!({"size": 3}), None),
        ] {
            let object: DynamicObject =
                serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            assert_eq!(
                Workload::from(object).template.map(|template| template.devices().gpus()),
                gpus,
                "{spec}"
            );
        }
    }
}
