//! The report's figures, against what the pods really did.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use testbed::Load;
use testbed::manifests::{deployment, merged};

use super::report_row;
use crate::controls::with_gpus;
use crate::scene::*;

/// The time for which the workload's pods ran, by a look every few hundredths of a second.
fn pod_seconds(scene: &Scene, is_done: &AtomicBool) -> f64 {
    let (mut total, mut last, began) = (0.0, (Instant::now(), 0), Instant::now());
    while !is_done.load(Relaxed) && began.elapsed() < Duration::from_secs(300) {
        let now = (
            Instant::now(),
            scene.pods("chat").iter().filter(|pod| pod["status"]["podIP"].is_string()).count(),
        );
        total += (now.0 - last.0).as_secs_f64() * (now.1 + last.1) as f64 / 2.0;
        last = now;
        std::thread::sleep(Duration::from_millis(150));
    }
    total
}

#[test]
fn gpu_hours_are_the_pods_lifetimes_across_a_change_of_leader_and_a_restart() {
    let stage = Stage::shared();
    let (mut scene, watcher) = (Scene::bare(stage.clone(), "lifetimes"), Scene::beside(stage, "lifetimes"));
    let account = scene.release(&[]);
    let elect = ["--leader-elect", "--leader-elect-namespace=lifetimes", "--leader-elect-name=lifetimes"];
    scene.start_as(&account, &elect);
    scene.create(&on_queue("chat", json!({"pricePerHour": "7.2"})));
    scene.reports("chat", "AbleToScale", "TargetNotFound");
    scene.start_as(&account, &elect);

    let is_done = AtomicBool::new(false);
    let truth = std::thread::scope(|scope| {
        let truth = scope.spawn(|| pod_seconds(&watcher, &is_done));
        let settle_at = |scene: &Scene, replicas: u32| {
            scene.load("chat", &crate::budget::asking(replicas));
            scene.until_ready("chat", replicas);
            scene.stay(&["chat"], replicas.into());
        };
        scene.load("chat", &crate::budget::asking(6));
        scene.create(&merged(deployment("chat", 6), json!({"spec": {"template": with_gpus("chat", 2)}})));
        settle_at(&scene, 8);
        scene.controllers[0].process.signal(Signal::KILL).unwrap();
        settle_at(&scene, 7);
        scene.controllers.clear();
        std::thread::sleep(Duration::from_secs(4));
        scene.kubectl(&["scale", "deployment/chat", "--replicas=9"], "").unwrap();
        scene.start_as(&account, &elect);
        settle_at(&scene, 6);
        scene.kubectl(&["delete", "deployment/chat"], "").unwrap();
        scene.until("the last pod to be counted", || {
            scene.autoscaler("chat")["status"]["usage"]["gpus"] == 0.0
        });
        is_done.store(true, Relaxed);
        truth.join().unwrap()
    });
    let row = report_row(&scene, "chat");
    let [gpu_seconds, cost] = [row["gpuHours"].as_f64().unwrap() * 3600.0, row["cost"].as_f64().unwrap()];
    println!("{gpu_seconds:.1} GPU-seconds reported, and {:.1} watched", 2.0 * truth);
    assert!(
        (gpu_seconds / (2.0 * truth) - 1.0).abs() < 0.01 && (cost / (0.002 * truth) - 1.0).abs() < 0.01,
        "{row}"
    );
    assert_eq!(row["missingHours"], 0.0);
}

#[test]
fn requests_are_counted_under_a_threshold_too_and_late_ones_under_an_objective() {
    let scene = Scene::local("requests", &[]);
    let mut load = Load::serving(10.0);
    load.page = load
        .page
        .replace("le=\"1\"} {counter}", "le=\"1\"} {counter}e-1")
        .replace("le=\"2.5\"} {counter}", "le=\"2.5\"} {counter}e-1");
    load.page += "vllm:request_success_total {counter}\n";
    let fixed = json!({"minReplicas": 2, "maxReplicas": 2});
    let objective =
        json!({"scalingStrategy": "SLO", "metricsSources": null, "objective": {"timeToFirstToken": "2s"}});
    for (name, spec) in
        [("kpa", fixed.clone()), ("both", fixed.clone()), ("slo", merged(fixed, objective.clone()))]
    {
        scene.fleet_with(name, 2, &load, with_gpus(name, 1));
        scene.create(&on_queue(name, spec));
    }
    let counter = |metric: &str, name: &str| {
        let series = format!("inferscale_autoscaler_{metric}_total{{namespace=\"requests\",name=\"{name}\"");
        scene.controllers[0].metric(&series).unwrap()
    };
    // One tries an objective for a while, and must not count that time again when it goes back.
    scene.until("its first requests", || counter("requests", "both") > Some(0.0));
    scene.edit("both", json!({"spec": objective}));
    scene.until("half a minute of pods", || counter("gpu_seconds", "slo") > Some(60.0));
    assert!(
        counter("late_requests", "slo") > Some(200.0)
            && counter("late_requests", "kpa").is_none()
            && counter("requests", "kpa") > Some(200.0)
    );
    let mut spec = on_queue("both", json!({"minReplicas": 2, "maxReplicas": 2}))["spec"].take();
    spec["objective"] = json!(null);
    scene.edit("both", json!({"spec": spec}));
    let since = counter("gpu_seconds", "both").unwrap();
    scene.until("more rounds", || counter("gpu_seconds", "both") > Some(since + 12.0));
    assert!(counter("requests", "both") < counter("requests", "kpa").map(|requests| 1.2 * requests));
    for (name, within) in [("kpa", None), ("slo", Some(10.0))] {
        scene.edit(name, json!({"spec": {"pricePerHour": "1"}}));
        scene.reports(name, "ValidSpec", if name == "kpa" { "Valid" } else { "ValidWithWarnings" });
        let row = report_row(&scene, name);
        let seconds =
            (row["gpuHours"].as_f64().unwrap() / 2.0 - row["blindHours"].as_f64().unwrap()) * 3600.0;
        assert!((row["requests"].as_f64().unwrap() / (10.0 * seconds) - 1.0).abs() < 0.1, "{row}");
        assert_eq!(row["withinObjective"].as_f64().map(|share| (share * 100.0).round()), within);
    }
}

#[test]
fn a_price_outlasts_an_invalid_spec_and_goes_when_it_is_removed() {
    let scene = Scene::local("prices", &[]);
    scene.fleet_with("chat", 1, &crate::budget::asking(1), with_gpus("chat", 2));
    scene.create(&on_queue("chat", json!({"pricePerHour": "6"})));
    scene.reports("chat", "ScalingActive", "MetricsAvailable");
    let price = || scene.autoscaler("chat")["status"]["usage"]["gpuPrice"].as_f64();
    assert_eq!(price(), Some(3.0));
    let cooldown = |window: &str| json!({"annotations": {COOLDOWN: window}});
    scene.edit("chat", json!({"metadata": cooldown("soon")}));
    scene.reports("chat", "ValidSpec", "InvalidSpec");
    assert_eq!(price(), Some(3.0));
    scene.edit("chat", json!({"metadata": cooldown("2s"), "spec": {"pricePerHour": null}}));
    scene.reports("chat", "ScalingActive", "MetricsAvailable");
    assert_eq!(price(), None);
}
