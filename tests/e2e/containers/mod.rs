//! The image and the chart, with real pods. `scripts/e2e.sh` makes the cluster, and runs these modules in
//! order: `upgrade`, `install`, `calm`, `waking` and `nodes`.

mod calm;
mod install;
mod nodes;
mod upgrade;
mod waking;

use std::path::Path;

use serde_json::{Value, json};
use testbed::Client;
use testbed::manifests::{merged, pod_template};

use crate::scene::Scene;

fn setting(name: &str) -> String {
    std::env::var(name).expect("run this through make e2e-kind or make e2e-docker")
}

fn client() -> Client {
    Client::new(Path::new(&setting("E2E_KUBECONFIG"))).unwrap()
}

/// `control-plane`, `worker` or `worker2`.
fn node(role: &str) -> String {
    format!("{}-{role}", setting("E2E_CLUSTER"))
}

/// The controller's pod that holds the Lease, if one does.
fn leader(client: &Client) -> Option<Value> {
    let lease = client.get("/apis/coordination.k8s.io/v1/namespaces/inferscale/leases/inferscale").ok()?;
    let holder = lease["spec"]["holderIdentity"].as_str()?;
    let pods = client.get("/api/v1/namespaces/inferscale/pods").ok()?;
    pods["items"]
        .as_array()?
        .iter()
        .find(|pod| holder.starts_with(pod["metadata"]["name"].as_str().unwrap()))
        .cloned()
}

/// Sets or removes an annotation of the autoscaler `chat`.
fn annotate(scene: &Scene, annotation: &str) {
    scene.kubectl(&["annotate", "--overwrite", "podautoscaler", "chat", annotation], "").unwrap();
}

/// A Service for the pods of `app`, with the same name.
fn service(app: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": app},
        "spec": {"selector": {"app": app}, "ports": [{"port": 8000}]}})
}

/// A pod security label that the API server enforces.
fn restrict(client: &Client, namespace: &str) {
    client
        .kubectl(&["label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted"], "")
        .unwrap();
}

/// What a pod template needs under [`restrict`].
fn confined(app: &str) -> Value {
    let settings = json!({"securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}});
    json!({"spec": {"containers": [merged(pod_template(app)["spec"]["containers"][0].take(), settings)]}})
}
