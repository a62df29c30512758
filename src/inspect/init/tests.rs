use futures::executor::block_on;
use serde_json::{Value, json};
use testbed::manifests::{autoscaler, deployment, merged, pod_source};

use super::*;
use crate::files;

/// The manifests, and all that would go to standard error. Each object is taken to be in a cluster.
fn run(documents: &[Value], selection: Option<&str>) -> (Vec<Value>, String) {
    let mut objects = Objects::default();
    documents
        .iter()
        .for_each(|one| objects.add(merged(one.clone(), json!({"metadata": {"uid": "u"}})), "prod"));
    let options = InitOptions { time_to_first_token: None, is_shadow: false };
    let selection = selection.map(|text| text.parse().unwrap());
    match block_on(init(&objects, selection.as_ref(), &options, &Table::load(None).unwrap(), None)) {
        Ok(InitOutcome { drafts, passed_over, .. }) => {
            let said = drafts
                .iter()
                .flat_map(|one| one.warnings.clone())
                .chain(passed_over.into_iter().map(|(what, why)| format!("{what}: {why}")));
            (
                drafts.iter().flat_map(|one| files::objects(&one.yaml).unwrap()).collect(),
                said.collect::<Vec<_>>().join("\n"),
            )
        }
        Err(error) => (Vec::new(), error.to_string()),
    }
}

/// A platform's objects, with a `patch` laid over each of one `kind`. A null patch removes them.
fn platform(name: &str, kind: &str, patch: &Value) -> Vec<Value> {
    let text = std::fs::read_to_string(testbed::repository(&format!("tests/fixtures/platforms/{name}.yaml")))
        .unwrap();
    let patched = |one: Value| if one["kind"] == kind { merged(one, patch.clone()) } else { one };
    files::objects(&text).unwrap().into_iter().map(patched).filter(|one| !one.is_null()).collect()
}

fn running(name: &str, container: Value) -> Value {
    merged(deployment(name, 3), json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
}

fn vllm(name: &str) -> Value {
    running(name, json!({"image": "vllm/vllm-openai"}))
}

#[test]
fn whatever_would_overwrite_the_replicas_is_named_with_its_fix() {
    let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
    let owned_by = |version: &str, kind: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": "o"}]}});
    let spec = |spec: Value| json!({"spec": spec});
    let class = "serving.kserve.io/autoscalerClass";
    for (name, kind, patch, manifests, expected) in [
        ("kserve-isvc", "", json!({}), 1, ""),
        (
            "kserve-isvc",
            "InferenceService",
            annotated(class, "none"),
            1,
            "resets the replicas of Deployment/isvc-predictor; set `serving.kserve.io/autoscalerClass: external` in its annotations",
        ),
        (
            "kserve-isvc",
            "InferenceService",
            spec(json!({"predictor": {"annotations": {class: "hpa"}}})),
            1,
            "in its spec.predictor.annotations",
        ),
        (
            "kserve-isvc",
            "InferenceService",
            spec(json!({"predictor": {"workerSpec": {}}})),
            0,
            "deploy it as an LLMInferenceService",
        ),
        ("kserve-isvc", "Deployment", owned_by("serving.knative.dev/v1", "Revision"), 0, "Knative scales it"),
        ("kserve-isvc", "Deployment", Value::Null, 0, "run init on the cluster"),
        ("kserve-llmisvc", "", json!({}), 1, ""),
        (
            "kserve-llmisvc",
            "LLMInferenceService",
            spec(json!({"replicas": 2})),
            1,
            "of Deployment/llmisvc-kserve; remove its spec.replicas",
        ),
        (
            "kserve-llmisvc",
            "LLMInferenceService",
            spec(json!({"prefill": {"scaling": {}}})),
            1,
            "-prefill; remove its spec.prefill.scaling",
        ),
        ("ome", "", json!({}), 1, ""),
        (
            "ome",
            "InferenceService",
            annotated("ome.io/autoscalerClass", "keda"),
            1,
            "has KEDA scale Deployment/ome-engine",
        ),
        ("lws", "LeaderWorkerSet", owned_by("ome.io/v1beta1", "InferenceService"), 0, "OME always resets"),
        (
            "lws",
            "LeaderWorkerSet",
            owned_by("example.com/v1", "Model"),
            1,
            "Model/o owns LeaderWorkerSet/qwen-lws",
        ),
        ("nim", "", json!({}), 1, "each edit of NIMService/nim"),
        ("nim", "NIMService", spec(json!({"replicas": 1})), 1, "remove its spec.replicas"),
        ("nim", "NIMService", spec(json!({"scale": {"enabled": true}})), 1, "scale.enabled to false"),
        (
            "nim-multinode",
            "NIMService",
            spec(json!({"multiNode": {"ray": null}})),
            1,
            "so set it to maxReplicas",
        ),
        ("kaito", "", json!({}), 1, ""),
        (
            "kaito",
            "InferenceSet",
            annotated("scaledobject.kaito.sh/auto-provision", "true"),
            1,
            "has KEDA scale it",
        ),
        (
            "kaito",
            "Workspace",
            json!({"metadata": {"ownerReferences": null}}),
            0,
            "deploy the model as an InferenceSet",
        ),
        ("llm-d", "", json!({}), 1, "llm-d's chart always renders the replicas of Deployment/qwen-prefill"),
        ("production-stack", "", json!({}), 1, "remove the field with a post-renderer"),
        ("vllm-runtime", "", json!({}), 1, ""),
        (
            "vllm-runtime",
            "VLLMRuntime",
            spec(json!({"autoscalingConfig": {"enabled": true}})),
            1,
            "autoscalingConfig.enabled to false",
        ),
        ("disaggregated-set", "", json!({}), 1, ""),
        (
            "disaggregated-set",
            "DisaggregatedSetRoleScaler",
            Value::Null,
            0,
            "give the role decode `scaling: {mode: External}`",
        ),
        ("dynamo", "", json!({}), 1, ""),
        (
            "dynamo",
            "DynamoGraphDeploymentScalingAdapter",
            Value::Null,
            0,
            "VllmDecodeWorker of DynamoGraphDeployment/qwen-graph `scalingAdapter: {enabled: true}`",
        ),
        (
            "dynamo",
            "DynamoGraphDeployment",
            spec(json!({"services": {"P": {"componentType": "planner"}}})),
            1,
            "remove that component",
        ),
        ("rbg", "", json!({}), 1, ""),
        (
            "rbg",
            "RoleBasedGroupScalingAdapter",
            Value::Null,
            0,
            "give the role prefill `scalingAdapter: {enable: true}`",
        ),
        ("vllm", "", json!({}), 1, ""),
        (
            "vllm",
            "Deployment",
            annotated("kubectl.kubernetes.io/last-applied-configuration", r#"{"spec": {"replicas": 1}}"#),
            1,
            "each apply resets them",
        ),
    ] {
        let (found, said) = run(&platform(name, kind, &patch), None);
        assert!(said.contains(expected) && said.is_empty() == expected.is_empty(), "{name} {patch}: {said}");
        assert_eq!(found.len(), manifests, "{name} {patch}");
    }
    let ray = json!({"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "ray"}});
    assert!(run(&[ray], None).1.contains("no scale subresource"));
}

#[test]
fn a_manifest_that_replaces_another_keeps_its_bounds_and_price_and_the_advice_keeps_the_namespace() {
    let spec = json!({"spec": {"minReplicas": 8, "maxReplicas": 8, "pricePerHour": "3"}});
    let objects = [vllm("chat"), merged(autoscaler("chat", "KPA", pod_source("a", "1")), spec)];
    assert!(run(&objects, None).1.ends_with("run `inferscale init Deployment/chat -n prod`"));
    let spec = &run(&objects, Some("deployment/chat")).0[0]["spec"];
    assert_eq!(json!([spec["minReplicas"], spec["maxReplicas"], spec["pricePerHour"]]), json!([8, 8, "3"]));
}

#[test]
fn a_shadow_goes_live_with_its_own_objective_however_it_was_made_one() {
    let patch = json!({"metadata": {"annotations": {"autoscaling.aibrix.ai/shadow": "True"}}, "spec": {"objective": {"timeToFirstToken": "500ms"}}});
    let shadow = merged(run(&[vllm("chat")], None).0.remove(0), patch);
    let live = run(&[vllm("chat"), shadow.clone()], None).0.remove(0);
    assert_eq!(
        (&live["spec"], &live["metadata"]["annotations"]),
        (&shadow["spec"], &json!({"autoscaling.aibrix.ai/shadow": "false"}))
    );
}

#[test]
fn the_engine_and_its_page_are_found_however_it_is_started() {
    let gpu = json!({"limits": {"nvidia.com/gpu": 1}});
    let script =
        |script: &str| json!({"command": ["bash", "-c", script], "env": [{"name": "P", "value": "9001"}]});
    for (container, expected, warning) in [
        (
            script("ray start --head --port 6379 && exec vllm serve m --port=$P"),
            json!(["SLO", "9001", null]),
            "",
        ),
        (script("# --port 1\nvllm serve m --port \"${OTHER:-9002}\""), json!(["SLO", "9002", null]), ""),
        (
            json!({"image": "r.io:5000/vllm-openai:v1", "args": ["--port", 9003]}),
            json!(["SLO", "9003", null]),
            "",
        ),
        (script("python -m sglang.launch_server"), json!(["SLO", "30000", null]), "add --enable-metrics"),
        (
            script("trtllm-serve m"),
            json!(["SLO", "8000", "/prometheus/metrics"]),
            "return_perf_metrics: true",
        ),
        (script("lmdeploy serve api_server m --server-port 9004"), json!(["SLO", "9004", null]), ""),
        (
            json!({"image": "ghcr.io/huggingface/text-generation-inference:3", "env": [{"name": "PORT", "value": "8080"}]}),
            json!(["HPA", "8080", null]),
            "from a load test",
        ),
        (
            json!({"image": "ghcr.io/huggingface/text-embeddings-inference:1"}),
            json!(["HPA", "80", null]),
            "from a load test",
        ),
        (script("llama-server -m m"), json!(["HPA", "8080", null]), "add --metrics"),
        (json!({"image": "lmcache/lmstack-router"}), Value::Null, ""),
        (json!({"image": "ghcr.io/vllm-project/guidellm"}), Value::Null, ""),
        (script("sglang serve --nnodes 2"), Value::Null, "run it as a LeaderWorkerSet"),
        (
            script("vllm serve m --disable-log-stats"),
            json!(["SLO", "8000", null]),
            "remove --disable-log-stats",
        ),
        (script("vllm serve m --host 127.0.0.1"), json!(["SLO", "8000", null]), "give it --host 0.0.0.0"),
        (json!({"image": "lmcache/vllm-openai", "command": ["lmcache_server"]}), Value::Null, ""),
        (
            json!({"image": "vllm/vllm-openai", "command": ["/start.sh"], "resources": gpu}),
            json!(["SLO", "8000", null]),
            "",
        ),
        (json!({"image": "vllm/vllm-openai", "command": ["vllm", "bench", "serve"]}), Value::Null, ""),
        (
            json!({"image": "example.com/trainer:vllm", "resources": gpu}),
            Value::Null,
            "no known engine was found",
        ),
    ] {
        let (found, said) = run(&[running("chat", container.clone())], None);
        let page = |spec: &Value| spec.get("objective").unwrap_or(&spec["metricsSources"][0]).clone();
        let found = found.first().map(|one| {
            json!([one["spec"]["scalingStrategy"], page(&one["spec"])["port"], page(&one["spec"])["path"]])
        });
        assert_eq!(found.unwrap_or_default(), expected, "{container}");
        assert!(said.contains(warning) && said.is_empty() == warning.is_empty(), "{container}: {said}");
    }
}

#[test]
fn an_owner_or_either_half_selects_the_whole_model_and_no_other() {
    let all = [platform("kserve-llmisvc", "", &json!({})), vec![vllm("chat")]].concat();
    for (selection, expected) in [
        ("llmisvc/llmisvc", "llmisvc-kserve"),
        ("deployments.apps/llmisvc-kserve-prefill", "llmisvc-kserve"),
        ("Deploy/chat", "chat"),
    ] {
        let names: Vec<_> =
            run(&all, Some(selection)).0.iter().map(|one| one["metadata"]["name"].clone()).collect();
        assert_eq!(names, [expected]);
    }
    assert!(run(&all, Some("deploy/caht")).1.ends_with("the nearest is chat"));
}

#[test]
fn a_second_run_gives_the_same_manifest_and_leaves_one_that_was_edited_alone() {
    let (first, _) = run(&[vllm("chat")], None);
    assert_eq!(first[0]["spec"]["maxReplicas"], 6);
    let grown = merged(vllm("chat"), json!({"spec": {"replicas": 6}}));
    assert_eq!(run(&[grown.clone(), first[0].clone()], None), (first, String::new()));

    let tuned =
        merged(autoscaler("chat", "KPA", pod_source("q", "1")), json!({"metadata": {"name": "tuned"}}));
    let (found, said) = run(&[grown.clone(), tuned.clone()], None);
    assert!(found.is_empty() && said.contains("already has PodAutoscaler/tuned"), "{said}");
    let (found, said) = run(&[grown, tuned], Some("deploy/chat"));
    assert!(found[0]["metadata"]["name"] == "tuned" && said.contains("this replaces"), "{said}");
}

#[test]
fn an_hpas_bounds_are_kept_and_two_workloads_of_one_name_get_two_autoscalers() {
    let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "chat"}, "minReplicas": 2, "maxReplicas": 30});
    let hpa = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "old"}, "spec": spec});
    let (found, said) = run(&[vllm("chat"), merged(vllm("chat"), json!({"kind": "StatefulSet"})), hpa], None);
    let found: Vec<_> = found
        .iter()
        .map(|one| json!([one["metadata"]["name"], one["spec"]["minReplicas"], one["spec"]["maxReplicas"]]))
        .collect();
    assert_eq!(found, [json!(["chat", 2, 30]), json!(["chat-statefulset", 1, 6])]);
    assert!(said.starts_with("HorizontalPodAutoscaler old also scales Deployment/chat"), "{said}");
}
