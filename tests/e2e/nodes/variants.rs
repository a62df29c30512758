//! One model on two pools of nodes.

use std::time::Instant;

use serde_json::{Value, json};
use testbed::Load;
use testbed::manifests::{deployment, gpu_budget, merged};

use super::pool::NodePool;
use crate::budget::asking;
use crate::scene::*;

/// `chat` runs on the first node and `spot`, at half the price, on the others. All the load is reported by `chat`.
fn model(namespace: &str, gpus: &[u32], values: &[&str]) -> NodePool {
    let mut pool = NodePool::new(namespace, gpus);
    for index in 0..gpus.len() {
        let kind = if index == 0 { "kind=chat" } else { "kind=spot" };
        pool.kubectl(&["label", "node", &pool.node(index), kind], "").unwrap();
    }
    for (name, replicas, load) in [("chat", 1, asking(1)), ("spot", 0, Load::vllm(0.0))] {
        pool.load(name, &Load { startup_seconds: 1.0, ..load });
        let template = merged(pool.template(name, 1), json!({"spec": {"nodeSelector": {"kind": name}}}));
        pool.create(&merged(deployment(name, replicas), json!({"spec": {"template": template}})));
    }
    pool.start(values, &["--notice-taint", "example.com/reclaimed"]);
    pool.create(&manifest());
    pool.reports("chat", "ScalingActive", "MetricsAvailable");
    pool
}

fn manifest() -> Value {
    let spot = json!({"name": "cheap", "scaleTargetRef": {"kind": "Deployment", "name": "spot"}, "maxReplicas": 10,
        "pricePerHour": "1", "interruptible": true});
    on_queue("chat", json!({"pricePerHour": "2", "maxInterruptibleShare": 100, "variants": [spot]}))
}

fn needs(pool: &NodePool, replicas: u32) {
    pool.load("chat", &Load { startup_seconds: 1.0, ..asking(replicas) });
}

fn until_mix(pool: &NodePool, [main, spot]: [u64; 2]) {
    pool.until(&format!("{main} and {spot} replicas"), || {
        [pool.replicas("chat"), pool.replicas("spot")] == [Some(main), Some(spot)]
    });
}

fn offer(pool: &NodePool, node: usize, gpus: u32) {
    let gpus = json!({"nvidia.com/gpu": gpus.to_string()});
    let status = json!({"status": {"allocatable": gpus, "capacity": gpus}});
    pool.client.patch(&format!("/api/v1/nodes/{}/status", pool.node(node)), &status).unwrap();
}

#[test]
fn the_cheapest_pool_grows_first_the_next_takes_what_it_cannot_place_and_gives_it_back_with_no_dip() {
    let pool = model("overflow", &[8, 2], &[]);
    needs(&pool, 3);
    pool.until_ready("spot", 2);
    assert_eq!(pool.replicas("chat"), Some(1));

    let began = Instant::now();
    needs(&pool, 6);
    until_mix(&pool, [4, 3]);
    println!("ordered from the next pool after {:.1?}", began.elapsed());
    pool.until_ready("chat", 4);
    assert_has(&pool.reports("chat", "CapacityAvailable", "OtherPoolsHaveRoom"), "cheap pool: ");
    for command in [&["status"][..], &["explain", "chat", "--arithmetic"]] {
        assert_has(&pool.inferscale(command, "").unwrap(), "it has no room for more");
    }

    offer(&pool, 1, 8);
    // The main pool is read first, so a count is never too low for its having shrunk in between.
    let ready =
        || ["chat", "spot"].map(|name| pool.workload(name)["status"]["readyReplicas"].as_u64().unwrap_or(0));
    pool.until("the move back", || {
        let now = ready();
        assert!(now[0] + now[1] >= 6, "{now:?}");
        now == [1, 5]
    });
    pool.stay(&["spot"], 5);
}

#[test]
fn a_node_that_is_being_added_is_waited_for_until_its_autoscaler_gives_up() {
    let pool = model("coming", &[8, 0], &[]);
    needs(&pool, 2);
    pool.until("the unplaced pod", || pool.pods("spot").len() == 1);
    let pod = pool.pods("spot")[0]["metadata"].take();
    let say = |reason: &str| {
        let object =
            json!({"kind": "Pod", "namespace": pod["namespace"], "name": pod["name"], "uid": pod["uid"]});
        let event = json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": reason.to_lowercase()}, "involvedObject": object, "reason": reason});
        pool.kubectl(&["create", "-f", "-"], &event.to_string()).unwrap();
    };
    say("TriggeredScaleUp");
    let began = Instant::now();
    while began.elapsed().as_secs() < 45 {
        pool.stay(&["chat", "spot"], 1);
    }
    say("FailedScaleUp");
    until_mix(&pool, [2, 1]);
}

#[test]
fn a_notice_orders_the_replacement_and_a_cordon_does_not() {
    let pool = model("notice", &[8, 2, 1], &["rbac.removeIdlestFirst=true"]);
    needs(&pool, 4);
    pool.until_ready("spot", 3);
    pool.kubectl(&["cordon", &pool.node(1)], "").unwrap();
    pool.stay(&["chat"], 1);
    for (node, key, main) in
        [(1, "aws-node-termination-handler/spot-itn", 3), (2, "example.com/reclaimed", 4)]
    {
        pool.kubectl(&["taint", "node", &pool.node(node), &format!("{key}:NoSchedule")], "").unwrap();
        let began = Instant::now();
        pool.reaches("chat", main);
        println!("replacement ordered after {:.2?}", began.elapsed());
        pool.until("its pods to go", || !pool.gpus("spot").contains_key(&pool.node(node)));
    }
    until_mix(&pool, [4, 1]);
}

#[test]
fn each_pool_claims_from_the_budget_of_its_own_nodes_and_a_bad_price_moves_nothing() {
    let pool = model("variant-budgets", &[8, 8], &[]);
    for (kind, gpus) in [("chat", 4), ("spot", 2)] {
        let spec = json!({"gpus": gpus, "nodeSelector": {"pool": pool.namespace, "kind": kind}, "members": [{"namespace": pool.namespace}]});
        pool.client.create("", &gpu_budget(&format!("variant-{kind}"), spec)).unwrap();
    }
    pool.reports("chat", "GPUBudget", "Member");
    needs(&pool, 5);
    until_mix(&pool, [3, 2]);
    needs(&pool, 9);
    until_mix(&pool, [4, 2]);

    pool.edit("chat", json!({"spec": {"pricePerHour": "0"}}));
    assert_has(&pool.reports("chat", "ValidSpec", "InvalidSpec"), "spec.pricePerHour");
    needs(&pool, 1);
    pool.stay(&["spot"], 2);
    pool.edit("chat", json!({"spec": {"pricePerHour": "2"}}));
    until_mix(&pool, [1, 0]);
}

#[test]
fn check_names_a_variant_that_another_autoscaler_scales_or_that_gets_no_requests() {
    let pool = model("variant-check", &[8, 8], &[]);
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "model"}, "spec": {"selector": {"app": "chat"}, "ports": [{"port": 80}]}});
    pool.kubectl(&["create", "-f", "-"], &service.to_string()).unwrap();
    let check = || pool.inferscale(&["check", "-f", "-"], &manifest().to_string());
    assert_has(
        &check().unwrap(),
        "Service model selects the main pool's pods and not this one's, which lack app=chat",
    );
    pool.create(&on_queue("spot", json!({})));
    assert_has(&format!("{:#}", check().unwrap_err()), "spec.variants[0].scaleTargetRef");
}
