//! Every kind of source, and the credentials that they take.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::manifests::{condition, merged, pod_source, pod_template};
use testbed::prometheus::Prometheus;
use testbed::{Fault, Load};

use crate::scene::*;

pub const LOOPBACK: [&str; 2] = ["--allow-endpoint", "127.0.0.0/8"];

fn source(kind: &str, metric: &str, target: &str) -> Value {
    json!({"metricSourceType": kind, "targetMetric": metric, "targetValue": target})
}

fn at(endpoint: &str, source: Value) -> Value {
    merged(source, json!({"endpoint": endpoint}))
}

/// A pod template whose one port is served with TLS.
pub fn https_template(app: &str, port: u16) -> Value {
    let mut template = pod_template(app);
    template["spec"]["containers"][0]["ports"] = json!([{"name": "https", "containerPort": port}]);
    template
}

#[test]
fn an_endpoint_takes_a_deployment_from_zero_to_five_and_back() {
    let scene = Scene::local("endpoint", &LOOPBACK);
    let metric = "vllm:deployment_replicas";
    each_strategy(|name, strategy| {
        let optimizer = format!("{name}-optimizer");
        let endpoint = scene.server(&optimizer, &Load::gauge(metric, 500.0));
        scene.fleet(name, 0, &Load::default());
        let source =
            at(&endpoint, source(if strategy == "APA" { "external" } else { "domain" }, metric, "100"));
        let rates = json!({"autoscaling.aibrix.ai/max-scale-up-rate": "10", "autoscaling.aibrix.ai/max-scale-down-rate": "10"});
        scene.create(&merged(
            quick(name, strategy, source),
            json!({"metadata": {"annotations": rates}, "spec": {"minReplicas": 0}}),
        ));
        scene.reaches(name, 5);
        scene.load(&optimizer, &Load { fault: Some(Fault::Status(500)), ..Load::gauge(metric, 0.0) });
        scene.reports(name, "ScalingActive", "HttpError");
        scene.stay(&[name], 5);
        scene.load(&optimizer, &Load::gauge(metric, 0.0));
        scene.reaches(name, 0);
    });
}

#[test]
fn https_endpoints_go_through_the_proxy_unless_they_are_exempt() {
    let mut scene = Scene::bare(Stage::shared(), "endpoint-proxy");
    scene.fleet_with("gateway", 1, &Load::gauge("held", 25.0), https_template("gateway", 8000));
    let server = format!("{}:8000", scene.pods("gateway")[0]["status"]["podIP"].as_str().unwrap());
    let (proxy, tunnels) = crate::outages::tunnel_to(server.clone());
    let mut command = std::process::Command::new(BINARY);
    command.env("INFERSCALE_ENDPOINT_PROXY", format!("http://{proxy}")).env("NO_PROXY", ".svc,127.0.0.0/8");
    scene.start_with(command, &scene.stage().account.clone(), &LOOPBACK);
    for (name, endpoint, is_tunnelled) in
        [("direct", &*server, false), ("proxied", "metrics.invalid:443", true)]
    {
        scene.fleet(name, 1, &Load::default());
        let tls = json!({"protocolType": "https", "tls": {"insecureSkipVerify": true}});
        scene.create(&quick(name, "KPA", merged(at(endpoint, source("domain", "held", "10")), tls)));
        scene.reaches(name, 3);
        assert_eq!(tunnels.load(std::sync::atomic::Ordering::Relaxed) > 0, is_tunnelled);
    }
}

#[test]
fn a_loopback_endpoint_is_not_even_connected_to_unless_it_is_allowed() {
    let scene = Scene::local("guard", &[]);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    for (name, host) in [
        ("address", "127.0.0.1"),
        ("name", "localhost"),
        ("number", "2130706433"),
        ("mapped", "[::ffff:127.0.0.1]"),
    ] {
        scene.fleet(name, 1, &Load::default());
        scene.create(&quick(
            name,
            "KPA",
            at(&format!("{host}:{}", listener.local_addr().unwrap().port()), source("domain", "q", "1")),
        ));
        assert_has(&scene.reports(name, "ScalingActive", "EndpointRefused"), "--allow-endpoint");
    }
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn the_metrics_apis_are_asked_once_for_a_workload() {
    let scene = Scene::local("metrics-apis", &[]);
    let mark = scene.cluster().audit_mark().unwrap();
    scene.load("queue-depth", &Load::gauge("unused", 110.0));
    // Each pod requests 10 millicores.
    let cases = [
        ("millicores", "KPA", source("resource", "cpu", "100"), 0.25),
        ("percent", "HPA", source("resource", "cpu", "50"), 0.014),
        ("quantity", "HPA", source("resource", "cpu", "200m"), 0.5),
        ("memory", "KPA", source("resource", "memory", "1Gi"), 2.5 * 1024f64.powi(3)),
        ("custom", "APA", source("custom", "load", "10"), 25.0),
        ("external", "KPA", source("external", "queue_depth", "40"), 0.0),
    ];
    for (name, strategy, source, total) in &cases {
        scene.fleet(name, 2, &Load::gauge("unused", *total));
        scene.create(&quick(name, strategy, source.clone()));
    }
    let names = cases.map(|(name, ..)| name);
    names.iter().for_each(|name| scene.reaches(name, 3));
    scene.stay(&names, 3);

    let calls = scene.cluster().audit_since(mark).unwrap();
    let named_pods = calls.iter().filter(|call| {
        call.object_ref.namespace == scene.namespace
            && call.is_from("inferscale")
            && call.object_ref.resource == "pods"
    });
    assert_eq!(
        named_pods.map(|call| call.object_ref.name.as_str()).collect::<std::collections::BTreeSet<_>>(),
        ["", "*"].into()
    );

    scene.edit("external", json!({"spec": {"metricsSources": [source("external", "nonesuch", "40")]}}));
    scene.reports("external", "ScalingActive", "MetricsApiFailed");
}

#[test]
fn a_real_prometheus_answers_vectors_and_scalars_and_its_empty_result_is_not_zero() {
    let scene = Scene::local("prometheus", &LOOPBACK);
    let gateway = scene.server("gateway", &Load::gauge("gateway_queue", 45.0));
    let prometheus = Prometheus::start(scene.cluster(), &[gateway], Duration::from_millis(500)).unwrap();
    let queries = [
        ("vector", r#"sum(gateway_queue{model_name=~"m|a&b=#"}) + 0"#),
        ("scalar", "scalar(gateway_queue)"),
        ("empty", "sum(no_such_metric)"),
        ("broken", "sum(hunter2"),
    ];
    for (name, query) in queries {
        scene.fleet(name, 2, &Load::default());
        scene.create(&quick(name, "HPA", at(&prometheus.address, source("prometheus", query, "10"))));
    }
    scene.reaches("vector", 5);
    scene.reaches("scalar", 5);
    scene.reports("empty", "ScalingActive", "EmptyResult");
    let message = scene.reports("broken", "ScalingActive", "QueryFailed");
    assert!(message.contains("bad_data") && !message.contains("parse error"), "{message}");
    assert_has(
        &scene.inferscale(&[&["explain", "--arithmetic", "broken"], &LOOPBACK[..]].concat(), "").unwrap(),
        "parse error",
    );
    scene.stay(&["empty", "broken"], 2);

    let simulate = |query: &str| {
        let mut command = std::process::Command::new(BINARY);
        command.args([
            "simulate",
            "-f",
            "config/samples/kpa.yaml",
            "--since",
            "4s",
            "--prometheus",
            &prometheus.address,
            "--header",
            "X-Scope-OrgID=team",
            "--query",
            query,
        ]);
        testbed::run(command.current_dir(testbed::repository("")), "")
    };
    let report = simulate("sum(gateway_queue)").unwrap();
    ["\nchat-kpa ", "\nslo ", "\nfixed fleet ", " requests in ", "a burstiness of 1"]
        .iter()
        .for_each(|part| assert_has(&report, part));
    assert_has(&simulate("sum(").unwrap_err().to_string(), "the query failed");
    assert_has(&simulate("no_such_metric").unwrap_err().to_string(), "check the query");
}

#[test]
fn a_partial_result_adds_replicas_but_removes_none() {
    let scene = Scene::local("partial", &LOOPBACK);
    let whole = json!({"status": "success", "data": {"resultType": "scalar", "result": [0, "{share}"]}});
    each_strategy(|name, strategy| {
        for (server, mark) in [
            ("thanos", json!({"warnings": ["a store did not answer"]})),
            ("victoria", json!({"isPartial": true})),
        ] {
            let (name, server) = (format!("{name}-{server}"), format!("{server}-{name}"));
            let load = |total| Load {
                total,
                page: merged(whole.clone(), mark.clone()).to_string(),
                ..Load::default()
            };
            let endpoint = scene.server(&server, &load(35.0));
            scene.fleet(&name, 1, &Load::default());
            scene.create(&quick(&name, strategy, at(&endpoint, source("prometheus", "q", "10"))));
            scene.reaches(&name, 4);
            scene.load(&server, &load(5.0));
            scene.reports(&name, "ScalingActive", "PartialResult");
            scene.stay(&[name], 4);
        }
    });
}

#[test]
fn orca_probes_scale_a_fleet_with_one_in_flight_per_pod_however_late_they_answer() {
    let scene = Scene::local("orca", &["--scrape-timeout", "1s"]);
    let text = "TEXT named_metrics.kv_cache_usage_perc={share}, named_metrics.kv_cache_usage_perc={share}, named_metrics.num_requests_waiting=1e-05";
    let cases = [
        ("text", text, 0.0),
        (
            "json",
            r#"JSON {"named_metrics": {"kv_cache_usage_perc": {share}, "num_requests_waiting": 0.0}}"#,
            0.0,
        ),
        ("late", text, 3.0),
    ];
    for (name, orca, completion_seconds) in cases {
        scene.fleet(name, 1, &Load { total: 0.9, orca: orca.into(), completion_seconds, ..Load::default() });
        let sources = [
            source("orca", "kv_cache_usage_perc", "50"),
            source("orca", "named_metrics.num_requests_waiting", "5"),
        ];
        scene.create(&on_queue(name, json!({"metricsSources": sources, "maxReplicas": 2})));
    }
    cases.iter().for_each(|(name, ..)| scene.reaches(name, 2));
    scene.stay(&["text", "json", "late"], 2);
    scene.reports("late", "ScalingActive", "MetricsAvailable");
    scene.throughout(|| assert_eq!(condition(&scene.autoscaler("late"), "Ready")["status"], "True"));
    assert_has(&scene.first_reason("text"), "kv_cache_usage_perc totals 0.9,");
    let counts = scene.cluster().world.counts(&scene.namespace, "late");
    assert!(counts.most_in_flight == 1 && counts.completions >= 2, "{counts:?}");

    scene.load("text", &Load::default());
    assert_has(&scene.reports("text", "ScalingActive", "MetricNotFound"), "no endpoint-load-metrics header");
}

#[test]
fn counters_and_histograms_share_one_scrape_and_the_largest_answer_wins() {
    let scene = Scene::local("kinds", &[]);
    let page = "# TYPE ttft histogram\nttft_bucket{le=\"1\"} 0\nttft_bucket{le=\"3\"} {counter}\nttft_count {counter}\nttft_sum {counter}\n\
        # TYPE tokens_total counter\ntokens_total {counter}\nqueue 0\n";
    scene.fleet(
        "chat",
        1,
        &Load { total: 250.0, page: page.into(), fault: Some(Fault::SlashAndGzip), ..Load::default() },
    );
    let sources = [
        pod_source("queue", "10"),
        pod_source("tokens_total", "100"),
        merged(pod_source("ttft", "10"), json!({"statistic": "p50"})),
    ];
    scene.load(
        "chat",
        &Load {
            // New pods find no node, so every page is the first pod's.
            capacity: Some(1),
            ..(*scene.cluster().world.load(&scene.namespace, "chat").unwrap()).clone()
        },
    );
    scene.create(&merged(
        testbed::manifests::autoscaler("chat", "HPA", json!({})),
        json!({"spec": {"metricsSources": sources, "maxReplicas": 3}}),
    ));
    scene.reaches("chat", 3);
    scene.reports("chat", "ScalingActive", "MetricsAvailable");
    assert_eq!(
        scene.autoscaler("chat")["status"]["decision"]["sources"][2]["working"]["measured"]
            .as_f64()
            .map(f64::round),
        Some(2.0)
    );

    let pages = scene.cluster().world.counts(&scene.namespace, "chat").pages;
    let rounds = scene.controllers[0].metric("inferscale_rounds_total").unwrap().unwrap();
    // A round that is under way has made its request, and is not yet counted.
    assert!(pages as f64 <= rounds + 2.0, "{pages} requests, with one redirect, in {rounds} rounds");
}

#[test]
fn tokens_and_authorities_come_from_secrets_that_the_admin_has_granted() {
    let mut scene = Scene::bare(Stage::shared(), "secrets");
    let account =
        scene.release(&["rbac.secrets[0].namespace=secrets", "rbac.secrets[0].names={key,account}"]);
    scene.start_as(&account, &LOOPBACK);
    let secret = |name: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"token": "s3cret\n", "ca": scene.cluster().pod_ca}});
    scene.create(&secret("key"));
    scene.create(&secret("ungranted"));
    let account_token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "x"}}});
    scene.create(&merged(secret("account"), account_token));
    scene.fleet_with(
        "chat",
        1,
        &Load { token: Some("s3cret".into()), ..Load::vllm(25.0) },
        https_template("chat", 8000),
    );
    scene.create(&on_queue("chat", json!({})));

    let use_source = |extra: Value| {
        let base = json!({"protocolType": "https", "bearerTokenSecretRef": {"name": "key", "key": "token"}, "tls": {"caSecretRef": {"name": "key", "key": "ca"}}});
        scene.edit(
            "chat",
            json!({"spec": {"metricsSources": [merged(merged(pod_source(QUEUE, "10"), base), extra)]}}),
        );
    };
    let endpoint = format!("{}:8000", scene.pods("chat")[0]["status"]["podIP"].as_str().unwrap());
    let other_ca = std::fs::read_to_string(scene.cluster().path("certs/apiserver.crt")).unwrap();
    let refusals = [
        (json!({"bearerTokenSecretRef": null}), "HttpError", "HTTP 401"),
        (
            json!({"bearerTokenSecretRef": {"name": "ungranted"}}),
            "Forbidden",
            "cannot get resource \"secrets\"",
        ),
        (json!({"bearerTokenSecretRef": {"name": "account"}}), "SecretUnusable", "never sent"),
        (json!({"tls": {"caSecretRef": null, "ca": other_ca}}), "TlsFailed", "UnknownIssuer"),
        // An endpoint's certificate must also name it, and this one names only localhost.
        (json!({"metricSourceType": "domain", "endpoint": endpoint}), "TlsFailed", "not valid for name"),
    ];
    for (extra, reason, part) in refusals {
        use_source(extra);
        assert_has(&scene.reports("chat", "ScalingActive", reason), part);
    }
    assert_eq!(scene.replicas("chat"), Some(1));
    use_source(json!({}));
    scene.reaches("chat", 3);
    // An administrator can read any Secret, so the command line sends none unasked.
    assert_has(&scene.inferscale(&["explain", "chat", "--arithmetic"], "").unwrap(), "TokenNotSent");
    assert_has(
        &scene.inferscale(&["explain", "chat", "--send-tokens", "--arithmetic"], "").unwrap(),
        "exact name",
    );
    assert!(!scene.controllers[0].process.log().contains("s3cret"));
}
