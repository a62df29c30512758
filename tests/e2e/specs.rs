//! Bad specs, bounds, schedules, pauses and the name table's flags.

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use testbed::Load;
use testbed::manifests::{autoscaler_path, merged, pod_source};

use crate::scene::*;

/// Specs that our CRD's rules can tell are bad, each with the field to name.
pub fn refused_by_the_schema() -> Vec<(Value, &'static str)> {
    let target =
        |value| (json!({"metricsSources": [pod_source(QUEUE, value)]}), "spec.metricsSources[0].targetValue");
    let mut specs: Vec<_> = ["0", "0.0", "-5", "NaN", "plenty", ""].map(target).into();
    specs.extend([
        (json!({"minReplicas": 21}), "spec.minReplicas"),
        (json!({"minReplicas": -1}), "spec.minReplicas"),
        (json!({"metricsSources": null}), "spec.metricsSources"),
        (json!({"subTargetSelector": {"roleName": "prefill"}}), "spec.subTargetSelector"),
        (json!({"scaleTargetRef": {"kind": null}}), "spec.scaleTargetRef"),
        (json!({"metricsSources": [merged(pod_source(QUEUE, "1"), json!({"metricSourceType": "domain"}))]}), "spec.metricsSources[0].endpoint"),
    ]);
    specs
}

#[test]
fn a_bad_spec_is_refused_when_it_is_applied_and_every_good_target_is_taken() {
    let scene = Scene::bare(Stage::shared(), "refused");
    for (spec, field) in refused_by_the_schema() {
        assert_has(
            &format!("{:#}", scene.client.create(&scene.namespace, &on_queue("bad", spec)).unwrap_err()),
            field,
        );
    }
    let error = scene
        .kubectl(&["apply", "-f", "-"], &on_queue("bad", json!({"minReplicas": 21})).to_string())
        .unwrap_err();
    assert_has(&error.to_string(), "minReplicas must not be above maxReplicas");
    for (index, value) in ["60", "0.5", ".5", "500m", "2Gi", "50%", "1e3", "10.0", "007"].iter().enumerate() {
        scene.create(&on_queue(
            &format!("good-{index}"),
            json!({"metricsSources": [pod_source(QUEUE, value)]}),
        ));
    }
}

#[test]
fn what_a_schema_cannot_tell_is_named_in_a_condition_and_stops_no_other_autoscaler() {
    let scene = Scene::local("invalid", &[]);
    scene.fleet("untouched", 1, &Load::vllm(50.0));
    let cases = [
        ("annotation", json!({"metadata": {"annotations": {COOLDOWN: "soon"}}}), COOLDOWN),
        (
            "elsewhere",
            json!({"spec": {"scaleTargetRef": {"namespace": "other"}}}),
            "spec.scaleTargetRef.namespace",
        ),
        (
            "port",
            json!({"spec": {"metricsSources": [merged(pod_source(QUEUE, "1"), json!({"port": 70000}))]}}),
            "spec.metricsSources[0].port",
        ),
    ];
    for (name, patch, field) in cases {
        scene.create(&merged(on_queue(name, json!({"scaleTargetRef": {"name": "untouched"}})), patch));
        assert_has(&scene.reports(name, "ValidSpec", "InvalidSpec"), field);
        scene.reports(name, "Ready", "InvalidSpec");
    }
    scene.fleet("good", 1, &Load::vllm(25.0));
    scene.create(&merged(
        on_queue("good", json!({})),
        json!({"metadata": {"annotations": {"autoscaling.aibrix.ai/panic-treshold": "3"}}}),
    ));
    scene.reaches("good", 3);
    assert_has(
        &scene.reports("good", "ValidSpec", "ValidWithWarnings"),
        "the nearest is autoscaling.aibrix.ai/panic-threshold",
    );
    assert_eq!(scene.replicas("untouched"), Some(1));

    scene.edit("annotation", json!({"metadata": {"annotations": {COOLDOWN: "1m"}}}));
    scene.reaches("untouched", 5);
}

#[test]
fn a_users_table_and_a_default_engine_resolve_short_names() {
    let mut scene = Scene::bare(Stage::shared(), "own-table");
    let table = scene.cluster().path("own-table.yaml");
    std::fs::write(
        &table,
        "\u{feff}metrics:\r\n  num_requests_waiting:\r\n    engines:\r\n      acme: [acme_backlog]\r\n",
    )
    .unwrap();
    scene.start(&["--default-engine", "vllm", "--engine-table", table.to_str().unwrap()]);
    scene.fleet("unlabelled", 1, &Load::vllm(25.0));
    scene.fleet_with(
        "acme",
        1,
        &Load::gauge("acme_backlog", 25.0),
        json!({"metadata": {"labels": {"llm-d.ai/engine-type": "Acme"}}}),
    );
    for name in ["unlabelled", "acme"] {
        scene.create(&quick(
            name,
            "KPA",
            merged(pod_source("num_requests_waiting", "10"), json!({"port": "http"})),
        ));
        scene.reaches(name, 3);
    }
}

#[test]
fn bounds_apply_while_blind_and_a_workload_set_to_zero_stays_there() {
    let scene = Scene::local("bounds", &[]);
    scene.fleet("chat", 1, &Load::gauge("something_else", 0.0));
    scene.create(&on_queue("chat", json!({"minReplicas": 3})));
    scene.reaches("chat", 3);
    scene.edit("chat", json!({"spec": {"minReplicas": 1, "maxReplicas": 2}}));
    scene.reaches("chat", 2);
    scene.kubectl(&["scale", "deployment/chat", "--replicas=0"], "").unwrap();
    scene.reports("chat", "ScalingActive", "ScalingDisabled");
    scene.load("chat", &Load::vllm(50.0));
    scene.stay(&["chat"], 0);
    scene.kubectl(&["scale", "deployment/chat", "--replicas=1"], "").unwrap();
    scene.reaches("chat", 2);
}

#[test]
fn a_schedule_takes_a_workload_to_zero_and_its_end_brings_it_back_even_after_a_restart() {
    let mut scene = Scene::local("schedule", &[]);
    // A window that opens some hours from now, on a clock that is far from UTC.
    let window = |from: i64, to: i64, min: u32| {
        let clock = |hours: i64| {
            (Timestamp::now() + hours.hours()).in_tz("Asia/Kathmandu").unwrap().strftime("%H:%M").to_string()
        };
        json!({"schedules": [{"name": "window", "timezone": "Asia/Kathmandu", "startTime": clock(from), "endTime": clock(to), "minReplicas": min}]})
    };
    scene.fleet("chat", 1, &Load::vllm(0.0));
    scene.create(&on_queue("chat", window(-1, 1, 3)));
    scene.reaches("chat", 3);
    assert_has(
        &scene.reports("chat", "ScalingLimited", "TooFewReplicas"),
        "minReplicas under schedule window",
    );
    let bounds = json!({"activeSchedule": "window", "effectiveMinReplicas": 3, "effectiveMaxReplicas": 20});
    assert_eq!(scene.autoscaler("chat")["status"]["scheduledBounds"], bounds);

    scene.edit("chat", json!({"spec": window(-22, 1, 0)}));
    scene.reports("chat", "ScalingActive", "ScaledToZero");
    assert_eq!(scene.replicas("chat"), Some(0));
    scene.controllers.clear();
    scene.edit("chat", json!({"spec": window(2, 3, 0)}));
    scene.start(&[]);
    scene.reaches("chat", 1);
}

#[test]
fn of_two_autoscalers_on_one_target_the_older_acts_and_the_newer_takes_over() {
    let scene = Scene::local("rivals", &[]);
    scene.fleet("chat", 1, &Load::vllm(25.0));
    scene.create(&on_queue("older", json!({"scaleTargetRef": {"name": "chat"}})));
    scene.create(&on_queue("newer", json!({"scaleTargetRef": {"name": "chat"}, "minReplicas": 6})));
    assert_has(&scene.reports("newer", "AbleToScale", "DuplicateAutoscaler"), "PodAutoscaler older");
    scene.reaches("chat", 3);
    scene.stay(&["chat"], 3);
    scene.client.delete(&autoscaler_path(&scene.namespace, "older")).unwrap();
    scene.reaches("chat", 6);
}

/// What docs/platforms.md tells those who apply their workloads from git, as Flux and Argo CD do.
#[test]
fn replicas_can_be_taken_out_of_an_applied_manifest_with_no_dip() {
    let scene = Scene::local("gitops", &[]);
    let apply = |replicas: serde_json::Value| {
        let manifest =
            merged(testbed::manifests::deployment("chat", 0), json!({"spec": {"replicas": replicas}}));
        let arguments = [
            "apply",
            "--server-side",
            "--force-conflicts",
            "--field-manager=kustomize-controller",
            "-f",
            "-",
        ];
        scene.kubectl(&arguments, &manifest.to_string()).unwrap();
    };
    scene.load("chat", &Load::vllm(35.0));
    apply(json!(2));
    scene.create(&on_queue("chat", json!({})));
    scene.until_ready("chat", 4);
    let generation = scene.workload("chat")["metadata"]["generation"].take();
    apply(json!(null));
    assert_eq!(scene.workload("chat")["metadata"]["generation"], generation);
    apply(json!(2));
    assert_has(&scene.reports("chat", "SoleWriter", "OtherFieldManager"), "kustomize-controller");
}

#[test]
fn a_fleet_that_keeps_reversing_says_why() {
    let scene = Scene::local("reversing", &[]);
    scene.fleet("chat", 1, &Load::vllm(5.0));
    scene.create(&on_queue(
        "chat",
        json!({"observeWindowSeconds": 1, "behavior": {"scaleDown": {"stabilizationWindowSeconds": 2}}}),
    ));
    scene.reports("chat", "Steady", "NoOscillation");
    for (total, replicas) in [(25.0, 3), (5.0, 1)].repeat(4) {
        scene.load("chat", &Load::vllm(total));
        scene.reaches("chat", replicas);
        scene.until_ready("chat", replicas as u32);
    }
    assert_has(&scene.reports("chat", "Steady", "Oscillating"), "add a source on running requests");
}

#[test]
fn a_fleet_whose_shrink_was_undone_shrinks_in_steps_and_says_so() {
    let scene = Scene::local("bouncing", &[]);
    each_strategy(|name, strategy| {
        // A start-up time is how long it watches for a bounce, and waits between steps.
        let load = |total| Load { startup_seconds: 15.0, ..Load::vllm(total) };
        scene.fleet(name, 4, &load(35.0));
        scene.create(&on_queue(name, json!({"scalingStrategy": strategy})));
        scene.reports(name, "ScalingActive", "MetricsAvailable");
        for (total, replicas) in [(15.0, 2), (35.0, 4), (5.0, 3)] {
            scene.load(name, &load(total));
            scene.reaches(name, replicas);
        }
        let says =
            || scene.reports(name, "ScalingLimited", "ScaleDownLimit").contains("shrinking in steps of 15%");
        scene.until("the steps to be named", says);
        assert!(scene.autoscaler(name)["status"]["checkpoint"]["bounceDay"].is_i64());
        scene.reaches(name, 1);
    });
}

#[test]
fn other_writers_of_the_replicas_are_named() {
    let scene = Scene::local("writers", &[]);
    scene.fleet("chat", 1, &Load::vllm(25.0));
    scene.create(&on_queue("chat", json!({})));
    scene.reaches("chat", 3);
    scene.reports("chat", "SoleWriter", "NoOtherWriter");
    scene
        .kubectl(
            &["patch", "deployment/chat", "--field-manager=gitops", "-p", r#"{"spec": {"replicas": 1}}"#],
            "",
        )
        .unwrap();
    assert_has(&scene.reports("chat", "SoleWriter", "OtherFieldManager"), "gitops");
    scene.reaches("chat", 3);

    let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"}, "minReplicas": 3, "maxReplicas": 3});
    scene.create(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "leftover"}, "spec": spec}));
    assert_has(&scene.reports("chat", "SoleWriter", "HorizontalPodAutoscaler"), "leftover");
}
