//! The name, labels and annotations, without what the server and other tools put there.

use serde_json::{Map, Value, json};

use super::field::Field;

const SERVERS_OWN: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "selfLink",
    "managedFields",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];
/// Copies of the object's own spec, status or name.
const ECHOES: [&str; 4] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "scaledobject.keda.sh/name",
];
/// A deployment tool may prune an object that bears its marks and is not among its sources.
const CLAIMS: [&str; 5] = [
    "meta.helm.sh/",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/tracking-id",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
];
/// KEDA's annotations that have a counterpart.
pub const KEDA_PAUSES: [&str; 4] = [
    "autoscaling.keda.sh/paused",
    "autoscaling.keda.sh/paused-replicas",
    "autoscaling.keda.sh/paused-scale-in",
    "autoscaling.keda.sh/paused-scale-out",
];

pub fn convert(metadata: &Field) -> Value {
    for key in SERVERS_OWN {
        metadata.key(key).skip();
    }
    for finalizer in metadata.key("finalizers").items() {
        if finalizer.text().is_some_and(|name| name != "finalizer.keda.sh") {
            finalizer.dropped("belongs to the old object; add it if its controller knows PodAutoscalers");
        }
    }
    for owner in metadata.key("ownerReferences").items() {
        owner.dropped("its owner will create the old object again; turn autoscaling off there");
    }
    json!({
        "name": metadata.key("name").required().text(), "namespace": metadata.key("namespace").text(),
        "labels": kept(&metadata.key("labels")), "annotations": kept(&metadata.key("annotations")),
    })
}

fn kept(map: &Field) -> Map<String, Value> {
    let mut kept = Map::new();
    for (key, field) in map.entries() {
        if ECHOES.contains(&key) {
            field.skip();
        } else if CLAIMS.iter().any(|claim| key.starts_with(claim)) {
            field.dropped(
                "marks the old object as a deployment tool's; add the manifest to that tool's sources",
            );
        } else if key.starts_with("metric-config.") {
            field.dropped("the metrics adapter reads this from HPAs alone; write a pod or prometheus source");
        } else if !is_kedas(key) {
            kept.insert(key.to_owned(), field.text().unwrap_or_default().into());
        } else if !KEDA_PAUSES.contains(&key) {
            field.dropped("only KEDA reads it; to hold a size, use `inferscale pin`");
        }
    }
    kept
}

fn is_kedas(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| domain.ends_with("keda.sh"))
}
