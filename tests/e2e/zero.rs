//! To zero and back behind activators, and the warning that a scale-down cuts requests.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};
use testbed::activator::Activator;
use testbed::manifests::{merged, pod_template};
use testbed::{Load, free_port};

use crate::scene::*;
use crate::stored::serving;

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
    scene.fleet("chat", 1, &serving(0.0));
    scene.create(&resting(std::slice::from_ref(&activator), "2s"));
    scene.reports("chat", "ValidSpec", "Valid");
    scene.reaches("chat", 0);
    assert_eq!(testbed::http_get(&format!("http://{}/health", activator.address)).unwrap(), "ok");
    scene.stay(&["chat"], 0);

    let send = |_| {
        let mut client = TcpStream::connect(&activator.address).unwrap();
        client.write_all(b"POST /v1/completions HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
        client
    };
    let clients: Vec<_> = (0..25).map(send).collect();
    scene.until_ready("chat", 3);
    assert_has(&scene.reports("chat", "Ready", "Active"), "inferscale_activator_held_requests totals 25");
    assert_has(
        &scene.inferscale(&["explain", "chat", "--direct", "--allow-endpoint=127.0.0.0/8"], "").unwrap(),
        "25 / 10, rounded up",
    );
    drop(clients);
    scene.reaches("chat", 0);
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
