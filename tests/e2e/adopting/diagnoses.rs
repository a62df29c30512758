//! What `explain` says first.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use testbed::{Fault, Load, run};

use crate::budget::{asking, create_budget};
use crate::controls::with_gpus;
use crate::scene::*;

/// Three pods that each run 4 requests at 400 tokens a second, but for the first, whose page has these changes.
fn with_one_odd_pod(changes: &[(&str, &str)]) -> Load {
    let usual = Load::serving(12.0);
    let odd = changes.iter().fold(usual.page.clone(), |page, (from, to)| page.replace(from, to));
    Load { faults: vec![Fault::Page(odd)], ..usual }
}

#[test]
fn the_first_sentence_names_the_cause_and_the_worst_pod_comes_first() {
    let scene = Scene::local("diagnoses", &[]);
    create_budget(&scene, "diagnoses", 2, &[json!({"name": "budget"})]);
    let fixed = json!({"minReplicas": 3, "maxReplicas": 3});
    scene.fleet("slow", 3, &with_one_odd_pod(&[("{counter}e2", "{counter}e1")]));
    scene.fleet(
        "uneven",
        3,
        &with_one_odd_pod(&[("running {share}", "running {share}e1"), ("{counter}e2", "{counter}e3")]),
    );
    scene.fleet("healthy", 3, &with_one_odd_pod(&[]));
    ["slow", "uneven", "healthy"].iter().for_each(|name| drop(scene.create(&on_queue(name, fixed.clone()))));
    scene.fleet_with("budget", 1, &asking(4), with_gpus("budget", 1));
    scene.fleet("full", 1, &Load { capacity: Some(1), ..asking(3) });
    scene.fleet("cold", 1, &asking(3));
    scene.load("cold", &Load { startup_seconds: 600.0, ..asking(3) });
    ["budget", "full", "cold"].iter().for_each(|name| drop(scene.create(&on_queue(name, json!({})))));
    scene.reports("budget", "ScalingLimited", "BudgetExhausted");
    scene.until_ready("budget", 2);
    scene.reports("full", "CapacityAvailable", "Unschedulable");
    scene.until("pods that load", || scene.pods("cold").len() == 3);

    let first_pod = |name: &str| scene.cluster().world.shares(&scene.namespace, name)[0].0.clone();
    std::thread::scope(|scope| {
        for (name, sentence, first_row) in [
            ("slow", format!("One pod is slow: {} takes", first_pod("slow")), first_pod("slow")),
            (
                "uneven",
                format!("The balancer is uneven: {} holds 40 requests", first_pod("uneven")),
                first_pod("uneven"),
            ),
            (
                "budget",
                "Its GPU budget holds it back: GPUBudget diagnoses has 2 GPUs".into(),
                "Serving".into(),
            ),
            ("full", "The cluster is full: 2 pods cannot be scheduled".into(), "Unplaced".into()),
            ("cold", "It is in a cold start, with 2 pods loading".into(), "Starting".into()),
            ("healthy", "Nothing is wrong".into(), "Serving".into()),
        ] {
            let scene = &scene;
            scope.spawn(move || {
                scene.reports(name, "ScalingActive", "MetricsAvailable");
                let text = scene.inferscale(&["explain", name], "").unwrap();
                println!("{text}");
                assert!(text.starts_with(&sentence) && !text.contains("Read now"), "{text}");
                assert_has(text.lines().nth(3).unwrap(), &first_row);
            });
        }
    });
    let json: Value =
        serde_json::from_str(&scene.inferscale(&["explain", "slow", "-o", "json"], "").unwrap()).unwrap();
    assert_eq!(
        (&json["diagnosis"]["cause"], &json["pods"][0]["name"]),
        (&json!("SlowPod"), &json!(first_pod("slow")))
    );
}

#[test]
fn a_controller_that_has_gone_is_named_and_a_reader_with_few_rights_is_told_what_it_could_not_see() {
    let mut scene = Scene::local("unseen", &[]);
    scene.fleet_with("chat", 1, &asking(1), with_gpus("chat", 1));
    let manifest = on_queue("chat", json!({}));
    scene.create(&manifest);
    scene.reports("chat", "ScalingActive", "MetricsAvailable");
    scene.controllers.clear();

    for command in [
        "create serviceaccount reader",
        "create role reader --verb=get,list --resource=podautoscalers",
        "create rolebinding reader --role=reader --serviceaccount=unseen:reader",
    ] {
        scene.kubectl(&command.split(' ').collect::<Vec<_>>(), "").unwrap();
    }
    let reader = scene.cluster().kubeconfig_of("unseen", "reader").unwrap();
    let as_reader = |arguments: &[&str], input: &str| {
        let mut command = Command::new(BINARY);
        run(command.args(arguments).args(["-n", "unseen"]).env("KUBECONFIG", &reader), input).unwrap()
    };
    let text = as_reader(&["explain", "chat"], "");
    assert!(text.starts_with("The controller reports nothing wrong, but this command cannot read"), "{text}");
    assert_has(
        &as_reader(&["check", "-f", "-"], &manifest.to_string()),
        "something that overwrites the replicas may have been missed",
    );

    let through = jiff::Timestamp::now() - Duration::from_secs(3600);
    let stale = json!({"status": {"usage": {"through": through}}}).to_string();
    scene
        .kubectl(&["patch", "podautoscaler/chat", "--subresource=status", "--type=merge", "-p", &stale], "")
        .unwrap();
    assert_has(
        &scene.inferscale(&["explain", "chat"], "").unwrap(),
        "The autoscaler cannot act: no controller has reported on it for ",
    );
}
