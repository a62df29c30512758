//! Pauses, pins, the fallback and the views of a fleet.

use jiff::{Timestamp, ToSpan};
use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::manifests::{deployment, merged, pod_source, pod_template};
use testbed::{Fault, Load};

use crate::scene::*;

const ALL: [&str; 4] = ["kpa", "apa", "hpa", "slo"];

/// An autoscaler for each strategy, named after it, with `patch` laid over it.
fn one_of_each(scene: &Scene, patch: Value) {
    for name in ALL {
        let mut manifest = merged(
            quick(name, &name.to_uppercase(), pod_source("vllm:num_requests_running", "1000")),
            patch.clone(),
        );
        if name == "slo" {
            let spec = json!({"metricsSources": null, "observeWindowSeconds": null, "panicWindowSeconds": null, "objective": {"timeToFirstToken": "2s"}});
            manifest = merged(manifest, json!({"spec": spec}));
        }
        scene.fleet(name, 2, &Load::serving(4.0));
        scene.kubectl(&["apply", "-f", "-"], &manifest.to_string()).unwrap();
    }
}

fn annotate(scene: &Scene, annotations: &[&str]) {
    scene.kubectl(&[&["annotate", "--overwrite", "ipa", "--all"], annotations].concat(), "").unwrap();
}

fn all_reach(scene: &Scene, replicas: u64) {
    ALL.iter().for_each(|name| scene.reaches(name, replicas));
}

#[test]
fn a_pause_and_a_pin_hold_through_a_restart_and_a_failover_and_a_pin_ends_on_time() {
    let mut scene = Scene::bare(Stage::shared(), "held");
    let account = scene.release(&[]);
    let elect = ["--leader-elect", "--leader-elect-namespace=held", "--leader-elect-name=held"];
    let restart_and_fail_over = |scene: &mut Scene, replicas| {
        scene.start_as(&account, &elect);
        scene.controllers[0].process.signal(Signal::TERM).unwrap();
        scene.until("the new leader's round", || {
            scene.controllers[1].metric("inferscale_autoscaler_desired_replicas").unwrap()
                == Some(4.0 * replicas as f64)
        });
        scene.controllers.remove(0);
        scene.stay(&ALL, replicas);
    };
    scene.start_as(&account, &elect);
    let always = json!([{"name": "always", "startTime": "00:00", "endTime": "00:00", "minReplicas": 3, "maxReplicas": 3}]);
    one_of_each(
        &scene,
        json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused": "true"}}, "spec": {"schedules": always}}),
    );
    ALL.iter().for_each(|name| assert_has(&scene.reports(name, "Ready", "Paused"), "held at 2 by the pause"));
    restart_and_fail_over(&mut scene, 2);

    for name in ALL {
        scene.inferscale(&["resume", name], "").unwrap();
    }
    all_reach(&scene, 3);
    for name in ALL {
        assert_has(&scene.inferscale(&["pin", name, "5", "--for", "2h"], "").unwrap(), "pinned at 5 until");
    }
    all_reach(&scene, 5);
    restart_and_fail_over(&mut scene, 5);
    assert_has(
        &scene.inferscale(&["explain", "kpa", "--direct"], "").unwrap(),
        "it is held by the pin until",
    );

    let until = Timestamp::now() + 4.seconds();
    annotate(&scene, &[&format!("autoscaling.aibrix.ai/pinned-until={until}")]);
    scene.until("the pin's end", || ALL.iter().any(|name| scene.replicas(name) != Some(5)));
    assert!(Timestamp::now() >= until);
    all_reach(&scene, 3);

    scene.inferscale(&["pause", "kpa"], "").unwrap();
    scene.reports("kpa", "ScalingActive", "Paused");
    assert_has(&scene.inferscale(&["pause", "kpb"], "").unwrap_err().to_string(), "the nearest is kpa");
}

#[test]
fn a_blind_fleet_is_raised_to_its_fallback_a_dated_schedule_opens_and_a_bad_pin_moves_nothing() {
    let scene = Scene::local("fallback", &[]);
    one_of_each(&scene, json!({"spec": {"minReplicas": 2, "fallback": {"replicas": 4, "after": "3s"}}}));
    ALL.iter().for_each(|name| drop(scene.reports(name, "ScalingActive", "MetricsAvailable")));
    ALL.iter()
        .for_each(|name| scene.load(name, &Load { fault: Some(Fault::Status(500)), ..Load::serving(4.0) }));
    all_reach(&scene, 4);
    ALL.iter().for_each(|name| assert_has(&scene.first_reason(name), "held at 4 by the fallback"));

    let day = |days: i64| (Timestamp::now() + (24 * days).hours()).strftime("%F").to_string();
    let schedules = json!([{"name": "past", "endDate": day(-2), "minReplicas": 9}, {"name": "launch", "startDate": day(-1), "endDate": day(1), "minReplicas": 6}]);
    ALL.iter().for_each(|name| scene.edit(name, json!({"spec": {"schedules": schedules}})));
    all_reach(&scene, 6);
    assert_has(&scene.inferscale(&["explain", "slo", "--direct"], "").unwrap(), "under schedule launch");

    annotate(
        &scene,
        &["autoscaling.aibrix.ai/pinned-replicas=2", "autoscaling.aibrix.ai/pinned-until=tomorrow"],
    );
    ALL.iter().for_each(|name| {
        assert_has(&scene.reports(name, "ValidSpec", "InvalidSpec"), "pinned-until]: `tomorrow`")
    });
    scene.stay(&ALL, 6);
}

#[test]
fn a_latency_scales_the_ready_replicas_and_a_trickle_wakes_nothing() {
    let scene = Scene::local("levels", &["--allow-endpoint", "127.0.0.0/8"]);
    let endpoint = scene.server("gateway", &Load::gauge("p95_seconds", 3.0));
    let source = |patch| {
        merged(
            json!({"metricSourceType": "domain", "endpoint": endpoint, "targetMetric": "p95_seconds", "targetValue": "2", "targetType": "Value"}),
            patch,
        )
    };
    each_strategy(|name, strategy| {
        scene.fleet(name, 4, &Load::vllm(0.0));
        scene.load(name, &Load { startup_seconds: 600.0, ..Load::vllm(0.0) });
        scene.create(&quick(name, strategy, source(json!({}))));
        let asleep = &format!("{name}-asleep");
        scene.fleet(asleep, 0, &Load { startup_seconds: 600.0, ..Load::vllm(0.0) });
        scene.create(&merged(
            quick(asleep, strategy, source(json!({"activationValue": "3"}))),
            json!({"spec": {"minReplicas": 0}}),
        ));
        scene.reaches(name, 6);
        assert_has(&scene.first_reason(name), "p95_seconds is 3, times 4 ready replicas is 12");
        scene.throughout(|| assert_eq!([scene.replicas(name), scene.replicas(asleep)], [Some(6), Some(0)]));
    });
    scene.load("gateway", &Load::gauge("p95_seconds", 3.5));
    each_strategy(|name, _| scene.reaches(&format!("{name}-asleep"), 2));
}

pub fn with_gpus(app: &str, gpus: u32) -> Value {
    let mut template = pod_template(app);
    template["spec"]["containers"][0]["resources"]["limits"] = json!({"nvidia.com/gpu": gpus.to_string()});
    template
}

#[test]
fn status_shows_the_fleet_and_its_gpus_and_explain_its_past() {
    let scene = Scene::local("overview", &[]);
    scene.fleet_with("chat", 1, &Load { capacity: Some(3), ..Load::vllm(45.0) }, with_gpus("chat", 2));
    scene.create(&on_queue("chat", json!({"maxReplicas": 4})));
    scene.create(&on_queue("lost", json!({"predictive": {"mode": "Auto", "horizonSeconds": 60}})));
    assert_has(
        &scene.reports("lost", "ValidSpec", "ValidWithWarnings"),
        "spec.predictive: is accepted and not acted on",
    );
    scene.until("the GPUs", || {
        scene.autoscaler("chat")["status"]["gpus"] == json!({"held": 6, "ordered": 8, "perReplica": 2})
    });
    scene.until("their gauge", || {
        scene.controllers[0].metric("inferscale_autoscaler_gpus_held").unwrap() == Some(6.0)
    });

    let text = scene.inferscale(&["status"], "").unwrap();
    println!("{text}");
    [
        "6/8",
        "Unschedulable",
        "TargetNotFound",
        "2 autoscalers, 1 not ready; 4 replicas; 6 GPUs held, 8 ordered",
    ]
    .iter()
    .for_each(|part| assert_has(&text, part));
    let json: Value =
        serde_json::from_str(&scene.inferscale(&["status", "-o", "json"], "").unwrap()).unwrap();
    assert_eq!(
        (&json["items"][0]["lastChange"]["to"], &json["totals"]["gpusOrdered"]),
        (&json!(4), &json!(8))
    );

    // More changes than scalingHistory holds.
    for replicas in [2, 3, 2, 3, 2, 3] {
        scene.inferscale(&["pin", "chat", &replicas.to_string()], "").unwrap();
        scene.until("the change", || scene.history("chat").last() == Some(&replicas));
    }
    let past = scene.inferscale(&["explain", "chat", "--since", "12h", "--direct"], "").unwrap();
    println!("{past}");
    assert_has(
        past.lines().find(|line| line.contains("1 -> 4")).unwrap(),
        "vllm:num_requests_waiting totals 45",
    );
}

#[test]
fn check_names_what_cannot_work_with_its_fix() {
    let scene = Scene::bare(Stage::start(&Default::default()), "rivals");
    let check = |manifest: Value| {
        scene
            .inferscale(&["check", "--direct", "-f", "-"], &manifest.to_string())
            .map_err(|error| error.to_string())
    };
    let query = |text: &str| json!([{"metricSourceType": "prometheus", "endpoint": "127.0.0.1:9", "targetMetric": text, "targetValue": "2"}]);
    for (spec, expected) in [
        (json!({"scaleTargetRef": {"kind": "deployment"}}), "write Deployment"),
        (json!({"metricsSources": query("histogram_quantile(0.9, x)")}), "write targetType: Value"),
        (
            json!({"minReplicas": 0, "metricsSources": query("sum(vllm:num_requests_running)")}),
            "nothing could wake",
        ),
        (json!({"fallback": {"replicas": 2, "after": "soon"}}), "spec.fallback.after"),
        (
            json!({"schedules": [{"name": "a", "startDate": "2027-02-30", "minReplicas": 2}]}),
            "schedules[0].startDate",
        ),
    ] {
        assert_has(&check(on_queue("absent", spec)).unwrap_err(), expected);
    }

    scene.create(&deployment("chat", 0));
    scene.create(&on_queue("chat", json!({})));
    check(on_queue("chat", json!({}))).unwrap();
    assert_has(
        &check(on_queue("second", json!({"scaleTargetRef": {"name": "chat"}}))).unwrap_err(),
        "PodAutoscaler chat also scales",
    );
    scene.kubectl(&["autoscale", "deployment/chat", "--max=3"], "").unwrap();
    assert_has(&check(on_queue("chat", json!({}))).unwrap_err(), "HorizontalPodAutoscaler chat also scales");

    // It has no rules, and so is never called.
    let hook = json!({"name": "mpodautoscaler-v1alpha1.kb.io", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"service": {"namespace": "aibrix", "name": "hooks"}}});
    let hooks = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "aibrix"}, "webhooks": [hook]});
    scene.kubectl(&["apply", "-f", "-"], &hooks.to_string()).unwrap();
    assert_has(&check(on_queue("absent", json!({}))).unwrap(), "from MutatingWebhookConfiguration aibrix");
    assert_has(
        &check(on_queue("absent", json!({"fallback": {"replicas": 2}}))).unwrap_err(),
        "would strip or refuse fallback",
    );
}
