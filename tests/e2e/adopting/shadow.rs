//! The shadow annotation, under a controller that scales others.

use serde_json::{Value, json};
use testbed::manifests::merged;

use super::report_row;
use crate::budget::{asking, budget, create_budget};
use crate::controls::with_gpus;
use crate::scene::*;

const SHADOW: &str = "autoscaling.aibrix.ai/shadow";

fn shadow(name: &str, target: &str) -> Value {
    merged(
        on_queue(name, json!({"scaleTargetRef": {"name": target}})),
        json!({"metadata": {"annotations": {SHADOW: "true"}}}),
    )
}

#[test]
fn a_shadow_moves_nothing_beside_a_rival_and_scales_once_its_annotation_goes() {
    let scene = Scene::local("annotated", &[]);
    scene.fleet_with("chat", 6, &asking(2), with_gpus("chat", 1));
    let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"}, "minReplicas": 6, "maxReplicas": 6});
    scene.create(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "old"}, "spec": spec}));
    let checked = scene.inferscale(&["check", "-f", "-"], &shadow("chat", "chat").to_string()).unwrap();
    assert_has(&checked, "warning: spec.scaleTargetRef: before it goes live: HorizontalPodAutoscaler old");
    scene.create(&shadow("chat", "chat"));
    scene.until("its answer", || {
        scene.reports("chat", "Ready", "Shadow").starts_with("would run 2 where there are 6")
    });
    scene.reports("chat", "SoleWriter", "Shadow");
    scene.stay(&["chat"], 6);

    scene.load("chat", &asking(3));
    scene.until("an estimate", || {
        report_row(&scene, "chat")["estimatedSaving"]["gpuHours"].as_f64() > Some(0.0)
    });
    assert_has(&scene.inferscale(&["report"], "").unwrap(), "est. ");
    assert_eq!((scene.history("chat"), report_row(&scene, "chat")["saving"].take()), (vec![], Value::Null));

    scene.kubectl(&["delete", "hpa", "old"], "").unwrap();
    scene.edit("chat", json!({"metadata": {"annotations": {SHADOW: null}}}));
    scene.reaches("chat", 3);
    scene.reports("chat", "SoleWriter", "NoOtherWriter");
    scene.stay(&["chat"], 3);
    scene.load("chat", &asking(4));
    scene.until("a saving", || report_row(&scene, "chat")["saving"]["gpuHours"].as_f64() > Some(0.0));
    let baseline = report_row(&scene, "chat")["baseline"].take();
    assert_eq!((&baseline["kind"], baseline["gpus"].as_f64().map(f64::round)), (&json!("before"), Some(6.0)));
}

#[test]
fn a_shadow_takes_no_gpu_from_a_budget_and_no_target_from_a_younger_autoscaler() {
    let scene = Scene::local("shadow-budget", &[]);
    create_budget(&scene, "shadow-budget", 8, &[json!({"name": "hungry", "priority": 9}), json!({})]);
    scene.fleet_with("hungry", 2, &asking(8), with_gpus("hungry", 1));
    scene.fleet_with("live", 1, &asking(9), with_gpus("live", 1));
    scene.create(&shadow("hungry", "hungry"));
    scene.create(&shadow("older", "live"));
    scene.reports("older", "Ready", "Shadow");
    scene.create(&on_queue("live", json!({})));
    scene.reaches("live", 6);
    scene.until("its answer", || {
        scene.reports("hungry", "Ready", "Shadow").starts_with("would run 8 where there are 2")
    });
    scene.throughout(|| assert_eq!(["hungry", "live"].map(|name| scene.replicas(name)), [Some(2), Some(6)]));
    scene.until("each pod to be counted once", || budget(&scene, "shadow-budget")["status"]["held"] == 8);
    scene.edit("older", json!({"spec": {"pricePerHour": "1"}}));
    scene.until("the time that both counted", || {
        report_row(&scene, "older")["sharedHours"].as_f64() > Some(0.0)
    });
}
