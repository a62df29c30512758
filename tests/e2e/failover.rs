//! Leaders that die or freeze, and an API server that goes away.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::json;
use testbed::manifests::merged;
use testbed::{Load, Options};

use crate::scene::*;

const ELECT: [&str; 2] = ["--leader-elect", "--log-format=json"];

/// A leader and a standby, each under its own service account so that the audit log tells them apart.
fn pair(namespace: &str) -> Scene {
    let mut scene = Scene::bare(Stage::shared(), namespace);
    let leader = scene.release(&[]);
    scene.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "standby"}}));
    let bindings = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings");
    for binding in scene.client.get(&bindings).unwrap()["items"].as_array().unwrap() {
        let subjects = [namespace, "standby"]
            .map(|name| json!({"kind": "ServiceAccount", "name": name, "namespace": namespace}));
        scene
            .client
            .patch(
                &format!("{bindings}/{}", binding["metadata"]["name"].as_str().unwrap()),
                &json!({"subjects": subjects}),
            )
            .unwrap();
    }
    let arguments =
        [&ELECT[..], &["--leader-elect-namespace", namespace, "--leader-elect-name", namespace]].concat();
    scene.start_as(&leader, &arguments);
    scene.until("a leader", || leads(&scene, 0));
    scene.start_as(&scene.cluster().kubeconfig_of(namespace, "standby").unwrap(), &arguments);
    scene.fleet("chat", 1, &Load::vllm(45.0));
    scene.create(&merged(
        on_queue("chat", json!({})),
        json!({"metadata": {"annotations": {COOLDOWN: "10m"}}}),
    ));
    scene.until_ready("chat", 5);
    assert!(!leads(&scene, 1));
    scene
}

fn leads(scene: &Scene, index: usize) -> bool {
    scene.controllers[index].metric("inferscale_leader").unwrap() == Some(1.0)
}

#[test]
fn the_standby_takes_over_from_a_killed_leader_and_shrinks_nothing() {
    let scene = pair("killed");
    scene.controllers[0].process.signal(Signal::KILL).unwrap();
    let killed = Instant::now();
    scene.load("chat", &Load::vllm(0.0));
    scene.until("the standby to decide", || {
        scene.controllers[1].metric("inferscale_autoscaler_desired_replicas").unwrap().is_some()
    });
    println!("the standby decided {:.1?} after SIGKILL", killed.elapsed());
    scene.stay(&["chat"], 5);
    scene.load("chat", &Load::vllm(75.0));
    scene.reaches("chat", 8);
    let log = scene.controllers[1].process.log();
    assert!(log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()), "{log}");
}

#[test]
fn a_leader_frozen_past_its_lease_writes_nothing_when_it_wakes() {
    let scene = pair("frozen");
    scene.controllers[0].process.signal(Signal::STOP).unwrap();
    scene.until("the standby to lead", || leads(&scene, 1));
    // With the new leader frozen in turn, a load that calls for a write is left for the old one to see.
    scene.controllers[1].process.signal(Signal::STOP).unwrap();
    scene.load("chat", &Load::vllm(95.0));
    let mark = scene.cluster().audit_mark().unwrap();
    scene.controllers[0].process.signal(Signal::CONT).unwrap();
    scene.stay(&["chat"], 5);
    scene.controllers[1].process.signal(Signal::CONT).unwrap();
    scene.reaches("chat", 10);

    let calls = scene.cluster().audit_since(mark).unwrap();
    let own: Vec<_> =
        calls.iter().filter(|call| call.user.username == "system:serviceaccount:frozen:frozen").collect();
    assert!(!own.is_empty() && !own.iter().any(|call| call.is_write()), "{own:?}");
    assert!(!leads(&scene, 0));
}

#[test]
fn sigterm_gives_up_the_lease_and_exits_zero() {
    let mut scene = pair("terminated");
    let lease = "/apis/coordination.k8s.io/v1/namespaces/terminated/leases/terminated";
    let holder = |scene: &Scene| scene.client.get(lease).unwrap()["spec"]["holderIdentity"].clone();
    let first = holder(&scene);
    scene.controllers[0].process.signal(Signal::TERM).unwrap();
    let terminated = Instant::now();
    let mut leader = scene.controllers.remove(0);
    scene.until("the leader to exit", || leader.process.exit_status().is_some());
    assert_eq!(leader.process.exit_status().unwrap().code(), Some(0));
    assert_ne!(holder(&scene), first, "it did not wait for the lease to run out");
    scene.until("the standby to lead", || leads(&scene, 0));
    println!("the standby led {:.1?} after SIGTERM", terminated.elapsed());
}

#[test]
fn scaling_resumes_after_etcd_is_compacted_and_the_api_server_restarts() {
    let mut scene = Scene::bare(Stage::start(&Options::default()), "outage");
    scene.start(&["--leader-elect", "--leader-elect-namespace=inferscale"]);
    scene.fleet("chat", 1, &Load::vllm(25.0));
    scene.create(&on_queue("chat", json!({})));
    scene.until_ready("chat", 3);

    scene.cluster().compact_etcd().unwrap();
    scene.load("chat", &Load::vllm(35.0));
    scene.until_ready("chat", 4);

    let outage = || {
        scene.until("the leader to stand down", || !leads(&scene, 0));
        scene.cluster().compact_etcd().unwrap();
    };
    scene.cluster().restart_api_server(outage).unwrap();
    scene.load("chat", &Load::vllm(55.0));
    scene.reaches("chat", 6);
    scene.edit("chat", json!({"spec": {"maxReplicas": 2}}));
    scene.reaches("chat", 2);
    assert!(scene.controllers[0].process.exit_status().is_none());
}
