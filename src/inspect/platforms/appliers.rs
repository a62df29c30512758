//! Helm, kubectl and GitOps tools, which write a manifest's replicas each time that they apply it.

use serde_json::Value;

use super::Overwriter;
use crate::cluster::list;
use crate::inspect::objects::Object;
use crate::text::clip;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const BY_HELM: &str = "Helm 3 resets them at each upgrade, and Helm 4 fails with a conflict";

pub fn overwriter(target: Object) -> Option<Overwriter> {
    if target.owner().is_some() || target.spec()["replicas"].is_null() {
        return None;
    }
    let metadata = &target.document["metadata"];
    let owns_replicas = |entry: &&Value| entry["fieldsV1"]["f:spec"].get("f:replicas").is_some();
    let applies = |entry: &&Value| entry["operation"] == "Apply" || entry["manager"] == "helm";
    let manager = list(&metadata["managedFields"])
        .iter()
        .filter(owns_replicas)
        .find(applies)
        .and_then(|entry| entry["manager"].as_str());
    // One that has never been in a cluster is the manifest itself.
    let is_written = metadata["uid"].is_null();
    let last_applied =
        target.annotation(LAST_APPLIED).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let is_llm_d = target.label("helm.sh/chart").is_some_and(|chart| chart.starts_with("llm-d-modelservice"));
    let is_rendered = is_written || manager.is_some();

    let (who, fix) = if is_llm_d && target.kind == "Deployment" {
        (
            format!("llm-d's chart always renders the replicas of {target}. {BY_HELM}"),
            "remove the field with a post-renderer",
        )
    } else if is_llm_d && is_rendered {
        (
            format!("llm-d's chart renders the replicas of {target}. {BY_HELM}"),
            "set that role's autoscaling.enabled to true",
        )
    } else if target.label("app.kubernetes.io/part-of") == Some("vllm-stack") {
        (
            format!("production-stack's chart renders the replicas of {target}. {BY_HELM}"),
            "remove the field with a post-renderer, since keda.enabled would add a second autoscaler",
        )
    } else if manager == Some("helm") {
        (
            format!("its chart may render the replicas of {target}. {BY_HELM}"),
            "leave the field out of the chart, or remove it with a post-renderer",
        )
    } else if is_rendered || last_applied.is_some_and(|applied| !applied["spec"]["replicas"].is_null()) {
        let by = manager.map(|manager| format!(" by {}", clip(manager, 60))).unwrap_or_default();
        (
            format!("the manifest of {target} has replicas, so each apply{by} resets them"),
            "once inferscale has changed them, remove the field as docs/platforms.md describes",
        )
    } else {
        return None;
    };
    Some(Overwriter::occasional(format!("{who}; {fix}")))
}
