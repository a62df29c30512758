//! Every kind of target, which of its pods are read, and what stands in the way of scaling it.

use serde_json::{Value, json};
use testbed::manifests::{deployment, merged, pod_template};
use testbed::{Fault, Load};

use crate::scene::*;

pub const AIBRIX: &str = "orchestration.aibrix.ai";

/// Installs a CRD with a `scale` subresource whose replicas are at `spec.<field>`.
pub fn install_kind(scene: &Scene, group: &str, kind: &str, field: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let scale = json!({"specReplicasPath": format!(".spec.{field}"), "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.selector"});
    let version = if group.starts_with("leader") { "v1" } else { "v1alpha1" };
    let version = json!({"name": version, "served": true, "storage": true, "subresources": {"scale": scale},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}});
    scene.client.apply_crds("-", &crd.to_string()).unwrap();
}

/// Pods under the load `app`, made by hand because no controller of the custom kinds runs here.
fn pods(scene: &Scene, app: &str, count: usize, labels: &Value, total: f64) {
    pods_under(scene, app, count, labels, &Load::vllm(total));
}

pub fn pods_under(scene: &Scene, app: &str, count: usize, labels: &Value, load: &Load) {
    scene.load(app, load);
    for index in 0..count {
        scene.create(&merged(pod_template(app), json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("{app}-{index}"), "labels": labels}})));
    }
    scene.until("the pods", || scene.pods(app).iter().all(|pod| pod["status"]["phase"] == "Running"));
}

/// Creates a custom workload named `model`, and gives a reference to it and its path.
pub fn workload(scene: &Scene, api_version: &str, kind: &str, spec: Value) -> (Value, String) {
    scene.create(&json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "model"}, "spec": spec, "status": {"selector": format!("of={kind}")}}));
    let path = format!("/apis/{api_version}/namespaces/{}/{}s/model", scene.namespace, kind.to_lowercase());
    (json!({"apiVersion": api_version, "kind": kind, "name": "model"}), path)
}

#[track_caller]
fn settles(scene: &Scene, path: &str, pointer: &str, replicas: u64) {
    let read = || scene.client.get(path).unwrap().pointer(pointer).and_then(Value::as_u64);
    scene.until(&format!("{path} to have {replicas} at {pointer}"), || read() == Some(replicas));
    scene.throughout(|| assert_eq!(read(), Some(replicas)));
}

#[test]
fn only_a_workloads_own_pods_are_read_and_a_rollout_does_not_ratchet_it_up() {
    let scene = Scene::local("ownership", &[]);
    let stateful = json!({"kind": "StatefulSet", "spec": {"serviceName": "stateful"}});
    for (name, patch) in [
        ("stateful", stateful),
        ("chat", json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}}})),
    ] {
        let shared_label = json!({"spec": {"selector": {"matchLabels": {"app": null, "team": name}}, "template": {"metadata": {"labels": {"team": name}}}}});
        let object = merged(merged(deployment(name, 1), shared_label), patch);
        // A controller of its own keeps the workload from adopting it.
        let owner = scene.create(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("{name}-owner")}}),
        )["metadata"]
            .take();
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": owner["name"], "uid": owner["uid"], "controller": true});
        scene.load("stranger", &Load::vllm(1000.0));
        let metadata =
            json!({"name": format!("stranger-{name}"), "labels": {"team": name}, "ownerReferences": [owner]});
        scene.create(&merged(
            pod_template("stranger"),
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}),
        ));
        scene.load(name, &Load::vllm(25.0));
        scene.create(&object);
        scene.create(&merged(
            on_queue(name, json!({"scaleTargetRef": {"kind": object["kind"]}})),
            json!({"metadata": {"annotations": {COOLDOWN: "1m"}}}),
        ));
    }
    settles(
        &scene,
        &format!("/apis/apps/v1/namespaces/{}/statefulsets/stateful", scene.namespace),
        "/spec/replicas",
        3,
    );
    scene.until_ready("chat", 3);
    scene.load("chat", &Load { startup_seconds: 1.0, ..Load::vllm(25.0) });
    scene.kubectl(&["rollout", "restart", "deployment/chat"], "").unwrap();
    scene.kubectl(&["rollout", "status", "deployment/chat", "--timeout=120s"], "").unwrap();
    scene.stay(&["chat"], 3);
    assert_eq!(scene.history("chat"), [3]);
}

#[test]
fn only_the_leader_or_head_of_a_replica_is_read() {
    let scene = Scene::local("leaders", &[]);
    let lws = |index| json!({"of": "LeaderWorkerSet", "leaderworkerset.sigs.k8s.io/worker-index": index});
    let ray = |node| json!({"of": "RayClusterFleet", "ray.io/node-type": node});
    let cases = [
        ("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", lws("0"), lws("1")),
        (AIBRIX, "v1alpha1", "RayClusterFleet", ray("head"), ray("worker")),
    ];
    for (group, version, kind, serving, worker) in cases {
        let name = kind.to_lowercase();
        install_kind(&scene, group, kind, "replicas");
        pods(&scene, &name, 2, &serving, 35.0);
        pods(&scene, &format!("{name}-worker"), 2, &worker, 1000.0);
        let (target, path) = workload(&scene, &format!("{group}/{version}"), kind, json!({"replicas": 2}));
        scene.create(&on_queue(&name, json!({"scaleTargetRef": target})));
        settles(&scene, &path, "/spec/replicas", 4);
    }
}

#[test]
fn a_custom_kinds_selector_is_taken_as_given() {
    let mut scene = Scene::bare(Stage::shared(), "own-selector");
    let rights = ["rbac.extraTargets[0].apiGroup=own.example.com", "rbac.extraTargets[0].resource=groups"];
    scene.start_as(&scene.release(&rights), &[]);
    install_kind(&scene, "own.example.com", "Group", "replicas");
    let index = "leaderworkerset.sigs.k8s.io/worker-index";
    pods(&scene, "leader", 2, &json!({"of": "Group", index: "0"}), 19.0);
    pods(&scene, "worker", 2, &json!({"of": "Group", index: "1"}), 80.0);
    let (target, path) = workload(&scene, "own.example.com/v1alpha1", "Group", json!({"replicas": 2}));
    scene.client.patch(&path, &json!({"status": {"selector": format!("of=Group,{index}=0")}})).unwrap();
    scene.create(&on_queue("group", json!({"scaleTargetRef": target})));
    scene.reports("group", "ScalingActive", "MetricsAvailable");
    settles(&scene, &path, "/spec/replicas", 2);
}

#[test]
fn a_storm_service_scales_by_role_by_one_roles_load_and_as_a_whole() {
    let mut scene = Scene::local("storm", &[]);
    install_kind(&scene, AIBRIX, "StormService", "replicas");
    let labels = |role| json!({"storm-service-name": "model", "role-name": role, "roleset-name": "model-0"});
    pods(&scene, "prefill", 2, &labels("prefill"), 50.0);
    pods(&scene, "decode", 1, &labels("decode"), 65.0);
    let roles = json!([{"name": "decode", "replicas": 1}, {"name": "prefill", "replicas": 2}]);
    let (target, path) = workload(
        &scene,
        &format!("{AIBRIX}/v1alpha1"),
        "StormService",
        json!({"replicas": 1, "template": {"spec": {"roles": roles}}}),
    );
    let create = |role| {
        scene.create(&on_queue(
            role,
            json!({"scaleTargetRef": target, "subTargetSelector": {"roleName": role}}),
        ))
    };
    // The oldest names a role that does not exist, and must never stand in the way of the others.
    // Creation times are whole seconds.
    create("router");
    std::thread::sleep(std::time::Duration::from_secs(1));
    create("prefill");
    create("decode");
    assert_has(&scene.reports("router", "AbleToScale", "RoleNotFound"), "its roles are: decode, prefill");
    assert_has(
        &scene.reports("prefill", "AbleToScale", "Forbidden"),
        "cannot patch resource \"stormservices\"",
    );

    scene.controllers.clear();
    scene.start_as(&scene.release(&["rbac.stormServiceRoles=true"]), &[]);
    settles(&scene, &path, "/spec/template/spec/roles/1/replicas", 5);
    settles(&scene, &path, "/spec/template/spec/roles/0/replicas", 7);
    // The two prefill pods are one replica now, at 25 each.
    scene.edit(
        "prefill",
        json!({"metadata": {"annotations": {"autoscaling.aibrix.ai/storm-service-mode": "replica"}}}),
    );
    settles(&scene, &path, "/spec/replicas", 3);
    // All three are, at 38.3 each.
    scene.edit("prefill", json!({"spec": {"subTargetSelector": null}}));
    settles(&scene, &path, "/spec/replicas", 4);
    let note =
        || testbed::manifests::condition(&scene.autoscaler("decode"), "AbleToScale")["message"].to_string();
    scene.until("the total to be named", || {
        note().contains("4 role sets runs that role, so maxReplicas 20 allows 80 replicas")
    });

    // The workload's own mode overrides the annotation, and it need not state its replicas.
    scene.client.patch(&path, &json!({"spec": {"mode": "Replica", "replicas": null}})).unwrap();
    scene.until("one of the two to give way", || {
        ["prefill", "decode"]
            .iter()
            .any(|name| scene.autoscaler(name).to_string().contains("DuplicateAutoscaler"))
    });
    scene.kubectl(&["delete", "ipa", "prefill"], "").unwrap();
    settles(&scene, &path, "/spec/replicas", 7);
}

#[test]
fn a_kind_whose_crd_arrives_later_is_found_and_one_without_scale_is_refused() {
    let mut scene = Scene::bare(Stage::shared(), "late-kind");
    scene.start_as(
        &scene.release(&[
            "rbac.extraTargets[0].apiGroup=late.example.com",
            "rbac.extraTargets[0].resource=pools",
        ]),
        &[],
    );
    // This one is older than `late`, but its version is never served, so it must not stand in the way.
    scene.create(&on_queue(
        "unserved",
        json!({"scaleTargetRef": {"apiVersion": "late.example.com/v2", "kind": "Pool", "name": "model"}}),
    ));
    scene.create(&on_queue("late", json!({"scaleTargetRef": {"apiVersion": "late.example.com/v1alpha1", "kind": "Pool", "name": "model"}})));
    scene.create(&on_queue("secret", json!({"scaleTargetRef": {"apiVersion": "v1", "kind": "Secret"}})));
    scene.create(&on_queue("typo", json!({"scaleTargetRef": {"kind": "Deploymnet"}})));
    scene.create(&on_queue(
        "ungranted",
        json!({"scaleTargetRef": {"apiVersion": "v1", "kind": "ReplicationController"}}),
    ));
    scene.reports("late", "AbleToScale", "UnknownKind");
    scene.reports("secret", "AbleToScale", "NotScalable");
    assert_has(&scene.reports("typo", "AbleToScale", "UnknownKind"), "the nearest is Deployment");
    assert_has(
        &scene.reports("ungranted", "AbleToScale", "Forbidden"),
        "cannot list resource \"replicationcontrollers\"",
    );

    install_kind(&scene, "late.example.com", "Pool", "size");
    pods(&scene, "pool", 1, &json!({"of": "Pool"}), 25.0);
    let (_, path) = workload(&scene, "late.example.com/v1alpha1", "Pool", json!({"size": 1}));
    settles(&scene, &path, "/spec/size", 3);
}

#[test]
fn the_idlest_pods_go_first_where_the_right_is_granted() {
    let mut scene = Scene::local("idlest", &[]);
    let uneven = Load {
        faults: [1, 9, 0, 8].map(|queue| Fault::Page(format!("{QUEUE} {queue}"))).into(),
        ..Load::vllm(0.0)
    };
    let shrinking = |name: &str| on_queue(name, json!({"removeIdlestFirst": true, "minReplicas": 2}));
    scene.fleet("ungranted", 4, &uneven);
    scene.create(&shrinking("ungranted"));
    assert_has(&scene.reports("ungranted", "AbleToScale", "Forbidden"), "cannot patch resource \"pods\"");
    scene.reaches("ungranted", 2);

    scene.controllers.clear();
    scene.start_as(&scene.release(&["rbac.removeIdlestFirst=true"]), &[]);
    scene.fleet("chat", 4, &uneven);
    let ranked = scene.cluster().world.shares(&scene.namespace, "chat");
    scene.create(&shrinking("chat"));
    scene.until("two pods to go", || scene.pods("chat").len() == 2);
    let left: std::collections::BTreeSet<_> =
        scene.pods("chat").iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect();
    assert_eq!(left, [ranked[1].0.clone(), ranked[3].0.clone()].into());
}

#[test]
fn a_shortage_of_gpus_or_quota_is_named_and_does_not_freeze_the_autoscaler() {
    let scene = Scene::local("shortage", &[]);
    let short = |total| Load { capacity: Some(2), ..Load::vllm(total) };
    scene.fleet("chat", 2, &short(45.0));
    scene.create(&on_queue("chat", json!({})));
    assert_has(&scene.reports("chat", "CapacityAvailable", "Unschedulable"), "Insufficient nvidia.com/gpu");
    scene.stay(&["chat"], 5);
    scene.until("the three pods to be named", || {
        let message = scene.reports("chat", "CapacityAvailable", "Unschedulable");
        let is_named = |pod: &&Value| message.contains(pod["metadata"]["name"].as_str().unwrap());
        scene.pods("chat").iter().filter(is_named).count() == 3
    });
    scene.load("chat", &short(15.0));
    scene.reaches("chat", 2);
    scene.reports("chat", "CapacityAvailable", "NoShortage");

    scene.load("stateful", &Load::vllm(45.0));
    scene.create(&merged(deployment("stateful", 1), json!({"kind": "StatefulSet"})));
    scene.until("its pod", || !scene.pods("stateful").is_empty());
    scene.create(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": {"hard": {"pods": "3"}}}));
    let quota = format!("/api/v1/namespaces/{}/resourcequotas/gpus", scene.namespace);
    scene.until("the quota to count", || scene.client.get(&quota).unwrap()["status"]["used"]["pods"] == "3");
    scene.load("chat", &Load::vllm(45.0));
    scene.create(&on_queue("stateful", json!({"scaleTargetRef": {"kind": "StatefulSet"}})));
    for name in ["chat", "stateful"] {
        assert_has(&scene.reports(name, "CapacityAvailable", "QuotaExceeded"), "exceeded quota: gpus");
    }
}
