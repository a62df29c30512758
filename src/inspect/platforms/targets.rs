//! From a workload to the resource whose replicas its platform heeds.

use crate::cluster::list;
use crate::inspect::objects::Object;
use crate::text::clip;

pub(super) const DYNAMO_GRAPH: &str = "nvidia.com/dynamo-graph-deployment-name";
const DYNAMO_COMPONENT: &str = "nvidia.com/dynamo-component";
const SET_ROLE: &str = "disaggregatedset.x-k8s.io/role";
const GROUP_ROLE: &str = "rbg.workloads.x-k8s.io/role-name";
const ADAPTERS: [&str; 3] =
    ["DisaggregatedSetRoleScaler", "DynamoGraphDeploymentScalingAdapter", "RoleBasedGroupScalingAdapter"];

/// The resource to scale, which is often the workload itself. Otherwise why there is none, with the fix.
pub fn target_of(workload: Object) -> Result<Object, String> {
    if ADAPTERS.contains(&workload.kind) {
        return Ok(workload);
    }
    if let Some((graph, component)) =
        workload.pod_label(DYNAMO_GRAPH).zip(workload.pod_label(DYNAMO_COMPONENT))
    {
        return dynamo_adapter(workload, graph, component);
    }
    let mut target = workload;
    for owner in workload.lineage().skip(1) {
        target = match (owner.group, owner.kind) {
            ("leaderworkerset.x-k8s.io", _) | ("production-stack.vllm.ai", "VLLMRuntime") | ("kaito.sh", "InferenceSet" | "Workspace") => owner,
            ("disaggregatedset.x-k8s.io", "DisaggregatedSet") => return role_scaler(target, owner),
            ("workloads.x-k8s.io", "RoleBasedGroup") => return group_adapter(target, owner),
            ("serving.knative.dev", _) => return Err("Knative scales it; create its InferenceService anew in the Standard deployment mode, with minReplicas of 1 or more".into()),
            ("serving.kserve.io", "InferenceService") if owner.spec()["predictor"]["workerSpec"].is_object() => {
                return Err("KServe keeps a predictor with a workerSpec at a fixed size; deploy it as an LLMInferenceService".into());
            }
            ("ome.io", _) if target.kind == "LeaderWorkerSet" => {
                return Err("OME always resets a multi-node engine to its minReplicas; deploy it as a LeaderWorkerSet of its own".into());
            }
            _ => break,
        };
    }
    match (target.group, target.kind) {
        ("kaito.sh", "Workspace") => {
            Err("a KAITO Workspace is one replica; deploy the model as an InferenceSet".into())
        }
        ("ray.io", _) => {
            Err("KubeRay's resources have no scale subresource; use Ray Serve's own autoscaler".into())
        }
        _ if target.document.is_null() => {
            Err(format!("its owner {target} is the one to scale, and could not be read"))
        }
        _ => Ok(target),
    }
}

fn dynamo_adapter<'a>(workload: Object<'a>, graph: &str, component: &str) -> Result<Object<'a>, String> {
    let is_its_own = |adapter: &Object| {
        let reference = &adapter.spec()["dgdRef"];
        reference["name"] == graph
            && [&reference["serviceName"], &reference["componentName"]].iter().any(|name| *name == component)
    };
    workload.all_beside("nvidia.com", ADAPTERS[1]).find(is_its_own).ok_or_else(|| {
        let is_older = workload.beside("nvidia.com", "DynamoGraphDeployment", graph).is_some_and(|one| one.spec()["services"].is_object());
        let (setting, graph, component) = (if is_older { "{enabled: true}" } else { "{}" }, clip(graph, 63), clip(component, 63));
        format!("Dynamo resets its replicas; give the component {component} of DynamoGraphDeployment/{graph} `scalingAdapter: {setting}`")
    })
}

fn role_scaler<'a>(workload: Object<'a>, set: Object<'a>) -> Result<Object<'a>, String> {
    let role = workload.pod_label(SET_ROLE).unwrap_or_default();
    let is_static = list(&set.spec()["roles"])
        .iter()
        .any(|one| one["name"] == role && one["scaling"]["mode"] != "External");
    let is_its_own = |scaler: &Object| {
        scaler.label(SET_ROLE) == Some(role) && scaler.owner().is_some_and(|owner| owner.key() == set.key())
    };
    workload.all_beside(set.group, ADAPTERS[0]).find(is_its_own).filter(|_| !is_static).ok_or_else(|| {
        format!("{set} resets its replicas; give the role {} `scaling: {{mode: External}}`, which needs `slices` of 1", clip(role, 63))
    })
}

fn group_adapter<'a>(workload: Object<'a>, group: Object<'a>) -> Result<Object<'a>, String> {
    let role = workload.pod_label(GROUP_ROLE).unwrap_or_default();
    let is_its_own = |adapter: &Object| {
        let reference = &adapter.spec()["scaleTargetRef"];
        reference["name"] == group.name && reference["role"] == role
    };
    workload.all_beside(group.group, ADAPTERS[2]).find(is_its_own).ok_or_else(|| {
        format!(
            "{group} resets its replicas; give the role {} `scalingAdapter: {{enable: true}}`",
            clip(role, 63)
        )
    })
}
