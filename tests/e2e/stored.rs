//! What a status remembers: over an upgrade, a typo, an outage and a freeze.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::manifests::{autoscaler_path, merged};
use testbed::{Load, Mishap};

use crate::outages::{night, relayed};
use crate::scene::*;

/// Three resources with the status that release 0.1.0 wrote for them.
const RELEASED: &str = include_str!("../fixtures/stored-0.1.0.json");

/// Creates the released resource of that name, status and all.
fn restore(scene: &Scene, name: &str, spec: Value) {
    let resource = serde_json::from_str::<Value>(RELEASED).unwrap()[name].take();
    scene.create(&merged(resource.clone(), json!({"spec": spec})));
    let path = format!("{}/status", autoscaler_path(&scene.namespace, name));
    scene.client.patch(&path, &json!({"status": resource["status"]})).unwrap();
}

fn costs(scene: &Scene) -> Value {
    scene.autoscaler("slo")["status"]["decision"]["plan"]["learnt"]["costs"].take()
}

fn has_decided(scene: &Scene, name: &str) {
    let released = &serde_json::from_str::<Value>(RELEASED).unwrap()[name]["status"]["decision"];
    scene.until("a decision", || scene.autoscaler(name)["status"]["decision"] != *released);
}

#[test]
fn what_the_last_release_stored_is_picked_up_and_moves_nothing() {
    let mut scene = Scene::bare(Stage::shared(), "upgraded");
    scene.fleet("slo", 4, &Load::serving(34.0));
    // These servers report percentages, and now so low a one that it could be a ratio.
    scene.fleet_with("percent", 1, &Load::gauge("vllm:kv_cache_usage_perc", 1.9), labelled("vllm"));
    scene.fleet("asleep", 0, &Load::vllm(0.0));
    restore(&scene, "slo", json!({}));
    restore(&scene, "percent", json!({}));
    restore(&scene, "asleep", night(true));
    let learnt = costs(&scene);
    assert!(learnt.is_object());

    scene.start(&[]);
    has_decided(&scene, "slo");
    has_decided(&scene, "percent");
    scene.throughout(|| {
        assert_eq!(["slo", "percent", "asleep"].map(|name| scene.replicas(name)), [4, 1, 0].map(Some))
    });
    assert_eq!(costs(&scene), learnt);
    scene.edit("asleep", json!({"spec": night(false)}));
    scene.reaches("asleep", 2);
}

#[test]
fn refusals_at_a_capped_queue_are_demand_and_misses() {
    let mut scene = Scene::bare(Stage::shared(), "refusing");
    let mut load = Load::serving(34.0);
    load.page += "vllm:admission_rejections_total{reason=\"max_num_queued_reqs\"} {counter}\n";
    scene.fleet("slo", 4, &load);
    scene.load("slo", &Load { startup_seconds: 600.0, ..load });
    restore(&scene, "slo", json!({}));
    scene.start(&[]);
    scene.until("growth", || scene.replicas("slo") >= Some(7));
    let within = scene.autoscaler("slo")["status"]["decision"]["plan"]["withinObjective"].as_f64().unwrap();
    assert!((0.45..0.55).contains(&within), "{within}");
}

#[test]
fn what_was_learnt_outlives_a_typo_an_outage_and_a_freeze_but_not_its_target() {
    let (mut scene, relay) = relayed("learnt");
    scene.controllers.clear();
    scene.fleet("slo", 4, &Load::serving(34.0));
    restore(&scene, "slo", json!({}));
    scene.start_as(&relay.kubeconfig, &[]);
    has_decided(&scene, "slo");
    let learnt = costs(&scene);
    let is_as_before = |scene: &Scene| {
        scene.reports("slo", "ValidSpec", "Valid");
        scene.reports("slo", "AbleToScale", "TargetFound");
        scene.reports("slo", "ScalingActive", "MetricsAvailable");
        assert_eq!((costs(scene), scene.replicas("slo")), (learnt.clone(), Some(4)));
    };

    let annotate = |scene: &Scene, value: &str| {
        scene.edit("slo", json!({"metadata": {"annotations": {COOLDOWN: value}}}))
    };
    annotate(&scene, "5 mins!");
    scene.reports("slo", "ValidSpec", "InvalidSpec");
    // Even over a restart in the midst of it.
    scene.controllers.clear();
    scene.start_as(&relay.kubeconfig, &[]);
    annotate(&scene, "5m");
    is_as_before(&scene);

    relay.set(|request| request.contains("/pods?").then_some(Mishap::Unavailable));
    scene.kubectl(&["label", "pods", "--all", "touched=yes"], "").unwrap();
    scene.reports("slo", "AbleToScale", "ApiUnavailable");
    relay.mend();
    is_as_before(&scene);

    scene.controllers[0].process.signal(Signal::STOP).unwrap();
    std::thread::sleep(Duration::from_secs(10));
    scene.controllers[0].process.signal(Signal::CONT).unwrap();
    scene.stay(&["slo"], 4);
    is_as_before(&scene);

    scene.fleet("other", 2, &Load::serving(4.0));
    scene.edit("slo", json!({"spec": {"scaleTargetRef": {"name": "other"}}}));
    scene.until("a fresh start", || costs(&scene).is_null());
    scene.stay(&["other"], 2);
}
