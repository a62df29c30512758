//! Tenants that share a budget. A replica has one GPU, unless a scenario says otherwise.

use serde_json::{Value, json};
use testbed::Load;
use testbed::manifests::{autoscaler_path, condition, deployment, deployment_path, merged, pod_source};

use crate::budget::{HOLD, asking, budget, create_budget, keep_pods};
use crate::controls::with_gpus;
use crate::scene::*;
use crate::sources::LOOPBACK;

/// A Deployment of `replicas`, under a load that `needs` more or fewer.
fn workload(scene: &Scene, name: &str, replicas: u32, needs: u32) {
    scene.fleet_with(name, replicas, &asking(needs), with_gpus(name, 1));
}

fn annotate(scene: &Scene, name: &str, annotations: Value) {
    scene.edit(name, json!({"metadata": {"annotations": annotations}}));
}

/// How many changes an autoscaler has made. It is read once the status shows the present size.
fn changes(scene: &Scene, name: &str) -> Vec<u64> {
    scene.until("the status", || {
        scene.autoscaler(name)["status"]["actualScale"].as_u64() == scene.replicas(name)
    });
    scene.history(name)
}

#[test]
fn a_tenant_takes_nothing_from_a_guarantee_with_one_huge_replica_or_many_small_ones() {
    let scene = Scene::local("guaranteed", &[]);
    let members = [json!({"name": "owner", "guaranteed": 12}), json!({"minimumLimit": 2})];
    create_budget(&scene, "guaranteed", 16, &members);
    workload(&scene, "owner", 12, 12);
    scene.create(&on_queue("owner", json!({})));
    scene.reports("owner", "GPUBudget", "Member");
    let tenants = [("huge", 80), ("a", 2), ("b", 2), ("c", 2), ("d", 2), ("e", 2)];
    for (name, gpus) in tenants {
        scene.fleet_with(name, 1, &asking(1), with_gpus(name, gpus));
        scene.create(&on_queue(name, json!({})));
    }
    let held =
        || tenants.iter().map(|(name, gpus)| scene.replicas(name).unwrap() * u64::from(*gpus)).sum::<u64>();
    scene.until("the tenant to have what is left", || held() == 4);
    assert_has(&scene.reports("huge", "ScalingLimited", "BudgetExhausted"), "guaranteed/owner holds 12");
    assert_eq!((scene.replicas("owner"), changes(&scene, "owner")), (Some(12), vec![]));
}

#[test]
fn a_pause_a_pin_and_a_typo_gain_nothing_and_a_deleted_workload_frees_its_gpus() {
    let scene = Scene::local("by-hand", &[]);
    create_budget(&scene, "by-hand", 8, &[json!({})]);
    for name in ["first", "second"] {
        workload(&scene, name, 4, 4);
        scene.create(&on_queue(name, json!({})));
        scene.reports(name, "ScalingActive", "MetricsAvailable");
    }
    scene.inferscale(&["pause", "first"], "").unwrap();
    scene.reports("first", "ScalingActive", "Paused");
    scene.kubectl(&["scale", "deployment", "first", "--replicas=7"], "").unwrap();
    scene.until("the cut", || scene.history("first") == [4]);
    assert_eq!(changes(&scene, "second"), [0; 0]);

    scene.inferscale(&["resume", "first"], "").unwrap();
    scene.load("second", &asking(3));
    scene.reaches("second", 3);
    annotate(&scene, "second", json!({"autoscaling.aibrix.ai/paused": "true"}));
    scene.reports("second", "ScalingActive", "Paused");
    assert_has(
        &scene.inferscale(&["pin", "first", "8"], "").unwrap(),
        "pinned at 8, but GPUBudget by-hand allows 5",
    );
    scene.reaches("first", 5);

    annotate(&scene, "second", json!({COOLDOWN: "5 mins!"}));
    scene.reports("second", "ValidSpec", "InvalidSpec");
    keep_pods(&scene, "second", json!([HOLD]));
    scene.kubectl(&["delete", "deployment", "second"], "").unwrap();
    scene.stay(&["first"], 5);
    keep_pods(&scene, "second", Value::Null);
    scene.reaches("first", 8);
    assert_eq!(scene.inferscale(&["pin", "first", "7"], "").unwrap().trim(), "by-hand/first pinned at 7");
}

#[test]
fn shares_and_pre_emption_follow_demand_and_not_the_rate_limits() {
    let mut scene = Scene::bare(Stage::shared(), "demand");
    let create = |name: &str, strategy: &str, replicas, needs| {
        workload(&scene, name, replicas, needs);
        scene.create(&merged(
            quick(name, strategy, pod_source(QUEUE, "10")),
            json!({"spec": {"maxReplicas": 40}}),
        ));
    };
    create_budget(&scene, "demand-equals", 16, &[json!({"name": "big"}), json!({"name": "small"})]);
    create("big", "HPA", 15, 40);
    create("small", "HPA", 1, 40);
    create_budget(
        &scene,
        "demand-ranks",
        8,
        &[json!({"name": "low"}), json!({"name": "high", "priority": 1})],
    );
    create("low", "APA", 7, 20);
    create("high", "APA", 1, 3);
    keep_pods(&scene, "low", json!([HOLD]));
    scene.start(&[]);

    scene.reaches("low", 5);
    assert_eq!(scene.replicas("high"), Some(1));
    keep_pods(&scene, "low", Value::Null);
    scene.reaches("high", 3);
    ["big", "small"].iter().for_each(|name| scene.reaches(name, 8));
}

#[test]
fn a_model_at_zero_gets_its_first_replica_and_one_that_was_pre_empted_comes_back() {
    let mut scene = Scene::local("first-replica", &LOOPBACK);
    create_budget(&scene, "first-replica", 8, &[json!({"name": "owner", "guaranteed": 8}), json!({})]);
    let sleeper =
        |name: &str, source: Value| merged(quick(name, "KPA", source), json!({"spec": {"minReplicas": 0}}));
    workload(&scene, "busy", 8, 16);
    let busy = sleeper("busy", pod_source(QUEUE, "10"));
    scene.create(&merged(
        busy,
        json!({"metadata": {"annotations": {"autoscaling.aibrix.ai/scale-to-zero": "true"}}}),
    ));
    scene.reports("busy", "ScalingLimited", "BudgetExhausted");

    let gateway = scene.server("gateway", &Load::gauge("waiting", 3.0));
    scene.create(&merged(deployment("asleep", 0), json!({"spec": {"template": with_gpus("asleep", 1)}})));
    let source = json!({"metricSourceType": "external", "endpoint": gateway, "targetMetric": "waiting", "targetValue": "10"});
    scene.create(&sleeper("asleep", source));
    scene.reaches("asleep", 1);
    assert_eq!(scene.replicas("busy"), Some(7));

    workload(&scene, "owner", 1, 8);
    scene.create(&on_queue("owner", json!({})));
    scene.reaches("owner", 8);
    assert_eq!(scene.replicas("busy"), Some(0));
    scene.controllers.clear();
    scene.start(&LOOPBACK);
    scene.load("owner", &asking(3));
    scene.reaches("busy", 4);
}

#[test]
fn a_paused_rollout_is_priced_by_its_pods_and_an_invalid_member_that_overdraws_is_named() {
    let scene = Scene::local("evading", &[]);
    create_budget(&scene, "evading", 8, &[json!({})]);
    scene.fleet_with("chat", 1, &asking(1), with_gpus("chat", 2));
    let smaller = json!({"spec": {"paused": true, "template": with_gpus("chat", 1)}});
    scene.client.patch(&deployment_path(&scene.namespace, "chat"), &smaller).unwrap();
    scene.load("chat", &asking(7));
    scene.create(&on_queue("chat", json!({})));
    scene.until_ready("chat", 4);
    assert_has(&scene.reports("chat", "ScalingLimited", "BudgetExhausted"), "held at 4 by the GPU budget");

    annotate(&scene, "chat", json!({COOLDOWN: "five"}));
    scene.reports("chat", "ValidSpec", "InvalidSpec");
    scene.kubectl(&["scale", "deployment", "chat", "--replicas=6"], "").unwrap();
    let said = || condition(&budget(&scene, "evading"), "Ready")["message"].to_string();
    scene.until("it to be named", || said().contains("12, go to evading/chat, which cannot be resized"));
}

#[test]
fn a_start_on_a_settled_pool_moves_nothing_while_one_member_is_slow_to_read() {
    let mut scene = Scene::bare(Stage::shared(), "settled");
    create_budget(&scene, "settled", 12, &[json!({})]);
    for name in ["quick", "slow"] {
        workload(&scene, name, 6, 18);
        scene.create(&on_queue(name, json!({})));
    }
    // Its rounds wait for this source until it times out, and then have no value for it.
    let hanging = scene.server("hanging", &Load { fault: Some(testbed::Fault::Hang), ..Load::vllm(0.0) });
    let source = json!({"metricSourceType": "external", "endpoint": hanging, "targetMetric": "q", "targetValue": "10", "timeout": "2s"});
    scene.edit("slow", json!({"spec": {"metricsSources": [source]}}));
    for _ in 0..2 {
        scene.controllers.clear();
        scene.start(&LOOPBACK);
        scene.until("both to be heard", || {
            scene.controllers[0].metric("inferscale_budget_gpus_held").unwrap() == Some(12.0)
        });
        scene.stay(&["quick", "slow"], 6);
    }
    assert_eq!([changes(&scene, "quick"), changes(&scene, "slow")], [[0; 0]; 2]);
}

#[test]
fn a_budget_stays_in_force_when_the_right_to_read_it_is_taken_away() {
    let mut scene = Scene::bare(Stage::shared(), "denied");
    let account = scene.release(&["rbac.gpuBudgets=true"]);
    create_budget(&scene, "denied", 4, &[json!({})]);
    workload(&scene, "chat", 1, 9);
    scene.create(&on_queue("chat", json!({})));
    scene.start_as(&account, &[]);
    scene.until("the budget's status", || budget(&scene, "denied")["status"]["held"] == 4);

    let bindings = scene.kubectl(&["get", "clusterrolebindings", "-o", "name"], "").unwrap();
    let binding = bindings.lines().find(|name| name.ends_with(":denied:budgets")).unwrap();
    scene.kubectl(&["delete", binding], "").unwrap();
    assert_has(&scene.reports("chat", "GPUBudget", "BudgetUnreadable"), "GPUBudget denied stays in force");
    assert_has(&scene.controllers[0].process.log(), "that are known stay in force");
    scene.controllers.clear();
    scene.start_as(&account, &[]);
    scene
        .until("the new process to say so", || scene.autoscaler("chat").to_string().contains("last granted"));
    scene.stay(&["chat"], 4);
}

/// Resources with the status and checkpoint that the first release with budgets wrote for them.
const RELEASED: &str = include_str!("../fixtures/stored-budgets.json");

fn released_workloads(scene: &Scene) {
    create_budget(scene, &scene.namespace, 12, &[json!({"name": "split", "priority": 1}), json!({})]);
    workload(scene, "busy", 5, 18);
    workload(scene, "paused", 3, 1);
    for pool in ["split", "split-prefill"] {
        scene.fleet_with(pool, 2, &Load { total: 15.0, ..crate::prefill::vllm([3, 2]) }, with_gpus(pool, 1));
    }
}

#[test]
fn what_the_first_release_with_budgets_stored_opens_whole_and_moves_nothing() {
    let mut scene = Scene::bare(Stage::shared(), "upgraded-budget");
    released_workloads(&scene);
    let mut released: serde_json::Map<String, Value> = serde_json::from_str(RELEASED).unwrap();
    let uid = |name: &str| scene.workload(name)["metadata"]["uid"].clone();
    let checkpoint = &mut released["split"]["status"]["checkpoint"];
    (checkpoint["target"], checkpoint["prefill"]["target"]) = (uid("split"), uid("split-prefill"));
    for (name, resource) in &released {
        scene.create(resource);
        let path = format!("{}/status", autoscaler_path(&scene.namespace, name));
        scene.client.patch(&path, &json!({"status": resource["status"]})).unwrap();
    }
    let (upgraded, row) = (jiff::Timestamp::now().as_second(), crate::adopting::report_row(&scene, "busy"));
    assert_eq!((&row["gpuHours"], row["problem"].is_string()), (&Value::Null, true));
    scene.start(&[]);
    for name in released.keys() {
        scene
            .until("a new checkpoint", || scene.autoscaler(name)["status"]["checkpoint"]["gpus"].is_object());
    }
    let row = crate::adopting::report_row(&scene, "busy");
    assert!(
        row["from"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second() >= upgraded
            && row["missingHours"] == 0.0,
        "{row}"
    );
    scene.throughout(|| {
        let sizes = ["busy", "paused", "split", "split-prefill"].map(|name| scene.replicas(name));
        assert_eq!(sizes, [5, 3, 2, 2].map(Some));
    });
    for (name, resource) in &released {
        let (then, now) = (&resource["status"], &scene.autoscaler(name)["status"]);
        for kept in
            ["/scalingHistory", "/changes", "/checkpoint/learnt/costs", "/checkpoint/prefill/learnt/costs"]
        {
            assert_eq!(now.pointer(kept), then.pointer(kept), "{name} {kept}");
        }
    }
}
