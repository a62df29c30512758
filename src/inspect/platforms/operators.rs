//! The settings under which an operator writes the replicas of the very resource that is to be scaled.

use serde_json::Value;

use super::Overwriter;
use super::targets::DYNAMO_GRAPH;
use crate::cluster::list;
use crate::inspect::objects::Object;

pub fn overwriters(target: Object) -> Vec<Overwriter> {
    let of_itself = match (target.group, target.kind) {
        ("production-stack.vllm.ai", "VLLMRuntime") => (target.spec()["autoscalingConfig"]["enabled"] == true)
            .then(|| format!("{target} has KEDA scale it; set its autoscalingConfig.enabled to false")),
        ("kaito.sh", "InferenceSet") => (target.annotation("scaledobject.kaito.sh/auto-provision") == Some("true")).then(|| {
            format!("{target} has KEDA scale it; remove its annotation scaledobject.kaito.sh/auto-provision, and its ScaledObject")
        }),
        ("nvidia.com", "DynamoGraphDeploymentScalingAdapter") => dynamo_planner(target),
        _ => None,
    };
    let of_owner = target.owner().map(|owner| match (owner.group, owner.kind) {
        ("nvidia.com" | "workloads.x-k8s.io" | "disaggregatedset.x-k8s.io", _)
            if target.pod_spec().is_none() =>
        {
            Vec::new()
        }
        ("serving.kserve.io", "InferenceService") => autoscaler_class(target, owner, "predictor"),
        ("ome.io", "InferenceService") => {
            autoscaler_class(target, owner, target.label("component").unwrap_or("engine"))
        }
        (_, _) if owner.document.is_null() => vec![unknown_owner(target, owner)],
        ("serving.kserve.io", "LLMInferenceService") => llm_inference_service(target, owner),
        ("apps.nvidia.com", "NIMService") => nim_service(target, owner),
        ("kaito.sh", "MultiRoleInference") => multi_role_inference(target, owner),
        _ => vec![unknown_owner(target, owner)],
    });
    of_itself.map(Overwriter::constant).into_iter().chain(of_owner.into_iter().flatten()).collect()
}

fn unknown_owner(target: Object, owner: Object) -> Overwriter {
    Overwriter::occasional(format!(
        "{owner} owns {target}, and its operator may reset the replicas; make sure that it leaves them to an autoscaler"
    ))
}

/// KServe and OME make an HPA unless this annotation is `external`. A component's own value comes before its service's.
fn autoscaler_class(target: Object, owner: Object, component: &str) -> Vec<Overwriter> {
    let key = format!("{}/autoscalerClass", owner.group);
    let own = owner.spec()[component]["annotations"][&key].as_str();
    let class = own.or(owner.annotation(&key)).or(target.annotation(&key));
    let effect = match class {
        Some("external") => return Vec::new(),
        Some("none") => "resets the replicas of",
        Some("keda") => "has KEDA scale",
        _ => "has a HorizontalPodAutoscaler scale",
    };
    let place = if own.is_some() { format!("spec.{component}.annotations") } else { "annotations".into() };
    vec![Overwriter::constant(format!(
        "{owner} {effect} {target}; set `{key}: external` in its {place}, which restarts its pods"
    ))]
}

/// Its spec is merged with those of the configs that it names.
fn llm_inference_service(target: Object, owner: Object) -> Vec<Overwriter> {
    let is_prefill = target
        .label("app.kubernetes.io/component")
        .map_or(target.name.ends_with("-prefill"), |part| part.ends_with("-prefill"));
    let place = if is_prefill { "spec.prefill" } else { "spec" };
    let config =
        |base: &Value| owner.beside(owner.group, "LLMInferenceServiceConfig", base["name"].as_str()?);
    let overwriter = |holder: Object| {
        let part = if is_prefill { &holder.spec()["prefill"] } else { holder.spec() };
        let fields = ["replicas", "scaling"].into_iter().filter(|field| !part[field].is_null());
        let fields = fields.map(|field| format!("{place}.{field}")).reduce(|a, b| format!("{a} and {b}"))?;
        Some(Overwriter::constant(format!("{holder} sets the replicas of {target}; remove its {fields}")))
    };
    [owner]
        .into_iter()
        .chain(list(&owner.spec()["baseRefs"]).iter().filter_map(config))
        .filter_map(overwriter)
        .collect()
}

fn nim_service(target: Object, owner: Object) -> Vec<Overwriter> {
    let spec = owner.spec();
    vec![if spec["scale"]["enabled"] == true {
        Overwriter::constant(format!(
            "{owner} has a HorizontalPodAutoscaler scale {target}; set its scale.enabled to false"
        ))
    } else if target.kind == "LeaderWorkerSet" {
        let hosts = if spec["multiNode"]["ray"].is_null() {
            "; under MPI no more groups than that can start, so set it to maxReplicas"
        } else {
            ""
        };
        Overwriter::occasional(format!(
            "each edit of {owner} sets {target} back to its spec.replicas, which must be given{hosts}"
        ))
    } else if spec["replicas"].is_null() {
        Overwriter::occasional(format!(
            "each edit of {owner} sets {target} to 1 replica; pin the autoscaler first, and it restores the size at once"
        ))
    } else {
        Overwriter::constant(format!("{owner} resets the replicas of {target}; remove its spec.replicas"))
    }]
}

fn multi_role_inference(target: Object, owner: Object) -> Vec<Overwriter> {
    let is_set = |role: &&Value| {
        role["type"].as_str().is_some_and(|kind| target.name.ends_with(kind)) && !role["replicas"].is_null()
    };
    let overwriter = |_| {
        Overwriter::constant(format!(
            "{owner} resets the replicas of {target}; remove replicas from that entry of its spec.roles"
        ))
    };
    list(&owner.spec()["roles"]).iter().filter(is_set).map(overwriter).collect()
}

/// The components are a map in `v1alpha1`, and a list in `v1beta1`.
fn dynamo_planner(adapter: Object) -> Option<String> {
    let name = adapter.spec()["dgdRef"]["name"].as_str().or(adapter.label(DYNAMO_GRAPH))?;
    let graph = adapter.beside(adapter.group, "DynamoGraphDeployment", name)?;
    let services = graph.spec()["services"].as_object().into_iter().flat_map(|all| all.values());
    let is_planner = |one: &Value| one["componentType"] == "planner" || one["type"] == "planner";
    services
        .chain(list(&graph.spec()["components"]))
        .any(is_planner)
        .then(|| format!("the planner of {graph} also scales {adapter}; remove that component"))
}
