//! Prefill and decode pools under one autoscaler.

use serde_json::{Value, json};
use testbed::Load;
use testbed::manifests::{autoscaler_path, merged};

use crate::scene::*;
use crate::targets::{AIBRIX, install_kind, pods_under, workload};

/// Three requests a second, of 10 to the power of `prompt` and `output` tokens. No request is seen
/// running, so the stored costs stand.
pub fn vllm([prompt, output]: [u32; 2]) -> Load {
    let load = Load::serving(3.0);
    let page = load
        .page
        .replace("running {share}", "running 0")
        .replace("}e3", &format!("}}E{prompt}"))
        .replace("}e2", &format!("}}E{output}"));
    Load {
        page: page + "# TYPE vllm:request_success_total counter\nvllm:request_success_total {counter}\n",
        ..load
    }
}

/// Its prefill pods time no first tokens.
fn sglang(lengths: [u32; 2], is_prefill: bool) -> Load {
    let load = vllm(lengths);
    let lines = load.page.split_inclusive('\n').filter(|line| !(is_prefill && line.contains("first_token")));
    let names = [
        ("vllm:", "sglang:"),
        ("num_requests_running", "num_running_reqs"),
        ("num_requests_waiting", "num_queue_reqs"),
        ("kv_cache_usage_perc", "token_usage"),
        ("request_success_total", "num_requests_total"),
    ];
    Load {
        page: names.iter().fold(lines.collect(), |page: String, (from, to)| page.replace(from, to)),
        ..load
    }
}

/// It has learnt that a replica reads 10,000 prompt tokens a second, or generates 1,000.
fn create(scene: &Scene, name: &str, spec: Value) {
    let objective = json!({"metricsSources": null, "observeWindowSeconds": null, "panicWindowSeconds": null, "scalingStrategy": "SLO", "objective": {"timeToFirstToken": "2s"}});
    scene.create(&merged(on_queue(name, spec), json!({"spec": objective})));
    let learnt = |prompt, generated| json!({"costs": {"secondsPerPromptToken": prompt, "secondsPerGeneratedToken": generated}, "margin": 0});
    let checkpoint =
        json!({"version": 1, "learnt": learnt(0.0, 1e-3), "prefill": {"learnt": learnt(1e-4, 0.0)}});
    scene
        .client
        .patch(
            &format!("{}/status", autoscaler_path(&scene.namespace, name)),
            &json!({"status": {"checkpoint": checkpoint}}),
        )
        .unwrap();
}

#[test]
fn longer_prompts_grow_only_prefill_and_longer_outputs_only_decode() {
    let mut scene = Scene::bare(Stage::start(&Default::default()), "pools");
    for name in ["prompts", "outputs"] {
        let prefill = format!("{name}-prefill");
        [name, &prefill].iter().for_each(|pool| scene.fleet(pool, 1, &vllm([3, 2])));
        create(
            &scene,
            name,
            json!({"prefill": {"scaleTargetRef": {"kind": "Deployment", "name": prefill}, "maxReplicas": 4}}),
        );
    }
    install_kind(&scene, AIBRIX, "StormService", "replicas");
    for (role, is_prefill) in [("decode", false), ("prefill", true)] {
        pods_under(
            &scene,
            role,
            1,
            &json!({"storm-service-name": "model", "role-name": role}),
            &sglang([3, 2], is_prefill),
        );
    }
    let roles = json!({"replicas": 1, "template": {"spec": {"roles": [{"name": "decode", "replicas": 1}, {"name": "prefill", "replicas": 1}]}}});
    let (target, path) = workload(&scene, &format!("{AIBRIX}/v1alpha1"), "StormService", roles);
    create(
        &scene,
        "storm",
        json!({"scaleTargetRef": target, "subTargetSelector": {"roleName": "decode"},
        "prefill": {"subTargetSelector": {"roleName": "prefill"}, "maxReplicas": 4}}),
    );
    scene.start_as(&scene.release(&["rbac.stormServiceRoles=true"]), &[]);
    ["prompts", "outputs", "storm"]
        .iter()
        .for_each(|name| drop(scene.reports(name, "ScalingActive", "MetricsAvailable")));

    ["prompts", "prompts-prefill"].iter().for_each(|pool| scene.load(pool, &vllm([4, 2])));
    ["outputs", "outputs-prefill"].iter().for_each(|pool| scene.load(pool, &vllm([3, 3])));
    scene.load("prefill", &sglang([4, 2], true));
    scene.load("decode", &sglang([4, 2], false));
    let role = |place: usize| {
        scene.client.get(&path).unwrap()["spec"]["template"]["spec"]["roles"][place]["replicas"].as_u64()
    };
    scene.until("one pool of each to grow", || {
        assert_eq!([scene.replicas("prompts"), scene.replicas("outputs-prefill"), role(0)], [Some(1); 3]);
        [scene.replicas("prompts-prefill"), scene.replicas("outputs"), role(1)]
            .iter()
            .all(|replicas| *replicas >= Some(3))
    });
    scene.until("the status", || {
        scene.autoscaler("prompts")["status"]["prefill"]["actualScale"].as_u64() >= Some(3)
    });
    let explained =
        scene.inferscale(&["explain", "prompts", "--arithmetic", "--direct", "--since", "1h"], "").unwrap();
    println!("{explained}");
    ["The prefill pool", "prefill pool: "].iter().for_each(|part| assert_has(&explained, part));

    scene.create(&on_queue("prompts-prefill", json!({})));
    scene.reports("prompts-prefill", "AbleToScale", "DuplicateAutoscaler");
    scene.kubectl(&["delete", "deployment", "outputs-prefill"], "").unwrap();
    assert_has(&scene.reports("outputs", "AbleToScale", "TargetNotFound"), "prefill pool: ");
}
