//! Pods that are lost, stalled, failing or unplaced, as the API server shows them.

use std::sync::Arc;

use serde_json::{Value, json};
use testbed::Load;
use testbed::manifests::{condition, deployment, merged};

use crate::scene::*;

impl Scene {
    pub fn pod_names(&self, app: &str) -> Vec<String> {
        self.pods(app).iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    /// Writes what a kubelet or the node controller would.
    pub fn set_pod_status(&self, pod: &str, status: Value) {
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/status", self.namespace);
        self.client.patch(&path, &json!({"status": status})).unwrap();
    }
}

/// The status of a pod whose container waits for this reason.
pub fn waiting(reason: &str) -> Value {
    json!({"containerStatuses": [{"name": "engine", "image": "engine", "imageID": "", "ready": false,
        "restartCount": 0, "state": {"waiting": {"reason": reason, "message": "the kubelet's words"}}}]})
}

/// Its pods never become Ready.
pub fn never_starting(load: Load) -> Load {
    Load { startup_seconds: 3600.0, ..load }
}

#[test]
fn the_overload_beside_two_lost_pods_is_ordered_once_and_they_are_named() {
    let scene = Scene::local("lost", &[]);
    each_strategy(|name, strategy| {
        scene.fleet(name, 4, &Load::vllm(40.0));
        let long_cooldown = json!({"metadata": {"annotations": {COOLDOWN: "20s"}}});
        scene.create(&merged(on_queue(name, json!({"scalingStrategy": strategy})), long_cooldown));
        scene.reports(name, "PodsHealthy", "NoPodInTrouble");
        scene.load(name, &never_starting(Load::vllm(40.0)));

        let mut alive = scene.pod_names(name);
        let lost = alive.split_off(2);
        for pod in &lost {
            scene.set_pod_status(pod, json!({"conditions": [{"type": "Ready", "status": "False"}]}));
        }
        // While they answer, they are counted.
        scene.stay(&[name], 4);
        let page = move |pod: &str, _| match alive.iter().any(|alive| alive == pod) {
            true => format!("{QUEUE} 20\n"),
            false => String::new(),
        };
        scene.cluster().world.set_renderer(&scene.namespace, name, Arc::new(page));
        scene.reaches(name, 6);
        let message = scene.reports(name, "PodsHealthy", "PodsLost");
        assert_has(
            &message,
            &format!("2 pods lost: silent and not Ready for 30s or more ({})", lost.join(", ")),
        );

        scene.kubectl(&["delete", "pod", &lost[0], &lost[1]], "").unwrap();
        scene.reaches(name, 4);
        scene.stay(&[name], 4);
        assert_eq!(scene.history(name).into_iter().max(), Some(6));
    });
}

#[test]
fn engines_whose_gauges_are_stuck_order_nothing_and_are_named() {
    let scene = Scene::local("stalled", &[]);
    let stuck = Load::serving(0.0)
        .page
        .replace("waiting 0", "waiting 10")
        .replace("{share}", "8")
        .replace("{counter}", "5");
    let objective = json!({"scalingStrategy": "SLO", "objective": {"timeToFirstToken": "2s"}, "metricsSources": null,
        "observeWindowSeconds": null, "panicWindowSeconds": null});
    for (name, spec) in [("slo", objective), ("kpa", json!({}))] {
        scene.fleet(name, 4, &Load { page: stuck.clone(), ..Load::default() });
        scene.create(&on_queue(name, spec));
    }
    for name in ["slo", "kpa"] {
        assert_has(&scene.reports(name, "PodsHealthy", "PodsStalled"), &scene.pod_names(name)[0]);
        scene.reports(name, "Ready", "PodsStalled");
        assert_eq!((scene.replicas(name), scene.history(name)), (Some(4), vec![]));
    }
}

#[test]
fn a_pod_that_cannot_run_is_named_with_the_kubelets_reason() {
    let scene = Scene::local("failing", &[]);
    scene.fleet("chat", 1, &Load::vllm(20.0));
    scene.load("chat", &never_starting(Load::vllm(20.0)));
    let serving = scene.pod_names("chat");
    scene.create(&on_queue("chat", json!({})));
    scene.until("a second pod", || scene.pods("chat").len() == 2);
    let new = scene.pod_names("chat").into_iter().find(|pod| !serving.contains(pod)).unwrap();
    scene.set_pod_status(&new, waiting("ImagePullBackOff"));

    scene.reports("chat", "Ready", "PodsFailing");
    assert_eq!(condition(&scene.autoscaler("chat"), "Ready")["status"], "True");
    let described = scene.kubectl(&["describe", "podautoscaler", "chat"], "").unwrap();
    assert_has(
        &described,
        &format!("1 pod cannot run: ImagePullBackOff, container engine: the kubelet's words ({new})"),
    );
    scene.stay(&["chat"], 2);
}

#[test]
fn pods_at_a_scheduling_gate_are_a_shortage_and_hold_no_gpu() {
    let scene = Scene::local("gated", &[]);
    scene.load("chat", &Load { capacity: Some(2), ..Load::vllm(60.0) });
    let mut workload = deployment("chat", 6);
    workload["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] =
        json!({"nvidia.com/gpu": "1"});
    scene.create(&workload);
    let is_unplaced = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    scene.until("four pods with no node", || scene.pods("chat").into_iter().filter(is_unplaced).count() == 4);
    for pod in scene.pods("chat").into_iter().filter(is_unplaced) {
        let gated = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated", "message": "gates"});
        scene.set_pod_status(pod["metadata"]["name"].as_str().unwrap(), json!({"conditions": [gated]}));
    }
    scene.create(&on_queue("chat", json!({"minReplicas": 6})));
    assert_has(&scene.reports("chat", "CapacityAvailable", "SchedulingGated"), "4 pods cannot be scheduled");
    assert_eq!(scene.autoscaler("chat")["status"]["gpus"]["held"], 2);
}
