//! Pieces of the workloads that several scenarios run.

use std::path::Path;

use serde_json::{Value, json};
use testbed::manifests::{merged, pod_template};

use crate::scene::{COOLDOWN, Scene};

/// Sets or removes an annotation of the autoscaler `chat`.
pub fn annotate(scene: &Scene, annotation: &str) {
    scene.kubectl(&["annotate", "--overwrite", "podautoscaler", "chat", annotation], "").unwrap();
}

/// Applies the autoscaler that a checkout's `docs/zero.md` prescribes, with only its namespace and cooldown changed.
pub fn apply_zero_sample(scene: &Scene, checkout: &Path, cooldown: &str) {
    let sample = std::fs::read_to_string(checkout.join("config/samples/activator.yaml")).unwrap();
    let sample = sample.replace(".default.svc", &format!(".{}.svc", scene.namespace));
    scene.kubectl(&["apply", "-f", "-"], &sample).unwrap();
    annotate(scene, &format!("{COOLDOWN}={cooldown}"));
}

/// A Service for the pods of `app`, with the same name.
pub fn service(app: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": app},
        "spec": {"selector": {"app": app}, "ports": [{"port": 8000}]}})
}

/// A patch to a pod template, which lays `settings` over its container.
pub fn with_container(settings: Value) -> Value {
    json!({"spec": {"containers": [merged(pod_template("")["spec"]["containers"][0].take(), settings)]}})
}

/// What a pod template needs under the restricted Pod Security level.
pub fn confined() -> Value {
    with_container(
        json!({"securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}}),
    )
}

pub fn on_node(name: &str) -> Value {
    json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": name}}})
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}
