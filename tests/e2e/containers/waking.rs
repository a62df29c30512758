//! The chart's activators before a workload at zero, with the sample's autoscaler.

use std::time::Instant;

use http::Method;
use serde_json::json;
use testbed::{Load, repository};

use super::cluster::{Activator, restrict};
use super::workloads::{annotate, apply_zero_sample, confined, service};
use crate::scene::*;

const PAUSED: &str = "autoscaling.aibrix.ai/paused";

/// Sends ten requests to each activator, runs `meanwhile`, and checks every answer.
fn ask_each_activator(scene: &Scene, meanwhile: impl FnOnce()) {
    let selector = "--selector=app.kubernetes.io/instance=chat-activator";
    let pods =
        scene.kubectl(&["get", "pods", selector, "-o", "jsonpath={.items[*].metadata.name}"], "").unwrap();
    let pods: Vec<_> = pods.split(' ').map(|pod| format!("/api/v1/namespaces/waking/pods/{pod}")).collect();
    assert_eq!(pods.len(), 2);
    let ask = |pod: &String| {
        let body = json!({"model": "stand-in/model", "max_tokens": 1});
        scene.client.request(Method::POST, &format!("{pod}:8000/proxy/v1/completions"), &body)
    };
    std::thread::scope(|scope| {
        let asked: Vec<_> = pods.iter().cycle().take(20).map(|pod| scope.spawn(move || ask(pod))).collect();
        meanwhile();
        for answer in asked {
            assert_eq!(answer.join().unwrap().unwrap()["choices"][0]["text"], ".");
        }
    });
}

#[test]
#[ignore = "needs a cluster with real pods"]
fn two_activators_wake_a_workload_and_lose_nothing_in_a_rolling_update() {
    let scene = Scene::anywhere("waking");
    restrict(&scene.client, "waking");
    scene.create(&service("chat"));
    scene.fleet_with("chat", 0, &Load { startup_seconds: 3.0, ..Load::serving(0.0) }, confined());
    let activator = Activator::install(&scene);
    apply_zero_sample(&scene, &repository(""), "15s");
    scene.reports("chat", "Ready", "Active");
    scene.stay(&["chat"], 0);

    ask_each_activator(&scene, || {
        let sent = Instant::now();
        scene.reaches("chat", 1);
        println!("waking: ordered {:.1?} after the first request", sent.elapsed());
    });
    scene.until("the pod to go", || scene.pods("chat").is_empty());

    // Only the old activators hold anything, so they must still be read while they drain.
    annotate(&scene, &format!("{PAUSED}=true"));
    scene.reports("chat", "Ready", "Paused");
    ask_each_activator(&scene, || {
        scene.stay(&["chat"], 0);
        scene.kubectl(&["rollout", "restart", "deployment/chat-activator"], "").unwrap();
        activator.await_rollout();
        scene.stay(&["chat"], 0);
        annotate(&scene, &format!("{PAUSED}-"));
    });
    scene.reaches("chat", 0);
}
