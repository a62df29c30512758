//! From the last release and back, under load.

use serde_json::json;
use testbed::Load;
use testbed::manifests::{autoscaler, merged, pod_source};

use super::*;
use crate::scene::*;
use crate::stored::serving;

const NAMES: [&str; 4] = ["kpa", "apa", "hpa", "slo"];

#[test]
#[ignore = "needs a cluster with real pods"]
fn an_upgrade_a_rollback_and_an_uninstall_move_no_replica() {
    let (client, previous) = (client(), setting("E2E_PREVIOUS"));
    let helm = |arguments: &[&str]| {
        client.helm(&[arguments, &["--namespace", "inferscale", "--wait"]].concat()).unwrap()
    };
    let tag = previous.rsplit('/').next().unwrap();
    let old_image = format!("--set-string=image.tag={tag}");
    helm(&[
        "install",
        "inferscale",
        &format!("{previous}/charts/inferscale"),
        "--create-namespace",
        &old_image,
    ]);

    let scene = Scene::anywhere("upgraded");
    each_strategy(|name, strategy| {
        scene.fleet(name, 3, &Load { jitter: 0.05, ..Load::vllm(27.0) });
        scene.create(&quick(name, strategy, pod_source(QUEUE, "10")));
    });
    scene.fleet("slo", 3, &serving(25.0));
    let objective = json!({"spec": {"metricsSources": null, "objective": {"timeToFirstToken": "2s"}}});
    scene.create(&merged(autoscaler("slo", "SLO", json!({})), objective));
    let has_costs = || scene.autoscaler("slo")["status"]["decision"]["plan"]["learnt"]["costs"].is_object();
    scene.until("SLO to learn", has_costs);

    let is_led_by = |is_old: bool| {
        let image = || Some(leader(&client)?["spec"]["containers"][0]["image"].as_str()?.ends_with(tag));
        scene.until("the new pods to lead", || image() == Some(is_old));
        scene.stay(&NAMES, 3);
        assert!(has_costs());
    };
    let generations = || NAMES.map(|name| scene.workload(name)["metadata"]["generation"].take());
    let before = generations();
    let crds = client.helm(&["show", "crds", "charts/inferscale"]).unwrap();
    client.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &crds).unwrap();
    helm(&[
        "upgrade",
        "inferscale",
        "charts/inferscale",
        "--reset-then-reuse-values",
        "--set-string=image.tag=",
    ]);
    is_led_by(false);
    helm(&["rollback", "inferscale"]);
    is_led_by(true);
    helm(&["uninstall", "inferscale"]);
    assert_eq!(generations(), before);
    assert!(NAMES.iter().all(|name| scene.autoscaler(name)["status"]["actualScale"] == 3));
    scene.until("its pods to go", || {
        client.get("/api/v1/namespaces/inferscale/pods").unwrap()["items"] == json!([])
    });
}
