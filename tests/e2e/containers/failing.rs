//! Pods that will never start, as the kubelet itself reports them.

use serde_json::{Value, json};
use testbed::manifests::{deployment, merged};

use super::cluster::name_of;
use super::workloads::with_container;
use crate::scene::*;

/// Waits for one line of `kubectl describe` to name the pod together with one of `reasons`.
fn is_described(namespace: &str, container: Value, reasons: &[&str]) {
    let scene = Scene::anywhere(namespace);
    scene.create(&merged(deployment("chat", 1), json!({"spec": {"template": with_container(container)}})));
    scene.create(&on_queue("chat", json!({})));
    let mut pod = Value::Null;
    scene.until("the kubelet to give its reason", || {
        pod = scene.pods("chat").pop().unwrap_or_default();
        reasons
            .iter()
            .any(|reason| pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == *reason)
    });
    let mut found = String::new();
    let named = testbed::wait_for("the autoscaler to name it", std::time::Duration::from_secs(60), || {
        let description = scene.kubectl(&["describe", "podautoscaler", "chat"], "")?;
        let names_it =
            |line: &&str| line.contains(name_of(&pod)) && reasons.iter().any(|reason| line.contains(reason));
        found = description.lines().find(names_it).unwrap_or_default().trim().to_owned();
        Ok(!found.is_empty())
    });
    named.unwrap();
    println!("failing: {found}");
    scene.stay(&["chat"], 1);
}

#[test]
#[ignore = "needs a cluster with real pods"]
fn an_image_that_cannot_be_pulled_is_named_with_the_kubelets_reason() {
    // Nothing listens at that port of the node, so the pull fails without leaving it.
    let image = json!({"image": "localhost:1/engine:absent", "imagePullPolicy": "IfNotPresent"});
    is_described("no-image", image, &["ErrImagePull", "ImagePullBackOff"]);
}

#[test]
#[ignore = "needs a cluster with real pods"]
fn an_engine_in_a_crash_loop_is_named_with_the_kubelets_reason() {
    is_described("crash-loop", json!({"args": ["--no-such-flag"]}), &["CrashLoopBackOff"]);
}
