//! The main job, with real scheduling and real names.

use serde_json::json;
use testbed::manifests::merged;
use testbed::{Load, repository};

use super::cluster::{restrict, workers};
use super::workloads::*;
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
    scene.fleet_with("chat", 1, &running(110.0), confined());
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let manifest = readme.split("```yaml\n").nth(2).unwrap().split("```").next().unwrap();
    scene.kubectl(&["apply", "-f", "-"], manifest).unwrap();
    scene.until("growth", || scene.workload("chat")["status"]["readyReplicas"].as_u64() >= Some(3));
    println!("readme: {}", scene.first_reason("chat"));
    // Its half hour of cooldown is cut short, as a user who is trying it would.
    annotate(&scene, &format!("{COOLDOWN}=30s"));
    scene.load("chat", &running(1.0));
    scene.reaches("chat", 1);
    scene.until("the pods to go", || scene.pods("chat").len() == 1);
    println!("readme: from 1 replica to {:?}", scene.history("chat"));
}

#[test]
#[ignore = "needs a cluster with real pods"]
fn pods_that_find_no_gpu_are_named_and_order_no_more() {
    let scene = Scene::anywhere("pending");
    let two = json!({"example.com/gpu": "2"});
    let status = json!({"status": {"capacity": two, "allocatable": two}});
    scene.client.patch(&format!("/api/v1/nodes/{}/status", workers(&scene.client)[0]), &status).unwrap();
    let needy = json!({"resources": {"limits": {"example.com/gpu": "1"}}});
    scene.fleet_with("chat", 2, &Load::vllm(45.0), with_container(needy));
    scene.create(&on_queue("chat", json!({})));
    scene.reaches("chat", 5);
    scene.stay(&["chat"], 5);
    let message = scene.reports("chat", "CapacityAvailable", "Unschedulable");
    println!("pending: {message}");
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
