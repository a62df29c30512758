//! To zero and back behind activators, and the warning that a scale-down cuts requests.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};
use testbed::activator::Activator;
use testbed::manifests::{condition, merged, pod_template};
use testbed::{Load, free_port};

use crate::pods::{never_starting, waiting};
use crate::scene::*;

/// SLO, down to zero after `idle`, with a source on each activator.
pub fn resting(activators: &[Activator], idle: &str) -> Value {
    let source = |activator: &Activator| {
        json!({"metricSourceType": "domain", "endpoint": activator.metrics,
        "targetMetric": "inferscale_activator_held_requests", "targetValue": "10"})
    };
    let spec = json!({"scalingStrategy": "SLO", "minReplicas": 0, "observeWindowSeconds": null, "panicWindowSeconds": null,
        "objective": {"timeToFirstToken": "2s"}, "metricsSources": activators.iter().map(source).collect::<Vec<_>>()});
    merged(on_queue("chat", spec), json!({"metadata": {"annotations": {COOLDOWN: idle}}}))
}

/// The flags that the chart gives its activator, but for the addresses. The API server must take its objects.
pub fn charts_flags(scene: &Scene) -> Vec<String> {
    let values = "activators[0].name=chat,activators[0].upstream=http://chat:8000";
    let render = [
        "template",
        "charts/inferscale",
        "-n",
        &scene.namespace,
        "--kube-version=1.34.0",
        "--set",
        values,
        "-s",
        "templates/activator.yaml",
    ];
    let objects = scene.client.helm(&render).unwrap();
    let args = scene
        .kubectl(
            &[
                "apply",
                "--dry-run=server",
                "--validate=strict",
                "-f",
                "-",
                "-o",
                "jsonpath={.items[*].spec.template.spec.containers[0].args[*]}",
            ],
            &objects,
        )
        .unwrap();
    assert!(args.starts_with("activator --listen"), "{args}");
    args.split(' ').skip(4).map(str::to_owned).collect()
}

#[test]
fn slo_rests_at_zero_and_what_an_activator_holds_sizes_the_first_order() {
    let scene = Scene::local("resting", &["--allow-endpoint", "127.0.0.0/8"]);
    let (flags, nowhere) = (charts_flags(&scene), format!("127.0.0.1:{}", free_port().unwrap()));
    let activator =
        Activator::start(BINARY.as_ref(), &nowhere, &flags.iter().map(String::as_str).collect::<Vec<_>>())
            .unwrap();
    scene.fleet("chat", 1, &Load::serving(0.0));
    scene.create(&resting(std::slice::from_ref(&activator), "2s"));
    scene.reports("chat", "ValidSpec", "Valid");
    scene.reaches("chat", 0);
    assert_eq!(testbed::http_get(&format!("http://{}/health", activator.address)).unwrap(), "ok");
    scene.stay(&["chat"], 0);

    let clients: Vec<_> = (0..25).map(|_| ask(&activator)).collect();
    scene.until_ready("chat", 3);
    assert_has(&scene.reports("chat", "Ready", "Active"), "inferscale_activator_held_requests totals 25");
    assert_has(
        &scene
            .inferscale(&["explain", "chat", "--arithmetic", "--direct", "--allow-endpoint=127.0.0.0/8"], "")
            .unwrap(),
        "25 / 10, rounded up",
    );
    drop(clients);
    scene.reaches("chat", 0);
}

/// The manifest of the docs under another strategy, with a cooldown of `idle`.
fn resting_under(strategy: &str, name: &str, activator: &Activator, idle: &str) -> Value {
    let objective = (strategy == "SLO").then(|| json!({"timeToFirstToken": "2s"}));
    let spec = json!({"scalingStrategy": strategy, "objective": objective, "scaleTargetRef": {"name": name}});
    merged(resting(std::slice::from_ref(activator), idle), json!({"metadata": {"name": name}, "spec": spec}))
}

/// Runs a scenario for every strategy at once, each with a workload's name and an activator of its own.
fn each_behind_an_activator(upstream: &str, scenario: impl Fn(&str, &str, &Activator) + Sync) {
    std::thread::scope(|scope| {
        for strategy in STRATEGIES.into_iter().chain(["SLO"]) {
            let (activator, scenario) =
                (Activator::start(BINARY.as_ref(), upstream, &[]).unwrap(), &scenario);
            scope.spawn(move || scenario(&strategy.to_lowercase(), strategy, &activator));
        }
    });
}

fn ask(activator: &Activator) -> TcpStream {
    let mut client = TcpStream::connect(&activator.address).unwrap();
    client.write_all(b"POST /v1/completions HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
    client
}

#[test]
fn requests_too_short_for_any_gauge_keep_the_model_up() {
    let scene = Scene::local("brief", &["--allow-endpoint", "127.0.0.0/8"]);
    each_behind_an_activator(&scene.server("upstream", &Load::default()), |name, strategy, activator| {
        scene.fleet(name, 1, &Load::serving(0.0));
        scene.create(&resting_under(strategy, name, activator, "8s"));
        for _ in 0..20 {
            drop(ask(activator).read(&mut [0]));
            assert_eq!(scene.replicas(name), Some(1), "{strategy}");
            std::thread::sleep(Duration::from_millis(900));
        }
        scene.reaches(name, 0);
    });
}

#[test]
fn one_reply_that_outlasts_the_cooldown_keeps_the_model_up() {
    let scene = Scene::local("long-reply", &["--allow-endpoint", "127.0.0.0/8"]);
    // It takes connections, and never answers.
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    each_behind_an_activator(&upstream.local_addr().unwrap().to_string(), |name, strategy, activator| {
        let client = ask(activator);
        scene.fleet(name, 1, &Load::serving(0.0));
        scene.create(&resting_under(strategy, name, activator, "2s"));
        scene.reports(name, "ScalingActive", "MetricsAvailable");
        (0..2).for_each(|_| scene.stay(&[name], 1));
        drop(client);
        scene.reaches(name, 0);
    });
}

#[test]
fn a_woken_pod_in_a_crash_loop_is_named_and_goes_once_its_client_has_left() {
    let scene = Scene::local("futile", &["--allow-endpoint", "127.0.0.0/8"]);
    each_behind_an_activator(&format!("127.0.0.1:{}", free_port().unwrap()), |name, strategy, activator| {
        scene.fleet(name, 0, &never_starting(Load::serving(0.0)));
        // A window before a scale-up does not hold for the first replica.
        let slow = json!({"spec": {"behavior": {"scaleUp": {"stabilizationWindowSeconds": 3600}}}});
        scene.create(&merged(resting_under(strategy, name, activator, "2s"), slow));
        scene.reports(name, "AbleToScale", "TargetFound");
        let client = ask(activator);
        scene.until("a pod", || scene.pods(name).len() == 1);
        scene.set_pod_status(&scene.pod_names(name)[0], waiting("CrashLoopBackOff"));
        assert_has(&scene.reports(name, "Ready", "PodsFailing"), "CrashLoopBackOff");
        assert_eq!(condition(&scene.autoscaler(name), "Ready")["status"], "False");
        scene.stay(&[name], 1);
        drop(client);
        scene.reaches(name, 0);
        scene.stay(&[name], 0);
        assert_eq!(scene.history(name), [1, 0]);
    });
}

#[test]
fn a_workload_at_zero_follows_a_raised_minimum_and_outlives_its_last_schedule() {
    let mut scene = Scene::local("parked", &[]);
    let past =
        json!([{"name": "launch", "startDate": "2020-01-01", "endDate": "2020-01-02", "minReplicas": 2}]);
    for (name, schedules) in [("raised", Value::Null), ("expired", past)] {
        scene.fleet(name, 0, &Load::vllm(0.0));
        scene.create(&on_queue(name, json!({"minReplicas": 0, "schedules": schedules})));
    }
    scene.reaches("expired", 1);
    assert_has(&scene.reports("expired", "ValidSpec", "ValidWithWarnings"), "no window is left");
    scene.stay(&["raised"], 0);

    scene.controllers.clear();
    scene.edit("raised", json!({"spec": {"minReplicas": 1}}));
    scene.start(&[]);
    scene.reaches("raised", 1);
    assert_eq!(scene.replicas("expired"), Some(1));
}

#[test]
fn pods_that_would_cut_their_requests_are_reported_until_they_have_the_lines_to_add() {
    let scene = Scene::local("draining", &[]);
    let mut load = Load::vllm(5.0);
    for series in [
        "# TYPE @ histogram",
        "@_bucket{le=\"30\"} 0",
        "@_bucket{le=\"40\"} 9",
        "@_bucket{le=\"+Inf\"} 9",
        "@_count 9",
        "@_sum 300",
    ] {
        load.page += &format!("{}\n", series.replace('@', "vllm:e2e_request_latency_seconds"));
    }
    scene.fleet("chat", 1, &load);
    let manifest = on_queue("chat", json!({}));
    scene.create(&manifest);
    assert_has(&scene.reports("chat", "DrainsSafely", "RequestsMayBeCut"), "`--shutdown-timeout=90`");
    let check = || scene.inferscale(&["check", "--direct", "-f", "-"], &manifest.to_string()).unwrap();
    assert_has(&check(), "`terminationGracePeriodSeconds: 120`");

    let lines =
        json!({"args": ["--shutdown-timeout=90"], "lifecycle": {"preStop": {"sleep": {"seconds": 10}}}});
    let spec = json!({"terminationGracePeriodSeconds": 120, "containers": [merged(pod_template("chat")["spec"]["containers"][0].take(), lines)]});
    scene
        .kubectl(
            &[
                "patch",
                "deployment",
                "chat",
                "--type=merge",
                "-p",
                &json!({"spec": {"template": {"spec": spec}}}).to_string(),
            ],
            "",
        )
        .unwrap();
    scene.kubectl(&["rollout", "status", "deployment/chat", "--timeout=120s"], "").unwrap();
    scene.reports("chat", "DrainsSafely", "TimeToDrain");
    assert_has(&check(), "0 warnings");
}
