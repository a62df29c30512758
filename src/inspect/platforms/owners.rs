//! The platforms' own resources, from which an operator makes the workloads.

use serde_json::json;

use super::targets::target_of;
use crate::api::TargetRef;
use crate::inspect::objects::{Object, Objects};

/// The kinds whose operator makes the workloads.
pub const OWNERS: [&str; 9] = [
    "InferenceService",
    "LLMInferenceService",
    "NIMService",
    "VLLMRuntime",
    "InferenceSet",
    "DisaggregatedSet",
    "DynamoGraphDeployment",
    "RoleBasedGroup",
    "RayCluster",
];

/// An owner's group and kind, and what the name of its Deployment adds to its own.
const DEPLOYMENTS: [(&str, &str, &str); 6] = [
    ("serving.kserve.io", "InferenceService", "-predictor"),
    ("serving.kserve.io", "LLMInferenceService", "-kserve"),
    ("serving.kserve.io", "LLMInferenceService", "-kserve-prefill"),
    ("ome.io", "InferenceService", "-engine"),
    ("ome.io", "InferenceService", "-decoder"),
    ("apps.nvidia.com", "NIMService", ""),
];

/// What to scale in the place of an `owner` that is not itself the resource to scale.
pub fn target_under<'a>(objects: &'a Objects, owner: Object) -> Option<Object<'a>> {
    if !OWNERS.contains(&owner.kind) {
        return None;
    }
    let is_its_own =
        |one: &Object| one.pod_spec().is_some() && one.lineage().any(|above| above.key() == owner.key());
    target_of(objects.iter().find(is_its_own)?).ok().filter(|target| target.key() != owner.key())
}

/// A Deployment that has yet to be made, with the owner among the `objects` that will make it.
pub fn expected(objects: &Objects, namespace: &str, target: &TargetRef) -> Option<Objects> {
    let owner =
        DEPLOYMENTS.iter().filter(|_| target.kind == "Deployment").find_map(|(group, kind, suffix)| {
            objects.get([namespace, group, kind, target.name.strip_suffix(suffix)?])
        })?;
    let reference =
        json!({"apiVersion": owner.document["apiVersion"], "kind": owner.kind, "name": owner.name});
    let labels = json!({"component": target.name.rsplit('-').next()});
    let metadata = json!({"name": target.name, "labels": labels, "ownerReferences": [reference]});
    let mut both = Objects::default();
    both.add(owner.document.clone(), namespace);
    both.add(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}), namespace);
    Some(both)
}
