//! Real vLLM servers as the pods of a Deployment. They are large and slow to start, so `make test-vllm`
//! runs these, one at a time.

mod objective;
mod report;
mod traffic;
mod variants;
mod zero;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::manifests::{autoscaler, deployment, merged, pod_source, pod_template};
use testbed::{vllm, wait_for};

use self::traffic::{Lengths, Traffic};
use crate::scene::*;

const COLD_START: Duration = Duration::from_secs(400);

/// One server as the Deployment `chat`, with `container` laid over its container.
fn serve(namespace: &str, arguments: &'static [&str], container: Value) -> Scene {
    let scene = deploy(namespace, 1, arguments, container, json!({}));
    until_serving(&scene, 1, || {});
    scene
}

/// As [`serve`], with `pod` laid over the pod's spec, and with no wait.
fn deploy(namespace: &str, replicas: u32, arguments: &'static [&str], container: Value, pod: Value) -> Scene {
    let scene = Scene::local(namespace, &["--scrape-interval", "2s", "--allow-endpoint", "127.0.0.0/8"]);
    let logs = scene.cluster().path("");
    let launcher = Arc::new(move |address| vllm::start(address, arguments, 1.0, &logs));
    scene.cluster().world.set_launcher(namespace, "chat", launcher);
    let container = merged(pod_template("chat")["spec"]["containers"][0].take(), container);
    let template = merged(labelled("vllm"), json!({"spec": merged(pod, json!({"containers": [container]}))}));
    scene.create(&merged(deployment("chat", replicas), json!({"spec": {"template": template}})));
    scene
}

fn until_serving(scene: &Scene, servers: usize, mut meanwhile: impl FnMut()) {
    let serving = || {
        meanwhile();
        std::thread::sleep(Duration::from_millis(500));
        Ok(scene.cluster().world.addresses(&scene.namespace, "chat").len() == servers)
    };
    wait_for("the servers to load", COLD_START, serving).unwrap();
}

/// Four requests run and eleven or twelve wait, which at five a pod is three pods.
fn from_one_to_three_and_back(namespace: &str, metric: &str, container: Value) {
    let scene = serve(namespace, &["--max-num-seqs", "4"], container);
    let windows = json!({"metadata": {"annotations": {COOLDOWN: "45s"}}, "spec": {"observeWindowSeconds": 10, "panicWindowSeconds": 4}});
    scene.create(&merged(autoscaler("chat", "KPA", pod_source(metric, "5")), windows));
    scene.reports("chat", "ScalingActive", "MetricsAvailable");
    assert_eq!(scene.replicas("chat"), Some(1));

    let mut traffic = Traffic::to(
        &scene.cluster().world,
        namespace,
        "chat",
        Lengths { shared: 0, prompt: 200, output: 200 },
    );
    let began = Instant::now();
    traffic.add_clients(16);
    scene.reaches("chat", 3);
    let ordered = began.elapsed();
    until_serving(&scene, 3, || assert_eq!(scene.replicas("chat"), Some(3)));
    println!("3 ordered after {ordered:.1?}, and serving after {:.0?}", began.elapsed());
    let servers = || traffic.answers().into_iter().map(|answer| answer.server).collect::<HashSet<_>>();
    scene.until("an answer from each", || servers().len() == 3);
    println!("{}", scene.inferscale(&["explain", "chat"], "").unwrap());
    assert!(traffic.answers().iter().all(|answer| answer.is_whole && answer.first_token.is_some()));

    drop(traffic);
    scene.reaches("chat", 1);
    scene.until("the history", || scene.history("chat").last() == Some(&1));
    assert_eq!(scene.history("chat").iter().max(), Some(&3));
    println!("sizes: {:?}", scene.history("chat"));
}

#[test]
#[ignore = "needs vLLM: make test-vllm"]
fn real_requests_scale_real_servers_on_the_exact_name() {
    from_one_to_three_and_back("vllm-exact", QUEUE, json!({}));
}

#[test]
#[ignore = "needs vLLM: make test-vllm"]
fn and_on_a_short_name_though_the_pods_are_ready_while_they_load() {
    from_one_to_three_and_back("vllm-short", "num_requests_waiting", json!({"readinessProbe": null}));
}
