//! AIBrix's own manifests and CRD, from the reference data beside the checkout.

use std::sync::Arc;

use serde_json::{Value, json};
use testbed::manifests::{deployment, merged, pod_template};
use testbed::{Cluster, Load, Options, shared};

use crate::scene::*;
use crate::sources::https_template;
use crate::specs::refused_by_the_schema;
use crate::targets::{AIBRIX, install_kind};

/// Each manifest gets a namespace and an overloaded target. Only an endpoint's host is changed.
#[test]
#[ignore = "reads ../shared"]
fn every_aibrix_manifest_applies_unchanged_and_scales_its_target() {
    let folder = shared("aibrix/manifests");
    let mut scene = Scene::bare(Stage::shared(), "aibrix-system");
    scene
        .client
        .kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", folder.to_str().unwrap()], "")
        .unwrap();
    for kind in ["RayClusterFleet", "StormService"] {
        install_kind(&scene, AIBRIX, kind, "replicas");
    }
    let page = "vllm:kv_cache_usage_perc 0.95\nvllm:num_requests_waiting 0\nvllm:prompt_tokens_total {counter}\ngo_threads 35\nprefill_queue_length 25\n";
    let optimizer = scene.server("optimizer", &Load::gauge("vllm:deployment_replicas", 200.0));

    let mut files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let mut cases = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let own = Scene::bare(Stage::shared(), &format!("aibrix-{index}"));
        let manifest: Value = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
        let mut manifest = merged(manifest, json!({"metadata": {"namespace": null}}));
        let source = &mut manifest["spec"]["metricsSources"][0];
        if source["endpoint"].is_string() {
            source["endpoint"] = json!(optimizer);
        }
        let (https, total) = (
            source["protocolType"] == "https",
            if source["metricSourceType"] == "resource" { 0.06 } else { 100.0 },
        );
        let (target, start) =
            (&manifest["spec"]["scaleTargetRef"], manifest["spec"]["minReplicas"].as_u64().unwrap().max(1));
        let (name, kind) = (target["name"].as_str().unwrap(), target["kind"].as_str().unwrap());
        for app in [name, "aibrix-queue-depth", "aibrix-running-requests"] {
            own.cluster().world.set_load(
                &own.namespace,
                app,
                Load {
                    total: if app == name { total } else { 150.0 },
                    page: page.into(),
                    capacity: Some(1),
                    ..Load::default()
                },
            );
        }
        if kind == "Deployment" {
            own.create(&merged(
                deployment(name, 1),
                json!({"spec": {"template": if https { https_template(name, 4443) } else { json!({}) }}}),
            ));
        } else {
            let spec = json!({"replicas": start, "template": {"spec": {"roles": [{"name": "prefill", "replicas": 1}]}}});
            own.create(&json!({"apiVersion": target["apiVersion"], "kind": kind, "metadata": {"name": name}, "spec": spec, "status": {"selector": format!("app={name}")}}));
            let labels =
                json!({"ray.io/node-type": "head", "storm-service-name": name, "role-name": "prefill"});
            own.create(&merged(
                pod_template(name),
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "head", "labels": labels}}),
            ));
        }
        own.create(&manifest);
        cases.push((own, manifest["metadata"]["name"].as_str().unwrap().to_owned(), start, file));
    }

    let namespaces: Vec<_> = cases.iter().map(|(own, ..)| own.namespace.as_str()).collect();
    scene.start(&[
        "--default-engine=vllm",
        "--allow-endpoint=127.0.0.0/8",
        "--scrape-interval=1s",
        "--namespace",
        &namespaces.join(","),
    ]);
    for (own, name, start, file) in &cases {
        scene.until(&format!("{} to scale up", file.display()), || own.history(name).last() > Some(start));
        own.reports(name, "ScalingActive", "MetricsAvailable");
    }
}

#[test]
#[ignore = "reads ../shared"]
fn under_aibrixs_own_crd_it_scales_names_bad_specs_and_then_writes_nothing() {
    under_a_crd_with_no_rules(&std::fs::read_to_string(shared("aibrix/crd.yaml")).unwrap());
}

/// Ours, with no rule on the spec and only the status fields that AIBrix's has.
#[test]
fn under_a_crd_that_prunes_the_status_it_scales_names_bad_specs_and_then_writes_nothing() {
    let ours = testbed::run(std::process::Command::new(BINARY).arg("crd"), "").unwrap();
    let mut crd: Value = serde_saphyr::from_str(&ours).unwrap();
    let fields = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    fields["spec"] = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let pruned = json!({"metrics": null, "decision": null, "decisionTime": null, "checkpoint": null});
    fields["status"] = merged(fields["status"].take(), json!({"properties": pruned}));
    under_a_crd_with_no_rules(&crd.to_string());
}

fn under_a_crd_with_no_rules(crd: &str) {
    let cluster = Cluster::start(&Options::default()).unwrap();
    cluster.client.apply_crds("-", crd).unwrap();
    let account = cluster.install_chart("inferscale", &["--skip-crds"]).unwrap();
    let mut scene = Scene::bare(Arc::new(Stage { cluster, account }), "their-crd");
    scene.start(&[]);
    for (index, (spec, field)) in refused_by_the_schema().into_iter().enumerate() {
        scene.create(&on_queue(&format!("bad-{index}"), spec));
        assert_has(&scene.reports(&format!("bad-{index}"), "ValidSpec", "InvalidSpec"), field);
    }
    scene.fleet("chat", 1, &Load::vllm(25.0));
    scene.create(&on_queue("chat", json!({})));
    scene.until_ready("chat", 3);
    assert_has(&scene.first_reason("chat"), "totals 25");
    assert!(scene.autoscaler("chat")["status"]["decision"].is_null(), "their CRD prunes it");
    assert_has(&scene.inferscale(&["explain", "chat", "--arithmetic"], "").unwrap(), "From this one reading");

    scene.stay(&["chat"], 3);
    let mark = scene.cluster().audit_mark().unwrap();
    scene.stay(&["chat"], 3);
    let writes: Vec<_> = scene
        .cluster()
        .audit_since(mark)
        .unwrap()
        .into_iter()
        .filter(|call| call.is_from("inferscale") && call.is_write())
        .collect();
    // Twenty rounds, in which the once-a-minute refresh of the readings may fall.
    assert!(writes.len() <= 1, "{writes:?}");
}
