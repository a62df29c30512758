//! A node that is cut off, and one that dies.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::audit::Entry;
use testbed::manifests::{autoscaler, merged, pod_source};
use testbed::traffic::client::Completion;
use testbed::{Load, series_sum};

use super::cluster::*;
use super::traffic::{RUNNING, Traffic, draining_engine};
use super::workloads::{is_terminating, on_node, service};
use crate::scene::*;

const NAMES: [&str; 3] = ["kpa", "apa", "hpa"];
/// Kubernetes' default is 300. The time counts from when the node is marked unreachable, 50 s after its last sign of life.
const TOLERATION_SECONDS: u64 = 180;

/// A node that is out of service until this is dropped.
struct Outage<'a> {
    scene: &'a Scene,
    node: &'a str,
    remedy: &'a str,
}

impl<'a> Outage<'a> {
    fn begin(scene: &'a Scene, node: &'a str, harm: &str, remedy: &'a str) -> Self {
        control(&[harm, node]);
        Self { scene, node, remedy }
    }
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        control(&[self.remedy, self.node]);
        let wait = ["wait", "--for=condition=Ready", "--timeout=10m", "node", self.node];
        if let Err(error) = self.scene.kubectl(&wait, "") {
            eprintln!("{error:#}");
        }
    }
}

/// Spreads pods evenly over the nodes that are in service.
fn spread() -> Value {
    json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor", "matchLabelKeys": ["pod-template-hash"]})
}

/// Puts the controller's pods on those nodes, one on each.
fn move_controller(scene: &Scene, nodes: &[String]) {
    let term =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let client = &scene.client;
    // On an emulated CPU, the default request would lose it the Lease while other pods start.
    set_values(client, &json!({"resources.requests.cpu": "300m"}));
    set_values(
        client,
        &json!({"replicas": nodes.len(), "affinity": affinity, "topologySpreadConstraints": [spread()]}),
    );
    await_controller(client);
    let pods = || client.get(CONTROLLER_PODS).unwrap()["items"].as_array().unwrap().len();
    scene.until("a leader", || pods() == nodes.len() && leader(client).is_some());
}

#[test]
#[ignore = "needs a cluster with real pods"]
fn a_leader_that_is_cut_off_is_replaced_and_writes_nothing_when_it_returns() {
    let scene = Scene::anywhere("partition");
    let nodes = workers(&scene.client);
    move_controller(&scene, &nodes);
    let old = leader(&scene.client).unwrap();
    let (name, node) = (name_of(&old), old["spec"]["nodeName"].as_str().unwrap());
    let other = nodes.iter().find(|other| *other != node).unwrap();
    each_strategy(|name, strategy| {
        scene.fleet_with(name, 3, &Load::vllm(27.0), on_node(other));
        scene.create(&quick(name, strategy, pod_source(QUEUE, "10")));
        scene.reports(name, "ScalingActive", "MetricsAvailable");
    });
    assert_eq!(name_of(&leader(&scene.client).unwrap()), name, "the leader changed by itself");
    let (outage, began) = (Outage::begin(&scene, node, "cut", "heal"), Instant::now());
    scene.until("another leader", || leader(&scene.client).is_some_and(|new| name_of(&new) != name));
    println!("partition: the standby led {:.1?} after the cut", began.elapsed());
    scene.stay(&NAMES, 3);

    let returned = Timestamp::now();
    drop(outage);
    // Something for it to write, were it to.
    NAMES.iter().for_each(|name| scene.load(name, &Load::vllm(37.0)));
    NAMES.iter().for_each(|name| scene.reaches(name, 4));
    let since = || {
        let own = |call: &Entry| call.request_received_timestamp > returned && call.user.pod() == Some(name);
        let log = control(&["audit"]);
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).filter(own).collect::<Vec<_>>()
    };
    scene.until("the old leader to be heard from", || {
        since().iter().any(|call| call.object_ref.resource == "leases")
    });
    scene.stay(&NAMES, 4);
    assert!(!since().iter().any(Entry::is_write), "{:?}", since());
    assert!(NAMES.iter().all(|name| scene.history(name) == [4]));
}

/// A pod template's patch that spreads the pods of `app`, and has them evicted from a dead node sooner than by default.
fn on_both_nodes(app: &str) -> Value {
    let tolerations = ["unreachable", "not-ready"].map(|state| {
        json!({"key": format!("node.kubernetes.io/{state}"), "operator": "Exists", "effect": "NoExecute",
            "tolerationSeconds": TOLERATION_SECONDS})
    });
    let spread = merged(spread(), json!({"labelSelector": {"matchLabels": {"app": app}}}));
    json!({"spec": {"topologySpreadConstraints": [spread], "tolerations": tolerations}})
}

fn pods_on(scene: &Scene, app: &str, node: &str) -> Vec<Value> {
    scene.pods(app).into_iter().filter(|pod| pod["spec"]["nodeName"] == node).collect()
}

/// The requests that a workload's pods on one node say that they are running.
fn running_on(scene: &Scene, app: &str, node: &str) -> f64 {
    let running = |pod: &Value| {
        let path = format!("/api/v1/namespaces/{}/pods/{}:8000/proxy/metrics", scene.namespace, name_of(pod));
        series_sum(scene.client.get(&path).ok()?.as_str()?, RUNNING)
    };
    pods_on(scene, app, node).iter().filter_map(running).sum()
}

/// Follows one workload from the node's death until after the eviction. Its 15 users need 4 pods at 4 a pod. Two are lost
/// and keep their places, so the right size is 6 until they are evicted, and 4 from then on.
fn follow_loss(scene: &Scene, name: &str, [alive, dead]: &[String; 2], killed: Instant) {
    let mut sizes = vec![(0, 4)];
    let mut replicas = || {
        let now = scene.replicas(name).unwrap();
        if sizes.last().is_some_and(|(_, last)| *last != now) {
            sizes.push((killed.elapsed().as_secs(), now));
        }
        assert!((4..=6).contains(&now), "{name}, as (seconds, replicas): {sizes:?}");
        now
    };
    let is_evicted = || pods_on(scene, name, dead).iter().all(is_terminating);
    scene.until("replacements to be ordered", || replicas() == 6 || is_evicted());
    let ordered = killed.elapsed();
    assert!(
        ordered <= Duration::from_secs(120),
        "{name} had ordered no two replacements until {ordered:.0?}"
    );

    let serving = || {
        pods_on(scene, name, alive)
            .iter()
            .filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)
            .count()
    };
    scene.until("the replacements to take their load", || {
        replicas();
        assert!(!is_evicted(), "{name} had only {} pods that served until the eviction", serving());
        serving() == 4 && running_on(scene, name, alive) > 12.0
    });
    let replaced = killed.elapsed();
    scene.until("the eviction", || {
        replicas();
        is_evicted()
    });
    let evicted = killed.elapsed();
    // The scale-down cooldown is five minutes, so only a size that was never meant to last can go so soon.
    scene.until("the lost pods' places to go", || {
        assert!(
            killed.elapsed() < evicted + Duration::from_secs(60),
            "{name} kept the places of evicted pods"
        );
        replicas() == 4
    });
    scene.throughout(|| assert_eq!(replicas(), 4, "{name}"));
    println!(
        "lost node: {name} ordered its replacements after {ordered:.0?}, they served after {replaced:.0?}, and the lost pods \
         were evicted after {evicted:.0?}; as (seconds, replicas): {sizes:?}"
    );
}

#[test]
#[ignore = "needs a cluster with real pods"]
fn a_dead_nodes_pods_are_replaced_within_two_minutes_and_not_again_when_they_are_evicted() {
    let scene = Scene::anywhere("lost-node");
    let nodes = workers(&scene.client);
    let [alive, dead] = &nodes;
    move_controller(&scene, &nodes[..1]);
    let mut traffic = Traffic::start(&scene, on_node(alive));
    let steady = |name: &str| format!("{name}-steady");
    each_strategy(|name, strategy| {
        scene.create(&service(name));
        let engine = draining_engine(&["--shutdown-timeout=90", "--token-milliseconds=1000"]);
        scene.fleet_with(name, 4, &Load::default(), merged(engine, on_both_nodes(name)));
        assert_eq!(pods_on(&scene, name, dead).len(), 2);
        // Each of these pods reads the same however many are left, so nothing but its place keeps the silent one.
        let (name, load) = (&steady(name), Load { page: format!("{QUEUE} 9.5"), ..Load::default() });
        scene.fleet_with(name, 2, &load, on_both_nodes(name));
        scene.create(&quick(name, strategy, pod_source(QUEUE, "10")));
        scene.reports(name, "ScalingActive", "MetricsAvailable");
    });
    for name in NAMES {
        // A user who hears nothing for 10 s asks again, so the Service moves the load to the pods that are left.
        let (address, patience) = (format!("{name}:8000"), Duration::from_secs(10));
        traffic.await_service(&address);
        traffic.add_users(15, &Completion { address, tokens: 20..40, stream: true, patience });
    }
    // Windows, cooldowns and rate limits are all at their defaults.
    each_strategy(|name, strategy| {
        scene.create(&autoscaler(name, strategy, pod_source(RUNNING, "4")));
        scene.reports(name, "ScalingActive", "MetricsAvailable");
        (0..4).for_each(|_| scene.stay(&[name], 4));
    });

    let (_outage, killed) = (Outage::begin(&scene, dead, "kill", "boot"), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| each_strategy(|name, _| follow_loss(&scene, name, &nodes, killed)));
        scene.until("the steady workloads' silent pods to be evicted", || {
            let sizes = NAMES.map(|name| scene.replicas(&steady(name)));
            assert_eq!(sizes, [Some(2); 3], "after {:.0?}", killed.elapsed());
            NAMES.iter().any(|name| pods_on(&scene, &steady(name), dead).iter().all(is_terminating))
        });
    });
}
