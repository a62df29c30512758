//! The main job. These scenarios use only the Kubernetes API, so `make e2e-kind` and `make e2e-vm` run them too.

use serde_json::json;
use testbed::manifests::{autoscaler, autoscaler_path, deployment_path, merged, pod_source};
use testbed::{Fault, Load};

use crate::scene::*;

#[test]
fn a_total_of_290_against_60_is_five_replicas_and_falls_with_the_load() {
    let scene = Scene::anywhere("throughput");
    let metric = "vllm:avg_prompt_throughput_toks_per_s";
    each_strategy(|name, strategy| {
        scene.fleet(name, 1, &Load::gauge(metric, 290.0));
        let source = merged(pod_source(metric, "60"), json!({"path": "metrics"}));
        scene.kubectl(&["apply", "-f", "-"], &quick(name, strategy, source).to_string()).unwrap();
        scene.reaches(name, 5);
        scene.stay(&[name], 5);
        scene.load(name, &Load::gauge(metric, 100.0));
        scene.reaches(name, 2);
        scene.stay(&[name], 2);
    });
}

#[test]
fn one_manifest_on_cache_usage_fits_old_vllm_new_vllm_and_sglang() {
    let scene = Scene::anywhere("cache-usage");
    let two_models = "vllm:gpu_cache_usage_perc{model_name=\"a\"} {share}\nvllm:gpu_cache_usage_perc{model_name=\"b\"} {share}\n";
    let pages = [
        ("old", "vllm", two_models),
        ("new", "VLLM", "vllm:kv_cache_usage_perc {share}"),
        ("sglang", "sglang", "sglang:token_usage {share}"),
    ];
    each_strategy(|name, strategy| {
        let names = pages.map(|(version, engine, page)| {
            let name = format!("{name}-{version}");
            scene.fleet_with(
                &name,
                1,
                &Load { total: 0.9, page: page.into(), ..Load::default() },
                labelled(engine),
            );
            scene.create(&autoscaler(&name, strategy, pod_source("gpu_cache_usage_perc", "50")));
            name
        });
        names.iter().for_each(|name| scene.reaches(name, 2));
        scene.stay(&names, 2);
        assert_has(
            &scene.reports(&names[0], "ValidSpec", "Valid"),
            "targetValue 50 is read as a percentage, 50% = 0.5",
        );
    });
}

#[test]
fn a_fleet_in_mid_upgrade_is_read_under_both_names() {
    let scene = Scene::anywhere("mid-upgrade");
    each_strategy(|name, strategy| {
        let both = Fault::Page("vllm:gpu_cache_usage_perc {share}\nvllm:kv_cache_usage_perc {share}".into());
        let faults = vec![Fault::Page("vllm:gpu_cache_usage_perc {share}".into()), both];
        scene.fleet_with(
            name,
            3,
            &Load { faults, ..Load::gauge("vllm:kv_cache_usage_perc", 2.7) },
            labelled("vllm"),
        );
        scene.create(&autoscaler(name, strategy, pod_source("gpu_cache_usage_perc", "50")));
        scene.reaches(name, 6);
        scene.stay(&[name], 6);
        let reason = scene.first_reason(name);
        assert_eq!(reason, "3 of 3 pods: gpu_cache_usage_perc totals 2.7, target 0.5 a pod, so 6");
        // A raw name falls back on nothing, and the pods that lack it are named.
        scene
            .edit(name, json!({"spec": {"metricsSources": [pod_source("vllm:gpu_cache_usage_perc", "50")]}}));
        assert_has(&scene.reports(name, "ScalingActive", "SomePodsSilent"), "has `vllm:kv_cache_usage_perc`");
    });
}

#[test]
fn a_short_name_on_an_unlabelled_pod_moves_nothing_and_gives_the_name_to_write() {
    let scene = Scene::anywhere("short-name");
    each_strategy(|name, strategy| {
        scene.fleet(name, 2, &Load::vllm(90.0));
        scene.create(&quick(name, strategy, pod_source("num_requests_waiting", "10")));
        assert_has(
            &scene.reports(name, "ScalingActive", "MetricNotFound"),
            "`num_requests_waiting` is not exposed; the pod has `vllm:num_requests_waiting`. \
             Write that name, or label the pod `model.aibrix.ai/engine=vllm`.",
        );
        scene.stay(&[name], 2);
        scene.edit(name, json!({"spec": {"metricsSources": [pod_source(QUEUE, "25")]}}));
        scene.reaches(name, 4);
    });
}

#[test]
fn eight_pods_at_89_percent_against_50_grow_to_fifteen() {
    let scene = Scene::anywhere("eight-pods");
    each_strategy(|name, strategy| {
        scene.fleet(name, 8, &Load::gauge("vllm:kv_cache_usage_perc", 8.0 * 0.89));
        scene.create(&autoscaler(name, strategy, pod_source("vllm:kv_cache_usage_perc", "0.5")));
        scene.until_ready(name, 15);
        scene.stay(&[name], 15);
        assert_eq!(scene.history(name), [15]);
    });
}

#[test]
fn pods_that_take_ten_minutes_to_start_are_ordered_once() {
    let scene = Scene::anywhere("slow-start");
    each_strategy(|name, strategy| {
        scene.fleet(name, 2, &Load::vllm(40.0));
        scene.load(name, &Load { startup_seconds: 600.0, ..Load::vllm(40.0) });
        scene.create(&quick(name, strategy, pod_source(QUEUE, "10")));
        scene.reaches(name, 4);
        // Past the 15 s after which a rate limit would let it order again.
        (0..4).for_each(|_| scene.stay(&[name], 4));
        assert_eq!(
            (scene.history(name), &scene.workload(name)["status"]["readyReplicas"]),
            (vec![4], &json!(2))
        );
    });
}

#[test]
fn broken_pods_never_shrink_the_fleet_and_scaling_resumes_when_they_recover() {
    let scene = Scene::anywhere("broken-pods");
    let page = |text: &str| Fault::Page(text.into());
    let broken = [
        (Fault::Status(500), "HttpError"),
        (page("<html><body>Bad Gateway</body></html>"), "MalformedReply"),
        (page("vllm:num_requests_waiting NaN"), "UnusableValue"),
        (page(""), "MalformedReply"),
        (Fault::HangUp, "ConnectionFailed"),
    ];
    each_strategy(|name, strategy| {
        scene.fleet(name, 6, &Load::vllm(58.0));
        scene.create(&quick(name, strategy, pod_source(QUEUE, "10")));
        scene.reports(name, "ScalingActive", "MetricsAvailable");
        // Five of six, each in its own way; then all six, in each way in turn.
        scene.load(
            name,
            &Load { faults: broken.iter().map(|(fault, _)| fault.clone()).collect(), ..Load::vllm(58.0) },
        );
        scene.reports(name, "ScalingActive", "SomePodsSilent");
        scene.stay(&[name], 6);
        for (fault, reason) in &broken {
            scene.load(name, &Load { fault: Some(fault.clone()), ..Load::vllm(58.0) });
            assert!(!scene.reports(name, "ScalingActive", reason).contains("Gateway"));
        }
        scene.stay(&[name], 6);
        assert_eq!(scene.history(name), [0u64; 0]);
        scene.load(name, &Load::vllm(25.0));
        scene.reaches(name, 3);
    });
}

#[test]
fn a_hung_pod_times_out_and_the_others_decide() {
    let scene = Scene::anywhere("hung-pod");
    each_strategy(|name, strategy| {
        scene.fleet(name, 3, &Load { faults: vec![Fault::Hang], ..Load::vllm(600.0) });
        scene.create(&merged(
            quick(name, strategy, pod_source(QUEUE, "10")),
            json!({"spec": {"maxReplicas": 5}}),
        ));
        scene.reaches(name, 5);
        // Had the round waited for the pod to hang up, the cause would be ConnectionFailed.
        assert_has(&scene.reports(name, "ScalingActive", "SomePodsSilent"), "ScrapeTimeout");
        assert_has(&scene.first_reason(name), "2 of 3 pods");
    });
}

#[test]
fn kubectl_shows_the_arithmetic() {
    let scene = Scene::anywhere("arithmetic");
    scene.fleet("chat", 3, &Load::vllm(47.0));
    scene.load("chat", &Load { startup_seconds: 600.0, ..Load::vllm(47.0) });
    scene.create(&on_queue("chat", json!({"maxReplicas": 4})));
    let arithmetic =
        "3 of 3 pods: vllm:num_requests_waiting totals 47, target 10 a pod, so 5; held at 4 by maxReplicas";
    assert_eq!(scene.reports("chat", "ScalingLimited", "TooManyReplicas"), arithmetic);
    assert_has(
        &scene.kubectl(&["describe", "podautoscaler", "chat"], "").unwrap(),
        &format!("Scaled from 3 to 4: {arithmetic}"),
    );
    let table = scene.kubectl(&["get", "podautoscalers"], "").unwrap();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().take(9).collect();
    assert_eq!(row, ["chat", "KPA", "1", "4", "4", "4", "15.67/10", "True", "TooManyReplicas"]);
}

#[test]
fn nothing_is_remembered_of_an_old_target_spec_or_autoscaler() {
    let scene = Scene::anywhere("fresh-state");
    // With an hour's window and cooldown, anything remembered would hold the fleet up.
    let slow = merged(
        on_queue("chat", json!({"observeWindowSeconds": 3600})),
        json!({"metadata": {"annotations": {COOLDOWN: "1h"}}}),
    );
    let settles = |total: f64, replicas| {
        scene.reaches("chat", replicas);
        scene.stay(&["chat"], replicas);
        let mean =
            scene.autoscaler("chat")["status"]["decision"]["sources"][0]["working"]["mean"].as_f64().unwrap();
        assert!(mean <= total + 1e-6, "{mean}");
    };
    scene.fleet("chat", 1, &Load::vllm(75.0));
    scene.create(&slow);
    settles(75.0, 8);

    scene.client.delete(&deployment_path(&scene.namespace, "chat")).unwrap();
    scene.reports("chat", "AbleToScale", "TargetNotFound");
    scene.until("the old pods to go", || scene.pods("chat").is_empty());
    scene.load("chat", &Load::vllm(15.0));
    scene.create(&testbed::manifests::deployment("chat", 1));
    settles(15.0, 2);

    scene.load("chat", &Load { page: format!("{QUEUE} 1\nother {{share}}"), ..Load::vllm(2500.0) });
    scene.edit("chat", json!({"spec": {"metricsSources": [pod_source("other", "1000")]}}));
    settles(2500.0, 3);

    scene.client.delete(&autoscaler_path(&scene.namespace, "chat")).unwrap();
    scene.load("chat", &Load::vllm(35.0));
    scene.create(&slow);
    settles(35.0, 4);
    assert_eq!(scene.history("chat"), [4]);
}
