//! The main job, with real scheduling and real names.

use std::time::Duration;

use serde_json::json;
use testbed::manifests::{merged, pod_template};
use testbed::{Load, repository, wait_for};

use super::*;
use crate::scene::*;

#[test]
#[ignore = "needs a cluster with real pods"]
fn a_readme_manifest_scales_a_restricted_namespace_up_and_back() {
    let scene = Scene::anywhere("readme");
    restrict(&scene.client, "readme");
    // Requests that run, and none that wait.
    let running = |total| Load {
        total,
        page: format!("vllm:num_requests_running {{share}}\n{QUEUE} 0"),
        ..Load::default()
    };
    scene.fleet_with("chat", 1, &running(110.0), confined("chat"));
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let manifest = readme.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    scene.kubectl(&["apply", "-f", "-"], manifest).unwrap();
    scene.until("growth", || scene.workload("chat")["status"]["readyReplicas"].as_u64() >= Some(3));
    println!("{}", scene.first_reason("chat"));
    // Its half hour of cooldown is cut short, as a user who is trying it would.
    annotate(&scene, &format!("{COOLDOWN}=30s"));
    scene.load("chat", &running(1.0));
    wait_for("the window to empty", Duration::from_secs(400), || Ok(scene.replicas("chat") == Some(1)))
        .unwrap();
}

#[test]
#[ignore = "needs a cluster with real pods"]
fn pods_that_find_no_gpu_are_named_and_order_no_more() {
    let scene = Scene::anywhere("pending");
    let two = json!({"example.com/gpu": "2"});
    let status = json!({"status": {"capacity": two, "allocatable": two}});
    scene.client.patch(&format!("/api/v1/nodes/{}/status", node("worker")), &status).unwrap();
    let needy = json!({"resources": {"limits": {"example.com/gpu": "1"}}});
    let container = merged(pod_template("chat")["spec"]["containers"][0].take(), needy);
    scene.fleet_with("chat", 2, &Load::vllm(45.0), json!({"spec": {"containers": [container]}}));
    scene.create(&on_queue("chat", json!({})));
    scene.reaches("chat", 5);
    scene.stay(&["chat"], 5);
    let message = scene.reports("chat", "CapacityAvailable", "Unschedulable");
    println!("{message}");
    assert_has(&message, "Insufficient example.com/gpu");
    let pending = scene.pods("chat").into_iter().filter(|pod| pod["status"]["phase"] == "Pending");
    assert_eq!(
        pending.filter(|pod| message.contains(pod["metadata"]["name"].as_str().unwrap())).count(),
        3,
        "{message}"
    );
}

#[test]
#[ignore = "needs a cluster with real pods"]
fn an_endpoint_is_found_by_its_name() {
    let scene = Scene::anywhere("named");
    scene.create(&service("gateway"));
    scene.fleet("gateway", 1, &Load::gauge("held", 15.0));
    scene.fleet("chat", 0, &Load::default());
    let source = json!({"metricSourceType": "domain", "endpoint": "gateway.named.svc:8000", "targetMetric": "held", "targetValue": "10"});
    scene.create(&merged(quick("chat", "KPA", source), json!({"spec": {"minReplicas": 0}})));
    scene.until_ready("chat", 2);
}
