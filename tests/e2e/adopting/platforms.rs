//! Every platform that can be scaled, from `init` to more replicas, with the chart's rights.
//!
//! No operator runs. The fixtures hold what each would make, and the pods of groups are made here. With
//! `PLATFORM_CRDS`, the projects' own CRDs and rendered charts take the place of the stand-ins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::node::LOAD_ANNOTATION;
use testbed::{Load, Options, repository};

use crate::scene::*;

/// A fixture, the autoscaler that it must get and the kind of its target, the GPUs of a main replica and of all pods,
/// the prefix of its engine's names, and where its main and its prefill pods serve their page.
type Platform = (&'static str, &'static str, &'static str, [u64; 2], &'static str, [u16; 2], &'static str);

const PLATFORMS: [Platform; 15] = [
    ("vllm", "mistral", "Deployment", [1, 1], "vllm:", [8000, 0], "/metrics"),
    ("kserve-isvc", "isvc-predictor", "Deployment", [1, 1], "vllm:", [8080, 0], "/metrics"),
    ("kserve-llmisvc", "llmisvc-kserve", "Deployment", [1, 2], "vllm:", [8001, 8000], "/metrics"),
    ("kserve-llmisvc-multinode", "wide-kserve-mn", "LeaderWorkerSet", [2, 2], "vllm:", [8000, 0], "/metrics"),
    ("llm-d", "qwen-decode", "Deployment", [1, 2], "vllm:", [8200, 8000], "/metrics"),
    ("production-stack", "stack-qwen-deployment-vllm", "Deployment", [1, 1], "vllm:", [8000, 0], "/metrics"),
    ("vllm-runtime", "qwen-runtime", "VLLMRuntime", [1, 1], "vllm:", [8000, 0], "/metrics"),
    ("lws", "qwen-lws", "LeaderWorkerSet", [2, 2], "vllm:", [8080, 0], "/metrics"),
    (
        "disaggregated-set",
        "qwen-set-decode",
        "DisaggregatedSetRoleScaler",
        [1, 2],
        "sglang:",
        [8000, 8000],
        "/metrics",
    ),
    (
        "dynamo",
        "qwen-graph-vllmdecodeworker",
        "DynamoGraphDeploymentScalingAdapter",
        [1, 2],
        "vllm:",
        [9090, 9090],
        "/metrics",
    ),
    ("rbg", "qwen-rbg-decode", "RoleBasedGroupScalingAdapter", [2, 3], "sglang:", [8000, 8000], "/metrics"),
    ("ome", "ome-engine", "Deployment", [1, 1], "sglang:", [8080, 0], "/metrics"),
    ("kaito", "phi", "InferenceSet", [1, 1], "vllm:", [5000, 0], "/metrics"),
    ("nim", "nim", "Deployment", [1, 1], "", [8000, 0], "/v1/metrics"),
    ("nim-multinode", "nim-wide-lws", "LeaderWorkerSet", [2, 2], "", [8000, 0], "/v1/metrics"),
];

fn real_files() -> Option<PathBuf> {
    std::env::var_os("PLATFORM_CRDS").map(PathBuf::from)
}

fn documents(path: &Path) -> Vec<Value> {
    serde_saphyr::from_multiple(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn objects_of(fixture: &str) -> Vec<Value> {
    let rendered = real_files()
        .map(|folder| folder.join(format!("rendered/{fixture}.yaml")))
        .filter(|path| path.exists());
    documents(&rendered.unwrap_or(repository(&format!("tests/fixtures/platforms/{fixture}.yaml"))))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn path_of(scene: &Scene, object: &Value) -> String {
    let [version, kind] = ["apiVersion", "kind"].map(|key| text(&object[key]));
    let name = object["name"].as_str().unwrap_or(text(&object["metadata"]["name"]));
    format!("/apis/{version}/namespaces/{}/{}s/{name}", scene.namespace, kind.to_lowercase())
}

fn install_crds(scene: &Scene, objects: &[Value]) {
    let custom = objects.iter().filter(|one| text(&one["apiVersion"]).contains('.'));
    let kinds: BTreeMap<_, _> =
        custom.map(|one| ((text(&one["apiVersion"]), text(&one["kind"])), one)).collect();
    for ((api_version, kind), object) in kinds {
        let ((group, version), plural) =
            (api_version.split_once('/').unwrap(), format!("{}s", kind.to_lowercase()));
        if let Some(file) = real_files()
            .map(|folder| folder.join(format!("{plural}.{group}.yaml")))
            .filter(|file| file.exists())
        {
            scene.client.kubectl(&["create", "-f", file.to_str().unwrap()], "").unwrap();
            continue;
        }
        println!("a stand-in for the CRD {plural}.{group}");
        let mut subresources = json!({"status": {}});
        if let Some(selector) =
            ["selector", "hpaPodSelector"].into_iter().find(|field| object["status"][field].is_string())
        {
            let replicas =
                if kind == "VLLMRuntime" { ".spec.deploymentConfig.replicas" } else { ".spec.replicas" };
            subresources["scale"] = json!({"specReplicasPath": replicas, "statusReplicasPath": ".status.replicas", "labelSelectorPath": format!(".status.{selector}")});
        }
        let version = json!({"name": version, "served": true, "storage": true, "subresources": subresources,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}});
        scene.client.create("", &crd).unwrap();
    }
    scene.client.wait_for_crds().unwrap();
}

/// The first group of a LeaderWorkerSet or of a RoleInstanceSet, with the labels that its operator adds.
fn pods_of(object: &Value) -> Vec<Value> {
    let (name, group) = (text(&object["metadata"]["name"]), &object["spec"]["leaderWorkerTemplate"]);
    let pod = |index: usize, template: &Value, labels: Value| {
        merged(
            template.clone(),
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("{name}-0-{index}"), "labels": labels}}),
        )
    };
    let of_set = (0..group["size"].as_u64().unwrap_or(0) as usize).map(|index| {
        let template = group.get("leaderTemplate").filter(|_| index == 0).unwrap_or(&group["workerTemplate"]);
        let labels = [("name", name), ("group-index", "0"), ("worker-index", &index.to_string())];
        pod(
            index,
            template,
            labels
                .into_iter()
                .map(|(key, value)| (format!("leaderworkerset.sigs.k8s.io/{key}"), value))
                .collect(),
        )
    });
    let components = object["spec"]["roleInstanceTemplate"]["components"].as_array().into_iter().flatten();
    let of_instance = components.enumerate().map(|(index, component)| {
        let labels = [("role-instance-name", format!("{name}-0")), ("component-index", index.to_string())];
        pod(
            index,
            &component["template"],
            labels.into_iter().map(|(key, value)| (format!("rbg.workloads.x-k8s.io/{key}"), value)).collect(),
        )
    });
    of_set.chain(of_instance).collect()
}

/// A few requests a second, behind a queue of `waiting`.
fn load(&(.., prefix, _, path): &Platform, port: u16, waiting: u32) -> Load {
    let page = Load::serving(0.0).page + "vllm:request_success_total {counter}\n";
    let mut page = page.replace("waiting 0", &format!("waiting {waiting}")).replace("vllm:", prefix);
    let own_names = match prefix {
        "sglang:" => &[
            ("num_requests_running", "num_running_reqs"),
            ("num_requests_waiting", "num_queue_reqs"),
            ("kv_cache_usage_perc", "token_usage"),
            ("request_success_total", "num_requests_total"),
        ][..],
        "" => &[("kv_cache", "gpu_cache")],
        _ => &[],
    };
    own_names.iter().for_each(|(logical, own)| page = page.replace(logical, own));
    Load { total: 2.0, page, endpoint: Some((port, path.into())), ..Load::default() }
}

fn set_loads(scene: &Scene, platform: &Platform, waiting: u32) {
    for (role, port) in ["main", "prefill"].into_iter().zip(platform.5) {
        scene.cluster().world.set_load(
            &scene.namespace,
            &format!("{}-{role}", platform.0),
            load(platform, port, waiting),
        );
    }
}

fn deploy(scene: &Scene, platform: &Platform) {
    set_loads(scene, platform, 0);
    for mut object in objects_of(platform.0).into_iter().filter(|one| !one.is_null()) {
        object["metadata"].as_object_mut().unwrap().remove("namespace");
        for owner in object["metadata"]
            .get_mut("ownerReferences")
            .into_iter()
            .flat_map(|all| all.as_array_mut().unwrap())
        {
            owner["uid"] = scene.client.get(&path_of(scene, owner)).unwrap()["metadata"]["uid"].take();
        }
        let role = if text(&object["metadata"]["name"]).contains("prefill") { "prefill" } else { "main" };
        let loaded =
            json!({"metadata": {"annotations": {LOAD_ANNOTATION: format!("{}-{role}", platform.0)}}});
        if object["apiVersion"] == "apps/v1" {
            object = merged(object, json!({"spec": {"template": loaded}}));
        }
        scene.create(&object);
        if object["status"].is_object() {
            scene
                .client
                .patch(&format!("{}/status", path_of(scene, &object)), &json!({"status": object["status"]}))
                .unwrap();
        }
        pods_of(&object).into_iter().for_each(|pod| drop(scene.create(&merged(pod, loaded.clone()))));
    }
}

#[test]
fn init_gives_each_platform_an_autoscaler_that_passes_check_counts_its_gpus_and_scales() {
    let mut scene = Scene::bare(Stage::start(&Options::default()), "platforms");
    install_crds(&scene, &PLATFORMS.iter().flat_map(|platform| objects_of(platform.0)).collect::<Vec<_>>());
    // production-stack's chart names this.
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"});
    scene.kubectl(&["create", "-f", "-"], &class.to_string()).unwrap();
    PLATFORMS.iter().for_each(|platform| deploy(&scene, platform));
    scene
        .kubectl(&["wait", "--for=condition=Available", "deployments", "--all", "--timeout=1m"], "")
        .unwrap();
    scene.kubectl(&["wait", "--for=condition=Ready", "pods", "--all", "--timeout=1m"], "").unwrap();

    // The audit log has the requests of service accounts.
    scene.kubectl(&["create", "serviceaccount", "engineer"], "").unwrap();
    scene
        .kubectl(
            &[
                "create",
                "clusterrolebinding",
                "engineer",
                "--clusterrole=cluster-admin",
                "--serviceaccount=platforms:engineer",
            ],
            "",
        )
        .unwrap();
    let engineer = scene.cluster().kubeconfig_of("platforms", "engineer").unwrap();
    let mark = scene.cluster().audit_mark().unwrap();
    let init = Command::new(BINARY).args(["init", "-A"]).env("KUBECONFIG", engineer).output().unwrap();
    let [manifests, said] = [init.stdout, init.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    println!("{said}");
    assert!(![&manifests, &said].iter().any(|text| text.contains("-inline-")));
    let calls = scene.cluster().audit_since(mark).unwrap();
    let own: Vec<_> = calls.iter().filter(|call| call.is_from("platforms")).collect();
    assert!(
        !own.is_empty() && own.iter().all(|call| !call.is_write() && call.object_ref.resource != "secrets"),
        "{own:?}"
    );
    assert_eq!(scene.kubectl(&["apply", "-f", "-"], &manifests).unwrap().lines().count(), PLATFORMS.len());

    scene.start(&["--scrape-interval=1s"]);
    let replicas = |name: &str| {
        let scale = format!("{}/scale", path_of(&scene, &scene.autoscaler(name)["spec"]["scaleTargetRef"]));
        scene.client.get(&scale).unwrap()["spec"]["replicas"].as_u64()
    };
    for (fixture, name, kind, gpus, _, [_, prefill], _) in PLATFORMS {
        scene.reports(name, "ScalingActive", "MetricsAvailable");
        let Value::Object(found) = scene.autoscaler(name) else { panic!("{fixture} has no autoscaler") };
        let counted = ["perReplica", "held"].map(|field| found["status"]["gpus"][field].as_u64().unwrap());
        let has_prefill = found["spec"]["prefill"].is_object();
        assert_eq!(
            (text(&found["spec"]["scaleTargetRef"]["kind"]), counted, has_prefill, replicas(name)),
            (kind, gpus, prefill > 0, Some(1)),
            "{fixture}"
        );
    }
    std::thread::scope(|scope| {
        for manifest in manifests.split("---\n") {
            scope.spawn(|| {
                assert_has(&scene.inferscale(&["check", "-f", "-"], manifest).unwrap(), "It would stay at 1")
            });
        }
    });
    PLATFORMS.iter().for_each(|platform| set_loads(&scene, platform, 60));
    PLATFORMS
        .iter()
        .for_each(|(_, name, ..)| scene.until(&format!("{name} to grow"), || replicas(name) > Some(1)));

    let isvc =
        format!("/apis/serving.kserve.io/v1beta1/namespaces/{}/inferenceservices/isvc", scene.namespace);
    scene
        .client
        .patch(&isvc, &json!({"metadata": {"annotations": {"serving.kserve.io/autoscalerClass": "none"}}}))
        .unwrap();
    let direct = on_queue("qwen-runtime", json!({})).to_string();
    let refused = scene
        .inferscale(&["check", "-f", "-"], &format!("{}\n---\n{direct}", scene.autoscaler("isvc-predictor")))
        .unwrap_err()
        .to_string();
    assert_has(&refused, "error: spec.scaleTargetRef: InferenceService/isvc resets the replicas");
    assert_has(&refused, "scale VLLMRuntime/qwen-runtime of production-stack.vllm.ai/v1alpha1 instead");
}

#[test]
fn a_pod_of_an_image_that_names_no_engine_is_asked() {
    let scene = Scene::bare(Stage::shared(), "own-image");
    let nim =
        Load { endpoint: Some((8000, "/v1/metrics".into())), ..Load::gauge("num_requests_waiting", 1.0) };
    scene.fleet_with("chat", 1, &nim, crate::controls::with_gpus("chat", 1));
    scene.fleet_with("trainer", 1, &Load::gauge("loss", 1.0), crate::controls::with_gpus("trainer", 1));
    let manifests = scene.inferscale(&["init"], "").unwrap();
    assert!(manifests.contains("path: /v1/metrics") && !manifests.contains("trainer"), "{manifests}");
    assert_has(
        &scene.inferscale(&["init", "deploy/trainer"], "").unwrap_err().to_string(),
        "no known engine was found",
    );
}
