//! From the last release and back, under load, by the documented steps.

use serde_json::json;
use testbed::manifests::{autoscaler, merged, pod_source};
use testbed::{Load, repository};

use super::cluster::*;
use crate::scene::*;

const NAMES: [&str; 4] = ["kpa", "apa", "hpa", "slo"];

#[test]
#[ignore = "needs a cluster with real pods"]
fn an_upgrade_a_rollback_and_an_uninstall_move_no_replica() {
    let (client, old, new) = (client(), previous(), repository(""));
    let (old_tag, new_tag) = (old.file_name().unwrap().to_str().unwrap(), env!("CARGO_PKG_VERSION"));
    remove_release();
    let install = documented(&old.join("README.md"), &["helm install"]);
    shell(&old, &format!("{install} --set-string image.tag={old_tag}"));

    let scene = Scene::anywhere("upgraded");
    each_strategy(|name, strategy| {
        scene.fleet(name, 3, &Load { jitter: 0.05, ..Load::vllm(27.0) });
        scene.create(&quick(name, strategy, pod_source(QUEUE, "10")));
    });
    scene.fleet("slo", 3, &Load::serving(25.0));
    let objective = json!({"spec": {"metricsSources": null, "objective": {"timeToFirstToken": "2s"}}});
    scene.create(&merged(autoscaler("slo", "SLO", json!({})), objective));
    let has_costs = || scene.autoscaler("slo")["status"]["decision"]["plan"]["learnt"]["costs"].is_object();
    scene.until("SLO to learn", has_costs);

    // A Deployment's generation counts every change to its replicas, however brief.
    let generations = || NAMES.map(|name| scene.workload(name)["metadata"]["generation"].take());
    let before = generations();
    let mut ceiling = 20;
    let mut is_run_by = |tag: &str| {
        await_controller(&client);
        let has_tag = || Some(leader(&client)?["spec"]["containers"][0]["image"].as_str()?.ends_with(tag));
        scene.until("the new pods to lead", || has_tag() == Some(true));
        scene.stay(&NAMES, 3);
        // Its answer to an edit shows that this version is deciding, and not merely idle.
        ceiling += 1;
        for name in NAMES {
            scene.edit(name, json!({"spec": {"maxReplicas": ceiling}}));
            scene.reports(name, "ScalingActive", "MetricsAvailable");
        }
        scene.stay(&NAMES, 3);
        assert!(has_costs());
        assert_eq!(generations(), before, "under {tag}");
    };
    is_run_by(old_tag);

    let operations = new.join("docs/operations.md");
    shell(&new, "kubectl get podautoscalers -A -o yaml | inferscale check --offline -f -");
    shell(&new, &documented(&operations, &["kubectl apply", "crds"]));
    // This fails if a live CRD differs from this version's.
    shell(&new, "kubectl diff --server-side --force-conflicts -f crds");
    let upgrade = documented(&operations, &["helm upgrade"]);
    shell(&new, &format!("{upgrade} --set-string image.tag={new_tag}"));
    is_run_by(new_tag);
    shell(&new, "helm rollback inferscale 1 -n inferscale");
    is_run_by(old_tag);
    shell(&new, "helm rollback inferscale 2 -n inferscale");
    is_run_by(new_tag);

    shell(&new, "helm uninstall inferscale -n inferscale");
    scene.until("its pods to go", || client.get(CONTROLLER_PODS).unwrap()["items"] == json!([]));
    assert_eq!(generations(), before);
    assert!(NAMES.iter().all(|name| scene.autoscaler(name)["status"]["actualScale"] == 3));
    println!("upgrade: from {old_tag}, back, forward again and an uninstall moved no replica of {NAMES:?}");
}
